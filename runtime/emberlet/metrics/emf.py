"""CloudWatch's embedded metric format, on stdout. Written directly: the library is slow to import and to call."""

import sys
import time
from collections.abc import Iterable, Iterator
from operator import itemgetter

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
            _, columns = zip(*report.series.values(), strict=True)
            if len(columns) <= _SURE_TO_FIT and max(map(len, columns)) == 1:  # as after most Lambda invocations
                self._write_document(report, map(itemgetter(0), columns))
                continue
            for part in split(report):
                self._write_document(part, (each[0] if len(each) == 1 else each for _, each in part.series.values()))

    def _write_document(self, report: Report, values: Iterable[object]) -> None:
        layout = report.model, *report.series, *map(itemgetter(0), report.series.values())
        if layout != self._last_layout:
            self._last_layout, self._directives, self._dimensions = layout, *self._describe(report)
        head = {"Timestamp": time.time_ns() // 1_000_000, "CloudWatchMetrics": self._directives}
        document: dict[str, object] = {"_aws": head, **self._dimensions}
        document.update(zip(report.series, values, strict=True))
        write_line(sys.stdout, orjson.dumps(document).decode())

    def _describe(self, report: Report) -> tuple[orjson.Fragment, dict[str, str]]:
        identity = self._identity
        dimension_sets = identity.dimension_sets(report)
        directive = {
            "Namespace": identity.namespace,
            "Dimensions": [list(dimensions) for dimensions in dimension_sets],
            "Metrics": [{"Name": name, "Unit": series.unit} for name, series in report.series.items()],
        }
        model = {"model": report.model} if report.model else {}  # searchable in the log, whether or not it is billed
        return orjson.Fragment(orjson.dumps([directive])), dimension_sets[-1] | model | {"host": identity.host}


def split(report: Report) -> Iterator[Report]:
    """Parts that each fit one document on one line. Every value is in exactly one."""
    longest = max([len(series.values) for series in report.series.values()])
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
