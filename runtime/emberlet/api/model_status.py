"""A model and its workers, as the management API describes them."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.memory import resident_bytes
from emberlet.serving.managed import ManagedModel
from emberlet.serving.servable import Servable
from emberlet.serving.sources import FIXED_VERSION


def describe_model(model: ManagedModel) -> dict[str, Any]:
    latest, settings = model.latest(), model.settings
    batching = latest and latest.pool.queue.batching
    workers = worker_count(model)
    least, most = model.worker_range or (workers, workers)
    version, engine, runtime = _declared(model)
    delay = batching.max_delay_ms if batching else settings.max_batch_delay_ms
    servables = [servable for _, servable in sorted(model.servables.items())]
    description: dict[str, Any] = {
        "modelName": model.name,
        "modelVersion": str(latest.version) if latest and model.source.is_numbered else version,
        "modelUrl": model.location,
        "engine": engine,
        "runtime": model.runtime or runtime or "python",
        "minWorkers": min(least, workers),
        "maxWorkers": max(most, workers),
        "batchSize": batching.max_size if batching else 1 if latest else settings.max_batch_size or 1,
        "maxBatchDelay": round(delay or 0),
        "loadedAtStartup": model.origin == "start-up",
        "workers": [worker for servable in servables for worker in _statuses(servable)],
        "error": model.last_error and str(model.last_error),
    }
    if model.source.is_numbered:
        description |= {"versions": [str(version) for version in sorted(model.servables)], "labels": model.labels}
    return {key: value for key, value in description.items() if value is not None}


def worker_count(model: ManagedModel) -> int:
    latest = model.latest()
    if model.wanted_workers is not None:
        return model.wanted_workers
    return len(latest.pool.statuses()) if latest else 0


def _declared(model: ManagedModel) -> tuple[str | None, str | None, str | None]:
    """The version, engine and runtime in the model's own manifest."""
    latest = model.latest()
    if not latest and (model.source.is_numbered or model.source.poll_seconds):
        return None, None, None
    with suppress(ModelError), nullcontext(latest.model) if latest else model.source.open(FIXED_VERSION) as folder:
        if folder.config.style and (read := registry.STYLES[folder.config.style].declared):
            found: tuple[str | None, str | None, str | None] = registry.load(read)(folder.path)
            return found
    return None, None, None


def _statuses(servable: Servable) -> Iterator[dict[str, Any]]:
    statuses = servable.pool.statuses()
    for number, started_at, state, pid, gpu in statuses:
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(started_at)) + f".{int(started_at % 1 * 1000):03}Z"
        memory = resident_bytes(pid) if pid else servable.bytes_in_server // len(statuses)
        status = {"id": f"{servable.version}-{number}", "startTime": start, "status": state, "gpu": gpu is not None}
        yield status | {"memoryUsage": memory} | ({"pid": pid} if pid else {})
