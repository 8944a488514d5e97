"""Worker processes, and what happens when a call hangs or a worker dies."""

import random
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from support import emf
from support.aws_lambda import InvocationError
from support.gates import Gate
from support.load import traffic
from support.models import GATED
from support.servers import wait_for

ISOLATED = ("--isolation", "process")
HANGS = """
import threading, time, uuid

LOCK = threading.Lock()

class Hangs:
    def load(self):
        self.id = uuid.uuid4().hex

    def predict(self, fault: str):
        with LOCK:
            while fault == "loop": time.sleep(0.01)
            if fault == "native": time.sleep(1000)
        return self.id
"""
FRAGILE = """
import ctypes, logging, os, signal, subprocess, time

class Fragile:
    def load(self, context):
        assert not (context.model_dir / "broken").exists()

    def predict(self, fault: str):
        if fault == "hang": time.sleep(1000)
        if fault == "segfault": ctypes.string_at(0)
        if fault == "killed": os.kill(os.getpid(), signal.SIGKILL)
        if fault == "memory": raise MemoryError
        if fault == "child": return subprocess.Popen(["sleep", "1000"]).pid
        if fault == "talk":
            os.write(1, b"no line end")
            logging.getLogger("mine").warning("from %s", "the worker")
        return os.getpid()
"""


def call(server, fault="none"):
    return server.http.post("/invocations", json=fault)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_sole_model_runs_in_the_server_and_others_do_not(serve, folder):
    source = "import os\nclass Model:\n def predict(self, x):\n  import words\n  return [words.WORD, os.getpid()]"
    models = [folder({"handler.py": source, "words.py": f"WORD = {name!r}"}, name) for name in "ab"]
    sole, both = serve(models[0]), serve(*models)
    assert call(sole).json() == ["a", sole.process.pid]
    (first, first_pid), (second, second_pid) = (both.http.post(f"/predictions/{n}", json=1).json() for n in "ab")
    assert (first, second, len({first_pid, second_pid, both.process.pid})) == ("a", "b", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [("hang", 504, "within 2 s"), ("segfault", 500, "Segmentation fault"), ("killed", 500, "memory runs out")],
)
def test_a_fault_fails_its_own_request_and_the_worker_is_replaced(serve, folder, fault, status, words):
    server = serve(folder({"handler.py": FRAGILE}), *ISOLATED, "--timeout-seconds", 2)
    before = psutil.Process(call(server).json())
    reply = call(server, fault)
    assert (reply.status_code, words in reply.json()["message"]) == (status, True)
    assert wait_for(lambda: (reply := call(server)).is_success and reply.json()) != before.pid
    assert (is_gone(before), server.ping()) == (True, 200)


def test_requests_queued_behind_a_crash_are_answered(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), *ISOLATED)
    running = gate.hold(server)
    queued = [gate.send(server, "/invocations", json=number) for number in range(5)]
    psutil.Process(server.process.pid).children()[0].kill()
    assert running.result().json()["type"] == "WorkerDied"
    assert [pending.result().json() for pending in queued] == list(range(5))


@pytest.mark.slow
def test_a_worker_that_dies_idle_fails_nothing(serve, folder):
    server = serve(folder({"handler.py": FRAGILE}), *ISOLATED)
    pids = [call(server).json()]
    for _ in range(3):
        psutil.Process(pids[-1]).kill()
        pids.append(call(server).raise_for_status().json())
    assert len(set(pids)) == 4


@pytest.mark.slow
def test_a_worker_that_cannot_start_backs_off_refuses_quickly_and_recovers(serve, folder):
    model = folder({"handler.py": FRAGILE})
    server = serve(model, *ISOLATED)
    (model / "broken").touch()
    call(server, "killed")
    assert call(server).status_code == 503
    wait_for(lambda: server.stderr.count("did not start again") >= 3)
    (model / "broken").unlink()
    wait_for(lambda: call(server).is_success)


@pytest.mark.parametrize("flags", [(), ISOLATED])
def test_memory_error_is_507(serve, folder, flags):
    server = serve(folder({"handler.py": FRAGILE}), *flags)
    pid = call(server).json()
    assert (call(server, "memory").status_code, call(server).json()) == (507, pid)


@pytest.mark.slow
def test_a_hung_call_in_the_server_gets_its_instance_replaced(serve, folder):
    server = serve(folder({"handler.py": HANGS}), "--timeout-seconds", 0.5)
    instances = [call(server).json()]
    for fault in "loop", "loop", "loop", "loop", "native":
        assert call(server, fault).status_code == 504
        instances.append(wait_for(lambda: (reply := call(server)).is_success and reply.json()))
        assert instances[-1] not in instances[:-1]
        assert server.ping() == 200
    # Each call that cannot be ended keeps a copy of the model, so a few of them ask for a new container.
    for _ in range(2):
        assert call(server, "native").status_code == 504
        wait_for(lambda: call(server).is_success)
    assert server.ping() == 503


@pytest.mark.slow
def test_a_call_that_only_began_late_is_not_taken_for_hung(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), "--timeout-seconds", 3)
    first = gate.hold(server)
    late_gate = Gate(Path(f"{gate}-late"))
    late = late_gate.send(server, "/invocations", json={"gate": str(late_gate)})
    time.sleep(2)
    gate.open()
    assert (first.result().status_code, late.result().status_code) == (200, 504)
    late_gate.open()
    assert server.http.post("/invocations", json={"value": 1}).json() == 1
    assert "fresh worker" not in server.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_server(serve, folder, gate, ending):
    server = serve(folder({"handler.py": GATED}), *ISOLATED, "--workers", 2, "--drain-seconds", 0)
    gate.hold(server)
    workers = psutil.Process(server.process.pid).children()
    assert len(workers) == 2
    server.process.send_signal(ending)
    assert server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    wait_for(lambda: all(map(is_gone, workers)))


@pytest.mark.slow
def test_what_a_worker_started_goes_with_it(serve, folder):
    server = serve(folder({"handler.py": FRAGILE}), *ISOLATED)
    child = psutil.Process(call(server, "child").json())
    call(server, "segfault")
    wait_for(lambda: is_gone(child))


def test_a_workers_output_reaches_the_servers_streams_whole(serve, folder):
    server = serve(folder({"handler.py": FRAGILE}), *ISOLATED, "--metrics-interval-seconds", 0.05)
    call(server, "talk")
    wait_for(lambda: emf.total(server.metrics(), "PredictTotal"))
    assert "no line end" in server.stop().stdout.splitlines()
    assert ("mine", "from the worker") in [(line["logger"], line["message"]) for line in server.logs()]


@pytest.mark.slow
def test_a_load_that_hangs_is_ended(serve, folder):
    model = folder({"handler.py": "import time\ntime.sleep(1000)"})
    server = serve(model, *ISOLATED, "--load-timeout-seconds", 1, wait=False)
    assert server.process.wait(60) == 1
    assert "did not load within 1 s" in server.stderr


def test_a_request_whose_caller_has_gone_is_never_run(serve, folder, gate, tmp_path):
    server = serve(folder({"handler.py": GATED}))
    running, body = gate.hold(server), f'{{"gate": "{tmp_path}/second"}}'
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            f"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert server.ping() == server.ping() == 200  # so it has been read
    wait_for(lambda: "left while the request was queued" in server.stderr)
    gate.open()
    assert running.result().status_code == call(server).status_code == 200
    assert not (tmp_path / "second.entered").exists()


@pytest.mark.slow
def test_on_lambda_a_hung_worker_is_replaced(function, folder):
    lambda_ = function(folder({"handler.py": FRAGILE}), EMBERLET_ISOLATION="process")
    before = lambda_.invoke("none")
    with pytest.raises(InvocationError):
        lambda_.invoke("hang", seconds=0.7)
    assert lambda_.invoke("talk") != before
    assert "from the worker" in lambda_.stderr


@pytest.mark.slow
def test_with_workers_killed_at_random_every_request_is_answered_exactly_once(serve, folder, tmp_path):
    source = f"""
        import os, time
        class Model:
            def load(self): self.journal = open({str(tmp_path / "journal")!r}, "ab", buffering=0)
            def predict(self, n: int):
                self.journal.write(b"%d\\n" % n)
                time.sleep(0.005)
                return n
    """
    server = serve(folder({"handler.py": source}), *ISOLATED, "--workers", 3)
    chance, killed = random.Random(0), set()

    def survivors():
        return [worker for worker in psutil.Process(server.process.pid).children() if worker not in killed]

    with traffic(server, lambda client, n: (n, client.post("/invocations", json=n)), clients=6) as results:
        while len(killed) < 25:
            enough = len(results) + chance.randrange(5, 60)
            wait_for(lambda: len(results) >= enough)  # noqa: B023
            killed.add(victim := chance.choice(wait_for(survivors)))
            victim.kill()

    answered = [n for n, reply in results if reply.status_code == 200 and reply.json() == n]
    lost = [n for n, reply in results if reply.status_code == 500 and reply.json()["type"] == "WorkerDied"]
    assert sorted(answered + lost) == list(range(1, len(results) + 1))
    assert 0 < len(lost) <= len(killed)
    runs = Counter(map(int, (tmp_path / "journal").read_text().split()))
    assert (set(runs.values()), set(answered) <= runs.keys()) == ({1}, True)
    found = server.stop().metrics()
    assert (emf.total(found, "PredictTotal"), emf.total(found, "Predict5XX")) == (len(results), len(lost))


def test_a_handlers_own_string_types_cross_from_a_worker_process(serve, folder):
    source = """
        import enum
        class Name(enum.StrEnum):
            HITS, TEXT = "Hits", "text/plain"
        class Model:
            def predict(self, x, context):
                context.metrics.count(Name.HITS)
                context.response.headers["content-type"] = Name.TEXT
                return "yes"
    """
    server = serve(folder({"handler.py": source}), "--isolation", "process")
    assert server.http.post("/invocations", json=1).text == "yes"
    assert '"Hits":1' in server.stop().stdout
