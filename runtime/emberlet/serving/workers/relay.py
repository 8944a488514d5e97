"""Passes on a worker process's output in whole lines, which keeps its prints out of the server's metrics and logs."""

import json
import logging
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from emberlet.core.console import write_line
from emberlet.core.logs import PRINTED
from emberlet.serving.workers.channel import LOG_MARK

_LONGEST_LINE = 1 << 20
_CHUNK = 1 << 16  # all that a pipe holds


class Relay:
    def __init__(self, process: subprocess.Popen[bytes], model: str) -> None:
        assert process.stdout is not None
        assert process.stderr is not None
        self._process = process
        self._worker = f"W-{model}-{process.pid}"
        self._pipes = {"stdout": process.stdout, "stderr": process.stderr}
        self._unfinished = dict.fromkeys(self._pipes, b"")
        self._lock = threading.Lock()
        for pipe in self._pipes.values():
            os.set_blocking(pipe.fileno(), False)

    def run(self) -> None:
        """Returns when the process has ended or closed both streams."""
        while pipes := list(self._pipes.values()):
            if ended := self._process.poll() is not None:
                with suppress(OSError):  # a child of its own may be keeping the pipes open
                    os.killpg(self._process.pid, signal.SIGKILL)
            else:
                poll = select.poll()
                for pipe in pipes:
                    with suppress(ValueError):  # `flush` has just closed it
                        poll.register(pipe, select.POLLIN)
                poll.poll(500)
            self.flush(finish=ended)

    def flush(self, *, finish: bool = False) -> None:
        """Passes on what has been written so far."""
        with self._lock:
            for stream, pipe in list(self._pipes.items()):
                try:
                    chunk = os.read(pipe.fileno(), _CHUNK)
                except BlockingIOError:
                    if not finish:
                        continue
                    chunk = b""
                *lines, rest = (self._unfinished[stream] + chunk).split(b"\n")
                if rest and (not chunk or len(rest) > _LONGEST_LINE):
                    lines, rest = [*lines, rest], b""
                self._unfinished[stream] = rest
                for line in lines:
                    with suppress(OSError, ValueError, LookupError, TypeError):
                        _forward(self._worker, stream, line.decode(errors="replace"))
                if not chunk:
                    self._pipes.pop(stream).close()


def _forward(worker: str, stream: str, line: str) -> None:
    text, marked, record = line.partition(LOG_MARK) if stream == "stderr" else (line, "", "")
    if text or not marked:
        if (printed := logging.getLogger(PRINTED)).handlers:
            level = logging.INFO if stream == "stdout" else logging.WARNING
            as_record = logging.LogRecord(PRINTED, level, "", 0, text, None, None)
            as_record.threadName = f"{worker}-{stream}"
            printed.handle(as_record)
        else:
            write_line(getattr(sys, stream), text)
    if marked:
        fields = json.loads(record) | {"threadName": worker}
        logging.getLogger(fields["name"]).handle(logging.makeLogRecord(fields))
