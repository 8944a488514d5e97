"""What goes on, and what is ended, while a model is still loading."""

import os
import signal
import socket

import psutil
import pytest

from support.models import DOUBLE, scaled
from support.servers import wait_for

ROW = [1, 1, 1]


@pytest.fixture
def slow(gate):
    """A handler whose load starts a process, and then waits at the gate."""
    source = f"""
        import os, subprocess, time
        class Model:
            def load(self):
                self.child = subprocess.Popen(["sleep", "600"])
                open("{gate}.entered", "w").close()
                while os.path.exists("{gate}"):
                    time.sleep(0.005)
            def predict(self, x):
                print("predicted", x, flush=True)
                return x
    """
    return {"handler.py": source}


def have_ended(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


@pytest.mark.slow
def test_a_hung_load_keeps_no_other_version_waiting_and_can_be_unregistered(managed, folder, gate, slow, tmp_path):
    a, b = (folder({"1/model.onnx": DOUBLE}, name) for name in "ab")
    server = managed(a, b, "--poll-seconds", 0.02)
    folder(slow, "draft").rename(a / "2")
    wait_for(gate.is_entered)
    folder({"model.onnx": scaled(3)}, "draft").rename(b / "2")
    wait_for(lambda: server.http.post("/predictions/b", json=ROW).json() == [3, 3, 3])
    loading = psutil.Process(server.process.pid).children(recursive=True)
    assert len(loading) == 2
    assert server.http.delete("/models/a").status_code == 200
    wait_for(lambda: have_ended(loading))


@pytest.mark.slow
def test_sigterm_during_a_load_ends_all_that_the_worker_started(serve, folder, gate, slow):
    server = serve(folder(slow), "--isolation", "process", wait=False)
    wait_for(gate.is_entered)
    loading = psutil.Process(server.process.pid).children(recursive=True)
    assert len(loading) == 2
    server.stop()
    wait_for(lambda: have_ended(loading))


def test_a_caller_who_leaves_during_a_lazy_load_is_dropped_unrun(serve, folder, gate, slow):
    server = serve("--model-store", folder(slow, "store/a").parent, "--lazy")
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        caller.sendall(b'POST /predictions/a HTTP/1.1\r\nhost: x\r\ncontent-length: 6\r\n\r\n"gone"')
        wait_for(gate.is_entered)
    wait_for(lambda: "CallerLeft" in server.stderr)
    gate.open()
    assert server.http.post("/predictions/a", json="here").json() == "here"
    assert [line for line in server.stop().stdout.splitlines() if "predicted" in line] == ["predicted here"]


@pytest.mark.slow
def test_sagemaker_is_not_told_of_a_model_before_it_is_ready(serve, folder, gate, slow, tmp_path):
    server = serve(env={"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_BASE_DIR": str(tmp_path)})
    body = {"model_name": "a", "url": str(folder(slow, "models/a/model"))}
    first = gate.send(server, "/models", json=body)
    wait_for(gate.is_entered)
    second = gate.send(server, "/models", json=body)
    assert (server.http.get("/models/a").status_code, server.http.get("/models").json()) == (404, {"models": []})
    with pytest.raises(TimeoutError):
        second.result(0.3)
    gate.open()
    assert (first.result().status_code, second.result().status_code) == (200, 409)
    server.stop()


@pytest.mark.slow
def test_scaling_down_keeps_the_worker_that_works(managed, folder, gate, slow):
    gate.open()
    server = managed(folder(slow), "--workers", 2)
    broken, working = (worker["pid"] for worker in server.http.get("/models/m").json()["workers"])
    open(str(gate), "w").close()
    os.kill(broken, signal.SIGKILL)
    wait_for(lambda: server.http.get("/models/m").json()["workers"][0]["status"] == "LOADING")
    server.http.put("/models/m", params={"min_worker": 1})
    wait_for(lambda: server.http.get("/models/m").json()["minWorkers"] == 1)
    for _ in range(20):
        assert server.http.post("/invocations", json=1).json() == 1
    assert psutil.pid_exists(working)
    server.stop()
