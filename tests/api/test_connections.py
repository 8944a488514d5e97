"""Callers that are slow, vanish, or speak HTTP oddly, on raw sockets."""

import json
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import emf
from support.models import write_folder
from support.servers import Server, wait_for

HANDLER = """
class Echo:
    def predict(self, text: str = "", times: int = 1):
        return text * times
"""


def post(body, *fields):
    head = "".join(f"{field}\r\n" for field in ("Host: a", f"Content-Length: {len(body)}", *fields))
    return f"POST /invocations HTTP/1.1\r\nContent-Type: application/json\r\n{head}\r\n{body}".encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("connections")
    model = write_folder(root / "m", {"handler.py": HANDLER})
    running = Server([model, "--keep-alive-seconds", 1, "--timeout-seconds", 2], root / "process")
    yield running.wait_ready()
    running.kill()


@pytest.fixture
def caller(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        yield connection


def read_to_end(caller):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := caller.recv(65536):
            received += chunk
    return received


def is_held(server, caller):
    return any(held.raddr == caller.getsockname() for held in psutil.Process(server.process.pid).net_connections())


@pytest.mark.parametrize("cut", [0, 50, -5])
def test_an_offer_to_upgrade_costs_no_body(caller, cut):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    data = post('{"text": "first"}', *offer)
    caller.sendall(data[:cut])
    caller.sendall(data[cut:] + post('{"text": "second"}', *offer) + post('{"text": "third"}', "Connection: close"))
    replies = read_to_end(caller).split(b"HTTP/1.1 ")[1:]
    assert [(reply[:3], reply.rpartition(b"\n")[2].strip(b'"')) for reply in replies] == [
        (b"200", word) for word in (b"first", b"second", b"third")
    ]


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (post("{}", "Cookie: " + "x" * 66_000), 431, "65,536 bytes"),
        (b"GET /" + b"x" * 131_070, 431, "65,536 bytes"),
        (b"\x16\x03\x01\x02\x00", 400, "not valid HTTP"),
        (post("{}", "Content-Length: 3"), 400, "Duplicate Content-Length"),
        (b"POST /invocations HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "chunk size"),
        (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 400, "not a proxy"),
    ],
    ids=["long", "endless", "tls", "two lengths", "bad chunk", "connect"],
)
def test_what_is_not_a_request_is_refused_with_its_cause(caller, data, status, words):
    caller.sendall(data)
    error = json.loads(read_to_end(caller).partition(b"\r\n\r\n")[2])
    assert error["code"] == status
    assert words in error["message"]


def test_a_head_at_the_limit_is_served(server):
    assert server.http.post("/invocations", json={"text": "a"}, headers={"cookie": "x" * 65_000}).status_code == 200


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (b"POST /invocations HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n" * 10_000),
        (b"", b"GET /ping HTTP/1.1\r\n\r\n" * 3_000),
    ],
    ids=["trailers", "pipelined"],
)
def test_a_caller_that_never_stops_sending_is_cut_off(caller, first, again):
    def send():
        for piece in (first, *[again] * 1000):
            caller.sendall(piece)

    with pytest.raises(ConnectionError):
        send()


@pytest.mark.slow
def test_a_caller_that_stalls_is_dropped(server):
    stalls = {
        "says nothing": b"",
        "never ends its head": b"POST /invocations HTTP/1.1\r\nX: ",
        "never ends its body": post("x" * 10_000)[:-9_000],
        "goes on with a refused body": b"POST /invocations HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n",
        "never reads": post('{"text": "x", "times": 30000000}'),
    }
    callers = {name: socket.create_connection(("127.0.0.1", server.port)) for name in stalls}
    for name, caller in callers.items():
        caller.sendall(stalls[name])
    wait_for(lambda: all(is_held(server, caller) for caller in callers.values()))

    def all_dropped():
        for name in list(stalls)[1:4]:
            with suppress(ConnectionError):
                callers[name].send(b"x")
        return not any(is_held(server, caller) for caller in callers.values())

    wait_for(all_dropped, 30)
    for caller in callers.values():
        caller.close()


@pytest.mark.slow
def test_a_slow_reader_gets_its_whole_reply(caller):
    caller.sendall(post('{"text": "x", "times": 30000000}', "Connection: close"))
    received = 0
    while chunk := caller.recv(120_000):  # five seconds or more, which is over twice the server's patience
        received += chunk.count(b"x")
        time.sleep(0.02)
    assert received >= 30_000_000


def test_callers_that_vanish_are_counted_and_leave_nothing(serve, folder):
    server = serve(folder({"handler.py": HANDLER}), "--max-queue-requests", 50)
    process = psutil.Process(server.process.pid)
    for batch in range(1, 4):
        for _ in range(50):
            with socket.create_connection(("127.0.0.1", server.port)) as caller:
                caller.sendall(post("{}", "Expect: 100-continue")[:-2])
                assert b" 100 " in caller.recv(100)
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
        wait_for(lambda: server.stderr.count("CallerLeft") == 50 * batch)  # noqa: B023
    assert [held.status for held in process.net_connections()] == ["LISTEN"]
    assert server.http.post("/invocations", json={"text": "a"}).status_code == 200
    assert emf.total(server.stop().metrics(), "PredictTotal", model="m") == 151


def test_the_table_of_descriptors_need_not_grow_under_a_crowd(server):
    status = Path(f"/proc/{server.process.pid}/status")
    if not status.exists():
        pytest.skip("only Linux stalls as it grows")
    assert int(status.read_text().partition("FDSize:")[2].split()[0]) >= 1024
