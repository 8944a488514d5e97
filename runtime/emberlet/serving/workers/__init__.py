"""Workers answer requests. A pool is the threads that carry one servable's jobs to its workers."""

import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Literal, NamedTuple, Protocol

from emberlet.core.messages import Description, Reply, Request
from emberlet.handlers.batching import Batching
from emberlet.serving.queue import Job, JobQueue

GRACE_SECONDS = 0.05  # for a thread that should be about to end
_MOST_ABANDONED = 2  # hung calls, each of which keeps a copy of its model in memory


class WorkerGone(Exception):
    """The worker died before it took the requests, so another may have them."""


class Worker(Protocol):
    """One loaded copy of a model."""

    @property
    def pid(self) -> int | None:
        """None for one inside the server's process."""

    @property
    def gpu(self) -> int | None: ...

    @property
    def alive(self) -> bool: ...

    @property
    def batching(self) -> Batching | None: ...

    def run(self, requests: Sequence[Request]) -> list[Reply]:
        """Blocks, and returns one reply for each request, in order. Raises nothing but WorkerGone."""

    def describe(self) -> Description: ...

    def kill(self) -> bool:
        """From any thread: ends the worker and its call at once, if it is of a kind that can be ended."""

    def close(self) -> None: ...


class WorkerStatus(NamedTuple):
    number: int
    started_at: float  # seconds since the epoch
    state: Literal["READY", "LOADING", "UNLOADING"]
    pid: int | None = None
    gpu: int | None = None


class WorkerPool(Protocol):
    queue: JobQueue
    before_start: Callable[[], None]  # raises if the model's files have changed since the first load

    def answer_inline(self, request: Request) -> Reply | None:
        """Answers on the calling thread, if that costs less than a hand-over to another."""

    def submit(self, job: Job) -> None: ...

    def resize(self, size: int) -> None:
        """Blocks until new workers are ready, and raises if one fails to load. Removed workers finish their calls."""

    def statuses(self) -> list[WorkerStatus]: ...

    def replace_timed_out(self) -> None:
        """Replaces workers that are still busy with a cancelled call."""

    def watch_for_hangs(self) -> None:
        """Replaces a worker once its call has run for the whole timeout. Time in the queue does not count."""

    def describe(self) -> Description: ...

    def close(self) -> None:
        """Frees the workers, and does not wait for a call in progress."""


class Runner:
    """Runs jobs on workers, and knows whether any thread of this process is stuck in one."""

    def __init__(self) -> None:
        self._stuck_at: dict[int, float] = {}
        self._abandoned: set[int] = set()

    def run(self, worker: Worker, jobs: list[Job]) -> list[Reply]:
        started, thread = monotonic(), threading.get_ident()
        self._stuck_at[thread] = started + 2 * jobs[0].request.hang_seconds + 1
        try:
            replies = worker.run([job.request for job in jobs])
        finally:
            self._stuck_at.pop(thread, None)
            self._abandoned.discard(thread)
        for job, reply in zip(jobs, replies, strict=True):
            reply.queue_seconds = started - job.queued_at
        return replies

    def abandon_thread(self, thread: int | None) -> None:
        """Stops counting a thread as stuck, once its worker has been replaced."""
        if thread and self._stuck_at.pop(thread, None):
            self._abandoned.add(thread)

    def is_stuck(self) -> bool:
        overdue = min(self._stuck_at.copy().values(), default=float("inf")) < monotonic()
        return overdue or len(self._abandoned) > _MOST_ABANDONED
