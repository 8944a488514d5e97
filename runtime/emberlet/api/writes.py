"""Holds a connection's small writes until the event loop's turn ends.

uvicorn writes a reply's head and body apart, which is two system calls and two packets. Held, they are one of each,
and under load the replies of one turn leave together instead of between predictions.
"""

import asyncio
from typing import Any

_MOST_HELD_BYTES = 16_384  # beyond it the transport must see the data, to slow down a writer whose reader is slow


class HoldingTransport:
    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._held = b""
        self.is_closing = transport.is_closing
        self.bytes_taken = 0
        self.last_write_bytes = 0  # the transport keeps all of a write until its end has gone

    def write(self, data: bytes) -> None:
        self.last_write_bytes = len(data)
        self.bytes_taken += len(data)
        if len(self._held) + len(data) > _MOST_HELD_BYTES:
            self.flush()
            self._transport.write(data)
            return
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
