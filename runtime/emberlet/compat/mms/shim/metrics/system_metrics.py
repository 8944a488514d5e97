"""`mms.metrics.system_metrics`, measured against the container's limits."""

from functools import cache

from emberlet.compat.mms.shim.metrics.dimension import Dimension
from emberlet.compat.mms.shim.metrics.metric import Metric
from emberlet.core.machine import Machine
from emberlet.metrics.system import SystemSampler

system_metrics: list[Metric] = []


@cache
def _sampler() -> SystemSampler:
    return SystemSampler(Machine(None))


def collect_all(mod: object) -> None:
    """Adds one reading of the CPU, the memory and the disk to `system_metrics`."""
    for name, (unit, [value]) in _sampler().sample().as_series().items():
        system_metrics.append(Metric(name.replace("DiskUsed", "DiskUsage"), value, unit, [Dimension("Level", "Host")]))
