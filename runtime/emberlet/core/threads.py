"""Background threads, and a lock that keeps their imports apart from model loads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")

_imports = threading.Condition()
_loads = 0


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """On a new daemon thread, which, unlike an executor's, blocks neither other work nor the exit."""
    future: Future[_Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="emberlet-background", daemon=True).start()
    return future


@contextmanager
def loading_model() -> Iterator[None]:
    """Around a load in this process. Loads may overlap each other, but not `between_loads`."""
    global _loads
    with _imports:
        _loads += 1
    try:
        yield
    finally:
        with _imports:
            _loads -= 1
            _imports.notify_all()


@contextmanager
def between_loads() -> Iterator[None]:
    """Around a background thread's imports. Libraries that walk `sys.modules` fail if it changes under them."""
    with _imports:
        _imports.wait_for(lambda: not _loads)
        yield
