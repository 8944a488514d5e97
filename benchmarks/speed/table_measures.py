"""The comparisons of table models."""

import json
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from contenders import CORES
from environments import PEERS, ROOT, WORK, programs, variables
from measures import FUNCTION, invoke
from results import Results
from servers import Server, anonymous_mb, mapped_mb
from table_contenders import BY_HAND, ENVIRONMENTS, PANDAS, TABLE_CONTENDERS, ask, peer_variables
from table_models import MANY_ROWS, chances_of, compiled, requests, table, trained
from workloads import NOISE

_CONNECTIONS = 4


def starts(results: Results, kind: str, rounds: int) -> None:
    work = requests(kind, 256, 1)
    ours = variables("emberlet") | {"EMBERLET_MODELS": str(compiled(kind))}
    handlers = {"Emberlet": ("emberlet", "emberlet.aws_lambda", ours | FUNCTION)}
    for name in ("FastAPI", *[BY_HAND] * (kind != "forest")):  # MLflow has no handler for Lambda
        handlers[name] = ENVIRONMENTS[name].format(kind), "table_fastapi", peer_variables(name, kind, 1) | FUNCTION
    for turn in range(rounds + 1):  # the first fills the page cache, and is not counted
        record = results.add if turn else lambda *_: None
        for contender in TABLE_CONTENDERS:
            for setup in contender.setups(kind)[:1]:
                with Server(contender, setup, kind) as server:
                    record(f"cold {kind}", contender.name, "", server.first_answer(work) * 1000)
                    record(f"memory {kind}", contender.name, "", server.memory_mb())
        for name, handler in handlers.items():
            record(f"lambda-cold {kind}", name, "", invoke(work, *handler, ask, warm_calls=0)[0] * 1000)


def requests_served(results: Results, kind: str, rounds: int, seconds: int) -> None:
    one, many = requests(kind, 256, 1), requests(kind, 1, MANY_ROWS)
    large = ask(kind, many.inputs[0])
    with ExitStack() as stack:
        servers = []
        for contender in TABLE_CONTENDERS:
            for setup in contender.setups(kind):
                servers.append(server := stack.enter_context(Server(contender, setup, kind)))
                with server.resumed():
                    server.first_answer(one)
                    server.post(large)
        for server in servers * rounds:
            who = server.contender.name, server.setup.name
            with server.resumed():
                if server.setup == server.contender.setups(kind)[0]:  # more threads cannot save CPU on one record
                    before = server.cpu_seconds()
                    count = server.load(one, _CONNECTIONS, seconds).requests
                    results.add(f"cpu {kind}", *who, (server.cpu_seconds() - before) / count * 1e6)
                for _ in range(2):
                    started = time.perf_counter()
                    reply = server.post(large)[1]
                    results.add(f"rows {kind}", *who, (time.perf_counter() - started) * 1000)
                    many.check(0, reply)


def image_sizes(results: Results, kind: str) -> None:
    """Unpacked. A peer's are its packages and the model's file, which a Dockerfile would add to the base."""
    sys.path.append(str(ROOT / "tests"))
    from support.bases import skeleton

    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        base, image = Path(scratch, "base.tar"), Path(scratch, "image.tar")
        skeleton(python="{}.{}.{}".format(*sys.version_info)).save(base)
        command = [programs("emberlet") / "emberlet", "build", compiled(kind), "--base", base, "-o", image, "--json"]
        layers = json.loads(subprocess.check_output(command, env=variables("emberlet")))["layers"]
        size = 0
        with tarfile.open(image) as blobs:
            for layer in (layer for layer in layers if layer["holds"] != "base"):
                blob = blobs.extractfile(f"blobs/{layer['digest'].replace(':', '/')}")
                with tarfile.open(fileobj=blob, mode="r|*") as files:
                    size += sum(file.size for file in files)
    results.add(f"layers {kind}", "Emberlet", "", size / 1e6)
    for contender in (contender for contender in TABLE_CONTENDERS[1:] if contender.setups(kind)):
        packages = programs(ENVIRONMENTS[contender.name].format(kind)).with_name("lib")
        size = sum(file.stat().st_size for file in (trained(kind)[1], *packages.rglob("*")) if file.is_file())
        results.add(f"layers {kind}", contender.name, "", size / 1e6)


def large_file(results: Results, kind: str, megabytes: int) -> None:
    """One block of rows over and over, as `to_csv` writes it. Every answer is checked."""
    rows, source, output = table(MANY_ROWS, seed=3), WORK / f"rows-{megabytes}.csv", WORK / "answers.csv"
    header, _, block = rows.to_csv(index=False).encode().partition(b"\n")
    blocks = -(-megabytes * 10**6 // len(block))
    if not source.exists() or source.stat().st_size != len(header) + 1 + blocks * len(block):
        with source.open("wb") as file:
            file.writelines([header + b"\n", *[block] * blocks])
    ours = [programs("emberlet") / "emberlet", "predict", compiled(kind), source, "-o", output]
    theirs = [programs("pandas") / "python", PEERS / "table_pandas.py", source, output]
    runs = {"Emberlet": (ours, variables("emberlet")), PANDAS: (theirs, peer_variables(PANDAS, kind, CORES))}
    for name, (command, environment) in runs.items():
        seconds, peak_mb = _watched(command, environment)
        found = pd.read_csv(output)["probabilities.1"].to_numpy()
        output.unlink()
        np.testing.assert_allclose(found, np.tile(chances_of(kind, rows), blocks), atol=NOISE, err_msg=name)
        results.add(f"file-time {kind}", name, "", seconds)
        results.add(f"file-peak {kind}", name, "", peak_mb)


def _watched(command: list[object], environment: dict[str, str]) -> tuple[float, float]:
    """Its seconds, and the most memory that all its processes held at once."""
    started, anonymous, mapped = time.perf_counter(), [0.0], [0.0]
    with psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            anonymous.append(anonymous_mb(process))
            if len(anonymous) % 20 == 5:  # it is slow to read, and hardly changes
                mapped.append(mapped_mb(process))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, max(anonymous) + max(mapped)
