"""The PID file. The server holds a lock on it, so a file that was left behind never names an innocent process."""

import errno
import fcntl
import os
import signal
import struct
import sys
import tempfile
import time
from contextlib import suppress

from emberlet.core.errors import EmberletError

_SECONDS_TO_STOP = 60
# C's `struct flock`, and the places of its type and its process id.
_LOCK, _TYPE_AT, _PID_AT = (
    (struct.Struct("hhqqi4x"), 0, 4) if sys.platform == "linux" else (struct.Struct("qqihh"), 3, 2)
)


class AlreadyRunning(EmberletError):
    def __init__(self) -> None:
        super().__init__("Model server is already running, please use emberlet multi-model-server --stop to stop it.")


class PidFile:
    """The server holds a lock on it, so a file that was left behind never names an innocent process."""

    def __init__(self) -> None:
        self.path = os.path.join(tempfile.gettempdir(), ".model_server.pid")

    def claim(self) -> int:
        """The lock lasts while the descriptor is open, across `exec` too."""
        while True:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(descriptor)
                raise AlreadyRunning() if error.errno in (errno.EACCES, errno.EAGAIN) else error from None
            if os.fstat(descriptor).st_nlink:  # or a server that was leaving has just removed it
                os.ftruncate(descriptor, 0)
                os.write(descriptor, str(os.getpid()).encode())
                os.set_inheritable(descriptor, True)
                return descriptor
            os.close(descriptor)

    def holder(self) -> int | None:
        """Not for the server itself, which would lose its lock by closing the file."""
        try:
            with open(self.path, "rb") as file:
                return _holder(file.fileno())
        except FileNotFoundError:
            return None

    def stop_holder(self) -> bool:
        """Returns once the server has drained and gone. False if there was none."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            was_running, deadline = _holder(descriptor) is not None, time.monotonic() + _SECONDS_TO_STOP
            while pid := _holder(descriptor):  # again and again, since one in mid-restart misses a signal
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
                patience = time.monotonic() + 1
                while _holder(descriptor) and time.monotonic() < patience:
                    time.sleep(0.01)
            if os.fstat(descriptor).st_nlink:
                self.remove()
            return was_running
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)


def _holder(descriptor: int) -> int | None:
    question = [0] * 5
    question[_TYPE_AT] = fcntl.F_WRLCK
    answer = _LOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, _LOCK.pack(*question)))
    if answer[_TYPE_AT] == fcntl.F_UNLCK:
        return None
    if answer[_PID_AT] <= 0:
        raise EmberletError("the model server runs in another container, which shares this one's temp folder")
    return int(answer[_PID_AT])
