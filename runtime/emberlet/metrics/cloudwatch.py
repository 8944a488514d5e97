"""CloudWatch's PutMetricData, once an interval. What it does not take is summarised in the log."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from emberlet.core.logs import log
from emberlet.core.threads import between_loads, in_background
from emberlet.metrics.report import Identity, Report, Series, Sink
from emberlet.metrics.summary import SummarySink

_MAX_METRICS = 1000  # in a call
_MAX_VALUES = 150  # in a metric
_CALL_BYTES = 990_000
# Sizes in the query protocol, the longest of those that boto3 may choose.
_METRIC_BYTES = 600
_VALUE_BYTES = 130
_SEND_EARLY_AT = 200_000  # distinct values, which bounds memory

_Held = dict[tuple[str | None, str, str], Counter[float]]  # by model, name and unit
_Dimensions = tuple[tuple[str, str], ...]


class CloudWatchSink(Sink):
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._fallback = SummarySink(identity)
        self._held: _Held = {}
        self._client: Any = None
        self._failing = False
        if not _region():  # only boto3 knows its other sources, and it is slow to import
            in_background(_warn_without_region)

    def write(self, reports: list[Report]) -> None:
        for model, series in reports:
            for name, (unit, values) in series.items():
                self._held.setdefault((model, name, unit), Counter()).update(values)
        if sum(map(len, self._held.values())) >= _SEND_EARLY_AT:
            self.end_interval()

    def end_interval(self) -> None:
        held, self._held = self._held, {}
        if not held:
            return
        try:
            self._client = self._client or _connect()
            for metrics in self._calls(held):
                self._client.put_metric_data(Namespace=self._identity.namespace, MetricData=metrics)
        except Exception as error:
            if not self._failing:
                log.warning("Cannot send metrics to CloudWatch, so they go to the log until that works: %s", error)
            self._failing, self._client = True, None  # a new client looks for credentials again
            self._fallback.write(_as_reports(held))
        else:
            if self._failing:
                log.info("Metrics are reaching CloudWatch again")
            self._failing = False

    def _calls(self, held: _Held) -> Iterator[list[dict[str, Any]]]:
        now = int(time.time())
        call: list[dict[str, Any]] = []
        size = 0
        for (name, unit, pairs), counts in self._by_dimensions(held).items():
            dimensions = [{"Name": key, "Value": value} for key, value in pairs]
            metric = {"MetricName": name, "Dimensions": dimensions, "Timestamp": now, "Unit": unit}
            distinct = list(counts)
            for start in range(0, len(distinct), _MAX_VALUES):
                values = distinct[start : start + _MAX_VALUES]
                more = _METRIC_BYTES + 3 * len(name + "".join(value for _, value in pairs)) + _VALUE_BYTES * len(values)
                if size + more > _CALL_BYTES or len(call) == _MAX_METRICS:
                    yield call
                    call, size = [], 0
                call.append(metric | {"Values": values, "Counts": [counts[value] for value in values]})
                size += more
        yield call

    def _by_dimensions(self, held: _Held) -> dict[tuple[str, str, _Dimensions], Counter[float]]:
        """EMF's dimension sets, so that a stack's alarms can read either. A host has its own, with no service."""
        identity, found = self._identity, defaultdict[tuple[str, str, _Dimensions], Counter[float]](Counter)
        for (model, name, unit), counts in held.items():
            sets = identity._replace(host_is_dimension=False).dimension_sets(Report(model, {}))
            if identity.host_is_dimension:
                sets.append({"host": identity.host} | {key: sets[-1][key] for key in sets[-1].keys() - {"service"}})
            for dimensions in sets:
                found[name, unit, tuple(dimensions.items())].update(counts)
        return found


@cache
def _libraries() -> tuple[Any, Any]:
    with between_loads():
        import boto3
        from botocore.config import Config

    return boto3.Session, Config


def _region() -> str | None:
    """SageMaker sets only the second, which boto3 does not read."""
    return os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None


def _warn_without_region() -> None:
    Session, _ = _libraries()
    if not Session().region_name:
        log.warning("CloudWatch has no region, so metrics will go to the log: set AWS_DEFAULT_REGION")


def _connect() -> Any:
    Session, Config = _libraries()
    # The second attempt replaces a connection that died while Lambda had the process frozen.
    config = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 2})
    # boto3's default session is not safe to share with other threads.
    return Session().client("cloudwatch", _region(), config=config)


def _as_reports(held: _Held) -> list[Report]:
    reports: dict[str | None, Report] = {}
    for (model, name, unit), counts in held.items():
        reports.setdefault(model, Report(model, {})).series[name] = Series(unit, list(counts.elements()))
    return list(reports.values())


open_sink = CloudWatchSink
