"""The metrics as Prometheus scrapes them. Dashboards depend on these names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric, generate_latest

from emberlet.metrics.report import BUILT_IN_NAMES
from emberlet.metrics.system import Usage
from emberlet.metrics.totals import BUCKET_MILLISECONDS, ModelTotals, Total

_COUNTERS = {
    "PingTotal": ("pings_total", "Health checks."),
    "APIDescriptionTotal": ("api_descriptions_total", "Requests for the API's description."),
    "ColdStart": ("cold_starts_total", "One, once this process is ready."),
}
_STEPS = "step_duration_seconds", "Time in each step of a prediction that the step completed."
_HISTOGRAMS = {
    "LatencyOverall": ("prediction_duration_seconds", "Time from a prediction's arrival until its reply is ready.", {}),
    "QueueTime": ("queue_duration_seconds", "Time spent waiting for a worker.", {}),
    "LatencyPreprocess": (*_STEPS, {"step": "preprocess"}),
    "LatencyInference": (*_STEPS, {"step": "inference"}),
    "LatencyPostprocess": (*_STEPS, {"step": "postprocess"}),
    "LoadTime": ("model_load_duration_seconds", "Time to load and warm a model.", {}),
}
_BOUNDS = [*(f"{bound / 1000:g}" for bound in BUCKET_MILLISECONDS), "+Inf"]

_PREFIXES = ("", "kilo", "mega", "giga", "tera")
_BASE_UNITS: dict[str, tuple[str, float]] = {
    "seconds": ("seconds", 1),
    "milliseconds": ("seconds", 1e-3),
    "microseconds": ("seconds", 1e-6),
    "percent": ("ratio", 0.01),
    **{f"{prefix}bytes": ("bytes", 1024**power) for power, prefix in enumerate(_PREFIXES)},
    **{f"{prefix}bits": ("bytes", 1000**power / 8) for power, prefix in enumerate(_PREFIXES)},
}


class _Collector:
    """Groups samples into families, and adds up those whose names and labels coincide."""

    def __init__(self) -> None:
        self._families: dict[tuple[str, str, str], dict[tuple[str, frozenset[tuple[str, str]]], float]] = {}

    def add(self, kind: str, name: str, description: str, value: float, suffix: str = "", **labels: str) -> None:
        samples = self._families.setdefault((f"emberlet_{name}", description, kind), defaultdict(float))
        samples[suffix, frozenset(labels.items())] += value

    def collect(self) -> Iterator[Metric]:
        for (name, description, kind), samples in self._families.items():
            family = Metric(name.removesuffix("_total"), description, kind)
            for (suffix, labels), value in samples.items():
                family.add_sample(name + suffix, dict(labels), value)
            yield family


def render(models: Mapping[str | None, ModelTotals], usage: Usage) -> bytes:
    collector = _Collector()
    for name, (family, description) in _COUNTERS.items():
        collector.add("counter", family, description, models.get(None, {}).get((name, None), Total()).sum)
    for model, totals in models.items():
        labels = {"model": model} if model else {}
        if model or ("PredictTotal", None) in totals:
            _add_outcomes(collector, totals, labels)
        for (name, unit), total in totals.items():
            if name in _HISTOGRAMS:
                _add_histogram(collector, name, total, labels)
            elif name not in BUILT_IN_NAMES:
                _add_custom(collector, name, unit, total, labels)
    _add_usage(collector, usage)
    return generate_latest(collector)


def _add_outcomes(collector: _Collector, totals: ModelTotals, labels: dict[str, str]) -> None:
    every, refused, failed = (totals.get((f"Predict{kind}", None), Total()).sum for kind in ("Total", "4XX", "5XX"))
    for outcome, count in (("success", every - refused - failed), ("client_error", refused), ("server_error", failed)):
        collector.add("counter", "predictions_total", "Predictions, by outcome.", count, outcome=outcome, **labels)


def _add_histogram(collector: _Collector, name: str, total: Total, labels: dict[str, str]) -> None:
    family, description, step = _HISTOGRAMS[name]
    for bound, count in zip(_BOUNDS, accumulate(total.buckets), strict=True):
        collector.add("histogram", family, description, count, "_bucket", le=bound, **labels, **step)
    collector.add("histogram", family, description, total.sum / 1000, "_sum", **labels, **step)
    collector.add("histogram", family, description, total.samples, "_count", **labels, **step)


def _add_custom(collector: _Collector, name: str, unit: str | None, total: Total, labels: dict[str, str]) -> None:
    """Every name ends in `_total` or a unit, so that none can clash with another's `_sum` or `_count`."""
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", name)
    stem = "handler_" + "_".join(words).lower()
    if unit is None:
        collector.add("counter", stem.removesuffix("_total") + "_total", "Counted by a handler.", total.sum, **labels)
        return
    amount, is_rate, _ = unit.lower().partition("/")
    base, factor = _BASE_UNITS.get(amount, ("value", 1))
    ending = f"_{base}_per_second" if is_rate else f"_{base}"
    family = stem.removesuffix(ending) + ending
    collector.add("summary", family, "Recorded by a handler.", total.sum * factor, "_sum", **labels)
    collector.add("summary", family, "Recorded by a handler.", total.samples, "_count", **labels)


def _add_usage(collector: _Collector, usage: Usage) -> None:
    collector.add("counter", "cpu_seconds_total", "CPU time of the server and its children.", usage.cpu_seconds)
    collector.add("gauge", "cpu_limit_cores", "The CPU share that is available.", usage.cpus)
    collector.add("gauge", "cpu_utilization_ratio", "The part of it used since the last scrape.", usage.cpu_ratio)
    for resource, space in usage.spaces.items():
        name = resource.lower()
        collector.add("gauge", f"{name}_used_bytes", f"{resource} in use.", space.used_bytes)
        collector.add("gauge", f"{name}_available_bytes", f"{resource} left.", space.available_bytes)
        collector.add("gauge", f"{name}_utilization_ratio", f"{resource} in use, as a part of the whole.", space.ratio)
