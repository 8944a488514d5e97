"""Lambda's side of the Runtime API, which delivers requests as a function URL does."""

import base64
import json
import queue
import socket
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from emberlet.core.messages import Request
from emberlet_packager.check.emulator import Response, RuntimeFailure, ServedModel, Span, Stopwatch, prediction_path
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding
from emberlet_packager.check.sandbox import Sandbox
from emberlet_packager.targets import LAMBDA_MB_PER_CPU

_FUNCTION, _REGION = "emberlet-check", "us-east-1"
_TEXT_TYPES = ("text/", "application/json", "application/xml")


class _Message(NamedTuple):
    """A request of the runtime's, and the last word of its path: next, response or error."""

    kind: str
    body: bytes
    moment: float


class _RuntimeApi(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, timeout_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Routes, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        listener.bind(self.server_address)
        listener.listen()
        self.timeout_seconds = timeout_seconds
        self.events: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.messages: queue.SimpleQueue[_Message] = queue.SimpleQueue()


class _Routes(BaseHTTPRequestHandler):
    server: _RuntimeApi
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.server.messages.put(_Message("next", b"", time.monotonic()))
        if (event := self.server.events.get()) is not None:
            headers = {
                "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
                "Lambda-Runtime-Deadline-Ms": str(round((time.time() + self.server.timeout_seconds) * 1000)),
                "Lambda-Runtime-Invoked-Function-Arn": f"arn:aws:lambda:{_REGION}:000000000000:function:{_FUNCTION}",
            }
            self._reply(200, headers, event)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.messages.put(_Message(self.path.rpartition("/")[2], body, time.monotonic()))
        self._reply(202, {}, b'{"status":"OK"}')

    def _reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json", "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class LambdaEmulator:
    def __init__(
        self, sandbox: Sandbox, served: Sequence[ServedModel], options: CheckOptions, environment: Mapping[str, str]
    ) -> None:
        self._sandbox, self._served, self._options, self._environment = sandbox, served, options, environment
        self._api = _RuntimeApi(sandbox.socket(), options.call_seconds)
        threading.Thread(target=self._api.serve_forever, args=(0.02,), daemon=True).start()

    def start(self) -> Span:
        variables = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._api.socket.getsockname()[1]}",
            "AWS_LAMBDA_FUNCTION_NAME": _FUNCTION,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(self._options.memory_mb or LAMBDA_MB_PER_CPU),
            "AWS_LAMBDA_INITIALIZATION_TYPE": "provisioned-concurrency" if self._options.starts_ahead else "on-demand",
            "AWS_REGION": _REGION,
            "AWS_DEFAULT_REGION": _REGION,
        }
        stopwatch = Stopwatch(self._sandbox)
        self._sandbox.start(None, {**self._environment, **variables})
        # An init that overruns its window is run again, within the first call's timeout.
        message = self._receive(max(self._options.rules.start_seconds, self._options.call_seconds))
        if message.kind != "next":
            raise RuntimeFailure(_error_in(message.body))
        return stopwatch.until(message.moment)

    def request_bytes(self, model: str, request: Request) -> int:
        return len(self._event("POST", prediction_path(model, self._served), request))

    def call(self, model: str, request: Request) -> Response:
        return self._invoke(self._event("POST", prediction_path(model, self._served), request))

    def ping(self) -> Response:
        return self._invoke(self._event("GET", "/ping", Request(b"", {})))

    def finish(self) -> list[Finding]:
        return []  # Lambda sends no SIGTERM

    def close(self) -> None:
        self._api.events.put(None)
        self._api.shutdown()
        self._api.server_close()

    def _invoke(self, event: bytes) -> Response:
        stopwatch = Stopwatch(self._sandbox)
        self._api.events.put(event)
        result = self._receive(self._options.call_seconds)
        if result.kind != "response":
            raise RuntimeFailure(_error_in(result.body))
        span = stopwatch.until(self._receive(self._options.call_seconds).moment)  # Lambda bills until /next
        try:
            reply = json.loads(result.body)
            text = reply.get("body") or ""
            body = base64.b64decode(text) if reply.get("isBase64Encoded") else text.encode()
            headers = {name.lower(): value for name, value in (reply.get("headers") or {}).items()}
            return Response(int(reply["statusCode"]), headers.get("content-type", ""), body, len(result.body), span)
        except (ValueError, LookupError, AttributeError, TypeError):
            raise RuntimeFailure(f"the result is not an HTTP reply: {result.body[:200]!r}") from None

    def _receive(self, seconds: float) -> _Message:
        received: list[_Message] = []

        def has_come(timeout: float) -> bool:
            with suppress(queue.Empty):
                received.append(self._api.messages.get(timeout=timeout))
            return bool(received)

        self._sandbox.wait(has_come, seconds)
        return received[0]

    def _event(self, method: str, path: str, request: Request) -> bytes:
        text = None
        if request.headers.get("content-type", "").startswith(_TEXT_TYPES):
            with suppress(UnicodeDecodeError):
                text = request.body.decode()
        host = f"check.lambda-url.{_REGION}.on.aws"
        http = {"method": method, "path": path, "protocol": "HTTP/1.1", "sourceIp": "192.0.2.1"}
        event = {
            "version": "2.0",
            "routeKey": "$default",
            "rawPath": path,
            "rawQueryString": "",
            "headers": {"host": host, "content-length": str(len(request.body)), **request.headers},
            "requestContext": {"domainName": host, "http": http, "requestId": request.id, "stage": "$default"},
            "body": base64.b64encode(request.body).decode() if text is None else text,
            "isBase64Encoded": text is None,
        }
        return json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode()


def _error_in(report: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(report)["errorMessage"])
    return report[:500].decode(errors="replace")
