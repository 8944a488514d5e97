"""One running contender: its start, its memory, its CPU time, and load."""

import http.client
import json
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from contenders import Ask, Contender, Setup
from workloads import Workload

_PATIENCE_SECONDS = 60


class Load(NamedTuple):
    throughput: float  # a second
    latency: float  # the median, in ms
    p99: float
    cpu: float  # µs a request
    error: float  # the largest in any answer


class Server:
    def __init__(self, contender: Contender, setup: Setup, kind: str) -> None:
        self.contender, self.setup, self.name = contender, setup, f"{contender.name} ({setup.name})"
        self._cpu_seconds: dict[int, float] = {}  # a process that has ended keeps its last reading
        self._written = ""  # the workload whose requests lie ready for wrk
        self._scratch = tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        ports = _free_ports(2)
        self._port = ports[0]
        command, variables, self._register = contender.launch(kind, setup, ports, self._folder)
        with (self._folder / "log").open("wb") as log:
            self._started = time.perf_counter()
            self._process = psutil.Popen(
                [str(word) for word in command], cwd=self._folder, env=variables, stdout=log, stderr=log
            )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        kill_tree(self._process)
        self._scratch.cleanup()

    def first_answer(self, work: Workload) -> float:
        """Seconds from the process's start until it has answered rightly."""
        ask, status, body = self.contender.ask(work.kind, work.inputs[0]), 0, b""
        while time.perf_counter() < self._started + _PATIENCE_SECONDS and self._process.poll() is None:
            with suppress(OSError, http.client.HTTPException):
                if self._register and self.post(Ask(self._register, "text/plain", b""))[0] == 200:
                    self._register = None
                status, body = self.post(ask)
            if status == 200:
                seconds = time.perf_counter() - self._started
                work.check(0, body, self.contender.variant)
                return seconds
            time.sleep(0.002)
        log = (self._folder / "log").read_text(errors="replace")[-3000:]
        raise RuntimeError(f"{self.contender.name} did not answer ({status} {body[:300]!r}):\n{log}")

    def post(self, ask: Ask) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=_PATIENCE_SECONDS)
        try:
            connection.request("POST", ask.path, ask.body, {"Content-Type": ask.content_type})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def memory_mb(self) -> float:
        """Its proportional set size, as it would be with no other process on the machine."""
        return anonymous_mb(self._process) + mapped_mb(self._process)

    def cpu_seconds(self) -> float:
        """From each process's own clock, as clock_getcpuclockid names it. /proc counts only in hundredths."""
        for process in _tree(self._process):
            with suppress(OSError):
                self._cpu_seconds[process.pid] = time.clock_gettime(~process.pid << 3 | 2)
        return sum(self._cpu_seconds.values())

    def high_water_mb(self) -> float:
        """For a server of one process."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def pause(self) -> None:
        suspend_tree(self._process)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Some servers poll when idle, so each is stopped while it is another's turn."""
        for process in reversed(_tree(self._process)):
            with suppress(psutil.NoSuchProcess):
                process.resume()
        try:
            yield
        finally:
            self.pause()

    def load(self, work: Workload, connections: int, seconds: int) -> Load:
        """By wrk. Each connection has a thread, which is how a reply is matched with its request to be checked."""
        first = self.contender.ask(work.kind, work.inputs[0])
        for index, item in enumerate(work.inputs if self._written != work.name else ()):
            (self._folder / f"request-{index}").write_bytes(self.contender.ask(work.kind, item).body)
        self._written = work.name
        options = ["-t", connections, "-c", connections, "-d", f"{seconds}s", "--timeout", f"{_PATIENCE_SECONDS}s"]
        script = ["-s", Path(__file__).with_name("load.lua"), f"http://127.0.0.1:{self._port}{first.path}"]
        command = [str(word) for word in ("wrk", *options, *script, "--", first.content_type, len(work.inputs))]
        before = self.cpu_seconds()
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, timeout=seconds + 30)
        self.post(first)  # waits for what wrk left in the queue
        cpu_seconds = self.cpu_seconds() - before
        summary, *answers = (self._folder / "answers").read_bytes().split(b"\0")
        figures = json.loads(summary)
        if figures.pop("failures") or not answers:
            raise AssertionError(f"{self.name} failed requests under load: {summary!r}")
        pairs = (answer.split(b" ", 1) for answer in answers)
        error = max(work.check(int(index), body, self.contender.variant) for index, body in pairs)
        requests = figures.pop("requests") + connections + 1  # with those under way when the time was up
        return Load(**figures, cpu=cpu_seconds / requests * 1e6, error=error)

    def send(self, work: Workload, connections: int, count: int) -> Load:
        """The same requests for everyone, to the last. A timed turn would cut slow ones short."""
        asks = [self.contender.ask(work.kind, item) for item in work.inputs[:count]]

        def timed(number: int) -> tuple[float, bytes]:
            started = time.perf_counter()
            status, reply = self.post(asks[number % len(asks)])
            if status != 200:
                raise AssertionError(f"{self.name} answered {status}: {reply[:300]!r}")
            return (time.perf_counter() - started) * 1000, reply

        before, started = self.cpu_seconds(), time.perf_counter()
        with ThreadPoolExecutor(connections) as pool:
            times, replies = zip(*pool.map(timed, range(count)), strict=True)
        seconds, cpu_seconds = time.perf_counter() - started, self.cpu_seconds() - before
        error = max(
            work.check(number % len(asks), reply, self.contender.variant) for number, reply in enumerate(replies)
        )
        return Load(count / seconds, *np.percentile(times, (50, 99)).tolist(), cpu_seconds / count * 1e6, error)


def anonymous_mb(root: psutil.Process) -> float:
    kilobytes = 0
    for process in _tree(root):
        with suppress(OSError, IndexError):
            kilobytes += int(Path(f"/proc/{process.pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])
    return kilobytes * 1024 / 1e6


def mapped_mb(root: psutil.Process) -> float:
    resident: dict[str, int] = {}
    for process in _tree(root):
        with suppress(psutil.Error):
            for file in process.memory_maps():
                resident[file.path] = max(resident.get(file.path, 0), file.rss - file.anonymous)
    return sum(resident.values()) / 1e6


def suspend_tree(root: psutil.Process) -> None:
    for process in _tree(root):
        with suppress(psutil.NoSuchProcess):
            process.suspend()


def kill_tree(root: psutil.Process) -> None:
    for process in _tree(root):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    root.wait()


def _tree(root: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [root, *root.children(recursive=True)]
    return []


def _free_ports(count: int) -> list[int]:
    """Below 32768, since MMS refuses higher ones."""
    ports: list[int] = []
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := random.randrange(20_000, 32_000))):
            ports += [port] * (port not in ports)
    return ports
