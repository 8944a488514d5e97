"""Metrics that have been recorded and not yet passed on."""

from collections.abc import Iterable

from emberlet.core.messages import Measurement
from emberlet.metrics.report import COUNT, MILLISECONDS, PREDICTION_COUNTS, STEP_LATENCIES, Report, Series

_LATENCIES = ("LatencyOverall", "QueueTime", *STEP_LATENCIES)


class Tally:
    __slots__ = ("counts", "series")

    def __init__(self) -> None:
        self.counts: dict[str, float] = {}
        self.series: dict[str, Series] = {}

    def count(self, name: str, value: float) -> None:
        self.counts[name] = self.counts.get(name, 0) + value

    def values(self, name: str, unit: str = MILLISECONDS) -> list[float]:
        return (self.series.get(name) or self.series.setdefault(name, Series(unit, []))).values

    def add(self, measurements: Iterable[Measurement]) -> None:
        for name, value, unit, is_counter in measurements:
            if is_counter:
                self.count(name, value)
            else:
                self.values(name, unit).append(value)


class Predictions:
    """One model's, as they come. A request only appends: the counting and rounding is done for many at once."""

    __slots__ = ("overall", "queued", "refused_or_failed", "steps")

    def __init__(self) -> None:
        self.refused_or_failed = [0, 0]
        self.overall: list[float] = []  # seconds
        self.queued: list[float] = []
        self.steps: tuple[list[float], ...] = [], [], []

    def add_to(self, tally: Tally) -> None:
        for name, count in zip(PREDICTION_COUNTS, (len(self.overall), *self.refused_or_failed), strict=True):
            tally.counts[name] = count
        for name, seconds in zip(_LATENCIES, (self.overall, self.queued, *self.steps), strict=True):
            if seconds:
                tally.series[name] = Series(MILLISECONDS, as_milliseconds(seconds))


def as_milliseconds(seconds: list[float]) -> list[float]:
    return [int(each * 1e6 + 0.5) / 1000 for each in seconds]


class Tallies(dict[str | None, Tally]):
    """By model. None is the service as a whole."""

    def __missing__(self, model: str | None) -> Tally:
        return self.setdefault(model, Tally())

    def into_reports(self) -> list[Report]:
        """Uses these tallies up."""
        for tally in self.values():
            for name, total in tally.counts.items():
                tally.values(name, COUNT).append(total)  # a handler may have used one name both ways
        return [Report(model, tally.series) for model, tally in self.items() if tally.series]
