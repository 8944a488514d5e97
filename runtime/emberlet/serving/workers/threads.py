"""A bounded pool of threads. They are daemons, unlike ThreadPoolExecutor's, so a stuck task cannot block the exit."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from emberlet.core.logs import log
from emberlet.serving.workers import GRACE_SECONDS


class ThreadPool:
    def __init__(self, name: str, size: int) -> None:
        self.size = size
        self._name = name
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)
        if len(self._threads) < self.size:
            with self._lock:
                while len(self._threads) < self.size:
                    self._threads.append(threading.Thread(target=self._work, name=self._name, daemon=True))
                    self._threads[-1].start()

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(GRACE_SECONDS)

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception:
                log.exception("A task of %s failed", self._name)
            del task  # or an idle thread would keep its last model in memory
