"""Everything since the start, in constant space for each model: what Prometheus scrapes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from emberlet.metrics.report import BUILT_IN_NAMES, MILLISECONDS
from emberlet.metrics.tally import Prediction, Tallies, summarise

BUCKET_MILLISECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)
_MAX_NAMES = 1000  # for one model, whose handler might make names up from its input
_FORGOTTEN_NAMES = 256
_COUNTED_AT_ONCE, _MOST_MODELS_WAITING = 256, 16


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
        self._waiting = defaultdict[str | None, list[Prediction]](list)

    def add(self, tallies: Tallies) -> None:
        self._count_waiting()
        for model, tally in tallies.items():
            if "LoadTime" in tally.series:
                self._forgotten.pop(model, None)
            totals = self._totals_of(model)
            for name, value in tally.counts.items():
                _add(totals, name, None, [value])
            for name, (unit, values) in tally.series.items():
                _add(totals, name, unit, values)

    def add_predictions(self, model: str | None, predictions: list[Prediction]) -> None:
        """They wait to be counted many at once, since on Lambda they come one at a time."""
        self._waiting[model] += predictions
        if len(self._waiting[model]) >= _COUNTED_AT_ONCE or len(self._waiting) > _MOST_MODELS_WAITING:
            self._count_waiting()

    def forget(self, model: str) -> None:
        self._count_waiting()
        self._models.pop(model, None)
        self._forgotten[model] = None
        if len(self._forgotten) > _FORGOTTEN_NAMES:
            del self._forgotten[next(iter(self._forgotten))]

    def snapshot(self) -> dict[str | None, ModelTotals]:
        self._count_waiting()
        return {
            model: {key: Total(each.sum, each.samples, each.buckets) for key, each in totals.items()}
            for model, totals in self._models.items()
        }

    def _totals_of(self, model: str | None) -> ModelTotals:
        # A request that ends just after its model has gone must not bring the model's series back.
        return self._models.setdefault(None if model in self._forgotten else model, {})

    def _count_waiting(self) -> None:
        while self._waiting:
            model, predictions = self._waiting.popitem()
            totals, (counts, latencies) = self._totals_of(model), summarise(predictions)
            for name, count in counts.items():
                _add(totals, name, None, [count])
            for name, seconds in latencies.items():
                _add(totals, name, MILLISECONDS, seconds, scale=1000)


def _add(totals: ModelTotals, name: str, unit: str | None, values: Sequence[float], scale: int = 1) -> None:
    if not (total := totals.get((name, unit))):
        built_in = name in BUILT_IN_NAMES
        if not built_in and len(totals) >= _MAX_NAMES:
            return
        total = totals[name, unit] = Total(0, 0, [0] * (len(BUCKET_MILLISECONDS) + 1) if built_in and unit else [])
    if total.buckets:
        ordered, start = sorted(values), 0
        for index, bound in enumerate((*BUCKET_MILLISECONDS, inf)):
            end = bisect_right(ordered, bound / scale, start)
            total.buckets[index], start = total.buckets[index] + end - start, end
    total.sum += sum(values) * scale
    total.samples += len(values)
