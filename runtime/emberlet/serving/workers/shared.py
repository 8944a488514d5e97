"""The pool of a graph: one thread-safe worker, run on the threads that all graphs share."""

import threading
import time
from collections.abc import Callable
from time import perf_counter, thread_time

from emberlet.core.messages import Description, Reply, Request
from emberlet.serving.queue import Job, JobQueue
from emberlet.serving.workers import Runner, Worker, WorkerStatus
from emberlet.serving.workers.threads import ThreadPool

_INLINE_SECONDS = 0.0005  # about what the hand-over to a thread costs under load
_INLINE_BYTES = 16_384
_QUICK_CALLS_TO_INLINE = 3


class SharedPool:
    """`size` is how many shared threads it may use at once. Calls that have proved quick run inline instead."""

    def __init__(
        self, worker: Worker, size: int, threads: ThreadPool, runner: Runner, cost_follows_size: Callable[[], bool]
    ) -> None:
        self.queue = JobQueue()
        self.queue.batching = worker.batching
        self.before_start: Callable[[], None] = lambda: None
        self._worker = worker
        self._size = size
        self._threads = threads
        self._runner = runner
        self._cost_follows_size = cost_follows_size
        self._started_at = time.time()
        self._lock = threading.Lock()
        self._tasks = 0  # queued or running on those threads
        self._running = 0  # jobs
        self._quick_calls = 0
        self._quick_bytes = 0
        self._quick_type: str | None = None

    def answer_inline(self, request: Request) -> Reply | None:
        if (
            self._quick_calls < _QUICK_CALLS_TO_INLINE
            or len(request.body) > self._quick_bytes
            or request.headers.get("content-type") != self._quick_type
            or _may_expand(request)
        ):
            return None
        started = perf_counter()
        [reply] = self._worker.run([request])
        reply.queue_seconds = 0.0
        if perf_counter() - started > 2 * _INLINE_SECONDS:
            self._quick_calls -= 1
        elif self._quick_calls < 2 * _QUICK_CALLS_TO_INLINE:
            self._quick_calls += 1
        return reply

    def submit(self, job: Job) -> None:
        self.queue.put(job)
        self._schedule(task_ended=False)

    def resize(self, size: int) -> None:
        self._size = size

    def statuses(self) -> list[WorkerStatus]:
        return [WorkerStatus(number, self._started_at, "READY") for number in range(self._size)]

    def replace_timed_out(self) -> None:
        pass  # engines stop when they are cancelled

    def watch_for_hangs(self) -> None:
        pass

    def describe(self) -> Description:
        return self._worker.describe()

    def close(self) -> None:
        self._worker.close()

    def _schedule(self, *, task_ended: bool) -> None:
        """Each task runs one batch and then requeues at the back of the thread pool, which is fair to other models."""
        with self._lock:
            self._tasks -= task_ended
            if self._tasks >= self._size or not len(self.queue):
                return
            self._tasks += 1
        self._threads.submit(self._run_batch)

    def _run_batch(self) -> None:
        with self._lock:
            # Only this thread's share of the jobs, or the other threads would sit idle during its batch.
            jobs = self.queue.take(most=-(-(len(self.queue) + self._running) // max(self._size, 1)))
            self._running += len(jobs)
        try:
            if jobs:
                if len(self.queue):
                    self._schedule(task_ended=False)
                self._answer(jobs)
        finally:
            with self._lock:
                self._running -= len(jobs)
            self._schedule(task_ended=True)

    def _answer(self, jobs: list[Job]) -> None:
        started = thread_time()  # CPU time, since the wall clock also counts waiting for the GIL
        replies = self._runner.run(self._worker, jobs)
        seconds = thread_time() - started
        quick = self.queue.batching is None and replies[0].failure is None and seconds < _INLINE_SECONDS
        for job, reply in zip(jobs, replies, strict=True):
            job.deliver(reply)
        if quick:
            self._record_quick_call(jobs[0].request)

    def _record_quick_call(self, request: Request) -> None:
        size, content_type = len(request.body), request.headers.get("content-type")
        if size <= _INLINE_BYTES and not _may_expand(request) and self._cost_follows_size():
            if content_type != self._quick_type or self._quick_calls < 0:
                self._quick_calls, self._quick_bytes, self._quick_type = 0, 0, content_type
            self._quick_bytes = max(self._quick_bytes, size + size // 4)
            self._quick_calls += 1


def _may_expand(request: Request) -> bool:
    """A form may hold a compressed file. JSON under a form's type, which is what curl sends, does not."""
    if "content-encoding" in request.headers or request.body.startswith(b"\x1f\x8b"):
        return True
    content_type = request.headers.get("content-type", "").lower()
    return "form" in content_type and ("multipart" in content_type or not request.body.startswith((b"[", b"{")))
