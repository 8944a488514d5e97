"""Angel's metrics: a line for each prediction, and each version's totals at every interval."""

import itertools
import logging
import sys
import threading
import time
import weakref
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from emberlet.core.console import write_line
from emberlet.core.errors import EmberletError
from emberlet.core.messages import Reply, Request
from emberlet.serving.manager import Manager
from emberlet.serving.service import Service

METRICS_PATH = "/monitoring/prometheus/metrics"

_logger = logging.getLogger("angel.metrics")


class SummaryRules(NamedTuple):
    enabled: bool = True
    interval_seconds: float = 30
    output: str = "logger"  # or `syslog`, which is Angel's name for standard output
    bucket_ms: tuple[int, ...] = (5, 10, 15)


@dataclass
class _Totals:
    failures: int = 0
    milliseconds: float = 0  # of successes, as the buckets are
    buckets: list[int] = field(default_factory=lambda: [0, 0, 0, 0])

    def counts(self) -> dict[str, int]:
        successes = sum(self.buckets)
        counts = {"total": successes + self.failures, "success": successes, "failed": self.failures}
        return {f"prediction_count_{kind}": count for kind, count in counts.items()}

    def distribution(self) -> dict[str, int]:
        return {f"count_distribution{number}": count for number, count in enumerate(self.buckets)}


class Summaries:
    """An observer of predictions."""

    def __init__(self, rules: SummaryRules, manager: Manager) -> None:
        self.document: dict[str, Any] = {}  # for the JSON route, as of the last summary
        self._rules = rules
        self._manager = manager
        self._totals = defaultdict[tuple[str, int], _Totals](_Totals)
        self._serials = itertools.count(1)
        self._lock = threading.Lock()

    @classmethod
    def of(cls, service: Service) -> "Summaries":
        """The service's one instance. The first call starts its timer, unless summaries are off."""
        for observer in service.observers:
            if isinstance(observer, cls):
                return observer
        rules = service.settings.compat.get("angel_summaries", SummaryRules())
        summaries = cls(rules, service.manager)
        if rules.enabled:
            service.observers.append(summaries)
            arguments = weakref.ref(summaries), rules.interval_seconds
            threading.Thread(target=_summarise_every, args=arguments, name="emberlet-summaries", daemon=True).start()
        return summaries

    def __call__(self, request: Request, model: str | None, reply: Reply, seconds: float) -> None:
        if model is None:  # unknown names would grow the totals without limit
            return
        version = self._default_version(model) if request.version is None else request.version
        succeeded, milliseconds = reply.status < 400, seconds * 1000
        with self._lock:
            totals = self._totals[model, version]
            if succeeded:
                totals.milliseconds += milliseconds
                totals.buckets[bisect_left(self._rules.bucket_ms, milliseconds)] += 1
            else:
                totals.failures += 1
        self._write(
            f'metric_name="PredictMetric", metric_version={next(self._serials)}, model_name="{model}", '
            f"model_version={version}, is_success={str(succeeded).lower()}, predict_time_ms={round(milliseconds)}"
        )

    def summarise(self) -> None:
        with self._lock:
            snapshot = {key: replace(totals, buckets=[*totals.buckets]) for key, totals in self._totals.items()}
        models: dict[str, Any] = {}
        for (model, version), totals in sorted(snapshot.items()):
            # As protobuf prints JSON: 64-bit counts are strings, and zeros are left out.
            counts = {name: str(count) for name, count in (totals.counts() | totals.distribution()).items() if count}
            numbers = {"model_version": version, "total_predict_time_ms": round(totals.milliseconds, 3)}
            entry = {"model_name": model} | {name: number for name, number in numbers.items() if number} | counts
            models.setdefault(model, {"versions": {}})["versions"][str(version)] = entry
        self.document = {"models": models} if models else {}
        for (model, version), totals in sorted(snapshot.items()):
            self._write(
                f'metric_name="PredictSummary", model_name="{model}", model_version={version}, '
                f"{_pairs(totals.counts())}, total_predict_time_ms={round(totals.milliseconds)},\n"
                f"{_pairs(totals.distribution())}"
            )

    def _default_version(self, model: str) -> int:
        """For a request that was refused before it reached one."""
        try:
            servable = self._manager.model(model).latest()
        except EmberletError:
            return 0
        return servable.version if servable else 0

    def _write(self, line: str) -> None:
        if self._rules.output == "syslog":
            write_line(sys.stdout, line)
        else:
            _logger.info("%s", line)


def _pairs(values: dict[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _summarise_every(reference: "weakref.ref[Summaries]", seconds: float) -> None:
    while True:
        time.sleep(seconds)
        if not (summaries := reference()):
            return
        summaries.summarise()
        del summaries
