"""The parts of a run, in order, and what must be ready before any is timed."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from contenders import ASGI, CONTENDERS, DRAFTING, FASTAPIS, OURS, OURS_REDUCED, Contender
from formats import formats
from growth import growth
from images import bytes_read
from loads import Traffic, traffic_of, under_load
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
    weight: float  # its share of the time: about its seconds in a full run. With none, it does a fixed job
    measure: Callable[[float], None]  # takes its deadline


def parts(results: Results, wanted: Callable[[Contender], bool], csv_mb: int, *, quick: bool) -> Iterator[Part]:
    chosen, for_tables = ([*filter(wanted, group)] for group in (CONTENDERS, TABLE_CONTENDERS))

    def starting(kind: str) -> list[Contender]:
        """No target holds ResNet's start to a framework's."""
        if kind == "image":
            return [each for each in chosen if each.name in (OURS, FASTAPIS[0])]
        return [each for each in chosen if each.name not in (ASGI, OURS_REDUCED, DRAFTING, FASTAPIS[1])]

    def traffic(kind: str) -> list[Traffic]:
        return [each for each in traffic_of(kind) if not (quick and (each.alone or each.name == "equal"))]

    def each(name: str, weights: dict[str, float], measure: Callable[[float, str], None]) -> Iterator[Part]:
        for kind, weight in weights.items():
            yield Part(name, kind, weight, lambda deadline, kind=kind: measure(deadline, kind))

    fixed = dict.fromkeys(TABLE_MODELS, 0)
    yield from each("read", {"tiny": 0, "text": 0}, lambda _, kind: bytes_read(results, _WORKLOADS[kind]))
    yield from each("layers", fixed, lambda _, kind: image_sizes(results, kind, for_tables))
    yield from each("files", fixed, lambda _, kind: large_file(results, kind, csv_mb))
    yield from each(
        "load",
        {"tiny": 150, "text": 210, "rerank": 100, "image": 170},
        lambda deadline, kind: under_load(results, deadline, traffic(kind), chosen),
    )
    yield from each(
        "cold",
        {"tiny": 40, "text": 75, "image": 6},
        lambda deadline, kind: cold_starts(results, deadline, workload(_WORKLOADS[kind]), starting(kind), bare=True),
    )
    yield from each(
        "lambda", {"tiny": 35, "text": 45}, lambda deadline, kind: on_lambda(results, deadline, _WORKLOADS[kind])
    )
    yield from each("formats", {"tiny": 8}, lambda deadline, _: formats(results, deadline))
    yield from each(
        "tables", dict.fromkeys(TABLE_MODELS, 85), lambda deadline, kind: served(results, deadline, kind, for_tables)
    )
    yield from each("growth", {"tiny": 30}, lambda deadline, _: growth(results, deadline))


def prepare(results: Results, chosen: Sequence[Part], wanted: Callable[[Contender], bool], at_once: int = 1) -> None:
    """Working out a contender's command makes its environment and its model."""

    def make(contender: Contender, kind: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            contender.launch(kind, contender.setups(kind)[0], [0, 0], Path(folder))

    with ThreadPoolExecutor(at_once) as pool:
        jobs = {
            f"{contender.name}, {kind}": pool.submit(make, contender, kind)
            for kind in dict.fromkeys(part.kind for part in chosen if part.name in ("load", "cold", "tables"))
            for contender in (TABLE_CONTENDERS if kind in TABLE_MODELS else CONTENDERS)
            if wanted(contender) and contender.setups(kind)
        }
    for what, job in jobs.items():
        with results.attempt(what):
            job.result()
