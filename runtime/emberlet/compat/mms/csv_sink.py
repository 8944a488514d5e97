"""A row an interval in the eight CSV files of Multi Model Server 0.4, with all models taken together."""

import os
import time

from emberlet.metrics.report import Identity, Report, Sink

_SUMS = {"PredictTotal": "requests", "Predict4XX": "errors", "Predict5XX": "errors"}
_MEANS = {
    "CPUUtilization": "cpu",
    "MemoryUtilization": "memory",
    "DiskUtilization": "disk",
    "LatencyPreprocess": "preprocess_latency",
    "LatencyInference": "inference_latency",
    "LatencyOverall": "overall_latency",
}
_FILES = _SUMS | _MEANS


class CsvSink(Sink):
    def __init__(self, identity: Identity) -> None:
        self._folder = os.path.abspath("metrics")  # a handler may change directory
        self._held: dict[str, tuple[float, int]] = {}

    def write(self, reports: list[Report]) -> None:
        for report in reports:
            for name in report.series.keys() & _FILES.keys():
                values = report.series[name].values
                total, samples = self._held.get(_FILES[name], (0, 0))
                self._held[_FILES[name]] = total + sum(values), samples + len(values)

    def end_interval(self) -> None:
        held, self._held = self._held, {}
        now = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime())
        os.makedirs(self._folder, exist_ok=True)
        for topic in dict.fromkeys(_FILES.values()):
            with open(os.path.join(self._folder, f"mms_{topic}.csv"), "a") as file:
                if topic in held:
                    total, samples = held[topic]
                    file.write(f"{now},{total if topic in _SUMS.values() else round(total / samples, 3)}\n")


open_sink = CsvSink
