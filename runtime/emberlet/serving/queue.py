"""The order in which workers take a servable's requests."""

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from emberlet.core.messages import Reply, Request
from emberlet.handlers.batching import Batching


class Job:
    __slots__ = ("deliver", "queued_at", "request", "runs_alone")

    def __init__(self, request: Request, deliver: Callable[[Reply], None]) -> None:
        self.request = request
        self.deliver = deliver  # called at most once, on a worker's thread
        self.queued_at = monotonic()
        self.runs_alone = "alone" in request.parameters  # set by a route whose requests cannot be batched


class JobQueue:
    """One servable's waiting jobs, oldest first."""

    def __init__(self) -> None:
        self.batching: Batching | None = None
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition(threading.Lock())

    def __len__(self) -> int:
        return len(self._jobs)

    def put(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def put_back(self, jobs: list[Job]) -> None:
        with self._changed:
            self._jobs.extendleft(job for job in reversed(jobs) if not job.request.cancellation.cancelled)
            self._changed.notify()

    def withdraw(self, job: Job) -> bool:
        """False if the job has begun."""
        with self._changed:
            if waiting := job in self._jobs:
                self._jobs.remove(job)
            return waiting

    def drain(self) -> list[Job]:
        with self._changed:
            jobs, self._jobs = list(self._jobs), deque()
            return jobs

    def take(self, keep_waiting: Callable[[], bool] | None = None, most: int | None = None) -> list[Job]:
        """The jobs to run together next. With `keep_waiting`, blocks for some until that says otherwise."""
        size, delay = (self.batching.max_size, self.batching.max_delay_ms / 1000) if self.batching else (1, 0)
        size = min(size, most or size)
        with self._changed:
            try:
                while keep_waiting is None or keep_waiting():
                    now = monotonic()
                    while self._jobs and self._jobs[0].request.deadline <= now:  # expired: its caller gets a 504
                        self._jobs.popleft()
                    if not self._jobs:
                        if keep_waiting is None:
                            break
                        self._changed.wait()
                    elif self._jobs[0].runs_alone:
                        return [self._jobs.popleft()]
                    elif len(self._jobs) < size and (wait := self._jobs[0].queued_at + delay - now) > 0:
                        self._changed.wait(wait)
                    else:
                        return self._take_batch(size)
                return []
            finally:
                if self._jobs:
                    self._changed.notify()

    def wake_all(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _take_batch(self, size: int) -> list[Job]:
        jobs: list[Job] = []
        while self._jobs and len(jobs) < size and not self._jobs[0].runs_alone:
            jobs.append(self._jobs.popleft())
        return jobs
