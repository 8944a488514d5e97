"""Callers that stall share --max-queue-mb with everyone else, and cannot keep it."""

import socket
import threading
from contextlib import ExitStack, suppress

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from support.angel_serving import Client, dense
from support.models import DOUBLE, write_folder
from support.servers import Server, wait_for
from support.tools import free_port

MEBIBYTE = 1 << 20
FILLER = "class Filler:\n    def predict(self, size: int = 1, text: str = ''):\n        return b'r' * size\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("budget"), {"filler/handler.py": FILLER, "double/m.onnx": DOUBLE})
    grpc_port = free_port()
    limits = ["--max-request-mb", 4, "--max-queue-mb", 16, "--grpc-port", grpc_port]
    running = Server([root / "filler", root / "double", *limits], root / "process")
    running.grpc_port = grpc_port
    yield running.wait_ready()
    running.kill()


@pytest.fixture
def begin(server):
    """Sends a request's head and some of its body, and reads nothing."""
    with ExitStack() as stack:

        def send(body, declared=None):
            caller = stack.enter_context(socket.socket())
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            caller.settimeout(60)
            caller.connect(("127.0.0.1", server.port))
            head = b"POST /predictions/filler HTTP/1.1\r\nhost: a\r\ncontent-length: %d\r\n\r\n"
            caller.sendall(head % (declared or len(body)) + body)
            return caller

        yield send


def ask(server, size=1):
    return server.http.post("/predictions/filler", json={"text": "a" * size})


def test_bytes_that_are_only_declared_take_no_room(server, begin):
    for _ in range(8):
        begin(b"{", 4 * MEBIBYTE)
    assert [ask(server, 3 * MEBIBYTE).status_code for _ in range(3)] == [200] * 3


@pytest.mark.slow
def test_an_upload_that_stalls_loses_its_room_to_others(server, begin):
    stalled = [begin(b" " * (4 * MEBIBYTE - 2), 4 * MEBIBYTE) for _ in range(4)]
    wait_for(lambda: ask(server, 3 * MEBIBYTE).is_success)
    statuses = []
    for caller in stalled:
        caller.sendall(b"{}")
        statuses.append(int(caller.recv(12)[9:]))
    assert 200 in statuses
    assert {408, 503} & set(statuses)  # the second, if it was still arriving when the room ran out


@pytest.mark.slow
def test_replies_that_nobody_reads_count_and_are_dropped_for_others(server, begin):
    size = 20 * MEBIBYTE
    caller = begin(b'{"size": %d}' % size)
    assert caller.recv(12) == b"HTTP/1.1 200"
    wait_for(lambda: (reply := ask(server)).is_success and not is_open(server, caller) and reply)
    received = 0
    with suppress(ConnectionResetError):
        while chunk := caller.recv(MEBIBYTE):
            received += len(chunk)
    assert received < size


def is_open(server, caller):
    return any(held.raddr == caller.getsockname() for held in psutil.Process(server.process.pid).net_connections())


def test_a_reply_that_has_been_read_gives_its_room_back(server):
    for _ in range(3):
        assert len(server.http.post("/predictions/filler", json={"size": 20 * MEBIBYTE}).content) == 20 * MEBIBYTE


class StallingLink:
    """Forwards each connection to a port, and stops after so many of its bytes."""

    def __init__(self, port, most_bytes):
        self.door = socket.create_server(("127.0.0.1", 0))
        self.sockets, self.stalled = [self.door], []
        threading.Thread(target=self._accept, args=(port, most_bytes), daemon=True).start()

    def _accept(self, port, most_bytes):
        with suppress(OSError):
            while near := self.door.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                self.sockets += near, far
                for way in ((near, far, most_bytes), (far, near, float("inf"))):
                    threading.Thread(target=self._forward, args=way, daemon=True).start()

    def _forward(self, source, target, left):
        with suppress(OSError):
            while left > 0 and (data := source.recv(65536)):
                target.sendall(data)
                left -= len(data)
            self.stalled += [source] * (left <= 0)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/grpc.health.v1.Health/Check", "/angel.serving.PredictionService/Predict"])
def test_grpc_messages_that_stall_give_way(server, path):
    link = StallingLink(server.grpc_port, 2 * MEBIBYTE)
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with ExitStack() as stack:
        address = f"127.0.0.1:{link.door.getsockname()[1]}"
        stalled = stack.enter_context(grpc.insecure_channel(address, options)).unary_unary(path)
        call = stalled.future(bytes(3 * MEBIBYTE), timeout=50)
        wait_for(lambda: link.stalled)
        direct = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", options))
        assert HealthStub(direct).Check(HealthCheckRequest(), timeout=30).status == 1
        assert Client(server.grpc_port).predict("double", dense([1, 2, 3]))
        assert call.code() == grpc.StatusCode.UNAVAILABLE
        assert "--max-queue-mb" in call.details()
    for each in link.sockets:
        each.close()


def test_a_grpc_message_of_empty_instances_is_refused_before_it_is_parsed(server):
    spec = b"\x0a\x08\x0a\x06double"
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/angel.serving.PredictionService/Predict").future(spec + b"\x1a\0" * MEBIBYTE)
        assert (call.code(), "--max-queue-mb" in call.details()) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
