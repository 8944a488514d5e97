"""CloudWatch's embedded metric format, on stdout. Written directly: the library is slow to import and to call."""

import sys
import time
from collections.abc import Iterator

import orjson

from emberlet.core.console import write_line
from emberlet.metrics.report import Identity, Report, Series, Sink

_MAX_METRICS = _MAX_VALUES = 100  # in one document, and for one metric in it
_LINE_BYTES = 15_000  # log drivers split lines at 16 KB
_WIDEST_VALUE = 25
_FIXED_BYTES = 2000  # the envelope, at the longest names allowed
_SURE_TO_FIT = 20  # metrics of one value each, at those names


class EmfSink(Sink):
    is_console = True

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._last_layout: tuple[str | None, ...] = ()
        self._directives = orjson.Fragment(b"[]")
        self._dimensions: dict[str, str] = {}

    def write(self, reports: list[Report]) -> None:
        for report in reports:
            for part in split(report):
                write_line(sys.stdout, self._document(part))

    def _document(self, report: Report) -> str:
        layout = report.model, *report.series, *[series.unit for series in report.series.values()]
        if layout != self._last_layout:  # on Lambda, nearly every invocation has the same
            self._last_layout, self._directives, self._dimensions = layout, *self._describe(report)
        document = {"_aws": {"Timestamp": time.time_ns() // 1_000_000, "CloudWatchMetrics": self._directives}}
        values = {name: values[0] if len(values) == 1 else values for name, (_, values) in report.series.items()}
        return orjson.dumps({**document, **self._dimensions, **values}).decode()

    def _describe(self, report: Report) -> tuple[orjson.Fragment, dict[str, str]]:
        identity = self._identity
        dimension_sets = identity.dimension_sets(report)
        directive = {
            "Namespace": identity.namespace,
            "Dimensions": [list(dimensions) for dimensions in dimension_sets],
            "Metrics": [{"Name": name, "Unit": series.unit} for name, series in report.series.items()],
        }
        return orjson.Fragment(orjson.dumps([directive])), dimension_sets[-1] | {"host": identity.host}


def split(report: Report) -> Iterator[Report]:
    """Parts that each fit one document on one line. Every value is in exactly one."""
    longest = max([len(series.values) for series in report.series.values()])
    if longest == 1 and len(report.series) <= _SURE_TO_FIT:
        yield report
        return
    for start in range(0, longest, _MAX_VALUES):
        part: dict[str, Series] = {}
        size = _FIXED_BYTES
        for name, series in report.series.items():
            if not (values := series.values[start : start + _MAX_VALUES]):
                continue
            value_bytes = _WIDEST_VALUE if len(values) == 1 else len(orjson.dumps(values))
            more = 2 * len(name) + len(series.unit) + 30 + value_bytes
            if size + more > _LINE_BYTES or len(part) == _MAX_METRICS:
                yield Report(report.model, part)
                part, size = {}, _FIXED_BYTES
            part[name] = Series(series.unit, values)
            size += more
        yield Report(report.model, part)


open_sink = EmfSink
