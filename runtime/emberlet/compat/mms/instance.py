"""The one running server: started in the background, and restarted in place.

In a container the server is process 1, and the container ends with it. So a restart asks the server, over a socket
beside the PID file, to drain and then `exec` its successor, which keeps the process id, the lock and the environment.
"""

import atexit
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import chdir, suppress
from typing import NamedTuple

from emberlet.compat.mms.pid_file import PidFile
from emberlet.core.errors import EmberletError
from emberlet.core.logs import log

_SOCKET = ".model_server.sock"
_PROGRAM = "import sys; from emberlet.compat.mms.command import resume; sys.exit(resume(sys.argv[1]))"
_READY = b"ready"
_SECONDS_TO_ASK = 10


class Launch(NamedTuple):
    """All that another process needs to become the server."""

    command: str
    arguments: list[str]
    folder: str
    caller: int | None = None  # a socket's descriptor: who waits to hear that it is ready
    lock: int | None = None  # the PID file's, where it is held already
    is_trial: bool = False  # only check the settings

    def as_program(self) -> list[str]:
        return [sys.executable, "-P", "-c", _PROGRAM, json.dumps(self)]


def start_in_background(launch: Launch) -> int:
    """Returns 0 once it is ready, or else its exit status.

    The server keeps this process's stdout, as MMS did: a container's log comes from there.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        program = launch._replace(caller=theirs.fileno()).as_program()
        server = subprocess.Popen(program, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True)
    return 0 if _answer_of(ours) == _READY else server.wait() or 1


def restart(launch: Launch | None) -> None:
    """With no `launch`, the server keeps its flags and reads its file again."""
    server = socket.socket(socket.AF_UNIX)
    try:
        with chdir(os.path.dirname(PidFile().path)):  # a socket's path has room for only 100 bytes
            server.connect(_SOCKET)
        server.sendall(json.dumps(launch).encode() + b"\n")
    except OSError as error:
        server.close()
        raise EmberletError(f"cannot reach the running server: {error.strerror}") from None
    if (answer := _answer_of(server)) != _READY:
        raise EmberletError(answer.decode() or "the model server stopped and did not start again; see its log")


def _answer_of(server: socket.socket) -> bytes:
    with server, server.makefile("rb") as answers:
        return answers.read()


class Instance:
    """The server's own side. Make it before anything else that tidies up at exit, so that it acts last."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._environment = dict(os.environ)
        self._pid_file = PidFile()
        self._lock: int | None = None
        self._successor: Launch | None = None
        self._caller = None if launch.caller is None else socket.socket(fileno=launch.caller)
        if self._caller:
            self._caller.set_inheritable(False)
        atexit.register(self._leave)

    def claim(self) -> None:
        """Raises AlreadyRunning. Call it before there are other threads."""
        self._lock = self._pid_file.claim() if self._launch.lock is None else self._launch.lock
        self._listener = socket.socket(socket.AF_UNIX)
        with chdir(os.path.dirname(self._pid_file.path)):
            with suppress(FileNotFoundError):
                os.unlink(_SOCKET)
            self._listener.bind(_SOCKET)
            os.chmod(_SOCKET, 0o600)
        self._listener.listen()

    def announce_ready(self) -> None:
        if self._caller:
            with self._caller, suppress(OSError):
                self._caller.sendall(_READY)
        if self._lock is not None:  # a restart that is asked for sooner waits its turn
            threading.Thread(target=self._await_restart, name="emberlet-restart", daemon=True).start()

    def _await_restart(self) -> None:
        while not self._successor:
            caller, _ = self._listener.accept()
            with caller, suppress(OSError, ValueError, TypeError):
                self._consider(caller)
        log.info("Restarting")
        os.kill(os.getpid(), signal.SIGTERM)

    def _consider(self, caller: socket.socket) -> None:
        caller.settimeout(_SECONDS_TO_ASK)
        with caller.makefile("rb") as lines:
            requested = json.loads(lines.readline())
        launch = Launch(*(requested or self._launch)[:3])
        program = launch._replace(is_trial=True).as_program()
        trial = subprocess.run(program, env=self._environment, capture_output=True, check=False)
        if trial.returncode:
            caller.sendall(b"the server goes on as it was: " + trial.stderr.strip().rpartition(b"error: ")[2])
        else:
            caller.settimeout(None)
            caller.set_inheritable(True)
            self._successor = launch._replace(caller=caller.detach(), lock=self._lock)

    def _leave(self) -> None:
        logging.shutdown()
        if self._successor:
            os.execve(sys.executable, self._successor.as_program(), self._environment)
        if self._lock is not None:
            with suppress(OSError):
                os.unlink(os.path.join(os.path.dirname(self._pid_file.path), _SOCKET))
            self._pid_file.remove()
