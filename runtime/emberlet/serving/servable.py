"""One loaded version of a model."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from emberlet.core.errors import CallerLeft
from emberlet.core.messages import Reply, Request
from emberlet.model.folder import ModelFolder
from emberlet.serving.queue import Job
from emberlet.serving.streaming import Stream, Write
from emberlet.serving.workers import WorkerPool

_WATCH_CALLER_AFTER_SECONDS = 0.01  # watching costs a task, which most requests are too quick to need


class Servable:
    """A request holds it, from `acquire` to `release`, and it is not freed while any does."""

    def __init__(self, model: ModelFolder, version: int, fingerprint: str, pool: WorkerPool, files: ExitStack) -> None:
        self.model = model
        self.version = version
        self.fingerprint = fingerprint
        self.pool = pool
        self.bytes_in_server = 0  # excludes its worker processes, which are measured when needed
        self.headers = {"x-model-version": str(version)} if fingerprint else {}  # a fixed model has no fingerprint
        self._has_code = model.has_code
        self._files = files
        self._lock = threading.Lock()
        self._in_flight = 0
        self._drained: threading.Event | None = None

    def acquire(self) -> bool:
        """False if it has begun to unload."""
        with self._lock:
            self._in_flight += self._drained is None
            return self._drained is None

    def release(self) -> None:
        with self._lock:
            self._in_flight -= 1
            if self._drained and not self._in_flight:
                self._drained.set()

    def unload(self, *, drain: bool = True) -> None:
        with self._lock:
            drained = self._drained = self._drained or threading.Event()
            if not (drain and self._in_flight):
                drained.set()
        drained.wait()  # every request has a deadline
        self.pool.close()
        self._files.close()

    async def answer(
        self, request: Request, disconnected: Callable[[], Awaitable[None]] | None, write: Write | None
    ) -> Reply:
        """On a worker's thread. Cancelling this cancels the request, and a late reply is dropped."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Reply] = loop.create_future()
        watchers: list[asyncio.Handle | asyncio.Task[None]] = []

        def resolve(reply: Reply) -> None:
            if not future.done():
                future.set_result(reply)

        def deliver(reply: Reply) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(resolve, reply)

        async def drop_on_disconnect() -> None:
            assert disconnected is not None
            await disconnected()
            if self.pool.queue.withdraw(job):
                resolve(Reply.of_error(CallerLeft("the caller left while the request was queued")))
            elif stream:
                stream.close()

        stream = Stream(write, self.headers, request.deadline) if write and self._has_code else None
        request.send_chunk = stream.send if stream else None
        job = Job(request, deliver)
        self.pool.submit(job)
        if disconnected:
            watch = loop.call_later(
                _WATCH_CALLER_AFTER_SECONDS, lambda: watchers.append(loop.create_task(drop_on_disconnect()))
            )
            watchers.append(watch)
        try:
            reply = await future
            if stream:
                await stream.drain()
            return reply
        except asyncio.CancelledError:
            self.pool.queue.withdraw(job)
            request.cancellation.cancel()
            raise
        finally:
            if stream:
                stream.close()
            for watcher in watchers:
                watcher.cancel()
