"""Passes a handler's metrics on to Emberlet's sinks, and to Multi Model Server's metric log."""

import logging
import re
import socket
import time

from emberlet.compat.mms.shim.metrics import Metric, MetricsStore
from emberlet.core.logs import log
from emberlet.metrics.custom import _UNITS, CustomMetrics

_lines = logging.getLogger("mms.model_metrics")

# What would end a field of `Name.Unit:value|#Dimension:value,Dimension:value|#hostname:…`, or the line.
_ENDS_A_VALUE = r"|\x00-\x1f\x7f-\x9f\u2028\u2029"
_IN_A_VALUE, _IN_A_DIMENSION, _IN_A_NAME = (re.compile(f"[{_ENDS_A_VALUE}{more}]") for more in ("", ",", ",:"))


class Reporter:
    def __init__(self, model: str, *, lines: bool) -> None:
        self._model = model
        self._host = socket.gethostname() if lines else None
        self.custom = CustomMetrics()
        self._has_warned = False

    def add(self, metrics: MetricsStore, prediction_seconds: float | None = None) -> None:
        for metric in metrics.store:
            try:
                self._record(metric)
            except (ValueError, TypeError, OverflowError) as error:  # MMS took any name and value
                if not self._has_warned:
                    log.warning("%s's metric %r is left out of the sinks: %s", self._model, metric.name, error)
                self._has_warned = True
        if self._host is None:
            return
        if prediction_seconds is not None:  # the sinks have it as LatencyInference
            metrics.add_time("PredictionTime", round(prediction_seconds * 1000, 2))
        for metric in metrics.store:
            request = f",requestID:{metric.request_id}" if metric.request_id else ""
            _lines.info("%s|#hostname:%s%s,timestamp:%d", _summary(metric), self._host, request, time.time())

    def _record(self, metric: Metric) -> None:
        if metric.metric_method == "counter":
            self.custom.count(metric.name, metric.value)
        elif metric.request_id is None:  # an error, whose value is often its message
            self.custom.count(metric.name, metric.value if isinstance(metric.value, int | float) else 1)
        else:
            self.custom.record(metric.name, metric.value, metric.unit if metric.unit in _UNITS else "None")


def _summary(metric: Metric) -> str:
    """Handlers put what callers sent into names and dimensions, so nothing in them may start a field or a line."""
    dimensions = ",".join(_IN_A_DIMENSION.sub("_", str(dimension)) for dimension in metric.dimensions)
    name, value = _IN_A_NAME.sub("_", f"{metric.name}.{metric.unit}"), _IN_A_VALUE.sub("_", str(metric.value))
    return f"{name}:{value}|#{dimensions}"
