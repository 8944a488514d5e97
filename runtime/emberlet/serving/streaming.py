"""Streams a reply's chunks from a worker's thread to the caller, with backpressure."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic

from emberlet.core.messages import Reply

Write = Callable[[Reply], Awaitable[None]]

_MOST_AHEAD_BYTES = 1 << 16  # waiting for each chunk to be written would cost two hand-overs a chunk
_CHUNK_BYTES = 512  # beside its body


class Stream:
    def __init__(self, write: Write, headers: Mapping[str, str], deadline: float) -> None:
        self._write = write
        self._headers = headers
        self._deadline = deadline
        self._loop = asyncio.get_running_loop()
        self._writing: asyncio.Task[None] | None = None
        self._changed = threading.Condition()
        self._unwritten: deque[Reply] = deque()
        self._bytes = 0
        self._is_open = True

    def send(self, chunk: Reply) -> bool:
        """On the worker's thread. False once the request is cancelled."""
        with self._changed:
            self._unwritten.append(chunk)
            self._bytes += len(chunk.body) + _CHUNK_BYTES
            if len(self._unwritten) == 1:
                try:
                    self._loop.call_soon_threadsafe(self._start_writing)
                except RuntimeError:  # the loop has closed
                    return False
            return self._changed.wait_for(self._may_go_on, self._deadline - monotonic()) and self._is_open

    async def drain(self) -> None:
        """Once the worker has sent its last chunk."""
        if self._writing:
            await asyncio.wait([self._writing])

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()
        if self._writing:
            self._writing.cancel()

    def _may_go_on(self) -> bool:
        return self._bytes < _MOST_AHEAD_BYTES or not self._is_open

    def _start_writing(self) -> None:
        if self._is_open:
            self._writing = self._loop.create_task(self._write_all())

    async def _write_all(self) -> None:
        has_more = True
        while has_more:
            chunk = self._unwritten[0]
            chunk.headers |= self._headers
            try:
                await self._write(chunk)
            except (OSError, RuntimeError):  # the connection has closed
                self.close()
                return
            with self._changed:
                self._bytes -= len(self._unwritten.popleft().body) + _CHUNK_BYTES
                has_more = bool(self._unwritten)
                if self._bytes < _MOST_AHEAD_BYTES // 2:
                    self._changed.notify()
