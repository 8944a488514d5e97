"""The CPU and memory that this process may really use: the container's limits before the host's."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LAMBDA_MEGABYTES_PER_CPU = 1769


class Memory(NamedTuple):
    used_bytes: int
    limit_bytes: int


def on_lambda() -> bool:
    return "AWS_LAMBDA_FUNCTION_NAME" in os.environ or "AWS_LAMBDA_RUNTIME_API" in os.environ


class Machine:
    def __init__(self, cpus: float | None = None, root: Path = Path("/")) -> None:
        self._root = root
        self._lambda_megabytes = int(os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE") or 0)
        self.cpus = cpus or min(self._cpu_limits())

    def memory(self) -> Memory | None:
        """Page cache that the kernel can drop is not counted as used. None where there is no /proc."""
        host = self._numbers(self._root / "proc/meminfo")
        if "MemAvailable:" not in host:
            return None
        readings = [Memory((host["MemTotal:"] - host["MemAvailable:"]) * 1024, host["MemTotal:"] * 1024)]
        for group in self._cgroups("memory"):
            limit = self._read(group / "memory.max") or self._read(group / "memory.limit_in_bytes")
            usage = self._read(group / "memory.current") or self._read(group / "memory.usage_in_bytes")
            if limit.isdecimal() and usage.isdecimal():
                stat = self._numbers(group / "memory.stat")
                cache = stat.get("total_inactive_file", stat.get("inactive_file", 0))
                readings.append(Memory(max(0, int(usage) - cache), int(limit)))
        if self._lambda_megabytes:
            return Memory(self._resident_bytes(), self._lambda_megabytes << 20)
        return min(readings, key=lambda reading: reading.limit_bytes)

    def cpu_seconds(self) -> float:
        """Spent by this process and all its descendants, those that have ended too."""
        running = sum(ticks / os.sysconf("SC_CLK_TCK") for ticks in self._descendants().values())
        ended = os.times()
        return time.process_time() + running + ended.children_user + ended.children_system

    def _resident_bytes(self) -> int:
        kilobytes = self._numbers(self._root / "proc/self/status").get("VmRSS:", 0)
        for process in self._descendants():
            status = self._numbers(self._root / "proc" / process / "status")
            # The files that a child maps are mostly libraries that were counted above.
            kilobytes += status.get("RssAnon:", status.get("VmRSS:", 0))
        return kilobytes * 1024

    def _descendants(self) -> dict[str, int]:
        """Their CPU ticks, by process id. Not every kernel lists a process's children, so all are read."""
        if self._is_childless():
            return {}
        children: dict[str, dict[str, int]] = {}
        with suppress(OSError):
            for process in filter(str.isdecimal, os.listdir(self._root / "proc")):
                if fields := self._read(self._root / "proc" / process / "stat").rpartition(")")[2].split():
                    children.setdefault(fields[1], {})[process] = sum(map(int, fields[11:15]))
        found: dict[str, int] = {}
        parents = self._read(self._root / "proc/self/stat").split()[:1]
        while parents:
            generation = children.pop(parents.pop(), {})
            found |= generation
            parents += generation
        return found

    def _is_childless(self) -> bool:
        """False also where the kernel does not say."""
        try:
            return not any((task / "children").read_bytes() for task in (self._root / "proc/self/task").iterdir())
        except OSError:
            return False

    def _cpu_limits(self) -> Iterator[float]:
        yield len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if self._lambda_megabytes:
            yield self._lambda_megabytes / _LAMBDA_MEGABYTES_PER_CPU
            return
        for group in self._cgroups("cpu"):
            quota, _, period = self._read(group / "cpu.max").partition(" ")
            if not quota:
                quota, period = self._read(group / "cpu.cfs_quota_us"), self._read(group / "cpu.cfs_period_us")
            if quota.isdecimal() and period.isdecimal():
                yield int(quota) / int(period)

    def _cgroups(self, controller: str) -> Iterator[Path]:
        """This process's groups and their ancestors, of either cgroup version: any of them may hold the limit."""
        for line in self._read(self._root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = self._root / "sys/fs/cgroup" / (controller if controllers else "")
                group = Path(path.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))

    def _numbers(self, file: Path) -> dict[str, int]:
        lines = (line.split() for line in self._read(file).splitlines())
        return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}

    @staticmethod
    def _read(file: Path) -> str:
        with suppress(OSError):
            return file.read_text(errors="replace").strip()
        return ""
