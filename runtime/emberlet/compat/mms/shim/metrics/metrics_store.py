"""`mms.metrics.metrics_store`, which is `context.metrics`."""

from typing import Any

from emberlet.compat.mms.shim.metrics.dimension import Dimension
from emberlet.compat.mms.shim.metrics.metric import Metric
from emberlet.compat.mms.shim.metrics.unit import SIZE_UNITS, TIME_UNITS

Dimensions = list[Dimension] | None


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
