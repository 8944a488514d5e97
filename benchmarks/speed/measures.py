"""The comparisons. In each, the contenders take turns."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from contenders import CONTENDERS, Ask, Contender, alone
from environments import PEERS, programs, variables
from results import Results
from servers import Server
from workloads import Workload, packed, workload

BARE = "Bare script"
CONNECTIONS = 32
FUNCTION = {"AWS_LAMBDA_FUNCTION_NAME": "bench", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1769"}

_WORKLOADS = {"tiny": ("tiny",), "text": ("equal", "mixed"), "image": ("resnet",)}
_WARM_INVOCATIONS = 3000
# The targets against these are closer than the machine's drift, so they have further turns in each round.
_CLOSE = ("Emberlet", "Emberlet, int8", "FastAPI")
_CLOSE_TURNS = 3


def cold_starts(results: Results, kind: str, contenders: Sequence[Contender], rounds: int) -> None:
    work = workload(_WORKLOADS[kind][-1])
    close = [contender for contender in contenders if contender.name in _CLOSE]
    groups = [contenders] + [close] * (_CLOSE_TURNS - 1)
    for turn in range(rounds + 1):  # the first fills the page cache, and is not counted
        record = results.add if turn else lambda *_: None
        for group in groups:
            record(f"cold {kind}", BARE, "", _bare_script(work) * 1000)
            for contender in group:
                for setup in contender.setups(kind)[:1]:
                    with Server(contender, setup, kind) as server:
                        record(f"cold {kind}", contender.name, setup.name, server.first_answer(work) * 1000)
                        record(f"memory {kind}", contender.name, setup.name, server.memory_mb())


def under_load(results: Results, kind: str, contenders: Sequence[Contender], rounds: int, seconds: int) -> None:
    works = [workload(name) for name in _WORKLOADS[kind]]
    with ExitStack() as stack:
        servers = []
        for contender in contenders:
            for setup in contender.setups(kind):
                servers.append(server := stack.enter_context(Server(contender, setup, kind)))
                with server.resumed():
                    server.first_answer(works[-1])
                    server.load(works[-1], CONNECTIONS, contender.warm_seconds if kind == "tiny" else 1)
        close = [server for server in servers if server.contender.name in _CLOSE and kind != "image"]
        for _ in range(rounds):
            for work in works:
                for server in servers + close * (_CLOSE_TURNS - 1):
                    who = server.contender.name, server.setup.name
                    with server.resumed():
                        load = server.load(work, CONNECTIONS, seconds, watch_memory=True)
                        results.add(f"throughput {work.name}", *who, load.per_second)
                        results.add(f"p99 {work.name}", *who, load.p99_ms)
                        results.add(f"peak {work.name}", *who, load.peak_mb)
        alone_servers = [server for server in servers if server.setup == server.contender.setups(kind)[0]]
        for server in alone_servers * _CLOSE_TURNS * rounds:  # this target is close to every peer
            with server.resumed():
                milliseconds = server.load(works[-1], 1, 1).median_ms
            results.add(f"latency {works[-1].name}", server.contender.name, server.setup.name, milliseconds)


def on_lambda(results: Results, rounds: int) -> None:
    work = workload("tiny")
    ours = variables("emberlet") | {"EMBERLET_MODELS": str(packed("tiny"))}
    handlers = {
        "Emberlet": ("emberlet", "emberlet.aws_lambda", ours | FUNCTION),
        "FastAPI": ("fastapi", "mangum_peer", alone("tiny").variables("fastapi", "tiny") | FUNCTION),
    }
    for turn in range(rounds + 1):
        record = results.add if turn else lambda *_: None
        record("lambda-cold tiny", BARE, "", _bare_script(work) * 1000)
        for name, handler in handlers.items():
            first_seconds, cpu_seconds = invoke(work, *handler, CONTENDERS[0].ask, _WARM_INVOCATIONS)
            record("lambda-cold tiny", name, "", first_seconds * 1000)
            record("lambda-cpu tiny", name, "", cpu_seconds * 1e6)


def _bare_script(work: Workload) -> float:
    environment = alone(work.kind).variables("fastapi", work.kind)
    with tempfile.NamedTemporaryFile() as body:
        Path(body.name).write_bytes(CONTENDERS[0].ask(work.kind, work.inputs[0]).body)
        command = [programs("fastapi") / "python", PEERS / "bare.py", body.name]
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            answer = process.stdout.readline()
            seconds = time.perf_counter() - started
    work.check(0, answer)
    return seconds


def invoke(
    work: Workload, name: str, module: str, environment: dict[str, str], ask: Callable[[str, Any], Ask], warm_calls: int
) -> tuple[float, float]:
    """The seconds until the first event is answered, and the CPU seconds of a warm one."""
    reading, writing = os.pipe()
    with tempfile.NamedTemporaryFile() as events, tempfile.TemporaryFile() as log, os.fdopen(reading) as answers:
        Path(events.name).write_text(
            json.dumps([_http_event(ask(work.kind, rows).body.decode()) for rows in work.inputs[:32]])
        )
        arguments = [PEERS / "invoke.py", module, events.name, str(writing), str(warm_calls)]
        command = [programs(name) / "python", *arguments]
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, pass_fds=[writing], stdout=log, stderr=log):
            os.close(writing)
            first = answers.readline()
            seconds = time.perf_counter() - started
            if not (rest := answers.readline() if warm_calls else first):
                log.seek(0)
                raise RuntimeError(f"{module} failed:\n{log.read()[-3000:].decode()}")
    warm = json.loads(rest) if warm_calls else {"replies": [], "cpu_seconds": 0}
    work.check(0, json.loads(first)["body"])
    for number, reply in enumerate(warm["replies"]):
        work.check(number % 32, reply["body"])
    return seconds, warm["cpu_seconds"]


def _http_event(body: str) -> dict[str, object]:
    """As a function URL sends it."""
    host = "example.lambda-url.us-east-1.on.aws"
    headers = {"content-type": "application/json", "content-length": str(len(body)), "accept": "*/*", "host": host}
    headers |= {"user-agent": "curl/8", "x-forwarded-for": "192.0.2.1", "x-forwarded-port": "443"}
    headers |= {"x-forwarded-proto": "https", "x-amzn-trace-id": "Root=1-5e6722a7-cc56xmpl46db7ae02d4da47e"}
    http = {"method": "POST", "path": "/invocations", "protocol": "HTTP/1.1", "sourceIp": "192.0.2.1"}
    return {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": "/invocations",
        "rawQueryString": "",
        "headers": headers,
        "requestContext": {"domainName": host, "http": http, "stage": "$default"},
        "body": body,
        "isBase64Encoded": False,
    }
