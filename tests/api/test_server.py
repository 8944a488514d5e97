"""`emberlet serve` as a process: start-up, health, limits, logs and shutdown."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import httpx
import pytest

from support import emf
from support.models import COUNTER, DOUBLE, GATED, PEOPLE, identity
from support.servers import wait_for
from support.tools import EMBERLET, SAMPLE_MODELS, emberlet, free_port, missing, require

DIGITS = SAMPLE_MODELS / "digits"


def slow_start(gate, step):
    source = f"import os, time\nclass Model:\n def predict(self, x): return x\n def {step}:\n"
    source += f"  open({str(gate)!r} + '.entered', 'w')\n  while os.path.exists({str(gate)!r}): time.sleep(0.01)"
    return {"handler.py": source, "emberlet.toml": '[[samples]]\ninput = "one.json"', "one.json": "1"}


@pytest.mark.slow
@pytest.mark.parametrize("step", ["load(self)", "postprocess(self, y)"])
def test_ping_is_503_until_loaded_and_warmed(serve, folder, gate, step):
    server = serve(folder(slow_start(gate, step)), wait=False)
    wait_for(gate.is_entered)
    assert wait_for(server.ping) == 503
    early = server.http.post("/invocations", json=1)
    assert (early.status_code, early.headers["retry-after"]) == (503, "1")
    gate.open()
    assert server.wait_ready().ping() == server.http.post("/ping/").status_code == 200


def test_a_request_that_comes_just_before_the_load_ends_is_held_for_it(serve, folder, gate):
    files = slow_start(gate, "load(self)")
    files["handler.py"] += "\nfrom emberlet.serving import service\nservice._HOLD_SECONDS = 60"  # for a slow machine
    server = serve(folder(files), "--max-queue-requests", 1, wait=False)
    wait_for(gate.is_entered)
    with ThreadPoolExecutor() as pool:
        pair = [pool.submit(server.http.post, "/invocations", json=1) for _ in range(2)]
        refused = next(as_completed(pair)).result()
        gate.open()
    assert "--max-queue-requests" in refused.json()["message"]
    assert sorted(each.result().status_code for each in pair) == [200, 503]


@pytest.mark.slow
def test_sigterm_during_a_load_exits_0(serve, folder, gate):
    server = serve(folder(slow_start(gate, "load(self)")), wait=False)
    wait_for(gate.is_entered)
    assert "Ready" not in server.stop().stderr


def test_ping_answers_during_a_prediction(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}))
    pending = gate.hold(server)
    assert (server.ping(), pending.done()) == (200, False)


@pytest.mark.slow
def test_a_graph_that_was_quick_does_not_block_the_loop_when_it_is_slow(serve, folder):
    server = serve(folder({"model.onnx": COUNTER}), "--timeout-seconds", 0.5, "--workers", 1)
    for _ in range(50):
        assert server.http.post("/invocations", content="1".ljust(20)).json() == 1
    assert server.http.post("/invocations", content=str(10**15)).status_code == 504
    assert server.http.post("/invocations", content="2").json() == 2  # the only thread is free: the run was stopped


def test_a_failed_load_exits_1_with_its_cause(serve, folder):
    source = "class Model:\n def load(self): raise OSError('no weights')\n def predict(self, x): 1"
    server = serve(folder({"handler.py": source}), wait=False)
    assert server.process.wait(60) == 1
    assert "no weights" in server.logs()[-1]["message"]
    assert "handler.py" in server.logs()[-1]["traceback"]


@pytest.mark.parametrize("as_process_1", [False, True])
def test_sigterm_drains_flushes_and_exits_0(serve, folder, gate, as_process_1):
    prefix = ["unshare", "--pid", "--fork", "--kill-child"] if as_process_1 else []
    if as_process_1:
        require("unshare")
        if subprocess.run([*prefix, "true"], check=False).returncode:
            missing("this user cannot make a PID namespace")
    server = serve(folder({"handler.py": GATED}), prefix=prefix)
    pending, pid = gate.hold(server), server.process.pid
    os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if as_process_1 else pid, signal.SIGTERM)
    wait_for(lambda: server.ping() is None)
    gate.open()
    assert pending.result().json() == "held"
    assert server.process.wait(60) == 0
    assert emf.total(server.metrics(), "PredictTotal") == 1


@pytest.mark.slow
def test_a_stuck_call_does_not_block_the_exit(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), "--drain-seconds", 0)
    pending = gate.hold(server)
    assert emf.total(server.stop().metrics(), "Predict5XX") == 1
    assert pending.result().json()["code"] == 503


def test_a_full_queue_refuses_before_reading_the_body(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), "--max-queue-requests", 1)
    pending = gate.hold(server)
    assert raw_status(server, "Content-Length: 10") == 503
    gate.open()
    assert pending.result().status_code == server.http.post("/invocations", json=1).status_code == 200


def test_the_bytes_of_all_waiting_requests_are_limited(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), "--max-queue-mb", 1)
    gate.hold(server, value="x" * 400_000)
    assert server.http.post("/invocations", json="x" * 700_000).status_code == 503
    assert raw_status(server, "Content-Length: 99999999999") == 413


def raw_status(server, header):
    """The status for a request whose body never comes."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"POST /invocations HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode())
        return int(connection.recv(4096).split()[1])


@pytest.mark.slow
def test_the_deadline_covers_reading_queueing_and_running(serve, folder, gate, tmp_path):
    server = serve(folder({"handler.py": GATED}), "--timeout-seconds", 0.5)
    assert raw_status(server, "Content-Length: 10") == 408
    running = gate.hold(server)
    queued = server.http.post("/invocations", json={"gate": str(tmp_path / "second")})
    assert (running.result().status_code, queued.status_code) == (504, 504)
    gate.open()
    assert server.http.post("/invocations", json="next").json() == "next"
    assert not (tmp_path / "second.entered").exists()


@pytest.mark.slow
def test_an_idle_connection_outlasts_uvicorns_five_seconds(serve):
    server = serve(DIGITS)
    with socket.create_connection(("127.0.0.1", server.port), timeout=6) as connection:
        connection.sendall(b"GET /ping HTTP/1.1\r\nHost: x\r\n\r\n")
        assert b" 200 " in connection.recv(4096)
        with pytest.raises(TimeoutError):
            connection.recv(1)
    assert int(re.search(r"stays open \((\d+)\)", " ".join(emberlet("serve", "--help").stdout.split()))[1]) > 60


def test_sagemakers_port_and_folder(serve, folder, tmp_path):
    folder({"model.onnx": DOUBLE}, "ml/model")
    port = free_port()
    server = serve(port=port, env={"SAGEMAKER_BIND_TO_PORT": str(port), "SAGEMAKER_BASE_DIR": str(tmp_path / "ml")})
    assert server.http.post("/invocations", json=[1, 2, 3]).json() == [2, 4, 6]
    assert "SageMaker's model folder" in server.logs()[0]["message"]


def test_several_models_are_chosen_by_name(serve, folder):
    graph = folder({"twice.onnx": DOUBLE}) / "twice.onnx"
    post = serve(env={"EMBERLET_MODELS": f"{graph}, mine={DIGITS}"}).http.post
    for path in ("/predictions/twice", "/predictions/twice/1/", "/invocations?model_name=twice"):
        assert post(path, json=[1, 2, 3]).json() == [2, 4, 6]
    assert "'twice', 'mine'" in post("/invocations", json=[1]).json()["message"]
    assert "did you mean 'mine'" in post("/predictions/mime", json=[1]).json()["message"]
    assert post("/predictions/mine/2", json=[1]).status_code == 404


@pytest.mark.slow
def test_the_printed_curl_commands_work(serve, folder, tmp_path):
    require("curl")
    emberlet("pack", SAMPLE_MODELS / "digit_images", "-o", tmp_path / "images.mar", "--no-verify")
    typed = "from PIL import Image\nclass M:\n def predict(self, image: Image.Image, top: list[int]): return 1"
    unsampled = [
        folder({"model.onnx": PEOPLE}, "people"),
        folder({"model.onnx": identity("float[n, 3, 224, 224]")}, "large"),
        folder({"handler.py": typed}, "typed"),
    ]
    for models in ([DIGITS], [tmp_path / "images.mar"], unsampled):
        server = serve(*models)
        wait_for(lambda: server.stderr.count("Try: ") == len(models))  # noqa: B023
        assert {"imports", "load"} <= server.logs()[1]["phases_ms"].keys()
        for line in server.logs()[2:]:
            done = subprocess.run(
                f"{line['message'][5:]} --fail-with-body", shell=True, capture_output=True, check=False
            )
            assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("access_log", [False, True])
def test_what_is_logged(serve, folder, access_log):
    server = serve(folder({"model.onnx": DOUBLE}), *["--access-log"] * access_log)
    good, bad, ping = (server.http.post(path, json=body) for path, body in CALLS)
    logged = {line["request_id"]: line["status"] for line in server.stop().logs() if "request_id" in line}
    assert ping.status_code == 200
    assert logged == {bad.headers["x-request-id"]: 400} | ({good.headers["x-request-id"]: 200} if access_log else {})


CALLS = (("/invocations", [1, 2, 3]), ("/invocations", [1]), ("/ping", None))


@pytest.mark.slow
def test_a_terminal_gets_readable_lines_and_a_summary():
    reader, terminal = pty.openpty()
    port, text = free_port(), ""
    with subprocess.Popen(
        [EMBERLET, "serve", DIGITS, "--port", str(port)], stdout=terminal, stderr=terminal
    ) as process:
        try:
            while "Try: " not in text:
                text += os.read(reader, 4096).decode()
            httpx.post(f"http://127.0.0.1:{port}/invocations", json=[0] * 64)
        finally:
            process.terminate()
    os.close(terminal)
    text += os.read(reader, 4096).decode()
    os.close(reader)
    assert "digits: requests 1, 4XX 0, 5XX 0" in text
    assert "{" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "env", "threads"),
    [
        (["--cpus", 4], {}, 4),
        (["--cpus", 4, "--workers", 2], {}, 2),
        ([], {"EMBERLET_CPUS": "0.25"}, 1),
        (["--threads", 3], {"EMBERLET_THREADS": "5"}, 3),
    ],
)
def test_thread_counts_follow_the_cpu(serve, folder, arguments, env, threads):
    source = "import os\nclass Model:\n def predict(self): return os.environ['OMP_NUM_THREADS']"
    server = serve(folder({"handler.py": source}), *arguments, env=env | {"OMP_NUM_THREADS": None})
    assert server.http.post("/invocations").json() == str(threads)


def test_the_cold_path_imports_only_what_it_uses(serve, folder):
    server = serve(folder({"model.onnx": DOUBLE, "emberlet.toml": "# é"}), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert server.http.post("/invocations", json=[1, 2, 3]).status_code == server.ping() == 200

    def imported():
        return set(re.findall(r"\|\s+(\w+)$", server.stderr, re.MULTILINE))

    heavy = {"fastapi", "starlette", "pydantic", "boto3", "PIL", "aws_embedded_metrics", "onnx", "msgspec", "rich"}
    assert "onnxruntime" in imported()
    assert not imported() & {*heavy, "emberlet_packager", "mangum", "click", "multiprocessing", "tempfile", "grpc"}
    assert not imported() & {"shutil", "webencodings", "javaproperties", "prometheus_client"}
    own = set(re.findall(r"\|\s+emberlet\.([\w.]+)$", server.stderr, re.MULTILINE))
    assert "serving.service" in own
    assert not {
        name
        for name in own
        if re.match(r"compat|api\.(app|manage)|handlers\.(?!graph|arrays|base|batching|envelope)", name)
    }
    assert json.loads(server.http.get("/openapi.json").text)["paths"]
    assert "fastapi" in imported()


def test_a_handler_can_still_use_all_of_uvicorn(serve, folder):
    source = "class H:\n    def predict(self):\n        from uvicorn import run\n        return run.__name__\n"
    assert serve(folder({"handler.py": source})).http.post("/invocations").json() == "run"


def test_a_small_reply_leaves_in_one_piece(serve, folder):
    server = serve(folder({"model.onnx": DOUBLE}))
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        for _ in range(20):
            connection.sendall(b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 7\r\n\r\n[1,2,3]")
            assert connection.recv(4096).endswith(b"\r\n\r\n[2.0,4.0,6.0]")


@pytest.mark.slow
def test_a_busy_port_is_one_clear_line(serve):
    assert "already in use" in emberlet("serve", DIGITS, "--port", serve(DIGITS).port, status=1).stderr


def test_a_busy_handler_hands_the_gil_back_promptly(serve, folder):
    """`make soak` measures what this is for: refusals and /ping under overload."""
    server = serve(
        folder({"handler.py": "import sys\nclass M:\n def predict(self, x): return sys.getswitchinterval()"})
    )
    assert server.http.post("/invocations", json=1).json() < 0.0005
