"""Whole lines on stdout and stderr, written without waiting for whoever reads them.

CloudWatch reads a metric or a log record only if it has a line to itself.
"""

import atexit
import logging
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

_BACKLOG_BYTES = 8 << 20
_DRAIN_SECONDS = 1
_EXIT_SECONDS = 2
_TOO_SLOW = "it is not being read fast enough"

_log = logging.getLogger("emberlet")


class NonBlockingWriter:
    """A descriptor that neither blocks nor fails its writers.

    It is written at once while it has room. The rest waits in a bounded backlog, which a thread writes in order.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._poll = None
        if hasattr(select, "poll") and not stat.S_ISREG(os.fstat(descriptor).st_mode):
            self._poll = select.poll()
            self._poll.register(descriptor, select.POLLOUT)
        self._changed = threading.Condition()
        self._backlog = bytearray()
        self._left_backlog = 0  # bytes, ever
        self._failed_writes = 0
        self._behind_since = 0.0
        self._mid_line = False
        self._dropping = False

    def write(self, data: bytes, *, on_new_line: bool = False) -> None:
        with self._changed:
            if on_new_line and self._mid_line:
                data = b"\n" + data
            failure = None
            try:
                self._accept(data)
            except (OSError, RuntimeError) as error:  # the second: no thread could be started
                failure = error
            if has_recovered := bool(self._dropping and data and not failure and not self._backlog):
                self._dropping = False
        if failure:
            self._report_loss(failure)
        elif has_recovered:  # the first warning may have been dropped too
            _log.warning("Output to %s has resumed, after some was dropped", self._name)

    def write_line(self, line: str, wait_seconds: float | None = None) -> None:
        """With `wait_seconds`, it returns only once the descriptor has taken the whole line, or else raises OSError."""
        data = f"{line}\n".encode(errors="backslashreplace")
        if wait_seconds is None:
            self.write(data, on_new_line=True)
        else:
            self._write_and_wait(data, wait_seconds)

    def _write_and_wait(self, line: bytes, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._changed:
            self._changed.wait_for(lambda: len(self._backlog) < _BACKLOG_BYTES, seconds)
            self._accept(b"\n" * self._mid_line + line)
            end, failed_before = self._left_backlog + len(self._backlog), self._failed_writes
            if not self._changed.wait_for(lambda: self._left_backlog >= end, deadline - time.monotonic()):
                raise OSError(_TOO_SLOW)
            if self._failed_writes > failed_before:
                raise OSError(f"{self._name} cannot be written")

    def drain(self) -> None:
        """Waits for the backlog, unless the reader has been behind for too long already."""
        if self._backlog:
            with self._changed:
                seconds = self._behind_since + _DRAIN_SECONDS - time.monotonic()
                self._changed.wait_for(lambda: not self._backlog, seconds)

    def drain_at_exit(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _EXIT_SECONDS)

    def _accept(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(BlockingIOError):
            while rest and not self._backlog and (not self._poll or self._poll.poll(0)):
                # A pipe that has any room takes this much without blocking.
                written = os.write(self._descriptor, rest[: select.PIPE_BUF] if self._poll else rest)
                self._mid_line, rest = rest[written - 1] != ord("\n"), rest[written:]
        if not rest:
            return
        if len(self._backlog) >= _BACKLOG_BYTES:
            raise OSError(_TOO_SLOW)
        if not self._backlog:
            threading.Thread(target=self._write_backlog, name="emberlet-backlog", daemon=True).start()
            self._behind_since = time.monotonic()
        self._backlog += rest
        self._mid_line = rest[-1] != ord("\n")

    def _write_backlog(self) -> None:
        written = 0
        while True:
            with self._changed:
                del self._backlog[:written]
                self._left_backlog += written
                self._changed.notify_all()
                if not (data := self._backlog[: 1 << 18]):
                    return
            try:
                written = os.write(self._descriptor, data)
            except BlockingIOError:  # the parent process made it non-blocking
                written = 0
                time.sleep(0.01)
            except OSError as error:
                written = len(data)
                self._failed_writes += 1
                self._report_loss(error)

    def _report_loss(self, cause: Exception) -> None:
        # Marked first, as the warning may come back to this writer.
        already, self._dropping = self._dropping, True
        if not already:
            _log.warning("Output to %s is being dropped: %s", self._name, cause)


class _SharedStream:
    def __init__(self, stream: TextIO, writer: NonBlockingWriter) -> None:
        self._stream = stream
        self.writer = writer

    def write(self, text: str) -> int:
        self.writer.write(str.encode(text, self._stream.encoding, "backslashreplace"))
        return len(text)

    def writelines(self, texts: Iterable[str]) -> None:
        self.write("".join(texts))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def share_streams() -> None:
    """For a process that is Emberlet's own: handlers' prints are unbuffered, and never split a log line."""
    # Streams that lead to one place share a writer, or their lines would cut into each other.
    writers: dict[tuple[int, int], NonBlockingWriter] = {}
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _SharedStream):
            with suppress(AttributeError, OSError):  # it is closed, or has no descriptor
                stream.flush()
                file = os.fstat(stream.fileno())
                writer = writers.setdefault((file.st_dev, file.st_ino), NonBlockingWriter(stream.fileno(), name))
                setattr(sys, name, _SharedStream(stream, writer))
    for writer in writers.values():
        atexit.register(writer.drain_at_exit)


def write_line(stream: TextIO, line: str, wait_seconds: float | None = None) -> None:
    """Once the streams are shared, it is `NonBlockingWriter.write_line`."""
    if isinstance(writer := getattr(stream, "writer", None), NonBlockingWriter):
        writer.write_line(line, wait_seconds)
    else:
        stream.write(f"{line}\n")
        stream.flush()


def drain_streams() -> None:
    """Gives slow readers a moment, before the process is frozen."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(writer := getattr(stream, "writer", None), NonBlockingWriter):
            writer.drain()
