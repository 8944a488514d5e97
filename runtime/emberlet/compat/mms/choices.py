"""What an old command line asks for, as Emberlet's models and settings."""

import os
from typing import Any

from emberlet.api.listeners import check_tls_files
from emberlet.compat import parsed, variable
from emberlet.compat.mms import keys
from emberlet.compat.mms.arguments import OLD_NAME, Arguments
from emberlet.compat.mms.config import Flags, Models, listed_models, to_flags
from emberlet.core.errors import EmberletError, UsageError, brief
from emberlet.core.logs import log
from emberlet.settings import parsers, read_settings

_DEFAULTS_OF_1X = {
    "management_address": "http://127.0.0.1:8081",
    "default_workers_per_model": "0",
    "job_queue_size": "100",
    "default_response_timeout": "120",
    "max_request_size": "6553500",
    "max_response_size": "6553500",
}
_LEVELS = {"notset": "debug", "warn": "warning", "critical": "error"}


def choose(arguments: Arguments) -> tuple[Models, Flags]:
    """Raises for any setting that is wrong, and loads nothing."""
    if arguments.log_config:
        if not os.path.isfile(arguments.log_config):
            raise EmberletError(f"--log-config file not found: {arguments.log_config}")
        log.warning("--log-config has no effect: there is no log4j. LOG_LOCATION and METRICS_LOCATION move the files")
    from_flags = {"model_store": arguments.model_store, "load_models": ",".join(arguments.models or ())}
    properties = keys.resolve(_written(arguments), {key: text for key, text in from_flags.items() if text})

    is_04 = arguments.is_04
    compat = {"mms_command": True, "mms_request_lines": not is_04, "mms_metric_lines": not is_04}
    # No file is left for `serve` to read again.
    given: Flags = {"mms_config": "", "skip_failed_models": not is_04, "compat": compat}
    usual: Flags = {"metrics_write_to": "none"}
    if arguments.command == OLD_NAME:
        usual |= {"metrics_namespace": "mxnet-model-server", "metrics_host_dimension": "true"}
    if is_04:
        given |= _flags_of_04(arguments, compat)
        usual |= {"metrics_write_to": "log", "cors_allowed_origins": "*"}
    usual = {name: value for name, value in usual.items() if not variable(name)}
    flags = usual | to_flags(properties, given, {} if is_04 else _DEFAULTS_OF_1X)
    if arguments.model_store and variable("model_store"):
        flags["model_store"] = arguments.model_store
    check_tls_files(read_settings(flags))
    # 0.4 had no store: its paths start in the working directory.
    return listed_models(properties, {"model_store": "."} | flags if is_04 else flags), flags


def _written(arguments: Arguments) -> dict[str, str]:
    path = os.environ.get("MMS_CONFIG_FILE") or arguments.mms_config or variable("mms_config")
    if arguments.mms_config and path != arguments.mms_config:
        log.warning("--mms-config has no effect, because MMS_CONFIG_FILE names %s", path)
    if not path and not arguments.is_04 and os.path.isfile("config.properties"):
        path = "config.properties"
    if not path:
        return {}
    if path != "sagemaker" and not os.path.exists(path):
        raise EmberletError(f"--mms-config file not found: {path}")
    log.info("Config file: %s", path)
    return keys.read_file(path)


def _flags_of_04(arguments: Arguments, compat: dict[str, Any]) -> Flags:
    if arguments.service:
        if not os.path.isfile(arguments.service):
            raise EmberletError(f"--service file not found: {arguments.service}")
        compat["mms_service"] = os.path.abspath(arguments.service)
    if arguments.gpu is not None and not arguments.gpu.isdecimal():
        raise UsageError(f"--gpu must be a GPU's number, not {brief(arguments.gpu)}")
    rotation_of(arguments)
    level = arguments.log_level and arguments.log_level.lower()
    return {
        "dialect": "mms-0.4",
        "host": arguments.host,
        "port": arguments.port,
        "device": arguments.gpu and f"cuda:{arguments.gpu}",
        "log_level": _LEVELS.get(level, level),
        "metrics_write_to": arguments.metrics_write_to,
    }


def rotation_of(arguments: Arguments) -> Any:
    return parsed("--log-rotation-time", arguments.log_rotation_time or "1 H", parsers.rotation)
