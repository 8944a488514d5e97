"""One invocation's deadline, and the forms and sizes that its reply may have."""

import asyncio
import json
import os
import re
from collections.abc import Awaitable
from math import inf
from time import monotonic
from typing import Any

import orjson

from emberlet.aws_lambda.events import Gateway
from emberlet.aws_lambda.storage import Storage
from emberlet.core.errors import EmberletError, ResponseTooLarge
from emberlet.core.messages import Reply, new_request_id
from emberlet.serving.service import RequestOptions
from emberlet.serving.workers import WorkerPool

TEXT_TYPES = ["text/", "application/json", "application/x-ndjson", "application/x-jsonlines", "application/xml"]

_LAMBDA_REPLY_BYTES = 6 * 1024 * 1024
_ALB_REPLY_BYTES = 1_000_000  # "1 MB", read the stricter way
_ENVELOPE_BYTES = 512
_WORST_ESCAPING = 6  # one byte can become \u0000
_MARGIN_SECONDS = 0.25  # to log, write metrics and reply before Lambda ends the process


class Invocation:
    def __init__(self, context: Any, storage: Storage, timed_out: list[WorkerPool]) -> None:
        self.id: str | None = getattr(context, "aws_request_id", None)
        self.storage = storage
        self.timed_out = timed_out  # pools that may still be running a call; the list outlives the invocation
        self._deadline = inf
        if hasattr(context, "get_remaining_time_in_millis"):
            remaining = context.get_remaining_time_in_millis() / 1000
            self._deadline = monotonic() + remaining - min(_MARGIN_SECONDS, remaining / 5)

    def seconds_left(self) -> float:
        return self._deadline - monotonic()

    def replace_timed_out(self) -> None:
        while self.timed_out:
            self.timed_out.pop().replace_timed_out()


class InvocationOptions(RequestOptions):
    def __init__(self, invocation: Invocation, gateway: Gateway | None) -> None:
        self.invocation = invocation
        self._gateway = gateway
        if (seconds := invocation.seconds_left()) < inf:
            self.seconds_left = max(0.001, seconds)

    def on_timeout(self, pool: WorkerPool) -> None:
        self.invocation.timed_out.append(pool)

    def deliver(self, reply: Reply) -> Awaitable[object] | None:
        limit = _ALB_REPLY_BYTES if self._gateway == "alb" else _LAMBDA_REPLY_BYTES
        header_bytes = sum(len(name) + len(value) + 8 for name, value in reply.headers.items()) if reply.headers else 0
        if (len(reply.body) + header_bytes) * _WORST_ESCAPING < limit - _ENVELOPE_BYTES:
            return None
        if (size := self._size_on_the_wire(reply)) <= limit:
            return None
        if self.invocation.storage.output_prefix and reply.status < 300:
            return self._offload(reply)
        owner = "a load balancer" if self._gateway == "alb" else "Lambda"
        raise ResponseTooLarge(
            f"the reply would be {size:,} bytes as Lambda encodes it, and {owner} takes at most {limit:,}: "
            "ask for less at a time, set EMBERLET_OUTPUT_PREFIX, or serve this model from SageMaker or Fargate"
        )

    async def _offload(self, reply: Reply) -> None:
        """Puts the body in S3, and replaces it with its location."""
        storage = self.invocation.storage
        stored = await asyncio.to_thread(storage.write, f"replies/{self.invocation.id or new_request_id()}", reply)
        pointer = {"reply_location": stored.url, "content_type": reply.content_type, "size_bytes": len(reply.body)}
        reply.body, reply.content_type = orjson.dumps(pointer), "application/json"
        if self._gateway:
            reply.headers.pop("content-encoding", None)
            reply.status, reply.headers["location"] = 303, await asyncio.to_thread(storage.link_to, stored)

    def _size_on_the_wire(self, reply: Reply) -> int:
        value = bare_result(reply) if self._gateway is None else [_as_text(reply), reply.headers]
        # awslambdaric escapes what is not ASCII, except on AWS's own runtimes from 3.12 on.
        keeps_utf8 = re.fullmatch(r"AWS_Lambda_python3\.1[2-5]", os.environ.get("AWS_EXECUTION_ENV", ""))
        return len(json.dumps(value, ensure_ascii=not keeps_utf8).encode()) + _ENVELOPE_BYTES * bool(self._gateway)


def trace_headers() -> dict[str, str]:
    """For an event that has no headers. Lambda's runtime sets the variable anew for each."""
    return {"x-amzn-trace-id": trace} if (trace := os.environ.get("_X_AMZN_TRACE_ID")) else {}


def bare_result(reply: Reply) -> Any:
    """The reply to a direct invocation: parsed JSON, or else a string."""
    if reply.content_type.partition(";")[0] == "application/json":
        try:
            return orjson.loads(reply.body)
        except ValueError:  # a handler's own bytes, mislabelled
            pass
    return _as_text(reply)


def invocation_error(reply: Reply, about: str = "") -> Exception:
    """Lambda reports an exception's class name as `errorType`."""
    if reply.failure:
        name, message = reply.failure[:2]
    else:
        text = reply.body[:1000].decode(errors="replace")
        name, message = "PredictionError", f"the handler answered {reply.status}: {text}"
    error: Exception = type(name, (EmberletError,), {"status": reply.status})(about + message)
    return error


def _as_text(reply: Reply) -> str:
    """The body as Mangum would send it: text if its type and bytes allow, else base64."""
    if any(text_type in reply.content_type for text_type in TEXT_TYPES):
        try:
            return reply.body.decode()
        except UnicodeDecodeError:
            pass
    from base64 import b64encode

    return b64encode(reply.body).decode()
