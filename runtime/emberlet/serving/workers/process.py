"""The server's end of a worker that lives in a process of its own. It is spawned, never forked."""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from emberlet.core.errors import DeadlineExceeded, EmberletError, ModelError, OutOfMemory, WorkerDied
from emberlet.core.logs import log
from emberlet.core.machine import on_lambda
from emberlet.core.messages import Description, Reply, Request
from emberlet.serving import snapshot_restore
from emberlet.serving.workers import WorkerGone
from emberlet.serving.workers.abort import Abort
from emberlet.serving.workers.building import Loaded, WorkerConfig
from emberlet.serving.workers.channel import ACK, RESTORED, Channel, Chunk
from emberlet.serving.workers.relay import Relay

_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from emberlet.serving.workers.child import main; main()"
_SECONDS_TO_EXIT = 2


class ProcessWorker:
    """On Linux the process dies with the thread that made this, so that thread must outlive it."""

    def __init__(
        self, config: WorkerConfig, environment: Mapping[str, str], on_exit: Callable[[], None], abort: Abort
    ) -> None:
        self._name = config.model.name
        self._expects_exit = True
        self.alive = True
        self._restores = snapshot_restore.restores
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the server, which drains first
            )
        self.pid = self._process.pid
        self._relay = Relay(self._process, self._name)
        self._may_freeze = on_lambda()
        self._watcher = threading.Thread(target=self._watch, args=(on_exit,), name="emberlet-output", daemon=True)
        self._watcher.start()
        try:
            with abort.calling(self.kill):
                self._description, self.batching, self.load_metrics, self.phases, self.gpu = self._load(config, abort)
        except BaseException:
            self.kill()
            self.close()
            raise
        self._expects_exit = False

    def run(self, requests: Sequence[Request]) -> list[Reply]:
        # The call has the whole timeout, however long it queued: a busy worker is not a hung one.
        timeout = max(request.hang_seconds for request in requests)
        self._channel.socket.settimeout(timeout)
        acked = False
        try:
            if self._restores != snapshot_restore.restores:
                self._restores = snapshot_restore.restores
                self._channel.send(RESTORED)
            self._channel.send([(*each.as_arguments(), bool(each.send_chunk)) for each in requests])
            acked = self._channel.read(len(ACK)) == ACK
            while isinstance(message := self._channel.receive(), Chunk):
                send_chunk = requests[message.request].send_chunk
                self._channel.send(bool(send_chunk and send_chunk(message.reply)))
            replies: list[Reply] = message
            if self._may_freeze:
                self._relay.flush()
            return replies
        except TimeoutError:
            log.warning("Worker %d of %s gave no answer in %.3g s, and is replaced", self.pid, self._name, timeout)
            self.kill()
            error: EmberletError = DeadlineExceeded(f"{self._name}'s answer did not come within {timeout:.3g} s")
        except OSError:
            error = WorkerDied(f"the worker of {self._name} {self._wait_for_exit()} during this request")
        except Exception:  # the channel may be out of step now
            self.kill()
            error = WorkerDied(f"the reply of {self._name}'s worker cannot be read")
            error.traceback = traceback.format_exc()
        if not acked:
            raise WorkerGone
        return [Reply.of_error(error) for _ in requests]

    def describe(self) -> Description:
        description: Description = self._description
        return description

    def kill(self) -> bool:
        self._expects_exit, self.alive = True, False
        if self._process.returncode is None:
            self._kill_group()
        return True

    def close(self) -> None:
        self._expects_exit |= self.alive
        self._channel.socket.close()
        self._wait_for_exit()

    def _load(self, config: WorkerConfig, abort: Abort) -> Loaded:
        timeout = config.settings.load_timeout_seconds
        self._channel.socket.settimeout(timeout)
        try:
            self._channel.send(config)
            answer: Loaded | EmberletError = self._channel.receive()
        except TimeoutError:
            raise ModelError(f"{self._name} did not load within {timeout:g} s (--load-timeout-seconds)") from None
        except OSError:
            how = self._wait_for_exit()
            if abort.is_set:
                raise ModelError(f"{self._name} was unloaded before its load ended") from None
            kind = OutOfMemory if self._process.returncode == -signal.SIGKILL else ModelError
            raise kind(f"{self._name} failed to load: its worker {how}") from None
        if isinstance(answer, EmberletError):
            raise answer
        return answer

    def _wait_for_exit(self) -> str:
        self.alive = False
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._watcher.join(_SECONDS_TO_EXIT)
        return _describe_exit(self._process.returncode)

    def _kill_group(self) -> None:
        with suppress(OSError):  # its children too, which may hold the socket open
            os.killpg(self.pid, signal.SIGKILL)

    def _watch(self, on_exit: Callable[[], None]) -> None:
        try:
            self._relay.run()
        finally:
            self._process.wait()
            self._kill_group()
            if not self._expects_exit:
                how = _describe_exit(self._process.returncode)
                log.error("Worker %d of %s %s, and is replaced", self.pid, self._name, how)
            self.alive = False
            on_exit()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    cause = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}{cause})"
