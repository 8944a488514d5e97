"""The keys of config.properties: what each may hold, and where its value comes from."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberlet.compat import parsed
from emberlet.compat.mms.properties import parse_properties
from emberlet.core.errors import UsageError, brief, nearest
from emberlet.core.logs import log
from emberlet.settings import parsers as p
from emberlet.settings import sagemaker

VARIABLE = re.compile(r"\$\$([^$]+)\$\$")

# What `--mms-config sagemaker` stands for.
_SAGEMAKER = {
    "inference_address": "http://0.0.0.0:$$SAGEMAKER_BIND_TO_PORT$$",
    "management_address": "http://0.0.0.0:$$SAGEMAKER_BIND_TO_PORT$$",
    "model_store": "$$SAGEMAKER_MODEL_STORE$$",
    "default_service_handler": "$$SAGEMAKER_HANDLER$$",
    "default_workers_per_model": "$$SAGEMAKER_NUM_MODEL_WORKERS$$",
    "default_response_timeout": "$$SAGEMAKER_RESPONSE_TIMEOUT$$",
    "max_request_size": "$$SAGEMAKER_MAX_REQUEST_SIZE$$",
    "max_response_size": "$$SAGEMAKER_MAX_RESPONSE_SIZE$$",
    "decode_input_request": "false",
}


def _address(plain_port: int, secure_port: int) -> p.Parser:
    def parse(text: str) -> p.Address:
        if re.fullmatch("unix:.+", text):
            return p.Address(text)
        match = re.fullmatch(r"(https?)://(?:\[([0-9a-f:]+)\]|([\w.-]+))(?::([0-9]{1,5}))?/?", text, re.IGNORECASE)
        if not match or int(match[4] or 0) > 65535:
            raise ValueError("http://HOST[:PORT], https://HOST[:PORT] or unix:PATH")
        scheme = match[1].lower()
        port = match[4] or (secure_port if scheme == "https" else plain_port)
        return p.Address(match[2] or match[3], int(port), scheme)

    return parse


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"a regular expression that Python can read ({error})") from None


def _header_value(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("printable ASCII, as it is sent in a header")
    return text


def _switch(text: str) -> bool:
    """MMS took `1` and `yes` for false, which nobody means."""
    return bool(p.choice("true", "false")(text) == "true")


def _seconds_or_unset(text: str) -> int:
    return 0 if text == "-1" else int(p.whole(1, 10**8)(text))


_WORKING: dict[str, p.Parser] = {
    "inference_address": _address(80, 443),
    "management_address": _address(8081, 8444),
    "default_workers_per_model": p.whole(0),
    "job_queue_size": p.whole(1),
    "default_response_timeout": p.whole(1, 10**7),
    "default_response_timeout_seconds": _seconds_or_unset,
    "max_request_size": p.whole(1, 10**14),
    "max_response_size": p.whole(1, 10**14),
    "number_of_gpu": p.whole(0),
    "metric_time_interval": p.whole(0, 10**8),
    "blacklist_env_vars": _pattern,
    **dict.fromkeys(("decode_input_request", "debug", "enable_envvars_config"), _switch),
    **dict.fromkeys(("async_logging", "preload_model"), _switch),
    **dict.fromkeys(("model_store", "load_models", "default_service_handler", "plugins_path"), str),
    **dict.fromkeys(("cors_allowed_origin", "cors_allowed_methods", "cors_allowed_headers"), _header_value),
    **dict.fromkeys(("private_key_file", "certificate_file", "keystore", "keystore_pass", "keystore_type"), str),
}
_FOR_JAVA = (
    *("number_of_netty_threads", "netty_client_threads", "prefer_direct_buffer"),
    *("use_native_io", "io_ratio", "vmargs", "model_server_home"),
)
WITHOUT_EFFECT = {
    **dict.fromkeys(_FOR_JAVA, "it tunes the Java server, and there is none"),
    "unregister_model_timeout": "unregistering waits for the model's requests, which the response timeout bounds",
}
_ONE_WAY = {
    ("async_logging", False): "logs are always written apart from requests",
    ("preload_model", True): "workers are never forked, so each loads the model itself",
}
_FILE_ONLY = {"metric_time_interval", "enable_envvars_config", "plugins_path", *_FOR_JAVA[3:]}


def read_file(path: str) -> dict[str, str]:
    """As it is written, with no variable expanded."""
    if path == "sagemaker":
        return dict(_SAGEMAKER)
    try:
        return parse_properties(Path(path).read_bytes())
    except FileNotFoundError:
        raise UsageError(f"--mms-config file not found: {path}") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def expand(key: str, text: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if (name := reference[1]) not in os.environ:
            raise UsageError(f"{key} needs the environment variable {name}, which is not set")
        sagemaker.read_elsewhere.add(name)
        return os.environ[name]

    return VARIABLE.sub(value_of, text).strip()


def resolve(written: Mapping[str, str], from_flags: Mapping[str, str]) -> dict[str, str]:
    """Variables beat flags, which beat the file. An empty value is no value."""
    properties = {key: expand(key, text) for key, text in written.items()} | dict(from_flags)
    is_enabled = properties.get("enable_envvars_config", "").lower() == "true"
    for key in (*_WORKING, *WITHOUT_EFFECT):
        if (text := os.environ.get(variable := f"MMS_{key.upper()}")) is None:
            continue
        if key in _FILE_ONLY:
            log.warning("%s has no effect: %s can be set only in the file", variable, key)
        elif is_enabled:
            properties[key] = text.strip()
        else:
            log.warning("%s has no effect without enable_envvars_config=true", variable)
    if key_with_nul := next((key for key, text in properties.items() if "\0" in text), None):
        raise UsageError(f"{brief(key_with_nul)} has a NUL character in its value")
    return {key: text for key, text in properties.items() if text}


def parse_values(properties: Mapping[str, str]) -> dict[str, Any]:
    """Those that have an effect. Each of the others gets a warning."""
    values = {}
    for key, text in properties.items():
        if key in _WORKING:
            values[key] = parsed(key, text, _WORKING[key])
            if reason := _ONE_WAY.get((key, values[key])):
                log.warning("%s=%s has no effect: %s", key, text, reason)
        elif key in WITHOUT_EFFECT:
            log.warning("%s has no effect: %s", key, WITHOUT_EFFECT[key])
        else:
            meant = nearest(key, [*_WORKING, *WITHOUT_EFFECT])
            hint = f"; did you mean {meant}?" if meant else ""
            log.warning("%s is not a key of config.properties, so only plugins see it%s", brief(key), hint)
    return values
