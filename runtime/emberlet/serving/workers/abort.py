"""Cancels the loads of a model that has been unloaded. Only a load in a worker process can be cancelled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Abort:
    def __init__(self) -> None:
        self.is_set = False
        self._lock = threading.Lock()
        self._stops: list[Callable[[], object]] = []

    def set(self) -> None:
        with self._lock:
            self.is_set = True
            for stop in self._stops:
                stop()

    @contextmanager
    def calling(self, stop: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._stops.append(stop)
            if self.is_set:
                stop()
        try:
            yield
        finally:
            with self._lock:
                self._stops.remove(stop)
