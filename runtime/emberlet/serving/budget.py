"""Keeps the loaded models within --memory-budget-mb, and within what the machine has."""

import time
from collections.abc import Callable
from typing import Protocol

from emberlet.core.errors import OutOfMemory
from emberlet.core.machine import Machine
from emberlet.core.memory import heap_bytes, resident_bytes
from emberlet.model.folder import ModelFolder
from emberlet.model.versions import files_in
from emberlet.serving.managed import ManagedModel
from emberlet.serving.policy import Resident, evictions
from emberlet.serving.workers import WorkerPool
from emberlet.settings import MEBIBYTE, Settings

_LEAST_BYTES = 128 << 10  # a session with no weights takes about 100 kB, which freed memory can hide
_PROCESS_BYTES = 32 << 20  # a worker's interpreter, before its model
_SPARE_SHARE = 0.1  # of the machine's memory, for requests,
_MOST_SPARE_BYTES = 512 << 20  # but no more than this
_WAIT_FOR_IDLE_SECONDS = 1


class ModelRegistry(Protocol):
    def residents(self) -> list[ManagedModel]: ...

    def is_idle(self, model: ManagedModel) -> bool: ...

    def evict(self, name: str) -> None: ...


class MemoryBudget:
    def __init__(self, settings: Settings, machine: Machine, models: ModelRegistry) -> None:
        self.limit = int(settings.memory_budget_mb * MEBIBYTE) if settings.memory_budget_mb else None
        self._machine = machine
        self._models = models
        self._too_large: dict[str, tuple[int, int, float]] = {}  # bytes on disk, bytes when loaded, expiry

    def load_within(
        self, owner: ManagedModel, model: ModelFolder, load: Callable[[], WorkerPool]
    ) -> tuple[WorkerPool, int]:
        """Makes room by an estimate, loads, and makes room again by measurement. Raises OutOfMemory."""
        on_disk = sum(file.st_size for file in files_in(model.root).values())
        has_processes = model.needs_own_thread
        estimate = on_disk + _PROCESS_BYTES * has_processes
        files, measured, until = self._too_large.pop(owner.name, (0, 0, 0.0))
        if files == on_disk and time.monotonic() < until:  # avoids a load that would be discarded again
            self._too_large[owner.name], estimate = (files, measured, until), measured
        self.make_room(owner, estimate, allocated=False)
        before = heap_bytes()
        pool = load()
        # Mapped weights are not in the heap, so a graph counts as at least its files.
        in_server = 0 if has_processes else max(heap_bytes() - before, on_disk + _LEAST_BYTES)
        measured = in_server + process_bytes(pool)
        try:
            self.make_room(owner, measured, allocated=True)
        except BaseException:
            self._too_large[owner.name] = on_disk, measured, time.monotonic() + owner.settings.load_retry_seconds
            pool.close()
            raise
        return pool, in_server

    def make_room(self, owner: ManagedModel, needed: int, *, allocated: bool) -> None:
        """Unloads models that were loaded on demand, idle ones first."""
        force_at = time.monotonic() + _WAIT_FOR_IDLE_SECONDS
        while True:
            models = self._models.residents()
            sizes = {model: size_of(model) for model in models}
            excess, limit = self._excess(sum(sizes.values()), needed, allocated)
            if excess <= 0:
                return
            candidates = [
                Resident(model.name, sizes[model], model.last_used, self._models.is_idle(model))
                for model in models
                if model.origin == "on demand" and model is not owner and model.servables
            ]
            if sum(candidate.size for candidate in candidates) < excess:
                raise OutOfMemory(f"{owner.name} needs about {needed / MEBIBYTE:.1f} MiB, which {limit} cannot spare")
            if chosen := evictions(candidates, excess):
                for name in chosen:
                    self._models.evict(name)
            elif time.monotonic() < force_at:
                time.sleep(0.002)
            else:  # under steady traffic no model is ever idle; requests in flight still finish first
                self._models.evict(min(candidates, key=lambda candidate: candidate.last_used).name)

    def _excess(self, in_use: int, needed: int, allocated: bool) -> tuple[int, str]:
        shortfalls = [(0, "")]
        if self.limit:
            shortfalls.append((in_use + needed - self.limit, f"--memory-budget-mb {self.limit / MEBIBYTE:g}"))
        if memory := self._machine.memory():
            spare = min(int(memory.limit_bytes * _SPARE_SHARE), _MOST_SPARE_BYTES)
            after = memory.used_bytes + (0 if allocated else needed) + spare
            shortfalls.append((after - memory.limit_bytes, f"this machine's {memory.limit_bytes >> 20} MiB"))
        return max(shortfalls)


def process_bytes(pool: WorkerPool) -> int:
    return sum(resident_bytes(status.pid) for status in pool.statuses() if status.pid)


def size_of(model: ManagedModel) -> int:
    servables = model.servables.values()
    return sum(servable.bytes_in_server or process_bytes(servable.pool) for servable in servables)
