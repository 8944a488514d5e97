"""Streams a reply's chunks from a worker's thread to the caller, with backpressure."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError
from time import monotonic

from emberlet.core.messages import Reply

Write = Callable[[Reply], Awaitable[None]]


class Stream:
    def __init__(self, write: Write, headers: Mapping[str, str], deadline: float) -> None:
        self._write = write
        self._headers = headers
        self._deadline = deadline
        self._loop = asyncio.get_running_loop()
        self._writing: asyncio.Task[object] | None = None
        self._is_open = True

    def send(self, chunk: Reply) -> bool:
        """On the worker's thread. False once the request is cancelled."""
        try:
            sending = asyncio.run_coroutine_threadsafe(self._send(chunk), self._loop)
            return sending.result(self._deadline - monotonic())
        except (CancelledError, TimeoutError, RuntimeError, OSError):  # the last two: the loop or connection has closed
            return False

    def close(self) -> None:
        self._is_open = False
        if self._writing:
            self._writing.cancel()

    async def _send(self, chunk: Reply) -> bool:
        if self._is_open:
            self._writing = asyncio.current_task()
            chunk.headers |= self._headers
            await self._write(chunk)
        return self._is_open
