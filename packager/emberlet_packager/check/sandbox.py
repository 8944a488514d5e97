"""Runs a model's process, inside bubblewrap where the machine allows, and watches it through the agent."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder
from emberlet_packager.targets import Rules

INSIDE = Path(__file__).with_name("inside")
_AGENT = (INSIDE / "agent.py").read_text(encoding="utf-8")
_UNKNOWN_USER, _UNKNOWN_GROUP = "993", "990"  # Lambda's
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Container:
    """What to start, with paths as the process will see them."""

    python: str
    entry_point: Sequence[str]
    default_arguments: Sequence[str]
    environment: Mapping[str, str]
    folder: str
    mounts: Sequence[str] | None  # bubblewrap's options; None runs it with no sandbox


class State(NamedTuple):
    status: int | None
    cpu_seconds: float | None
    memory_bytes: int
    temp_bytes: int


class Exited(Exception):
    """The model's process has ended, or never began."""


def why_no_sandbox() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    probe = [*_bubblewrap(network=False), *mounts, sys.executable, "-V"]
    done = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return f"bubblewrap cannot start ({' '.join(done.stderr.split())})" if done.returncode else None


@contextmanager
def sandbox_folder() -> Iterator[Path]:
    """Resets the permissions that a model left: before Python 3.11.8, TemporaryDirectory follows links to do so."""
    with scratch_folder() as root:
        try:
            yield root.resolve()
        finally:
            for parent, folders, _ in os.walk(root):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(0o700)


def special_mounts(rules: Rules, mount_point: Callable[[str], str] = str) -> list[str]:
    dev, proc, system, temp = map(mount_point, ("/dev", "/proc", "/sys", "/tmp"))
    shared_memory = () if rules.shared_memory else ("--remount-ro", dev)
    return ["--dev", dev, *shared_memory, "--proc", proc, "--ro-bind-try", "/sys", system, "--tmpfs", temp]


def _bubblewrap(*, network: bool, unknown_user: bool = True) -> list[str]:
    user, group = (_UNKNOWN_USER, _UNKNOWN_GROUP) if unknown_user else ("0", "0")
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-user", "--uid", user, "--gid", group, "--cap-drop", "ALL"),
        *("--unshare-pid", "--unshare-ipc", "--die-with-parent"),
        *(() if network else ("--unshare-net",)),
    ]


@contextmanager
def open_sandbox(container: Container, rules: Rules, log: Path) -> Iterator["Sandbox"]:
    """All that is printed in the sandbox goes to `log`. Nothing in it outlives the block."""
    command = [container.python, "-I", "-S", "-B", "-c", _AGENT]
    if container.mounts is not None:
        isolation = _bubblewrap(network=rules.network, unknown_user=rules.unknown_user)
        # These go in as options so that an image's LD_PRELOAD, say, never applies to bubblewrap itself.
        variables = (word for pair in container.environment.items() for word in ("--setenv", *pair))
        command = [*isolation, *container.mounts, *variables, "--chdir", "/", "--", *command]
    ours, theirs = socket.socketpair()
    with theirs, log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=output, stderr=output, env={}, start_new_session=True
        )
    try:
        yield Sandbox(container, rules, ours)
    finally:
        ours.close()  # at which the agent ends the model, and then itself
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Sandbox:
    """For one thread."""

    def __init__(self, container: Container, rules: Rules, channel: socket.socket) -> None:
        self._container, self._rules, self._channel = container, rules, channel
        self.last = State(None, None, 0, 0)

    def socket(self) -> socket.socket:
        """A TCP socket on the model's network."""
        return socket.socket(fileno=self._send("socket")[1][0])

    def start(self, arguments: Sequence[str] | None, environment: Mapping[str, str]) -> None:
        container = self._container
        answer, _ = self._send(
            "start",
            command=[*container.entry_point, *(container.default_arguments if arguments is None else arguments)],
            environment={**container.environment, **environment},
            folder=container.folder,
            open_files=self._rules.open_files,
            own_temp=container.mounts is not None,
        )
        if "error" in answer:
            raise Exited(f"the entry point cannot be run: {answer['error']}")

    def state(self, after: str = "nothing") -> State:
        """`after` may be `terminate` or `kill`."""
        if answer := self._send(after)[0]:
            self.last = State(**answer)
        return self.last

    def wait(self, is_done: Callable[[float], bool], seconds: float) -> None:
        """Measures while it waits. `is_done` may block for the time that it is given. Raises Exited or TimeoutError."""
        deadline = time.monotonic() + seconds
        while not is_done(_POLL_SECONDS):
            if (status := self.state().status) is not None and not is_done(_POLL_SECONDS):
                ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
                raise Exited(f"the process {ending}")
            if time.monotonic() > deadline:
                raise TimeoutError

    def _send(self, action: str, **details: object) -> tuple[dict[str, Any], list[int]]:
        try:
            self._channel.sendall(json.dumps({"do": action, **details}).encode() + b"\n")
            answer, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 16, 1)
        except ConnectionError:
            answer = b""
        if not answer:
            raise Exited(f"{self._container.python} does not run in the sandbox")
        return json.loads(answer), descriptors


def require_posix() -> None:
    if os.name != "posix":
        raise EmberletError("`emberlet check` needs Linux or macOS: on Windows, run it under WSL")
