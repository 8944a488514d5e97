"""The pool of a handler, or of a graph that cannot share threads: each worker has a thread for life."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf

from emberlet.core.errors import EmberletError, Unavailable
from emberlet.core.logs import log
from emberlet.core.messages import Description, Reply
from emberlet.serving.queue import Job, JobQueue
from emberlet.serving.workers import GRACE_SECONDS, Runner, Worker, WorkerGone, WorkerStatus

# Takes what to call if the worker dies while idle. Raises EmberletError.
StartWorker = Callable[[Callable[[], None]], Worker]

_BACK_OFF_SECONDS = (0, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_STABLE_AFTER_SECONDS = 30


class _Abandoned(BaseException):
    """Raised inside a handler whose thread has been replaced."""


class DedicatedPool:
    def __init__(self, name: str, start_worker: StartWorker, size: int, runner: Runner, lifetime: range | None) -> None:
        self.lifetime = lifetime
        self.queue = JobQueue()
        self.name = name
        self.start_worker = start_worker
        self.before_start: Callable[[], None] = lambda: None
        self.on_stuck: Callable[[], None] = lambda: None  # called before replacing a call that would not end
        self.runner = runner
        self.describe: Callable[[], Description] = Description
        self._numbers = count()
        self._threads: list[_WorkerThread] = []
        self._changing = threading.Lock()
        try:
            self.resize(size)
        except BaseException:
            self.close()
            raise

    def answer_inline(self, request: object) -> Reply | None:
        return None

    def submit(self, job: Job) -> None:
        if self.cannot_start():
            job.deliver(self._refusal())
        else:
            self.queue.put(job)

    def resize(self, size: int) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        wanted = (thread for thread in self._threads if thread.wanted)
        kept = sorted(wanted, key=lambda thread: thread.status().state != "READY")
        for thread in kept[size:]:
            thread.stop()
        for thread in kept[size:]:
            thread.join_when_idle()
        for _ in range(size - len(kept)):  # one at a time: loading is rarely thread-safe, and has its peak in memory
            thread = _WorkerThread(self, next(self._numbers), must_start=True)
            with self._changing:
                self._threads = [*self._threads, thread]
            thread.start()
            thread.started_or_failed.wait()
            if thread.error and not thread.wanted:
                thread.join()
                raise thread.error

    def statuses(self) -> list[WorkerStatus]:
        return [thread.status() for thread in self._threads if thread.is_alive()]

    def replace_timed_out(self) -> None:
        for thread in self._threads:
            self.replace(thread, thread.jobs)

    def watch_for_hangs(self) -> None:
        for thread in self._threads:
            thread.watch_for_hang()

    def replace(self, thread: "_WorkerThread", jobs: list[Job]) -> None:
        """If it is still running those jobs."""
        if thread.wanted and thread.abandon(jobs):
            log.warning("A call to %s ran past its deadline and has not ended: loading a fresh worker", self.name)
            thread.join(GRACE_SECONDS)
            if thread.is_alive():
                self.on_stuck()
            fresh = _WorkerThread(self, next(self._numbers), must_start=False)
            with self._changing:
                if thread in self._threads:  # or the model has been unloaded
                    fresh.start()
                    self._threads = [fresh if each is thread else each for each in self._threads]

    def close(self) -> None:
        with self._changing:
            threads, self._threads = self._threads, []
        self.describe = Description
        for thread in threads:
            thread.stop()
        for thread in threads:
            thread.kill_and_join()

    def cannot_start(self) -> bool:
        """Whether every worker has died and failed to load again."""
        return all(thread.error for thread in self._threads if thread.wanted)

    def refuse_waiting(self) -> None:
        for job in self.queue.drain() if self.cannot_start() else ():
            job.deliver(self._refusal())

    def _refusal(self) -> Reply:
        return Reply.of_error(Unavailable(f"{self.name} has no worker that will start; the log has the details"))


class _WorkerThread(threading.Thread):
    """A thread that starts a worker, feeds it, and replaces it if it dies."""

    def __init__(self, pool: DedicatedPool, number: int, *, must_start: bool) -> None:
        super().__init__(name=f"emberlet-{pool.name}-{number}", daemon=True)
        self._pool = pool
        self._number = number
        self._must_start = must_start
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._idle = threading.Event()
        self._worker: Worker | None = None
        self.jobs: list[Job] = []
        self._call_began = 0.0
        self._watchdog: threading.Timer | None = None
        self._started_at = time.time()
        self._failures = 0
        self.started_or_failed = threading.Event()
        self.error: BaseException | None = None

    @property
    def wanted(self) -> bool:
        return not self._stopping.is_set()

    def status(self) -> WorkerStatus:
        worker = self._worker
        if worker is None or not worker.alive:
            return WorkerStatus(self._number, self._started_at, "LOADING")
        return WorkerStatus(
            self._number, self._started_at, "READY" if self.wanted else "UNLOADING", worker.pid, worker.gpu
        )

    def run(self) -> None:
        while not self._stopping.wait(_BACK_OFF_SECONDS[min(max(self._failures - 1, 0), len(_BACK_OFF_SECONDS) - 1)]):
            if worker := self._start_worker():
                with suppress(_Abandoned):
                    self._serve(worker)
                worker.close()
                self._worker = worker = None
                if time.time() - self._started_at > _STABLE_AFTER_SECONDS:
                    self._failures = 0
            self._failures += 1
        self.started_or_failed.set()

    def stop(self) -> None:
        self._stopping.set()
        self._pool.queue.wake_all()

    def join_when_idle(self) -> None:
        jobs = self.jobs
        self.join(GRACE_SECONDS + (jobs[0].request.timeout_seconds if jobs else 5))

    def kill_and_join(self) -> None:
        worker = self._worker
        if worker and self.jobs:
            worker.kill()
        if self is not threading.current_thread():
            self.join(None if worker and worker.pid else GRACE_SECONDS)  # a process's memory is free on return

    def watch_for_hang(self) -> None:
        with self._lock:
            jobs, worker = self.jobs, self._worker
            if self._watchdog or not (worker and worker.pid is None and _all_cancelled(jobs)):  # a process has its own
                return
            left = self._call_began + max(job.request.hang_seconds for job in jobs) - time.monotonic()
            self._watchdog = threading.Timer(left, self._pool.replace, (self, jobs))
            self._watchdog.daemon = True
            self._watchdog.start()

    def abandon(self, jobs: list[Job]) -> bool:
        """Ends a cancelled call that is still running. True if that costs this thread, which must then be replaced."""
        worker = self._worker
        if not (worker and self.jobs is jobs and _all_cancelled(jobs)):
            return False
        if self._idle.wait(GRACE_SECONDS) or worker.kill():
            return False
        import ctypes

        with self._lock:
            if self.jobs is not jobs:
                return False
            self._stopping.set()
            self._pool.runner.abandon_thread(self.ident)
            # It takes effect at the thread's next line of Python.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Abandoned))
        return True

    def _start_worker(self) -> Worker | None:
        pool = self._pool
        try:
            pool.before_start()
            self._worker = pool.start_worker(pool.queue.wake_all)
        except BaseException as error:
            self.error = error
            if self._must_start:
                self._stopping.set()
            else:
                details = error.traceback if isinstance(error, EmberletError) else None
                log.error("A worker of %s did not start again: %s", pool.name, error, extra={"traceback": details})
                pool.refuse_waiting()
        else:
            self.error, self._started_at = None, time.time()
            if self.wanted:
                pool.queue.batching, pool.describe = self._worker.batching, self._worker.describe
        self._must_start = False
        self.started_or_failed.set()
        return self._worker

    def _serve(self, worker: Worker) -> None:
        """Returns when stopped, or when the worker has died or reached its limit of requests."""
        left = random.choice(self._pool.lifetime) if self._pool.lifetime else inf
        while left > 0 and (jobs := self._pool.queue.take(lambda: self.wanted and worker.alive)):
            left -= len(jobs)
            self._idle.clear()
            self._call_began, self.jobs = time.monotonic(), jobs
            try:
                replies = self._pool.runner.run(worker, jobs)
            except WorkerGone:
                self._pool.queue.put_back(jobs)
                return
            finally:
                with self._lock:
                    self.jobs = []
                    if self._watchdog:
                        self._watchdog.cancel()
                        self._watchdog = None
                self._idle.set()
            if worker.alive:
                self._failures = 0
            for job, reply in zip(jobs, replies, strict=True):
                job.deliver(reply)
            del jobs, replies, job, reply  # or an idle thread would keep the last request, and its app, in memory


def _all_cancelled(jobs: list[Job]) -> bool:
    return bool(jobs) and all(job.request.cancellation.cancelled for job in jobs)
