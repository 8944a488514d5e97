"""Work on a thread of its own, and its turn to import."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")

_import_turn = threading.Condition()
_loads = 0


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """Unlike an executor's, it holds up neither other work nor the exit."""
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
    with _import_turn:
        _loads += 1
    try:
        yield
    finally:
        with _import_turn:
            _loads -= 1
            _import_turn.notify_all()


@contextmanager
def between_loads() -> Iterator[None]:
    """Around a background thread's imports. Libraries that walk `sys.modules` fail if it changes under them."""
    with _import_turn:
        _import_turn.wait_for(lambda: not _loads)
        yield
