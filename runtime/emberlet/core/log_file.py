"""The log file, and its rotation."""

import logging
import os
import stat
import time
from contextlib import suppress
from datetime import date, timedelta

from emberlet.core.console import NonBlockingWriter
from emberlet.core.errors import UsageError

_UNIT_SECONDS = {"S": 1, "M": 60, "H": 3600, "D": 86_400}


class LogFile:
    """The standard library's rotating handler can block its caller, and replaces an old file of the same name."""

    def __init__(self, path: str, rotation: tuple[int, str] | None) -> None:
        self._path = os.path.abspath(path)  # a handler may change directory
        self._rotation = rotation
        try:
            self._descriptor = self._open()
        except OSError as error:
            raise UsageError(f"cannot open the log file {self._path}: {error.strerror} (--log-file)") from None
        self._writer = NonBlockingWriter(self._descriptor, self._path)
        file = os.lstat(self._path)
        # A device, a pipe or a link such as /dev/stdout must keep its name.
        self._rotates = stat.S_ISREG(file.st_mode)
        self._begin(file.st_mtime if file.st_size else time.time())

    def flush(self) -> None:
        self._writer.drain_at_exit()

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self) -> int:
        # Not blocking, or a pipe with no reader would hang the start.
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0), 0o666)

    def _begin(self, now: float) -> None:
        self._began, self._due = now, next_rotation(self._rotation, now)

    def write(self, line: str, wait_seconds: float | None = None) -> None:
        if self._rotates and self._is_due():
            self._rotate()
        self._writer.write_line(line, wait_seconds)

    def _is_due(self) -> bool:
        return time.time() >= self._due

    def _rename_old_file(self) -> None:
        name = old = f"{self._path}.{time.strftime('%Y-%m-%d_%H-%M-%S', time.localtime(self._began))}"
        copies = 0
        while os.path.lexists(old):
            old = f"{name}.{(copies := copies + 1)}"
        os.rename(self._path, old)

    def _rotate(self) -> None:
        try:
            with suppress(FileNotFoundError):  # someone removed it
                if os.path.getsize(self._path):
                    self._rename_old_file()
            fresh = self._open()
            os.dup2(fresh, self._descriptor, inheritable=False)
            os.close(fresh)
        except OSError as error:
            self._begin(time.time())  # first, as the warning comes back to this file
            logging.getLogger("emberlet").warning("Cannot start a new log file, so this one goes on: %s", error)
        else:
            self._begin(time.time())


def next_rotation(rotation: tuple[int, str] | None, began: float) -> float:
    """When a log file that began then is to end. Midnights are local."""
    count, unit = rotation or (1, "H")
    if unit in _UNIT_SECONDS:
        return began + count * _UNIT_SECONDS[unit]
    day = date.fromtimestamp(began)
    days = count if unit == "MIDNIGHT" else (int(unit[1]) - day.weekday()) % 7 + 1 + 7 * (count - 1)
    return time.mktime((day + timedelta(min(days, 365_000))).timetuple())
