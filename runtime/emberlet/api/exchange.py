"""One HTTP request and its reply, on bare ASGI."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

import orjson

from emberlet import codecs
from emberlet.core.errors import CallerLeft, RequestTimeout, RequestTooLarge
from emberlet.core.messages import Reply, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.service import RequestOptions

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]

# Scope keys by which a gateway in front of the app passes on what it knows.
OPTIONS_KEY = "emberlet.options"
REQUEST_ID_KEY = "emberlet.request_id"
TIME_LIMIT_KEY = "emberlet.time_limit"  # seconds, and the name of the rule that sets them

_NO_BODY = (204, 304)
_ERROR_EVENT_SECONDS = 5


class Exchange:
    __slots__ = ("_receive", "_send", "_streaming", "request", "scope")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self._streaming: str | None = None  # the reply's media type, once its first chunk is sent
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers and name != "content-type" else value
        self.request = Request(b"", headers, scope["query_string"], scope.get(REQUEST_ID_KEY), scope["path"])

    @property
    def options(self) -> RequestOptions:
        options: RequestOptions | None = self.scope.get(OPTIONS_KEY)
        if options is None:
            options = RequestOptions()
            options.write = self._write
            if limit := self.scope.get(TIME_LIMIT_KEY):
                options.seconds_left, options.rule = limit
        return options

    def query(self, name: str) -> str | None:
        if not self.request.query or name.encode() not in self.request.query:
            return None
        from urllib.parse import parse_qsl

        return dict(parse_qsl(self.request.query.decode("latin-1"))).get(name)

    async def read_body(self, ticket: Ticket) -> bytes:
        ticket.check_declared(self._declared_size())
        chunk, more = _body_part(await self._receive())
        ticket.reserve(len(chunk))
        if not more:
            return chunk
        body = bytearray(chunk)
        while more:
            size = len(body)
            ticket.note_progress(body.clear)
            chunk, more = _body_part(await self._receive())
            if len(body) < size:
                raise RequestTimeout("the upload stalled, and other requests needed its memory (--max-queue-mb)")
            ticket.reserve(size + len(chunk))
            body += chunk
        ticket.end_transfer()
        return bytes(body)

    async def read_small_body(self, most_bytes: int) -> bytes:
        body, more, declared = bytearray(), True, self._declared_size()
        while max(len(body), declared) <= most_bytes:
            if not more:
                return bytes(body)
            chunk, more = _body_part(await self._receive())
            body += chunk
        raise RequestTooLarge(f"the body is larger than {most_bytes:,} bytes")

    async def wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def _declared_size(self) -> int:
        declared = self.request.headers.get("content-length", "")
        return int(declared) if declared.isdecimal() and len(declared) < 20 else 0

    async def respond(self, reply: Reply) -> None:
        body, content_type, headers = reply.body, reply.content_type, []
        if reply.failure:
            body, content_type = error_body(reply), codecs.JSON
            if reply.status == 503:
                headers.append((b"retry-after", b"1"))
        if self._streaming is not None:
            await self._end_stream(body if reply.failure else None)
            return
        if reply.status in _NO_BODY:
            body = b""
        else:
            headers.append((b"content-length", b"%d" % len(body)))
        if "x-server-timing" in self.request.headers:
            headers.append((b"server-timing", _timings(reply)))
        await self._start(reply, content_type, headers)
        await self._send({"type": "http.response.body", "body": b"" if self.scope["method"] == "HEAD" else body})

    async def _write(self, chunk: Reply) -> None:
        if self._streaming is None:
            self._streaming = chunk.content_type
            await self._start(chunk, chunk.content_type, [])
        if chunk.status not in _NO_BODY:
            await self._send({"type": "http.response.body", "body": chunk.body, "more_body": True})

    async def _end_stream(self, error: bytes | None) -> None:
        """The status is already sent, so a failure shows in the body: as an event, or as a truncated stream."""
        if error is None:
            await self._send({"type": "http.response.body"})
        elif (self._streaming or "").startswith(codecs.EVENTS):
            from emberlet.codecs.events import encode_event

            with suppress(TimeoutError):  # a caller that has stopped reading must not hold its connection for ever
                async with asyncio.timeout(_ERROR_EVENT_SECONDS):
                    await self._send({"type": "http.response.body", "body": encode_event(error, "error")})

    def _start(self, reply: Reply, content_type: str, headers: list[tuple[bytes, bytes]]) -> Awaitable[None]:
        headers.append((b"x-request-id", self.request.id.encode()))
        if content_type:
            headers.append((b"content-type", content_type.encode()))
        for name, value in reply.headers.items():
            headers.append((name.encode(), value.encode()))
        return self._send({"type": "http.response.start", "status": reply.status, "headers": headers})


def _body_part(message: MutableMapping[str, Any]) -> tuple[bytes, bool]:
    """Its bytes, and whether more follow."""
    if message["type"] != "http.request":
        raise CallerLeft("the caller left before sending the whole body")
    return message.get("body", b""), message.get("more_body", False)


def error_body(reply: Reply) -> bytes:
    assert reply.failure is not None
    return orjson.dumps({"code": reply.status, "type": reply.failure.type, "message": reply.failure.message})


def _timings(reply: Reply) -> bytes:
    steps = zip(
        ("queue", "preprocess", "predict", "postprocess"), (reply.queue_seconds or 0, *reply.step_seconds), strict=False
    )
    return ", ".join(f"{name};dur={seconds * 1000:.3f}" for name, seconds in steps).encode()
