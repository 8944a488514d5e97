"""Everything since the start, in constant space for each model: what Prometheus scrapes."""

from bisect import bisect_left
from collections.abc import Iterable

from emberlet.metrics.report import BUILT_IN_NAMES
from emberlet.metrics.tally import Tallies

BUCKET_MILLISECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)
_MAX_NAMES = 1000  # for one model, whose handler might make names up from its input
_FORGOTTEN_NAMES = 256


class Total:
    __slots__ = ("buckets", "samples", "sum")

    def __init__(self, total: float = 0, samples: int = 0, buckets: Iterable[int] = ()) -> None:
        self.sum = total
        self.samples = samples
        self.buckets = list(buckets)  # of built-in latencies only; not cumulative, and the last has no bound


ModelTotals = dict[tuple[str, str | None], Total]  # by name and unit; a counter has no unit


class Totals:
    def __init__(self) -> None:
        self._models: dict[str | None, ModelTotals] = {}
        self._forgotten: dict[str | None, None] = {}

    def add(self, tallies: Tallies) -> None:
        for model, tally in tallies.items():
            if "LoadTime" in tally.series:
                self._forgotten.pop(model, None)
            # A request that ends just after its model has gone must not bring the model's series back.
            totals = self._models.setdefault(None if model in self._forgotten else model, {})
            for name, value in tally.counts.items():
                _add(totals, name, None, [value])
            for name, (unit, values) in tally.series.items():
                _add(totals, name, unit, values)

    def forget(self, model: str) -> None:
        self._models.pop(model, None)
        self._forgotten[model] = None
        if len(self._forgotten) > _FORGOTTEN_NAMES:
            del self._forgotten[next(iter(self._forgotten))]

    def snapshot(self) -> dict[str | None, ModelTotals]:
        return {
            model: {key: Total(each.sum, each.samples, each.buckets) for key, each in totals.items()}
            for model, totals in self._models.items()
        }


def _add(totals: ModelTotals, name: str, unit: str | None, values: list[float]) -> None:
    if not (total := totals.get((name, unit))):
        built_in = name in BUILT_IN_NAMES
        if not built_in and len(totals) >= _MAX_NAMES:
            return
        total = totals[name, unit] = Total(0, 0, [0] * (len(BUCKET_MILLISECONDS) + 1) if built_in and unit else [])
    if buckets := total.buckets:
        for value in values:
            buckets[bisect_left(BUCKET_MILLISECONDS, value)] += 1
    total.sum += sum(values)
    total.samples += len(values)
