"""Emberlet against itself, at ten times the rows, the models and the connections. The model is the tiny one."""

import json
import shutil
import tempfile
import time
from pathlib import Path

from contenders import CONTENDERS, DEFAULTS, Ask, Contender, emberlet
from results import Results
from schedule import lineup, rounds
from servers import Server
from workloads import packed, workload

SIZES = {"rows": (5000, 50_000), "models": (50, 500), "connections": (25, 250)}


def growth(results: Results, deadline: float) -> None:
    for turn in rounds(deadline):
        for what, measure in {"rows": _rows, "models": _models, "connections": _connections}.items():
            for size in lineup(turn, SIZES[what]):
                milliseconds, megabytes = measure(size)
                results.add(f"growth-time {what}", str(size), "", turn, milliseconds)
                results.add(f"growth-memory {what}", str(size), "", turn, megabytes)


def _rows(count: int) -> tuple[float, float]:
    """One request's time, and what it adds to the peak."""
    work = workload("tiny")
    rows = [work.inputs[number % len(work.inputs)][0] for number in range(count)]
    ask = Ask("/invocations", "application/json", json.dumps(rows).encode())
    with Server(CONTENDERS[0], DEFAULTS, "tiny") as server:
        server.first_answer(work)
        before, started = server.high_water_mb(), time.perf_counter()
        _, reply = server.post(ask)
        figures = (time.perf_counter() - started) * 1000, server.high_water_mb() - before
    for number, row in zip(range(count), json.loads(reply), strict=True):
        work.check(number % len(work.inputs), json.dumps(row))
    return figures


def _models(count: int) -> tuple[float, float]:
    """What they add to the start and the memory of a server with one."""
    figures = []
    for models in (1, count + 1):
        with tempfile.TemporaryDirectory() as folder:
            specs = [
                f"m{number}={shutil.copytree(packed('tiny'), Path(folder, str(number)))}" for number in range(models)
            ]
            ask = lambda *item: CONTENDERS[0].ask(*item)._replace(path="/predictions/m0")  # noqa: E731
            with Server(Contender("Emberlet", emberlet(*specs), ask=ask), DEFAULTS, "tiny") as server:
                figures.append((server.first_answer(workload("tiny")) * 1000, server.memory_mb()))
    (one_ms, one_mb), (all_ms, all_mb) = figures
    return all_ms - one_ms, all_mb - one_mb


def _connections(count: int) -> tuple[float, float]:
    """The median wait with all of them busy, and the server's whole peak."""
    with Server(CONTENDERS[0], DEFAULTS, "tiny") as server:
        server.first_answer(workload("tiny"))
        return server.load(workload("tiny"), count, 1).latency, server.high_water_mb()
