"""The ratios that Emberlet is held to. Each compares turns of the same round, and has a 90% interval."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from contenders import ASGI, DRAFTING, FASTAPIS, FRAMEWORKS, OURS, OURS_INT8, OURS_REDUCED
from formats import FORMATS, JSON_ROWS
from growth import SIZES
from images import ON_LAMBDA
from results import Results
from scipy.stats import mstats
from starts import BARE
from table_contenders import BY_HAND, PANDAS


class Ratio(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # there is none for a single turn
    against: str


class Target(NamedTuple):
    title: str
    measure: str
    others: tuple[str, ...]  # the best of them counts. With none, it is our own figure that does
    at_least: float | None = None  # times better than they
    at_most: float | None = None  # times their figure. With neither limit, the ratio is only shown
    ours: str = OURS
    headline: str = ""  # its name in the README

    def ratio(self, results: Results) -> Ratio | None:
        if not results.has(self.measure, self.ours):
            return None
        others = [other for other in self.others if results.has(self.measure, other)] if self.others else [""]
        ratios = filter(None, (self._against(results, other) for other in others))
        return (max if self.at_most else min)(ratios, key=lambda ratio: ratio.value, default=None)

    def verdict(self, ratio: Ratio) -> str:
        if not (self.at_least or self.at_most):
            return ""
        ends = ratio.interval or (ratio.value,)
        met = [end >= self.at_least if self.at_least else end <= self.at_most for end in ends]
        return "met" if all(met) else "interval spans it" if any(met) else "**missed**"

    def _against(self, results: Results, other: str) -> Ratio | None:
        """The geometric mean of the rounds' ratios, less a fifth at each end, with Tukey and McLaughlin's interval."""
        ours = results.best(self.measure, self.ours).by_round
        theirs = results.best(self.measure, other).by_round if other else dict.fromkeys(ours, 1)
        logs = np.log([ours[turn] / theirs[turn] for turn in ours if ours[turn] > 0 and theirs.get(turn, 0) > 0])
        if not len(logs):
            return None
        logs *= 1 if self.at_most or self.measure.startswith("throughput") else -1
        middle = float(np.exp(mstats.trimmed_mean(logs, (0.2, 0.2))))
        interval = tuple(np.exp(mstats.trimmed_mean_ci(logs, (0.2, 0.2), alpha=0.1))) if len(logs) > 1 else None
        return Ratio(middle, interval, other)


_FASTAPI, _PEERS, _BARE = FASTAPIS[:1], (*FASTAPIS, *FRAMEWORKS), (BARE,)
TABLE_MODELS = {"forest": "Forest", "xgboost": "XGBoost", "lightgbm": "LightGBM"}


def _with_int8(
    title: str, measure: str, others: tuple[str, ...], limits: tuple[float, float], headline: str = ""
) -> Iterator[Target]:
    yield Target(title, measure, others, limits[0], headline=headline)
    yield Target(
        "The same with int8", measure, others, limits[1], ours=OURS_INT8, headline=headline and "The same with int8"
    )


def _table_targets(kind: str, model: str, peers: tuple[str, ...], against: str) -> Iterator[Target]:
    headlines = {"forest": {"cpu": "Forest: CPU for one record, µs", "cold": "Forest: cold start, ms"}}
    headlines["xgboost"] = {"latency": "XGBoost: 10,000 rows, ms"}
    named = headlines.get(kind, {}) if BY_HAND not in peers else {}
    for title, measure, at_least, at_most in (
        ("one record: times less CPU than", f"cpu {kind}", 40 if kind == "forest" else 12, None),
        ("cold start: times quicker than", f"cold {kind}", 5, None),
        ("Lambda cold start: times quicker than", f"lambda-cold {kind}", 5, None),
        ("memory: times", f"memory {kind}", None, 0.5),
        ("the image's own layers: times", f"layers {kind}", None, 0.5),
        ("10,000 rows in a request: times quicker than", f"latency {kind}-rows", 1, None),
    ):
        yield Target(
            f"{model}, {title} {against}", measure, peers, at_least, at_most, OURS, named.get(measure.split()[0], "")
        )


TARGETS = {
    "Requests": (
        Target("CPU a request, tiny: times a bare ASGI app", "cpu tiny", (ASGI,), at_most=1.5),
        Target(
            "Requests a second, tiny: times FastAPI",
            "throughput tiny",
            _FASTAPI,
            4.5,
            headline="Tiny model: requests a second",
        ),
        Target("CPU a request, tiny: times less than the best framework", "cpu tiny", FRAMEWORKS, 3),
        Target("Warm Lambda event: times less CPU than FastAPI", "lambda-cpu tiny", _FASTAPI, 5),
        Target("One connection's latency, tiny: times the best peer", "latency tiny-alone", _PEERS, at_most=1.1),
        *(
            Target(f"10,000 rows as {name}: times the CPU of JSON rows", "format narrow", (JSON_ROWS,), None, 2, name)
            for name in FORMATS
        ),
    ),
    "Cold start and memory": (
        Target("Cold start, tiny: times the bare script", "cold tiny", _BARE, at_most=1.5),
        Target("Cold start, tiny: times quicker than the best framework", "cold tiny", FRAMEWORKS, 3),
        Target("Lambda cold start: times the bare script", "lambda-cold tiny", _BARE, at_most=1.4),
        Target("Lambda cold start: times quicker than FastAPI", "lambda-cold tiny", _FASTAPI, 1.8),
        Target("Cold start, MiniLM: times the bare script", "cold text", _BARE, at_most=0.7),
        Target(
            "Cold start, MiniLM: times quicker than the best framework",
            "cold text",
            FRAMEWORKS,
            3,
            headline="MiniLM: cold start, ms",
        ),
        *(
            Target(
                f"Bytes read, {model}, {where}: times the bare script",
                f"read-megabytes {kind}",
                _BARE,
                None,
                limit,
                ours,
            )
            for kind, model, limit in (("tiny", "tiny", 1.15), ("text", "MiniLM", 0.6))
            for ours, where in {ON_LAMBDA: "on Lambda", OURS: "as a server"}.items()
        ),
        Target("Memory, tiny: times the leanest framework", "memory tiny", FRAMEWORKS, at_most=0.55),
        Target("Memory, MiniLM: times the leanest framework", "memory text", FRAMEWORKS, at_most=0.55),
    ),
    "Text": (
        *_with_int8(
            "MiniLM, mixed lengths: times the best peer's throughput",
            "throughput mixed",
            _PEERS,
            (1.5, 2.5),
            "MiniLM: requests a second",
        ),
        *_with_int8(
            "MiniLM, one at a time on one core: times less CPU than FastAPI", "lambda-cpu text", _FASTAPI, (1.1, 2)
        ),
        *_with_int8(
            "Reranking: times the best peer's throughput",
            "throughput rerank",
            _PEERS,
            (1.3, 2),
            "Reranking 32 passages: requests a second",
        ),
        Target("MiniLM, equal lengths: times FastAPI's throughput", "throughput equal", _FASTAPI, 2),
        Target("p99, MiniLM, equal lengths: times FastAPI", "p99 equal", _FASTAPI, at_most=1),
        Target("p99, MiniLM, mixed lengths: times FastAPI", "p99 mixed", _FASTAPI, at_most=1),
        Target("One connection's latency, MiniLM: times the best peer", "latency mixed-alone", _PEERS, at_most=1.1),
    ),
    "Images": (
        *_with_int8(
            "ResNet-18: times the best peer's throughput",
            "throughput resnet",
            _PEERS,
            (1, 1.6),
            "ResNet-18: requests a second",
        ),
        Target(
            "12-megapixel photos, reduced decoding: times the best peer's throughput",
            "throughput photos",
            _PEERS,
            3,
            ours=OURS_REDUCED,
            headline="ResNet-18, 12-megapixel photos with reduced decoding: requests a second",
        ),
        Target("The same, against FastAPI that reduces too", "throughput photos", (DRAFTING,), ours=OURS_REDUCED),
        Target("One connection's latency, ResNet-18: times the best peer", "latency resnet-alone", _PEERS, at_most=1.1),
    ),
    "Growth": tuple(
        Target(
            f"{large:,} {what} against {small:,}: {cost}", f"growth-{cost} {what}", (str(small),), None, 12, str(large)
        )
        for what, (small, large) in SIZES.items()
        for cost in ("time", "memory")
    ),
    "Table models": tuple(
        target
        for kind, model in TABLE_MODELS.items()
        for target in (
            *_table_targets(kind, model, ("FastAPI", "MLflow"), "the better peer"),
            Target(f"{model}, a large CSV: times quicker than pandas", f"file-time {kind}", (PANDAS,), 1),
            Target(f"{model}, a large CSV: peak memory, MB", f"file-peak {kind}", (), at_most=400),
        )
    ),
    "Boosters, against FastAPI with categories encoded by hand": tuple(
        target
        for kind, model in TABLE_MODELS.items()
        if kind != "forest"
        for target in _table_targets(kind, model, (BY_HAND,), "that app")
    ),
}
