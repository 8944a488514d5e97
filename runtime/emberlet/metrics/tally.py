"""Metrics that have been recorded and not yet passed on."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from emberlet.core.messages import Measurement
from emberlet.metrics.report import COUNT, MILLISECONDS, PREDICTION_COUNTS, STEP_LATENCIES, Report, Series

_LATENCIES = ("LatencyOverall", "QueueTime", *STEP_LATENCIES)
_TOTAL, _REFUSED, _FAILED = PREDICTION_COUNTS

# Its status, then the seconds of those latencies, as far as it got. Requests only append these: all else is done later.
Prediction = tuple[Any, ...]


class Tally:
    __slots__ = ("counts", "series")

    def __init__(self) -> None:
        self.counts: dict[str, float] = {}
        self.series: dict[str, Series] = {}

    def count(self, name: str, value: float) -> None:
        self.counts[name] = self.counts.get(name, 0) + value

    def values(self, name: str, unit: str = MILLISECONDS) -> list[float]:
        return (self.series.get(name) or self.series.setdefault(name, Series(unit, []))).values

    def add_predictions(self, predictions: list[Prediction]) -> None:
        counts, latencies = summarise(predictions)
        self.counts |= counts
        for name, seconds in latencies.items():
            self.series[name] = Series(MILLISECONDS, as_milliseconds(seconds))

    def add(self, measurements: Iterable[Measurement]) -> None:
        for name, value, unit, is_counter in measurements:
            if is_counter:
                self.count(name, value)
            else:
                self.values(name, unit).append(value)


def summarise(predictions: list[Prediction]) -> tuple[dict[str, float], dict[str, Sequence[float]]]:
    """The counts, and the seconds of each latency."""
    statuses, *columns = zip_longest(*predictions)
    counts: dict[str, float] = {_TOTAL: len(statuses), _REFUSED: 0, _FAILED: 0}
    for status in statuses if max(statuses) >= 400 else ():
        counts[_FAILED if status >= 500 else _REFUSED] += status >= 400
    latencies: dict[str, Sequence[float]] = {}
    for name, seconds in zip(_LATENCIES, columns, strict=False):
        if known := [each for each in seconds if each is not None] if None in seconds else seconds:
            latencies[name] = known
    return counts, latencies


def as_milliseconds(seconds: Iterable[float]) -> list[float]:
    return [int(each * 1e6 + 0.5) / 1000 for each in seconds]


class Tallies(dict[str | None, Tally]):
    """By model. None is the service as a whole."""

    def __missing__(self, model: str | None) -> Tally:
        return self.setdefault(model, Tally())

    def reports(self) -> list[Report]:
        reports = []
        for model, tally in self.items():
            series = tally.series.copy()
            for name, total in tally.counts.items():
                same = series.get(name)  # a handler may have used one name both ways
                series[name] = Series(same.unit, [*same.values, total]) if same else Series(COUNT, [total])
            if series:
                reports.append(Report(model, series))
        return reports
