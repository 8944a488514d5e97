"""The parts of a run, in order, and what must be ready before any is timed."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from contenders import ASGI, CONTENDERS, DRAFTING, FASTAPIS, OURS, OURS_REDUCED, Contender
from formats import formats
from growth import growth
from images import bytes_read
from loads import traffic_of, under_load
from results import Results
from starts import cold_starts, on_lambda
from table_contenders import TABLE_CONTENDERS
from table_measures import image_sizes, large_file, served
from targets import TABLE_MODELS
from workloads import workload

KINDS = ("tiny", "text", "rerank", "image")
NAMES = ("read", "layers", "files", "load", "cold", "lambda", "formats", "tables", "growth")

_WORKLOADS = {"tiny": "tiny", "text": "mixed", "image": "resnet"}


class Part(NamedTuple):
    name: str
    kind: str
    weight: float  # its share of the time. Those of none do a fixed job, and go first
    measure: Callable[[float], None]  # takes its deadline


def parts(results: Results, wanted: Callable[[Contender], bool], csv_mb: int) -> Iterator[Part]:
    chosen, for_tables = ([*filter(wanted, group)] for group in (CONTENDERS, TABLE_CONTENDERS))

    def starting(kind: str) -> list[Contender]:
        """No target holds ResNet's start to a framework's."""
        if kind == "image":
            return [each for each in chosen if each.name in (OURS, FASTAPIS[0])]
        return [each for each in chosen if each.name not in (ASGI, OURS_REDUCED, DRAFTING, FASTAPIS[1])]

    def each(name: str, weights: dict[str, float], measure: Callable[[float, str], None]) -> Iterator[Part]:
        for kind, weight in weights.items():
            yield Part(name, kind, weight, lambda deadline, kind=kind: measure(deadline, kind))

    fixed = dict.fromkeys(TABLE_MODELS, 0)
    yield from each("read", {"tiny": 0, "text": 0}, lambda _, kind: bytes_read(results, _WORKLOADS[kind]))
    yield from each("layers", fixed, lambda _, kind: image_sizes(results, kind, for_tables))
    yield from each("files", fixed, lambda _, kind: large_file(results, kind, csv_mb))
    yield from each(
        "load",
        {"tiny": 17, "text": 25, "rerank": 12, "image": 19},
        lambda deadline, kind: under_load(results, deadline, traffic_of(kind), chosen),
    )
    yield from each(
        "cold",
        {"tiny": 3.5, "text": 6, "image": 0.7},
        lambda deadline, kind: cold_starts(results, deadline, workload(_WORKLOADS[kind]), starting(kind), bare=True),
    )
    yield from each(
        "lambda", {"tiny": 4, "text": 5}, lambda deadline, kind: on_lambda(results, deadline, _WORKLOADS[kind])
    )
    yield from each("formats", {"tiny": 1}, lambda deadline, _: formats(results, deadline))
    yield from each(
        "tables", dict.fromkeys(TABLE_MODELS, 7), lambda deadline, kind: served(results, deadline, kind, for_tables)
    )
    yield from each("growth", {"tiny": 2.5}, lambda deadline, _: growth(results, deadline))


def prepare(results: Results, chosen: Sequence[Part], wanted: Callable[[Contender], bool]) -> None:
    """Working out a contender's command makes its environment and its model."""
    for kind in dict.fromkeys(part.kind for part in chosen if part.name in ("load", "cold", "tables")):
        for contender in filter(wanted, TABLE_CONTENDERS if kind in TABLE_MODELS else CONTENDERS):
            for setup in contender.setups(kind)[:1]:
                with results.attempt(f"{contender.name}, {kind}"), tempfile.TemporaryDirectory() as folder:
                    contender.launch(kind, setup, [0, 0], Path(folder))
