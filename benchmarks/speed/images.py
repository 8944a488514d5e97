"""Emberlet's built images: their size, and how much of one is read before the first answer."""

import ctypes
import json
import mmap
import os
import queue
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import psutil
from contenders import CONTENDERS, DEFAULTS, OURS, Contender, Launch, alone
from environments import PEERS, QUIET, ROOT, WORK, programs, run, variables
from results import Results
from schedule import FEWEST_ROUNDS
from servers import Server, kill_tree, suspend_tree
from starts import BARE, FUNCTION, http_event
from workloads import Workload, packed, plain, workload

sys.path.append(str(ROOT / "tests"))

ON_LAMBDA = "Emberlet, on Lambda"

_BLOCK_BYTES = 512 << 10  # Lambda fetches an image in these
_BARE_HOME = "opt/bare"


class Read(NamedTuple):
    megabytes: float
    files: int
    blocks: int


def own_layers_mb(model: Path) -> float:
    """Unpacked."""
    from support.bases import skeleton

    with _built(model, skeleton(python="{}.{}.{}".format(*sys.version_info))) as (_, layers):
        size = 0
        for blob in (blob for holds, blob in layers if holds != "base"):
            with tarfile.open(fileobj=blob, mode="r|*") as files:
                size += sum(file.size for file in files)
    return size / 1e6


def bytes_read(results: Results, name: str) -> None:
    """The bare script lies in the same root, with the plain file and packages as a `pip install` leaves them."""
    work = workload(name)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        root = Path(scratch)
        environment = _unpack(packed(work.kind), root)
        _add_bare_script(work, root)
        run("sync", "--file-system", root)  # a dirty page cannot be evicted
        files = sorted(file for file in root.rglob("*") if not file.is_symlink() and file.is_file())
        for turn in range(FEWEST_ROUNDS):
            for who, start in {OURS: _server, ON_LAMBDA: _function, BARE: _bare_script}.items():
                with results.attempt(f"{who}, {work.kind}"):
                    _evict(files)
                    with start(work, root, environment):
                        time.sleep(0.2)  # for what the kernel is still reading ahead
                        read = _cached(files)
                    for measure, value in read._asdict().items():
                        results.add(f"read-{measure} {work.kind}", who, "", turn, value)


@contextmanager
def _built(model: Path, base: object) -> Iterator[tuple[dict, list[tuple[str, IO[bytes]]]]]:
    """The image's settings, and what each layer holds with its blob."""
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        image = Path(scratch, "image.tar")
        options = ["--base", base.save(Path(scratch, "base.tar")), "--output", image, "--no-verify", "--json"]
        report = json.loads(run(programs("emberlet") / "emberlet", "build", model, *options, env=variables("emberlet")))
        with tarfile.open(image) as blobs:
            [manifest] = json.load(blobs.extractfile("manifest.json"))
            paths = [(layer["holds"], f"blobs/{layer['digest'].replace(':', '/')}") for layer in report["layers"]]
            settings = json.load(blobs.extractfile(manifest["Config"]))["config"]
            yield settings, [(holds, blobs.extractfile(path)) for holds, path in paths]


def _unpack(model: Path, root: Path) -> dict[str, str]:
    """On the tests' Debian base. Gives the image's variables."""
    import pytest

    from support.bases import debian

    try:
        base = debian()
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        raise RuntimeError(str(reason)) from None
    with _built(model, base) as (settings, layers):
        for _, blob in layers:
            command = ["tar", "--extract", "--gzip", "--anchored", "--exclude", "./dev/*", "--directory", root]
            subprocess.run(command, input=blob.read(), check=True)
    return dict(pair.split("=", 1) for pair in settings["Env"]) | QUIET | {"EMBERLET_HOST": "127.0.0.1"}


def _add_bare_script(work: Workload, root: Path) -> None:
    home = root / _BARE_HOME
    [packages] = programs("fastapi").parent.glob("lib/*/site-packages")
    shutil.copytree(packages, home)  # with their times, which their bytecode is checked against
    shutil.copytree(plain(work.kind), home / "model")
    for script in ("bare.py", "predictors.py"):
        shutil.copy(PEERS / script, home)
    (home / "body").write_bytes(CONTENDERS[0].ask(work.kind, work.inputs[0]).body)


def _inside(root: Path, *command: object) -> list[str]:
    mounts = [
        "--ro-bind",
        root,
        "/",
        "--ro-bind",
        "/sys",
        "/sys",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "--tmpfs",
        "/tmp",
    ]
    return [str(word) for word in (shutil.which("bwrap"), "--unshare-pid", "--die-with-parent", *mounts, *command)]


@contextmanager
def _server(work: Workload, root: Path, environment: dict[str, str]) -> Iterator[None]:
    def launch(kind: str, setup: object, ports: list[int], folder: Path) -> Launch:
        return Launch(_inside(root, "emberlet", "serve", "--port", ports[0]), environment)

    with Server(Contender(OURS, launch), DEFAULTS, work.kind) as server:
        with server.resumed():
            server.first_answer(work)
        yield


@contextmanager
def _function(work: Workload, root: Path, environment: dict[str, str]) -> Iterator[None]:
    """The image's own runtime client gets one event from a stand-in for Lambda's Runtime API."""
    events = [json.dumps(http_event(CONTENDERS[0].ask(work.kind, work.inputs[0]).body.decode())).encode()]
    replies: queue.Queue[bytes] = queue.Queue()

    class RuntimeApi(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            event = events.pop()
            self.send_response_only(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "8476a536-e9f4-11e8-9739-2dfe598c3fcd")
            self.send_header("Lambda-Runtime-Deadline-Ms", str(int(time.time() + 60) * 1000))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(event)))
            self.end_headers()
            self.wfile.write(event)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            suspend_tree(process)
            replies.put(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi) as api:
        address = {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}"}
        process = psutil.Popen(
            _inside(root, "emberlet"), env=environment | FUNCTION | address, stdout=subprocess.DEVNULL
        )
        threading.Thread(target=api.serve_forever, args=(0.05,)).start()
        try:
            work.check(0, json.loads(replies.get(timeout=60))["body"])
            yield
        finally:
            kill_tree(process)
            api.shutdown()


@contextmanager
def _bare_script(work: Workload, root: Path, environment: dict[str, str]) -> Iterator[None]:
    own = {
        "BENCH_KIND": work.kind,
        "BENCH_MODEL": f"/{_BARE_HOME}/model",
        "BENCH_THREADS": str(alone(work.kind).threads),
    }
    command = _inside(root, "/usr/bin/python3", f"/{_BARE_HOME}/bare.py", f"/{_BARE_HOME}/body")
    work.check(0, run(*command, env=environment | own, seconds=60))
    yield


def _evict(files: list[Path]) -> None:
    """From the page cache: these files, and nothing else of the machine's."""
    for _ in range(5):  # a process that was just killed may still have some mapped
        for file in files:
            descriptor = os.open(file, os.O_RDONLY)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)
        if not _cached(files).files:
            return
    raise RuntimeError("the image's files stay in the page cache: is .tools on a real disk?")


def _cached(files: list[Path]) -> Read:
    """What the kernel has fetched, by a read, through a mapping or ahead of either.

    Blocks are counted as if the files lay end to end, in the order of their paths.
    """
    mincore = ctypes.CDLL(None, use_errno=True).mincore
    pages, count, offset = [np.empty(0, int)], 0, 0
    for file in files:
        if not (length := -(-file.stat().st_size // mmap.PAGESIZE)):
            continue
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            address, flags = np.frombuffer(mapping, np.uint8).ctypes.data, np.zeros(length, np.uint8)
            if mincore(ctypes.c_void_p(address), ctypes.c_size_t(len(mapping)), flags.ctypes):
                raise OSError(ctypes.get_errno(), "mincore failed", file)
        if len(present := np.flatnonzero(flags & 1)):
            pages.append(offset + present)
            count += 1
        offset += length
    starts = np.concatenate(pages) * mmap.PAGESIZE
    return Read(len(starts) * mmap.PAGESIZE / 1e6, count, len(np.unique(starts // _BLOCK_BYTES)))
