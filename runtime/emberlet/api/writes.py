"""Buffers a connection's small writes until the event loop's next iteration.

uvicorn writes a reply's head and body separately, which is two system calls and two packets. Buffered, they are one of
each, and under load the replies of one iteration leave together instead of between predictions.
"""

import asyncio
from typing import Any

_MAX_BUFFER_BYTES = 16_384  # beyond it the transport must see the data, to apply backpressure


class BufferedTransport:
    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._buffer = b""
        self.is_closing = transport.is_closing
        self.bytes_written = 0
        self.last_write_bytes = 0  # the transport keeps all of a write until its end has gone

    def write(self, data: bytes) -> None:
        self.last_write_bytes = len(data)
        self.bytes_written += len(data)
        if len(self._buffer) + len(data) > _MAX_BUFFER_BYTES:
            self.flush()
            self._transport.write(data)
            return
        if not self._buffer:
            self._loop.call_soon(self.flush)
        self._buffer += data

    def flush(self) -> None:
        buffer, self._buffer = self._buffer, b""
        if buffer and not self.is_closing():
            self._transport.write(buffer)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
