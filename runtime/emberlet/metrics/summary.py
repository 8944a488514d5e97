"""A short log line for each model that had traffic, for people rather than CloudWatch."""

from emberlet.core.logs import log
from emberlet.metrics.report import BUILT_IN_NAMES, COUNT, PREDICTION_COUNTS, Identity, Report, Sink


class SummarySink(Sink):
    is_console = True

    def __init__(self, identity: Identity) -> None:
        self._service = identity.service

    def write(self, reports: list[Report]) -> None:
        for model, series in reports:
            if "PredictTotal" not in series:
                continue
            total, refused, failed = (sum(series[name].values) for name in PREDICTION_COUNTS)
            latencies = sorted(series["LatencyOverall"].values)
            median, slowest = latencies[len(latencies) // 2], latencies[len(latencies) * 99 // 100]
            custom = "".join(
                f"; {name} {sum(values):g}" if unit == COUNT else f"; {name} mean {sum(values) / len(values):.4g}"
                for name, (unit, values) in series.items()
                if name not in BUILT_IN_NAMES
            )
            counts = f"requests {total}, 4XX {refused}, 5XX {failed}"
            log.info("%s: %s; p50 %.2f ms, p99 %.2f ms%s", model or self._service, counts, median, slowest, custom)


open_sink = SummarySink
