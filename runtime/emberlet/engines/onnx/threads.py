"""Splits the cores between runs and their operators, by load.

A run that is alone ends soonest with every core. Runs that fill the cores get more done with one each, but a session's
thread count is fixed. So under concurrent load, a second, single-threaded session is opened.
"""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from emberlet.core.errors import EmberletError
from emberlet.core.logs import log
from emberlet.engines.onnx.file import weight_files

_MOST_BYTES = 256 << 20  # of a model that may be loaded twice
# A crowd must outlast the gap in which a busy worker decodes its next batch. That is put at twice a run, within:
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.05, 2


def can_load_twice(file: Path) -> bool:
    return 0 < sum(size for size, *_ in _identity(file)) <= _MOST_BYTES


class SessionsByLoad:
    """Takes the place of a session. `open_session` is given a number of threads."""

    def __init__(self, file: Path, threads: int, open_session: Callable[[int], Any]) -> None:
        self._file = file
        self._identity = _identity(file)
        self._open_session = open_session
        self._wide = open_session(threads)
        self._narrow: Any = None
        self._crowd = threads // 2 + 1
        self._runs: list[None] = []  # a count that needs no lock
        self._crowded_until = 0.0
        self._opening = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wide, name)

    def run(self, output_names: list[str], inputs: Mapping[str, Any], options: Any) -> Any:
        runs, started = self._runs, monotonic()
        runs.append(None)
        try:
            if len(runs) < self._crowd and self._crowded_until <= started:
                return self._wide.run(output_names, inputs, options)
            return self._narrow_session().run(output_names, inputs, options)
        finally:
            if len(runs) >= self._crowd:
                now = monotonic()
                self._crowded_until = now + min(max(2 * (now - started), _SHORTEST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
            runs.pop()

    def _narrow_session(self) -> Any:
        if self._narrow is None and self._opening.acquire(blocking=False):  # once, while the others carry on
            try:
                narrow = self._open_session(1) if self._is_same_model() else None
                self._narrow = narrow if self._is_same_model() else None
            except EmberletError as error:
                log.warning("Runs will share their threads under load: %s", error)
        return self._narrow or self._wide

    def _is_same_model(self) -> bool:
        return _identity(self._file) == self._identity


def _identity(file: Path) -> list[tuple[int, int, int]]:
    """Changes whenever the graph or its weights do, even by `cp -p`. Empty if they cannot be read."""
    try:
        found = [each.stat() for each in (file, *sorted(weight_files(file)))]
    except (OSError, ValueError, EmberletError):
        return []
    return [(each.st_size, each.st_ctime_ns, each.st_ino) for each in found]
