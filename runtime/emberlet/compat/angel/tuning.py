"""Angel's batching and monitoring files, as settings."""

import re
from typing import Any

from emberlet.compat.angel.config import reading
from emberlet.compat.angel.summaries import METRICS_PATH
from emberlet.core.errors import brief
from emberlet.core.logs import log
from emberlet.handlers.batching import DEFAULT_MAX_SIZE
from emberlet.settings import Settings

_LEAST = {"max_batch_size": 1, "batch_timeout_micros": 0, "max_enqueued_batches": 1, "num_batch_threads": 1}
_NO_EFFECT = {
    "thread_pool_name": "the threads keep their own names",
    "enable_large_batch_splitting": "a request is never split",
    "max_execution_batch_size": "a request is never split",
}


def batching_flags(location: str, settings: Settings) -> dict[str, Any]:
    with reading("BatchingParameters", location, settings) as parameters:
        given = {name: getattr(parameters, name).value for name in _LEAST if parameters.HasField(name)}
        for name, value in given.items():
            if not _LEAST[name] <= value < 1e9:
                raise ValueError(f"{name} must be from {_LEAST[name]} to 999999999, not {value}")
        sizes = tuple(sorted(parameters.allowed_batch_sizes))
        size = given.get("max_batch_size", max(sizes, default=DEFAULT_MAX_SIZE))
        if sizes and not (sizes[0] > 0 and sizes[-1] == size):
            raise ValueError("allowed_batch_sizes must be from 1 up, and the largest must be max_batch_size")
    for name, reason in _NO_EFFECT.items():
        if parameters.HasField(name):
            log.warning("%s has no effect: %s", name, reason)
    return {
        "max_batch_size": size,
        "max_batch_delay_ms": given["batch_timeout_micros"] / 1000 if "batch_timeout_micros" in given else None,
        "max_queue_requests": given.get("max_enqueued_batches", 0) * size or None,
        "workers": given.get("num_batch_threads"),
        "allowed_batch_sizes": sizes,
        "batch_pad_value": 0 if parameters.pad_variable_length_inputs else None,
    }


def prometheus_path(location: str, settings: Settings) -> str | None:
    with reading("MonitoringConfig", location, settings) as config:
        path = config.prometheus_config.path or METRICS_PATH
        if not re.fullmatch(r"(/[\w.~:-]+)+/?", path):
            raise ValueError(f"path must be such as {METRICS_PATH}, not {brief(path)}")
    return path.rstrip("/") if config.prometheus_config.enable else None
