"""One HTTP connection: uvicorn's, with limits on headers, pipelining and unread replies."""

from itertools import chain
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from emberlet.api.exchange import error_body
from emberlet.api.writes import BufferedTransport
from emberlet.core.errors import EmberletError, HeadersTooLarge, InputError
from emberlet.core.logs import log
from emberlet.core.messages import Reply
from emberlet.serving.admission import Admission, Ticket

_MOST_HEAD_BYTES = 1 << 16
_MOST_PIPELINED = 1000
_PROGRESS_CHECK_SECONDS = 0.5
_LONG_HEAD = f"the request's path and headers are larger than {_MOST_HEAD_BYTES:,} bytes"


class Connection(HttpToolsProtocol):
    stall_seconds: float  # how long a caller may neither finish its request nor read its reply
    admission: Admission
    _unread: Ticket | None = None  # counts a reply that the caller has yet to read

    def connection_made(self, transport: Any) -> None:
        self._buffered = BufferedTransport(transport, self.loop)
        self._framing_bytes = 0  # read since the last complete head or body chunk
        self._last_read_bytes = self._most_head_bytes = 0  # the second: all the reads that this head may lie in
        self._stall_timer = self.loop.call_later(self.stall_seconds, self._drop_if_stalled, 0)
        super().connection_made(self._buffered)  # type: ignore[arg-type]

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall_timer.cancel()
        self._release_unread()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._release_unread()
        self._unread = self.admission.hold(self._buffered.last_write_bytes)
        self._check_progress(self._unread, None)

    def resume_writing(self) -> None:
        self._release_unread()
        super().resume_writing()

    def eof_received(self) -> None:
        self._buffered.flush()  # the transport is about to close itself
        super().eof_received()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._last_read_bytes = size = len(data)
        self._framing_bytes += size
        self._most_head_bytes += size
        try:
            while data:
                data = self._parse(data)
        except (httptools.HttpParserError, InputError) as error:
            cause = error.__context__ if isinstance(error, httptools.HttpParserCallbackError) else error
            self._refuse(cause if isinstance(cause, EmberletError) else InputError(f"this is not valid HTTP: {cause}"))
            return
        if self._framing_bytes > 2 * _MOST_HEAD_BYTES:  # a head or trailer that never ends; twice allows for syntax
            self._refuse(HeadersTooLarge(_LONG_HEAD))

    def on_headers_complete(self) -> None:
        may_be_long, self._most_head_bytes = self._most_head_bytes > _MOST_HEAD_BYTES, self._last_read_bytes
        if may_be_long and len(self.url) + sum(map(len, chain(*self.headers))) > _MOST_HEAD_BYTES:
            raise HeadersTooLarge(_LONG_HEAD)
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise InputError(f"more than {_MOST_PIPELINED:,} requests on one connection are waiting for their replies")
        self._framing_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        return True  # makes uvicorn leave an upgrade request to `_parse`

    def _parse(self, data: bytes) -> bytes:
        """Returns what is left to parse.

        Java's HttpClient and `curl --http2` offer to upgrade, and the parser then skips the body. So such a request is
        parsed again without the offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if (method := self.parser.get_method()) == b"CONNECT":
                raise InputError("this server is not a proxy") from None
            start = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
            fields = (b": ".join(field) for field in self.headers if field[0] != b"upgrade")
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets its own
            return b"\r\n".join((start, *fields, b"", data[upgrade.args[0] :]))
        return b""

    def _refuse(self, error: EmberletError) -> None:
        log.warning("connection: %d %s: %s", error.status, type(error).__name__, error)
        # If another reply is due, the client would mistake this error for it.
        cycle = self.cycle
        if not cycle or cycle.response_complete or (cycle.more_body and not (cycle.response_started or self.pipeline)):
            body = error_body(Reply.of_error(error))
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[error.status] + head + body)
        self.transport.close()

    def _release_unread(self) -> None:
        if self._unread:
            self._unread.release()
            self._unread = None

    def _check_progress(self, ticket: Ticket, unread_before: int | None) -> None:
        if ticket is self._unread:
            if (unread := self.transport.get_write_buffer_size()) != unread_before:
                ticket.note_progress(lambda: self.loop.call_soon_threadsafe(self.transport.abort))
            self.loop.call_later(_PROGRESS_CHECK_SECONDS, self._check_progress, ticket, unread)

    def _drop_if_stalled(self, delivered_before: int) -> None:
        unread = self.transport.get_write_buffer_size()
        delivered = self._buffered.bytes_written - unread
        if delivered == delivered_before and (unread or self.cycle is None or self.cycle.response_complete):
            self.transport.abort()  # closing would wait for the caller to read
        else:
            self._stall_timer = self.loop.call_later(self.stall_seconds, self._drop_if_stalled, delivered)
