"""The modules of `mms.metrics`. `context.metrics` is a MetricsStore."""

import json
import socket
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

TIME_UNITS = {"ms": "Milliseconds", "s": "Seconds"}
SIZE_UNITS = {"B": "Bytes", "kB": "Kilobytes", "MB": "Megabytes", "GB": "Gigabytes"}
UNITS: dict[str | None, str] = {None: "unit", "percent": "Percent", "count": "Count"}
UNITS.update([*TIME_UNITS.items(), *SIZE_UNITS.items()])


class Units:
    def __init__(self) -> None:
        self.units = dict(UNITS)


@dataclass(eq=False)
class Dimension:
    name: str
    value: object

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, object]:
        return {"Name": self.name, "Value": self.value}


Dimensions = list[Dimension] | None


class Metric:
    def __init__(
        self,
        name: str,
        value: Any,
        unit: str | None,
        dimensions: list[Dimension],
        request_id: str | None = None,
        metric_method: str | None = None,
    ) -> None:
        self.name, self.value, self.unit = name, value, UNITS.get(unit, str(unit))
        self.dimensions, self.request_id, self.metric_method = dimensions, request_id, metric_method

    def update(self, value: Any) -> None:
        self.value = self.value + value if self.metric_method == "counter" else value

    def __str__(self) -> str:
        dimensions = ",".join(map(str, self.dimensions))
        origin = filter(None, (socket.gethostname(), int(time.time()), self.request_id))
        return f"{self.name}.{self.unit}:{self.value}|#{dimensions}|#hostname:{','.join(map(str, origin))}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "MetricName": self.name,
            "Value": self.value,
            "Unit": self.unit,
            "Dimensions": self.dimensions,
            "Timestamp": int(time.time()),
            "HostName": socket.gethostname(),
            "RequestId": self.request_id,
        }


class MetricEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return o.to_dict() if isinstance(o, Metric | Dimension) else super().default(o)


class MetricsStore:
    """One batch's metrics. A repeated counter adds up, and any other repeat replaces the value."""

    def __init__(self, request_ids: Any, model_name: str) -> None:
        self.request_ids = request_ids
        self.model_name = model_name
        self.store: list[Metric] = []
        self._known: dict[tuple[object, ...], Metric] = {}

    def add_counter(self, name: str, value: float, idx: int | None = None, dimensions: Dimensions = None) -> None:
        self._add(name, value, "count", dimensions, self._request(idx), "counter")

    def add_time(
        self, name: str, value: float, idx: int | None = None, unit: str = "ms", dimensions: Dimensions = None
    ) -> None:
        self.add_metric(name, value, idx, _one_of(TIME_UNITS, unit), dimensions)

    def add_size(
        self, name: str, value: float, idx: int | None = None, unit: str = "MB", dimensions: Dimensions = None
    ) -> None:
        self.add_metric(name, value, idx, _one_of(SIZE_UNITS, unit), dimensions)

    def add_percent(self, name: str, value: float, idx: int | None = None, dimensions: Dimensions = None) -> None:
        self.add_metric(name, value, idx, "percent", dimensions)

    def add_metric(
        self, name: str, value: float, idx: int | None = None, unit: str | None = None, dimensions: Dimensions = None
    ) -> None:
        self._add(name, value, unit, dimensions, self._request(idx))

    def add_error(self, name: str, value: object, dimensions: Dimensions = None) -> None:
        self._add(name, value, "", dimensions, None)

    def _request(self, idx: int | None) -> Any:
        ids = self.request_ids
        return (ids.get(idx) or ",".join(ids.values())) if isinstance(ids, dict) else ids

    def _add(
        self, name: str, value: Any, unit: str | None, given: Dimensions, request: str | None, method: str | None = None
    ) -> None:
        if not isinstance(given, list | None):
            raise ValueError("dimensions must be a list")
        ours = {"Level": "Error"} if request is None else {"ModelName": self.model_name, "Level": "Model"}
        dimensions = [*(given or ()), *(Dimension(*pair) for pair in ours.items())]
        key = (name, unit, request, *map(str, dimensions))
        if key in self._known:
            self._known[key].update(value)
        else:
            self._known[key] = Metric(name, value, unit, dimensions, request, method)
            self.store.append(self._known[key])


def _one_of(units: dict[str, str], unit: str) -> str:
    if unit not in units:
        raise ValueError(f"the unit must be one of {', '.join(units)}, not {unit!r}")
    return unit


system_metrics: list[Metric] = []


@cache
def _sampler() -> Any:
    from emberlet.core.machine import Machine
    from emberlet.metrics.system import SystemSampler

    return SystemSampler(Machine(None))


def collect_all(mod: object) -> None:
    """Adds one reading of the CPU, the memory and the disk to `system_metrics`, against the container's limits."""
    for name, (unit, [value]) in _sampler().sample().as_series().items():
        system_metrics.append(Metric(name.replace("DiskUsed", "DiskUsage"), value, unit, [Dimension("Level", "Host")]))
