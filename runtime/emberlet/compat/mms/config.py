"""config.properties, as Emberlet's own settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from emberlet.compat import variable
from emberlet.compat.mms import keys
from emberlet.compat.mms.models import start_up_models
from emberlet.core.errors import EmberletError
from emberlet.core.logs import log
from emberlet.core.machine import Machine, on_lambda
from emberlet.model.specs import ModelSpec, is_multi_model_endpoint
from emberlet.serving.gpus import Gpus
from emberlet.settings import MEBIBYTE, Settings, read_settings, sagemaker
from emberlet.settings.parsers import Address

Models = Sequence[str | ModelSpec]
Flags = dict[str, Any]

TLS_KEYS = ("keystore", "keystore_pass", "keystore_type", "private_key_file", "certificate_file")
LISTENER_KEYS = ("inference_address", "management_address", *TLS_KEYS)
NOT_ON_LAMBDA = (*LISTENER_KEYS, "default_workers_per_model", "job_queue_size", "number_of_gpu")

_SAME_MEANING = {
    "blacklist_env_vars": "hidden_variables",
    "cors_allowed_origin": "cors_allowed_origins",
    "cors_allowed_methods": "cors_allowed_methods",
    "cors_allowed_headers": "cors_allowed_headers",
    "metric_time_interval": "metrics_interval_seconds",
    "model_store": "model_store",
}


def translate(path: str, models: Models, flags: Mapping[str, Any]) -> tuple[Models, Flags]:
    """For `--mms-config` on `serve` and on Lambda, where a key that is left out keeps Emberlet's default."""
    properties = keys.resolve(keys.read_file(path), {})
    if on_lambda():
        warn_of(properties, NOT_ON_LAMBDA, "on Lambda")
        properties = {key: text for key, text in properties.items() if key not in NOT_ON_LAMBDA}
    chosen = to_flags(properties, flags)
    if not (models or variable("models")):
        models = listed_models(properties, chosen)
    return models, chosen


def to_flags(properties: Mapping[str, str], given: Mapping[str, Any], defaults: Mapping[str, str] = {}) -> Flags:
    """Emberlet's own flags and variables win over `properties`, which win over `defaults`."""
    given = {name: value for name, value in given.items() if value is not None}
    settings = read_settings(given)
    values = keys.parse_values({**defaults, **properties})
    if (store := given.get("model_store") or values.get("model_store")) and not os.path.isdir(store):
        raise EmberletError(f"--model-store directory not found: {store}")
    found: Flags = {setting: values[key] for key, setting in _SAME_MEANING.items() if values.get(key)}
    found |= {"dialect": "mms"} | _workers(values, settings) | _limits(values, settings)
    if "job_queue_size" in values:  # MMS did not count the requests that workers had taken
        found["max_queue_requests"] = values["job_queue_size"] + (settings.workers or found.get("workers", 1))
    if values.get("debug"):
        found["log_level"] = "debug"
    if "default_response_timeout" in properties and not values.get("default_response_timeout_seconds"):
        log.info("default_response_timeout is in minutes, as it was for MMS; default_response_timeout_seconds is finer")
    implied = sagemaker.implied_settings()
    found = {name: value for name, value in found.items() if name not in implied and not variable(name)}
    compat = {
        "mms_properties": dict(properties),
        "mms_default_handler": values.get("default_service_handler"),
        "mms_decode_input": values.get("decode_input_request", True),
    }
    return found | _listeners(values, given, settings) | given | {"compat": compat | given.get("compat", {})}


def listed_models(properties: Mapping[str, str], flags: Mapping[str, Any]) -> list[ModelSpec]:
    store = flags.get("model_store") or variable("model_store")
    return start_up_models(properties.get("load_models", "").split(","), store)


def warn_of(properties: Mapping[str, Any], useless: Sequence[str], where: str) -> None:
    for key in useless:
        if key in properties:
            log.warning("%s has no effect %s", key, where)


def _workers(values: Mapping[str, Any], settings: Settings) -> Flags:
    found: Flags = {}
    if (gpus := values.get("number_of_gpu")) == 0:
        found["device"] = "cpu"
    elif gpus:  # CUDA reads this when it is first asked, here and in each worker
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(min(gpus, 256)))))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:gpus])
    if values.get("debug"):
        found["workers"] = 1
    elif (workers := values.get("default_workers_per_model")) is not None:
        device = found.get("device", settings.device)
        found["workers"] = workers or len(Gpus(device).numbers) or max(1, round(Machine(settings.cpus).cpus))
    return found


def _limits(values: Mapping[str, Any], settings: Settings) -> Flags:
    found: Flags = {}
    if seconds := values.get("default_response_timeout_seconds") or 60 * values.get("default_response_timeout", 0):
        found["timeout_seconds"] = seconds
    if size := values.get("max_request_size"):
        found |= {"max_request_mb": size / MEBIBYTE, "max_queue_mb": max(8 * size / MEBIBYTE, settings.max_queue_mb)}
    if size := values.get("max_response_size"):
        found["max_response_mb"] = size / MEBIBYTE
    return found


def _listeners(values: Mapping[str, Any], given: Mapping[str, Any], settings: Settings) -> Flags:
    """An image sets EMBERLET_HOST to every interface, so that variable may narrow an address but never widen one."""

    def narrowed(address: Address | None) -> Address | None:
        is_narrowed = address and address.host == "0.0.0.0" and ("host" in given or variable("host"))
        return address._replace(host=settings.host) if address and is_narrowed else address

    found: Flags = {}
    inference, management = narrowed(values.get("inference_address")), narrowed(values.get("management_address"))
    if management and management == inference and is_multi_model_endpoint():
        management = None  # SageMaker's own routes take /models there
    if inference:
        found["host"] = inference.host
        if not (variable("port") or "port" in sagemaker.implied_settings()):
            found["port"] = inference.port
    if management and not settings.management_address:
        found["management_address"] = _as_text(management)
    if settings.tls_certificate_file:
        warn_of(values, TLS_KEYS, "beside --tls-certificate-file")
    elif any(address and address.scheme == "https" for address in (inference, management)):
        from emberlet.compat.mms.tls import tls_flags

        found |= tls_flags(values) | {"scheme": inference.scheme if inference else "http"}
    else:
        warn_of(values, TLS_KEYS, "without an https:// address")
    return found


def _as_text(address: Address) -> str:
    host = f"[{address.host}]" if ":" in address.host else address.host
    return address.host if address.host.startswith("unix:") else f"{address.scheme}://{host}:{address.port}"
