"""A model and its workers, as the management API describes them."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

from emberlet.errors import ModelError
from emberlet.model.mms_layout import Archive, read_archive
from emberlet.serving.managed import ManagedModel
from emberlet.serving.memory import resident_bytes
from emberlet.serving.servable import Servable
from emberlet.serving.sources import FIXED_VERSION

MMS_BATCH_DELAY_MS = 100


def describe_model(model: ManagedModel, *, as_mms: bool) -> dict[str, Any]:
    latest, settings = model.latest(), model.settings
    batching = latest and latest.crew.queue.batching
    workers = worker_count(model)
    least, most = model.worker_range or (workers, workers)
    version, engine, runtime = _declared(model)
    delay = batching.max_delay_ms if batching else settings.max_batch_delay_ms
    if as_mms and settings.max_batch_delay_ms is None and not (batching and batching.max_size > 1):
        delay = MMS_BATCH_DELAY_MS
    servables = [servable for _, servable in sorted(model.servables.items())]
    description: dict[str, Any] = {
        "modelName": model.name,
        "modelVersion": str(latest.version) if latest and model.source.is_numbered else version,
        "modelUrl": model.location,
        "engine": engine,
        "runtime": settings.compat.get("mms_runtime") or runtime or "python",
        "minWorkers": least if as_mms else min(least, workers),
        "maxWorkers": max(most, workers),
        "batchSize": batching.max_size if batching else 1 if latest else settings.max_batch_size or 1,
        "maxBatchDelay": round(delay or 0),
        "loadedAtStartup": model.origin == "start-up",
        "workers": [worker for servable in servables for worker in _statuses(servable, pids=not as_mms)],
        "error": model.last_error and str(model.last_error),
    }
    if model.source.is_numbered:
        description |= {"versions": [str(version) for version in sorted(model.servables)], "labels": model.labels}
    return {key: value for key, value in description.items() if value is not None}


def worker_count(model: ManagedModel) -> int:
    latest = model.latest()
    if model.wanted_workers is not None:
        return model.wanted_workers
    return len(latest.crew.statuses()) if latest else 0


def _declared(model: ManagedModel) -> tuple[str | None, str | None, str | None]:
    """The version, engine and runtime in an MMS manifest."""
    latest = model.latest()
    if not latest and (model.source.is_numbered or model.source.poll_seconds):
        return None, None, None
    archive = Archive()
    with suppress(ModelError), nullcontext(latest.model) if latest else model.source.open(FIXED_VERSION) as folder:
        archive = read_archive(folder.path) if folder.config.style == "mms" else Archive()
    return archive.version, archive.engine, archive.runtime


def _statuses(servable: Servable, *, pids: bool) -> Iterator[dict[str, Any]]:
    statuses = servable.crew.statuses()
    for number, started_at, state, pid, gpu in statuses:
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(started_at)) + f".{int(started_at % 1 * 1000):03}Z"
        memory = resident_bytes(pid) if pid else servable.bytes_in_server // len(statuses)
        status = {"id": f"{servable.version}-{number}", "startTime": start, "status": state, "gpu": gpu is not None}
        yield status | {"memoryUsage": memory} | ({"pid": pid} if pid and pids else {})
