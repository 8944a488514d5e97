"""The ratios that Emberlet is held to. Each is of medians from one run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from contenders import FRAMEWORKS
from growth import SIZES
from measures import BARE
from results import Results
from table_contenders import BY_HAND, PANDAS


class Target(NamedTuple):
    title: str
    measure: str
    others: tuple[str, ...]  # the best of them counts. With none, it is our own figure that does
    at_least: float | None = None  # times better than they
    at_most: float | None = None  # times their figure
    ours: str = "Emberlet"

    def ratio(self, results: Results) -> float:
        more_is_better = self.measure.startswith("throughput")
        figures = [results.best(self.measure, other).median for other in self.others]
        ratio = results.best(self.measure, self.ours).median / (max if more_is_better else min)(figures or [1])
        return ratio if more_is_better or self.at_most else 1 / ratio

    def row(self, results: Results) -> list[str]:
        ratio = self.ratio(results)
        wanted = f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}"
        met = ratio >= self.at_least if self.at_least else ratio <= self.at_most
        return [self.title, wanted, f"{ratio:.2f}", "met" if met else "**missed**"]


_FASTAPI, _PEERS = ("FastAPI",), ("FastAPI", *FRAMEWORKS)
TABLE_MODELS = {"forest": "Forest", "xgboost": "XGBoost", "lightgbm": "LightGBM"}


def _table_targets(kind: str, model: str, peers: tuple[str, ...], against: str) -> Iterator[Target]:
    yield Target(
        f"{model}, one record: times less CPU than {against}", f"cpu {kind}", peers, 40 if kind == "forest" else 12
    )
    yield Target(f"{model}, cold start: times quicker than {against}", f"cold {kind}", peers, 5)
    yield Target(f"{model}, Lambda cold start: times quicker than {against}", f"lambda-cold {kind}", peers[:1], 5)
    yield Target(f"{model}, memory: times {against}", f"memory {kind}", peers, at_most=0.5)
    yield Target(f"{model}, the image's own layers: times {against}", f"layers {kind}", peers, at_most=0.5)
    yield Target(f"{model}, 10,000 rows in a request: times quicker than {against}", f"rows {kind}", peers, 1)


TARGETS = (
    Target("Cold start, tiny: times the bare script", "cold tiny", (BARE,), at_most=1.8),
    Target("Cold start, tiny: times quicker than the best framework", "cold tiny", FRAMEWORKS, 3),
    Target("Lambda cold start: times the bare script", "lambda-cold tiny", (BARE,), at_most=1.6),
    Target("Lambda cold start: times quicker than FastAPI", "lambda-cold tiny", _FASTAPI, 1.8),
    Target("Cold start, MiniLM: times the bare script", "cold text", (BARE,), at_most=0.9),
    Target("Cold start, MiniLM: times quicker than the best framework", "cold text", FRAMEWORKS, 3),
    Target("Throughput, tiny: times FastAPI", "throughput tiny", _FASTAPI, 4),
    Target("Throughput, tiny: times the best framework", "throughput tiny", FRAMEWORKS, 3),
    Target("Warm Lambda event: times less CPU than FastAPI", "lambda-cpu tiny", _FASTAPI, 4),
    Target("Throughput, MiniLM, equal lengths: times FastAPI", "throughput equal", _FASTAPI, 2),
    Target("Throughput, MiniLM, mixed lengths: times FastAPI", "throughput mixed", _FASTAPI, 1.7),
    Target("The same with int8", "throughput mixed", _FASTAPI, 2.5, ours="Emberlet, int8"),
    Target("p99, MiniLM, equal lengths: times FastAPI", "p99 equal", _FASTAPI, at_most=1),
    Target("p99, MiniLM, mixed lengths: times FastAPI", "p99 mixed", _FASTAPI, at_most=1),
    Target("One connection's latency, tiny: times the best peer", "latency tiny", _PEERS, at_most=1.1),
    Target("One connection's latency, MiniLM: times the best peer", "latency mixed", _PEERS, at_most=1.1),
    Target("One connection's latency, ResNet-18: times the best peer", "latency resnet", _PEERS, at_most=1.1),
    Target("Memory, tiny: times the leanest framework", "memory tiny", FRAMEWORKS, at_most=0.55),
    Target("Memory, MiniLM: times the leanest framework", "memory text", FRAMEWORKS, at_most=0.55),
    *(
        Target(
            f"{large:,} {what} against {small:,}: {cost}", f"growth-{cost} {what}", (str(small),), None, 12, str(large)
        )
        for what, (small, large) in SIZES.items()
        for cost in ("time", "memory")
    ),
    *(
        target
        for kind, model in TABLE_MODELS.items()
        for target in (
            *_table_targets(kind, model, ("FastAPI", "MLflow"), "the better peer"),
            Target(f"{model}, a large CSV: times quicker than pandas", f"file-time {kind}", (PANDAS,), 1),
            Target(f"{model}, a large CSV: peak memory, MB", f"file-peak {kind}", (), at_most=400),
            *_table_targets(kind, model, (BY_HAND,), "FastAPI with categories encoded by hand"),
        )
    ),
)


def judged(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        with suppress(KeyError):  # a partial run
            yield target.row(results)
