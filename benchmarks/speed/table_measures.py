"""The comparisons of table models."""

import subprocess
import time
from collections.abc import Sequence

import numpy as np
import pandas as pd
import psutil
from contenders import CORES, OURS, Contender
from environments import PEERS, WORK, programs, variables
from images import own_layers_mb
from loads import Traffic, under_load
from results import Results
from schedule import share
from servers import anonymous_mb, kill_tree, mapped_mb
from starts import Handler, cold_starts, emberlet_handler, invocations
from table_contenders import BY_HAND, ENVIRONMENTS, PANDAS, ask, peer_variables
from table_models import MANY_ROWS, chances_of, compiled, requests, table, trained
from workloads import NOISE, largest_error

_FILE_SECONDS = 150


def served(results: Results, deadline: float, kind: str, contenders: Sequence[Contender]) -> None:
    one, many = requests(kind, 256, 1), requests(kind, 1, MANY_ROWS)
    traffic = [
        Traffic(kind, one, 4, seconds=1, judged_by=("cpu",), alone=True),  # more threads cannot save CPU on one record
        Traffic(f"{kind}-rows", many, 1, requests=2, judged_by=("latency",)),
    ]
    under_load(results, share(deadline, 0.55), traffic, contenders)
    cold_starts(results, share(deadline, 0.7), one, contenders, bare=False)
    handlers = {OURS: emberlet_handler(compiled(kind))}
    for name in (each.name for each in contenders if each.name in ("FastAPI", BY_HAND) and each.setups(kind)):
        handlers[name] = Handler(ENVIRONMENTS[name].format(kind), "table_fastapi", peer_variables(name, kind, 1))
    invocations(results, deadline, one, handlers, ask)  # MLflow has no handler for Lambda


def image_sizes(results: Results, kind: str, contenders: Sequence[Contender]) -> None:
    """A peer's are its packages and the model's file, which a Dockerfile would add to the base."""
    results.add(f"layers {kind}", OURS, "", 0, own_layers_mb(compiled(kind)))
    for name in (contender.name for contender in contenders if contender.name != OURS and contender.setups(kind)):
        packages = programs(ENVIRONMENTS[name].format(kind)).with_name("lib")
        size = sum(file.stat().st_size for file in (trained(kind)[1], *packages.rglob("*")) if file.is_file())
        results.add(f"layers {kind}", name, "", 0, size / 1e6)


def large_file(results: Results, kind: str, megabytes: int) -> None:
    """One block of rows over and over, as `to_csv` writes it. Every answer is checked."""
    rows, source, output = table(MANY_ROWS, seed=3), WORK / f"rows-{megabytes}.csv", WORK / "answers.csv"
    header, _, block = rows.to_csv(index=False).encode().partition(b"\n")
    blocks = -(-megabytes * 10**6 // len(block))
    if not source.exists() or source.stat().st_size != len(header) + 1 + blocks * len(block):
        with source.open("wb") as file:
            file.writelines([header + b"\n", *[block] * blocks])
    output.unlink(missing_ok=True)
    ours = [programs("emberlet") / "emberlet", "predict", compiled(kind), source, "-o", output]
    theirs = [programs("pandas") / "python", PEERS / "table_pandas.py", source, output]
    runs = {OURS: (ours, variables("emberlet")), PANDAS: (theirs, peer_variables(PANDAS, kind, CORES))}
    for name, (command, environment) in runs.items():
        with results.attempt(f"{name}, {kind}"):
            seconds, peak_mb = _watched(command, environment)
            found = pd.read_csv(output, usecols=["probabilities.1"])["probabilities.1"].to_numpy()
            output.unlink()
            largest_error(found, np.tile(chances_of(kind, rows), blocks), NOISE, source.name)
            results.add(f"file-time {kind}", name, "", 0, seconds)
            results.add(f"file-peak {kind}", name, "", 0, peak_mb)


def _watched(command: list[object], environment: dict[str, str]) -> tuple[float, float]:
    """Its seconds, and the most memory that all its processes held at once."""
    started, anonymous, mapped = time.perf_counter(), [0.0], [0.0]
    with psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            anonymous.append(anonymous_mb(process))
            if len(anonymous) % 20 == 5:  # it is slow to read, and hardly changes
                mapped.append(mapped_mb(process))
            if time.perf_counter() > started + _FILE_SECONDS:
                kill_tree(process)
                raise TimeoutError(f"not done after {_FILE_SECONDS} s")
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, max(anonymous) + max(mapped)
