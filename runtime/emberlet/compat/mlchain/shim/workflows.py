"""ML-Chain's helpers for running things on other threads."""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from contextvars import copy_context
from datetime import timedelta
from itertools import count
from typing import Any, Self

from emberlet.compat.mlchain.shim.config import logger, mlchain_context

__all__ = ["AsyncRateLimiter", "Background", "Parallel", "RateLimiter", "SyncTask", "Task"]


class Task:
    def __init__(self, func_: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.func_, self.args, self.kwargs = func_, args, kwargs
        self.context = mlchain_context.copy()

    def __enter__(self) -> None:
        mlchain_context.update(self.context)

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self) -> Any:
        return self.func_(*self.args, **self.kwargs)

    exec = __call__


SyncTask = Task


class Parallel:
    def __init__(
        self,
        tasks: Sequence[Callable[[], Any]],
        max_threads: int = 10,
        max_retries: int = 0,
        pass_fail_job: bool = False,
        verbose: bool = True,
        threading: bool = True,
    ) -> None:
        self.tasks = tasks
        self.max_threads = {-1: 100, 0: os.cpu_count()}.get(max_threads, max(1, max_threads))
        self.max_retries = max(0, max_retries)
        self.pass_fail_job = pass_fail_job

    def run(self, progress_bar: bool = False, notebook_mode: bool = False) -> list[Any]:
        """The results in order. With `pass_fail_job`, a task that keeps failing gives None."""
        pool = ThreadPoolExecutor(self.max_threads)
        try:
            return [job.result() for job in [pool.submit(copy_context().run, self._try, task) for task in self.tasks]]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _try(self, task: Callable[[], Any]) -> Any:
        for retries_left in range(self.max_retries, -1, -1):
            try:
                return task()
            except Exception:
                if not (retries_left or self.pass_fail_job):
                    raise
                logger.warning("A parallel task failed, with %d retries left", retries_left, exc_info=True)
        return None


class Background:
    """Runs a task once, or after every `interval`. A failure is logged, and the repeats go on."""

    def __init__(
        self,
        task: Callable[[], Any],
        interval: float | timedelta | None = None,
        max_repeat: int = -1,
        callback: Callable[[], Any] | None = None,
    ) -> None:
        self.task, self.max_repeat, self.callback = task, max_repeat, callback
        self.seconds = interval.total_seconds() if isinstance(interval, timedelta) else interval

    def run(self, max_thread: int = 1, pass_fail_job: bool = False) -> "_Running":
        running = _Running(self, max_thread)
        running.start()
        return running


class _Running(threading.Thread):
    def __init__(self, plan: Background, threads: int) -> None:
        super().__init__(daemon=True)
        self._plan = plan
        self._threads = threads
        self._stopping = threading.Event()
        self.output: Any = None
        self.is_done = False

    def run(self) -> None:
        plan = self._plan
        with ThreadPoolExecutor(self._threads) as pool:
            if plan.seconds is None:
                pool.submit(self._once)
            else:
                for _ in count() if plan.max_repeat < 0 else range(plan.max_repeat):
                    if self._stopping.wait(plan.seconds):
                        break
                    pool.submit(self._once)
        self.is_done = True

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def wait(self, interval: float = 0.1) -> Any:
        self.join()
        return self.output

    def _once(self) -> None:
        try:
            try:
                self.output = self._plan.task()
            finally:
                if self._plan.callback:
                    self._plan.callback()
        except Exception:
            logger.exception("A background task failed")


class RateLimiter(ContextDecorator):
    """Spaces the starts of calls evenly. `callback` is told until when a call must wait."""

    def __init__(self, max_calls: int, period: float = 1.0, callback: Callable[[float], Any] | None = None) -> None:
        if max_calls <= 0 or period <= 0:
            raise ValueError("RateLimiter needs max_calls and period above 0")
        self._gap, self._callback = period / max_calls, callback
        self._lock = threading.Lock()
        self._next = time.monotonic()

    def __enter__(self) -> Self:
        if wait := self._take_turn():
            if self._callback:
                threading.Thread(target=self._callback, args=(time.time() + wait,), daemon=True).start()
            time.sleep(wait)
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _take_turn(self) -> float:
        """The seconds until it comes."""
        with self._lock:
            wait = max(0.0, self._next - (now := time.monotonic()))
            self._next = now + wait + self._gap
        return wait


class AsyncRateLimiter(RateLimiter):
    async def __aenter__(self) -> Self:
        if wait := self._take_turn():
            told = self._callback and self._callback(time.time() + wait)
            await asyncio.gather(asyncio.sleep(wait), *([told] if inspect.isawaitable(told) else []))
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
