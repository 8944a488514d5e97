"""Emberlet as users run it, in processes of its own, and the CPU time that a request takes there."""

import json
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from cases import Case
from models import MODELS, programs_of

from emberlet.protos import decode
from support.angel_serving import channel_to
from support.aws_lambda import Function, http_event
from support.remote import Bucket, Moto
from support.servers import Process, Server
from support.tools import ROOT, free_port

_ROUNDS = 3
_COPIES = 50  # of its rows, in a file to score


class Cost(NamedTuple):
    """CPU seconds."""

    added: float
    model: float


class Edges:
    """Each starts on first use, with one thread for its models."""

    def __init__(self, models: Path, names: set[str], work: Path, stack: ExitStack) -> None:
        self._models, self._names, self._work, self._stack = models, sorted(names), work, stack
        self._clock = np.memmap(work / "clock", np.float64, "w+", shape=1)
        # The other environments' own Emberlet may be another checkout's.
        paths = [Path(__file__).with_name("clock"), *filter(None, [os.environ.get("PYTHONPATH")]), ROOT / "runtime"]
        self._variables = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "WIDTH_CLOCK": str(work / "clock"),
            "EMBERLET_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        self._servers: dict[str, tuple[Server, Any]] = {}

    def cost(self, case: Case, body: bytes, repeats: int) -> Cost | None:
        """Of one request: the median of a few rounds of `repeats`, after one to warm up."""
        if case.edge == "command":
            return self._command(case, body) if repeats == 1 else None
        process, send = getattr(self, f"_{case.edge}")(case, body)
        family = [root := psutil.Process(process.process.pid), *root.children(recursive=True)]
        clocks = [~each.pid << 3 | 2 for each in family if each.name() != "java"]  # as clock_getcpuclockid gives

        def one_round() -> Cost:
            whole, model = sum(map(time.clock_gettime, clocks)), self._clock[0]
            for _ in range(repeats):
                send()
            whole, model = sum(map(time.clock_gettime, clocks)) - whole, self._clock[0] - model
            return Cost((whole - model) / repeats, model / repeats)

        one_round()
        return Cost(*map(statistics.median, zip(*(one_round() for _ in range(_ROUNDS)), strict=True)))

    def _http(self, case: Case, body: bytes) -> tuple[Process, Callable[[], None]]:
        server, _ = self._server(case)
        path = case.route.format(case.model) if "{}" in case.route else f"{case.route}?model_name={case.model}"

        def send() -> None:
            reply = server.http.post(path, content=body, headers={"content-type": case.body.content_type})
            _expect(reply.status_code == 200, reply.content)

        return server, send

    def _grpc(self, case: Case, body: bytes) -> tuple[Process, Callable[[], None]]:
        server, channel = self._server(case)

        def send() -> None:
            reply = channel.unary_unary(case.route)(body, metadata=[("model-name", case.model)])
            if case.protocol == "mlchain":  # its failures are answers
                _expect("output" in json.loads(decode("Output", reply).output), reply)

        return server, send

    def _lambda(self, case: Case, body: bytes) -> tuple[Process, Callable[[], None]]:
        """Queues' and buckets' results are written to moto's S3."""
        function, bucket = self._function
        if case.route == "direct":
            return function, partial(function.invoke, json.loads(body))  # it raises on a failure
        if case.route == "sqs":
            event = {"Records": [{"eventSource": "aws:sqs", "messageId": "one", "body": body.decode()}]}
            key, expected = "batchItemFailures", []
        elif case.route == "s3":
            bucket.put({"rows.json": body})
            place = {"bucket": {"name": bucket.name}, "object": {"key": "rows.json"}}
            event = {"Records": [{"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "s3": place}]}
            key, expected = "predicted", [f"{bucket.url}/rows.json"]
        else:
            event = http_event(case.route, "/invocations", body, {"content-type": case.body.content_type})
            key, expected = "statusCode", 200
        return function, lambda: _expect((reply := function.invoke(event))[key] == expected, reply)

    def _command(self, case: Case, body: bytes) -> Cost:
        """What more copies of the rows add, since the command's start would hide the rest."""
        header, _, rows = body.partition(b"\n")

        def score(copies: int) -> tuple[float, float]:
            (file := self._work / "rows.csv").write_bytes(header + b"\n" + rows * copies)
            command = [programs_of("") / "emberlet", "predict", self._models / case.model, file, "--cpus", "1"]
            whole, model = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), self._clock[0]
            done = subprocess.run(command, env=os.environ | self._variables, capture_output=True)
            _expect(done.returncode == 0, done.stderr)
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - whole, self._clock[0] - model

        whole, model = np.subtract(score(1 + _COPIES), score(1)) / _COPIES
        return Cost(whole - model, model)

    def _server(self, case: Case) -> tuple[Server, Any]:
        """One for each environment, and a gRPC channel to it."""
        if (environment := MODELS[case.model].environment) not in self._servers:
            models = [
                f"{name}={self._models / name}" for name in self._names if MODELS[name].environment == environment
            ]
            flags = [] if environment else ["--grpc-port", port := free_port()]
            folder, program = self._work / f"server-{environment}", programs_of(environment) / "emberlet"
            server = self._started(Server([*models, *flags], folder, self._variables, program=program)).wait_ready()
            self._servers[environment] = server, None if environment else self._stack.enter_context(channel_to(port))
        return self._servers[environment]

    @cached_property
    def _function(self) -> tuple[Function, Bucket]:
        bucket = Bucket(moto := self._started(Moto(self._work / "moto")), "width")
        variables = {
            "EMBERLET_MODELS": str(self._models / "onnx"),
            "EMBERLET_OUTPUT_PREFIX": f"{bucket.url}/results/",
            "AWS_ENDPOINT_URL": moto.url,
        }
        return self._started(Function(self._work / "lambda", self._variables | variables)), bucket

    def _started(self, process: Any) -> Any:
        self._stack.callback(process.kill)
        return process


def _expect(is_good: bool, reply: object) -> None:
    if not is_good:
        raise RuntimeError(f"the request failed: {str(reply)[:400]}")
