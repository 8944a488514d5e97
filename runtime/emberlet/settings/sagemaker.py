"""The variables of SageMaker and of AWS's framework containers, as settings. Emberlet's own override them."""

import logging
import os
from functools import cache
from typing import Any

LARGEST_PAYLOAD_MB = 100  # the most that a batch transform job may send in one request
_LONGEST_BATCH_SECONDS = 3600  # the longest that a job may wait; the container is not told the job's own timeout

# If two variables set the same setting, the later one wins.
_SETTINGS = {
    "SAGEMAKER_BIND_TO_PORT": "port",
    "SAGEMAKER_BATCH": "batch_transform",
    "SAGEMAKER_MAX_PAYLOAD_IN_MB": "max_request_mb",
    "SAGEMAKER_MODEL_SERVER_WORKERS": "workers",
    "SAGEMAKER_MODEL_SERVER_TIMEOUT": "timeout_seconds",
    "SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS": "timeout_seconds",
    "SAGEMAKER_TS_RESPONSE_TIMEOUT": "timeout_seconds",
    "SAGEMAKER_STARTUP_TIMEOUT": "load_timeout_seconds",
    "SAGEMAKER_CONTAINER_LOG_LEVEL": "log_level",
}
_LOG_LEVELS = {"0": "debug", "10": "debug", "20": "info", "30": "warning", "40": "error", "50": "error"}
# They tune servers that are not here. Other SAGEMAKER_ variables may be the platform's or the script's own.
_INAPPLICABLE = (
    *("SAGEMAKER_MODEL_SERVER_", "SAGEMAKER_TS_", "SAGEMAKER_TFS_", "SAGEMAKER_GUNICORN_", "SAGEMAKER_NGINX_"),
    *("SAGEMAKER_MAX_REQUEST_SIZE", "SAGEMAKER_NUM_MODEL_WORKERS", "SAGEMAKER_REQUIREMENTS", "SAGEMAKER_HANDLER"),
    *("SAGEMAKER_INFERENCE_ACCELERATOR_", "SAGEMAKER_INFERENCE_OUTPUT", "SAGEMAKER_USE_NGINX"),
)

read_elsewhere: set[str] = set()  # those that a settings file refers to, and so do have an effect


def implied_settings() -> dict[str, tuple[str, Any]]:
    """By setting, the variable that it comes from and its value."""
    given = {name: os.environ[name].strip() for name in os.environ if name.startswith("SAGEMAKER_")}
    found: dict[str, tuple[str, Any]] = {}
    if given.get("SAGEMAKER_BATCH", "").lower() == "true":
        found["timeout_seconds"] = ("SAGEMAKER_BATCH", _LONGEST_BATCH_SECONDS)
    if given.get("SAGEMAKER_MAX_PAYLOAD_IN_MB") == "0":  # a job that sends whole files, in chunks
        given["SAGEMAKER_MAX_PAYLOAD_IN_MB"] = str(LARGEST_PAYLOAD_MB)
    if level := _LOG_LEVELS.get(given.get("SAGEMAKER_CONTAINER_LOG_LEVEL", "")):
        given["SAGEMAKER_CONTAINER_LOG_LEVEL"] = level
    if given.get("SAGEMAKER_MODEL_SERVER_WORKERS", "") not in ("", "1"):  # scripts expect a process each
        found["isolation"] = ("SAGEMAKER_MODEL_SERVER_WORKERS", "process")
    found |= {setting: (name, given[name]) for name, setting in _SETTINGS.items() if given.get(name)}
    for name, text in given.items():
        if text and name.startswith(_INAPPLICABLE) and name not in _SETTINGS and name not in read_elsewhere:
            warn_once(f"{name} has no effect: it is for a server that Emberlet does not run")
    return found


@cache
def warn_once(message: str) -> None:
    logging.getLogger("emberlet").warning("%s", message)
