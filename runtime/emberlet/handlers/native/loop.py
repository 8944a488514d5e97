"""Runs a handler's coroutines on its own thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from emberlet.handlers.base import Call, on_all_cancelled


class Loop:
    """One loop for life, so that a client made in `load` still works in `predict`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._threads: ThreadPoolExecutor | None = None

    def run(self, coroutine: Any, calls: list[Call]) -> Any:
        """It is cancelled once nobody waits for any of the calls."""
        loop = self._loop = self._loop or asyncio.new_event_loop()
        if self._threads is None:
            self._threads = ThreadPoolExecutor()
            loop.set_default_executor(self._threads)
        task = loop.create_task(coroutine)
        on_all_cancelled(calls, lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel))
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            # What it handed to threads goes on, and the call is not over until that is.
            threads, self._threads = self._threads, None
            threads.shutdown(cancel_futures=True)
            raise

    def close(self) -> None:
        if self._loop:
            self._loop.close()
