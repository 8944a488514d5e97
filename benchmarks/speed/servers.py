"""One running contender: its start, its memory, and load from wrk."""

import http.client
import json
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from contenders import Ask, Contender, Setup
from workloads import Workload

_START_SECONDS = 120


class Load(NamedTuple):
    per_second: float
    median_ms: float
    p99_ms: float
    peak_mb: float
    requests: int  # with those that were under way when the time was up


class Server:
    def __init__(self, contender: Contender, setup: Setup, kind: str) -> None:
        self.contender, self.setup = contender, setup
        self._scratch = tempfile.TemporaryDirectory(prefix="bench-")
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
        tree = _tree(self._process)
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        self._scratch.cleanup()

    def first_answer(self, work: Workload) -> float:
        """Seconds from the process's start until it has answered rightly."""
        ask, status, body = self.contender.ask(work.kind, work.inputs[0]), 0, b""
        while time.perf_counter() < self._started + _START_SECONDS and self._process.poll() is None:
            with suppress(OSError, http.client.HTTPException):
                if self._register and self.post(Ask(self._register, "text/plain", b""))[0] == 200:
                    self._register = None
                status, body = self.post(ask)
            if status == 200:
                seconds = time.perf_counter() - self._started
                work.check(0, body, self.contender.tolerance)
                return seconds
            time.sleep(0.005)
        log = (self._folder / "log").read_text()[-3000:]
        raise RuntimeError(f"{self.contender.name} did not answer ({status} {body[:300]!r}):\n{log}")

    def post(self, ask: Ask) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=_START_SECONDS)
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
        return sum(sum(process.cpu_times()[:2]) for process in _tree(self._process))

    def high_water_mb(self) -> float:
        """For a server of one process."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def pause(self) -> None:
        for process in _tree(self._process):
            with suppress(psutil.NoSuchProcess):
                process.suspend()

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

    def load(self, work: Workload, connections: int, seconds: float, *, watch_memory: bool = False) -> Load:
        """Every answer is checked. Each connection has a thread, which is how a reply is matched with its request."""
        for index, item in enumerate(work.inputs):
            path, content_type, body = self.contender.ask(work.kind, item)
            (self._folder / f"request-{index}").write_bytes(body)
        options = ["-t", connections, "-c", connections, "-d", f"{seconds:.0f}s", "--timeout", "60s"]
        script = ["-s", Path(__file__).with_name("load.lua"), f"http://127.0.0.1:{self._port}{path}"]
        command = ["wrk", *options, *script, "--", content_type, len(work.inputs)]
        readings, over = [0.0], threading.Event()

        def watch() -> None:
            while watch_memory and not over.wait(0.5):
                readings.append(anonymous_mb(self._process))

        (watcher := threading.Thread(target=watch)).start()
        try:
            subprocess.run([str(word) for word in command], cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
        finally:
            over.set()
            watcher.join()
        self.post(self.contender.ask(work.kind, work.inputs[0]))  # waits for what wrk left in the queue
        summary, *answers = (self._folder / "answers").read_bytes().split(b"\0")
        figures = json.loads(summary)
        if figures.pop("failures") or not answers:
            raise AssertionError(f"{self.contender.name} failed requests under load: {summary!r}")
        for answer in answers:
            index, _, body = answer.partition(b" ")
            work.check(int(index), body, self.contender.tolerance)
        figures["requests"] += connections + 1
        return Load(**figures, peak_mb=max(readings) + mapped_mb(self._process) if watch_memory else 0)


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
