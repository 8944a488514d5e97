"""SageMaker's and Fargate's side: health checks, calls over HTTP, and SIGTERM."""

import json
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from emberlet.core.messages import Request
from emberlet_packager.check.emulator import Response, RuntimeFailure, ServedModel, Span, Stopwatch, prediction_path
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, duration, failure, warning
from emberlet_packager.check.sandbox import Exited, Sandbox
from emberlet_packager.targets import MODEL_NOT_READY_SECONDS, STOP_SECONDS


class _Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes
    moment: float


def sagemaker_folder(model: str, options: CheckOptions) -> Path:
    return Path(f"/opt/ml/models/{model}/model" if options.mode == "multi-model" else "/opt/ml/model")


class ServerEmulator:
    """These targets have a network, so the server shares this machine's, and must keep to a free port on loopback."""

    def __init__(
        self, sandbox: Sandbox, served: Sequence[ServedModel], options: CheckOptions, environment: Mapping[str, str]
    ) -> None:
        self._sandbox, self._served, self._options, self._environment = sandbox, served, options, environment
        with sandbox.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self._caller = futures.ThreadPoolExecutor(1)
        self._ping_failure: str | None = None
        self._findings: list[Finding] = []

    def start(self) -> Span:
        options = self._options
        defaults = {"EMBERLET_CPUS": "1", "EMBERLET_TIMEOUT_SECONDS": str(options.call_seconds)}
        defaults |= options.rules.variables
        fixed = {"EMBERLET_HOST": "127.0.0.1", "EMBERLET_PORT": str(self._port)}
        if options.mode == "multi-model":
            fixed["SAGEMAKER_MULTI_MODEL"] = "true"
        stopwatch = Stopwatch(self._sandbox)
        self._sandbox.start(["serve"] if options.mode else None, {**defaults, **self._environment, **fixed})
        self._sandbox.wait(lambda timeout: not self._ping() or _pause(timeout), options.rules.start_seconds)
        for model in self._served if options.mode == "multi-model" else ():
            self._load(model)
        return stopwatch.until(time.monotonic())

    def request_bytes(self, model: str, request: Request) -> int:
        return len(request.body)

    def call(self, model: str, request: Request) -> Response:
        path = "/invocations" if self._options.mode else prediction_path(model, self._served)
        if self._options.mode == "multi-model":
            path = f"/models/{model}/invoke"
        elif self._options.mode and len(self._served) > 1:
            request = Request(
                request.body, request.headers | {"x-amzn-sagemaker-custom-attributes": f"model_name={model}"}
            )
        return self._post(path, request, self._options.call_seconds)

    def finish(self) -> list[Finding]:
        rules = self._options.rules
        if problem := self._ping_failure or self._ping():
            message = f"/ping {problem} while the model was in use, so {rules.title} would replace the container."
            fix = "Set EMBERLET_ISOLATION=process, so that a call which holds Python's lock cannot hold up the server."
            self._findings.append(failure("health-check", message, fix))
        self._sandbox.state("terminate")
        try:
            self._sandbox.wait(_pause, STOP_SECONDS)
        except TimeoutError:
            message = f"The server was still running {STOP_SECONDS} s after SIGTERM, when {rules.title} kills it."
            self._findings.append(warning("shutdown", message, "Let the handler's threads and exit hooks end sooner."))
        except Exited as ending:
            if self._sandbox.last.status:
                message = f"On SIGTERM, {ending}, so requests in flight may be lost when {rules.title} scales in."
                self._findings.append(warning("shutdown", message, "Leave SIGTERM to the server, which drains first."))
        return self._findings

    def close(self) -> None:
        self._caller.shutdown(wait=False)

    def _load(self, model: ServedModel) -> None:
        body = json.dumps({"model_name": model.name, "url": model.folder}).encode()
        request = Request(body, {"content-type": "application/json"})
        response = self._post("/models", request, self._options.rules.start_seconds)
        if response.status >= 400:
            raise RuntimeFailure(response.error)
        if response.span.seconds > MODEL_NOT_READY_SECONDS:
            message = (
                f"{model.name} takes {duration(response.span.seconds)} to load, and its first caller gets "
                f"ModelNotReadyException after {MODEL_NOT_READY_SECONDS} s."
            )
            self._findings.append(warning("slow-start", message, "Do less in `load`, or have callers retry."))

    def _post(self, path: str, request: Request, seconds: float) -> Response:
        stopwatch = Stopwatch(self._sandbox)
        pending = self._caller.submit(self._send, "POST", path, request, seconds + 1)

        def is_over(timeout: float) -> bool:
            if futures.wait([pending], timeout).not_done:
                self._ping_failure = self._ping_failure or self._ping()  # health checks go on during a call
            return pending.done()

        self._sandbox.wait(is_over, seconds)
        try:
            answer = pending.result()
        except (ConnectionError, HTTPException) as error:
            with suppress(TimeoutError):
                self._sandbox.wait(_pause, 1)  # most often it has crashed, which is the better thing to report
            raise RuntimeFailure(f"the server dropped the connection: {error}") from None
        span = stopwatch.until(answer.moment)
        return Response(answer.status, answer.content_type, answer.body, len(answer.body), span)

    def _ping(self) -> str | None:
        """What was wrong, if anything."""
        seconds = self._options.rules.ping_seconds
        try:
            status = self._send("GET", "/ping", Request(b"", {}), seconds).status
        except TimeoutError:
            return f"gave no answer within {seconds:g} s"
        except (OSError, HTTPException) as error:
            return f"failed ({error})"
        return None if status == 200 else f"answered {status}"

    def _send(self, method: str, path: str, request: Request, seconds: float) -> _Answer:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=seconds)) as connection:
            with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may come before the body is all sent
                connection.request(method, path, request.body, request.headers)
            reply = connection.getresponse()
            return _Answer(reply.status, reply.headers.get("content-type", ""), reply.read(), time.monotonic())


def _pause(seconds: float) -> bool:
    time.sleep(seconds)
    return False
