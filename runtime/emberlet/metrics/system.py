"""CPU, memory and disk, measured against the container's limits."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from emberlet.core.machine import Machine
from emberlet.metrics.report import Series

_UNITS = {"Memory": ("Megabytes", 1 << 20), "Disk": ("Gigabytes", 1 << 30)}


class Space(NamedTuple):
    used_bytes: int
    available_bytes: int

    @property
    def ratio(self) -> float:
        return self.used_bytes / max(self.used_bytes + self.available_bytes, 1)


class Usage(NamedTuple):
    cpus: float
    cpu_seconds: float
    cpu_ratio: float  # since the last sample
    spaces: dict[str, Space]  # Memory and Disk, where they can be measured

    def as_series(self) -> dict[str, Series]:
        series = {"CPUUtilization": Series("Percent", [round(self.cpu_ratio * 100, 2)])}
        for resource, space in self.spaces.items():
            unit, unit_bytes = _UNITS[resource]
            series[f"{resource}Used"] = Series(unit, [round(space.used_bytes / unit_bytes, 4)])
            series[f"{resource}Available"] = Series(unit, [round(space.available_bytes / unit_bytes, 4)])
            series[f"{resource}Utilization"] = Series("Percent", [round(space.ratio * 100, 2)])
        return series


class SystemSampler:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._last = time.monotonic(), time.process_time()

    def sample(self) -> Usage:
        then, spent_then = self._last
        # A child that is orphaned takes its time out of the sum, which must never fall.
        self._last = now, spent = time.monotonic(), max(spent_then, self._machine.cpu_seconds())
        busy = (spent - spent_then) / max(now - then, 1e-6) / self._machine.cpus
        spaces = {}
        if memory := self._machine.memory():
            spaces["Memory"] = Space(memory.used_bytes, max(0, memory.limit_bytes - memory.used_bytes))
        with suppress(AttributeError, OSError):
            # The temp folder is the only place that a container is sure to be able to write.
            disk = os.statvfs(os.environ.get("TMPDIR") or "/tmp")
            spaces["Disk"] = Space((disk.f_blocks - disk.f_bfree) * disk.f_frsize, disk.f_bavail * disk.f_frsize)
        return Usage(self._machine.cpus, spent, min(busy, 1), spaces)
