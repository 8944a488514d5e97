"""What a sink is given."""

from typing import NamedTuple, Protocol

COUNT = "Count"
MILLISECONDS = "Milliseconds"

PREDICTION_COUNTS = ("PredictTotal", "Predict4XX", "Predict5XX")
STEP_LATENCIES = ("LatencyPreprocess", "LatencyInference", "LatencyPostprocess")
BUILT_IN_NAMES = frozenset(
    {
        *PREDICTION_COUNTS,
        *STEP_LATENCIES,
        *("LatencyOverall", "QueueTime", "LoadTime", "ColdStart", "PingTotal", "APIDescriptionTotal", "CPUUtilization"),
        *(resource + measure for resource in ("Memory", "Disk") for measure in ("Used", "Available", "Utilization")),
    }
)


class Series(NamedTuple):
    unit: str
    values: list[float]  # a counter has one: its sum


class Report(NamedTuple):
    """The metrics of one model since the last report, or with no `model`, those of the service as a whole."""

    model: str | None
    series: dict[str, Series]


class Identity(NamedTuple):
    """Who is reporting. None of it comes from a caller."""

    namespace: str
    service: str
    host: str
    host_is_dimension: bool
    model_is_dimension: bool = True

    def dimension_sets(self, report: Report) -> list[dict[str, str]]:
        sets = [{"service": self.service}]
        if report.model and self.model_is_dimension:
            sets.append({"service": self.service, "model": report.model})
        return sets + [each | {"host": self.host} for each in sets] if self.host_is_dimension else sets


class Sink(Protocol):
    """Called by one thread at a time. It may block or raise, unless `is_console`."""

    is_console: bool = False  # it writes only to the console, so a Lambda invocation can wait for it

    def write(self, reports: list[Report]) -> None:
        """Takes what is new: at the end of an interval, sooner under load, and after each Lambda invocation."""

    def end_interval(self) -> None:
        """Follows an interval's last `write`, for a sink that gathers."""
        return
