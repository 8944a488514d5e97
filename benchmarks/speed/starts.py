"""Comparisons in which each turn is a new process: cold starts, and Lambda's handler."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from contenders import CONTENDERS, FASTAPIS, OURS, OURS_INT8, Ask, Contender, Setup, alone
from environments import PEERS, programs, variables
from results import Results
from schedule import lineup, rounds
from servers import Server
from workloads import INT8, Workload, packed, workload

BARE = "Bare script"
FUNCTION = {"AWS_LAMBDA_FUNCTION_NAME": "bench", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1769"}  # which buys one core

_EVENTS = 128


class Handler(NamedTuple):
    environment: str
    module: str
    variables: dict[str, str]
    variant: str = ""


def cold_starts(
    results: Results, deadline: float, work: Workload, contenders: Sequence[Contender], *, bare: bool
) -> None:
    """The uncounted round fills the page cache."""

    def start(contender: Contender, turn: int) -> None:
        with Server(contender, contender.setups(work.kind)[0], work.kind) as server:
            results.add(f"cold {work.kind}", contender.name, "", turn, server.first_answer(work) * 1000)
            results.add(f"memory {work.kind}", contender.name, "", turn, server.memory_mb())

    entered = {contender.name: contender for contender in contenders if contender.setups(work.kind)}
    close = [BARE] * bare + [name for name in entered if name in (OURS, FASTAPIS[0])]
    for turn in rounds(deadline, warm_up=True):
        for name in lineup(turn, close, [name for name in entered if name not in close], every=12):
            if not results.failed(what := f"{name}, starting"):
                with results.attempt(what):
                    if name == BARE:
                        results.add(f"cold {work.kind}", BARE, "", turn, _bare_script(work) * 1000)
                    else:
                        start(entered[name], turn)


def on_lambda(results: Results, deadline: float, name: str) -> None:
    work = workload(name)
    handlers = {
        OURS: emberlet_handler(packed(work.kind)),
        FASTAPIS[0]: Handler("fastapi", "mangum_peer", Setup("", 1, 1).variables("fastapi", work.kind)),
    }
    if work.kind == "text":
        with results.attempt(OURS_INT8):
            handlers[OURS_INT8] = emberlet_handler(packed(work.kind, INT8), INT8)
    calls = 1500 if work.kind == "tiny" else _EVENTS
    invocations(results, deadline, work, handlers, CONTENDERS[0].ask, calls, bare=work.kind == "tiny")


def emberlet_handler(model: Path, variant: str = "") -> Handler:
    return Handler("emberlet", "emberlet.aws_lambda", variables("emberlet") | {"EMBERLET_MODELS": str(model)}, variant)


def invocations(
    results: Results,
    deadline: float,
    work: Workload,
    handlers: dict[str, Handler],
    ask: Callable[[str, Any], Ask],
    warm_calls: int = 0,
    *,
    bare: bool = False,
) -> None:
    """A start is timed with the one event. Warm events go to a second process."""
    events = [http_event(ask(work.kind, item).body.decode()) for item in work.inputs[:_EVENTS]]
    for turn in rounds(deadline, warm_up=True):
        for name in lineup(turn, [BARE] * bare + [*handlers]):
            if not results.failed(what := f"{name}, on Lambda"):
                with results.attempt(what):
                    seconds = _bare_script(work) if name == BARE else _invoke(work, handlers[name], events[:1], 0)
                    results.add(f"lambda-cold {work.kind}", name, "", turn, seconds * 1000)
        for name in lineup(turn, [*handlers]) if warm_calls and turn >= 0 else ():
            if not results.failed(what := f"{name}, on Lambda"):
                with results.attempt(what):
                    seconds = _invoke(work, handlers[name], events, warm_calls)
                    results.add(f"lambda-cpu {work.kind}", name, "", turn, seconds * 1e6)


@contextmanager
def _process(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """One that hangs is killed, which ends any read from it."""
    with subprocess.Popen(command, **options) as process:
        (timer := threading.Timer(60, process.kill)).start()
        try:
            yield process
        finally:
            timer.cancel()
            process.kill()


def _bare_script(work: Workload) -> float:
    environment = alone(work.kind).variables("fastapi", work.kind)
    with tempfile.NamedTemporaryFile() as body:
        Path(body.name).write_bytes(CONTENDERS[0].ask(work.kind, work.inputs[0]).body)
        command = [programs("fastapi") / "python", PEERS / "bare.py", body.name]
        started = time.perf_counter()
        with _process(command, env=environment, stdout=subprocess.PIPE) as process:
            answer = process.stdout.readline()
            seconds = time.perf_counter() - started
    work.check(0, answer)
    return seconds


def _invoke(work: Workload, handler: Handler, events: list[dict[str, object]], warm_calls: int) -> float:
    """The CPU seconds of a warm event or, with no warm calls, the seconds until the first is answered."""
    reading, writing = os.pipe()
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile() as log, os.fdopen(reading) as answers:
        Path(file.name).write_text(json.dumps(events))
        pinned = warm_calls and work.kind == "text"  # the one model here that could use more
        one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if pinned else []
        arguments = [PEERS / "invoke.py", handler.module, file.name, str(writing), str(warm_calls)]
        command = [*one_core, programs(handler.environment) / "python", *arguments]
        started = time.perf_counter()
        with _process(command, env=handler.variables | FUNCTION, pass_fds=[writing], stdout=log, stderr=log):
            os.close(writing)
            first = answers.readline()
            seconds = time.perf_counter() - started
            if not (last := answers.readline() if warm_calls else first):
                log.seek(0)
                raise RuntimeError(f"{handler.module} failed:\n{log.read()[-3000:].decode(errors='replace')}")
    work.check(0, json.loads(first)["body"], handler.variant)
    if not warm_calls:
        return seconds
    warm = json.loads(last)
    for number, reply in enumerate(warm["replies"]):
        work.check(number % len(events), reply["body"], handler.variant)
    return warm["cpu_seconds"]


def http_event(body: str) -> dict[str, object]:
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
