"""ML-Chain's Pipeline: each step has its own threads, so that one input's second step overlaps the next one's first."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from emberlet.compat.mlchain.shim.config import logger
from emberlet.compat.mlchain.shim.workflows import RateLimiter

__all__ = ["Pipeline", "Step", "StepOutput"]

_POLL_SECONDS = 0.01
_NO_INPUT = object()


class Step:
    def __init__(
        self, func: Callable[[Any], Any], max_thread: int = 1, max_calls: int | None = None, interval: float = 1.0
    ) -> None:
        self.func, self.max_thread = func, max(1, max_thread)
        self._limited = func if max_calls is None else RateLimiter(max_calls, interval)(func)

    def __call__(self, input: Any) -> Any:
        return self._limited(input)


class StepOutput:
    """One input's way through the steps. `output` has each step's result."""

    def __init__(self, input: Any) -> None:
        self.last_step_output = input
        self.output: list[Any] = []
        self.exception: BaseException | None = None
        self.is_done = self.is_success = self.is_fail = False
        self.ended = threading.Event()

    def advance(self, stages: list[tuple[Step, ThreadPoolExecutor]]) -> None:
        """Queues the first of the stages, which then queues the next."""
        if stages:
            stages[0][1].submit(copy_context().run, self._take_step, stages)
        else:
            self.is_done = self.is_success = True
            self.ended.set()

    def _take_step(self, stages: list[tuple[Step, ThreadPoolExecutor]]) -> None:
        try:
            self.last_step_output = stages[0][0](self.last_step_output)
            self.output.append(self.last_step_output)
            self.advance(stages[1:])
        except BaseException as error:
            self.exception, self.is_fail = error, True
            self.ended.set()


class Pipeline:
    """Unlike ML-Chain's, it can be run again, and by several calls at once."""

    def __init__(self, *steps: Step) -> None:
        if not steps:
            raise ValueError("a Pipeline needs at least one Step")
        self.steps = steps
        self._runs: set[threading.Event] = set()  # each is set to stop its run

    @property
    def running(self) -> bool:
        return any(not stopping.is_set() for stopping in self._runs.copy())

    def __call__(self, *inputs: Any) -> list[Any]:
        """The last step's results, as in ML-Chain's manual."""
        return [item.last_step_output for item in self.run(inputs)]

    def run(
        self,
        inputs: Iterable[Any],
        max_processing_queue: int = 1000,
        return_output: bool = True,
        loop_forever: bool = False,
        pass_fail_job: bool = False,
        progress_bar: bool = True,
    ) -> list[StepOutput]:
        """In the order of the inputs. With `pass_fail_job`, one that fails is left out."""
        stages = [(step, ThreadPoolExecutor(step.max_thread)) for step in self.steps]
        self._runs.add(stopping := threading.Event())
        under_way: deque[StepOutput] = deque()
        finished = []

        def collect(leaving: int) -> None:
            while under_way and (len(under_way) > leaving or under_way[0].ended.is_set()):
                (item := under_way.popleft()).ended.wait()
                if item.exception is None:
                    finished.extend([item] if return_output else [])
                elif pass_fail_job:
                    logger.warning("A pipeline's input failed, and is left out", exc_info=item.exception)
                else:
                    raise item.exception

        try:
            for value in _until(stopping, iter(inputs), forever=loop_forever):
                if value is not _NO_INPUT:
                    under_way.append(StepOutput(value))
                    under_way[-1].advance(stages)
                collect(max_processing_queue - 1)
            collect(0)
        finally:
            self._runs.discard(stopping)
            for _, pool in stages:
                pool.shutdown(wait=False, cancel_futures=True)
        return finished

    def stop(self) -> None:
        """No more inputs are taken. Those under way are finished."""
        for stopping in self._runs.copy():
            stopping.set()


def _until(stopping: threading.Event, inputs: Iterator[Any], *, forever: bool) -> Iterator[Any]:
    """An iterator that has run dry may have more later."""
    while not stopping.is_set():
        if (value := next(inputs, _NO_INPUT)) is _NO_INPUT:
            if not forever:
                return
            stopping.wait(_POLL_SECONDS)
        yield value
