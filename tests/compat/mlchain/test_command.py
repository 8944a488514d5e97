"""`emberlet mlchain init` and `run`, and what gunicorn's settings do there."""

import json
import os
import socket
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
import trustme

from support.mlchain_servers import Run
from support.servers import wait_for
from support.tools import emberlet, free_port

PROBE = """
import os, threading, time
from pathlib import Path

from mlchain import mlconfig
from mlchain.base import ServeModel, batch, non_thread

class Probe:
    def __init__(self):
        self._both = threading.Barrier(2)

    def pid(self):
        return os.getpid()

    def setting(self, name: str):
        return getattr(mlconfig, name)

    def write(self):
        Path("written").touch()

    def hold(self, gate: str):
        Path(gate).with_suffix(".entered").touch()
        while os.path.exists(gate):
            time.sleep(0.005)
        return os.getpid()

    predict = hold

    def meet(self):
        return self._both.wait(30)

    @non_thread(timeout=0.05)
    def alone(self, gate: str):
        return self.hold(gate)

    @batch(name="double", variables={"numbers": int}, variable_names={"numbers": "n"}, max_queue=3, max_batch_size=3)
    def doubles(self, numbers):
        if min(numbers) < 0:
            raise ValueError("negative")
        return [[2 * number, len(numbers)] for number in numbers]

    @batch(name="hasty", variables={"n": int}, timeout=0.05)
    def hasty_ones(self, n):
        return n

serve_model = ServeModel(Probe())
"""


@pytest.fixture
def run(start, folder):
    def launch(settings=None, *arguments, file="mlconfig.yaml", files=None, **options):
        project = folder({"server.py": PROBE} | ({} if settings is None else {file: settings}) | (files or {}))
        server = start(Run, project, *arguments, **options)
        server.project = project
        return server.wait_ready()

    return launch


def gunicorn(**settings):
    return json.dumps({"wrapper": "gunicorn", "gunicorn": settings})


def hold(gate, server, function="hold"):
    pending = gate.send(server, f"/call/{function}", data={"gate": str(gate)})
    wait_for(gate.is_entered)
    return pending


def test_init_writes_a_project_that_runs_and_asks_before_replacing_it(start, tmp_path):
    (project := tmp_path / "new").mkdir()
    emberlet("mlchain", "init", cwd=project)
    entry = project / "mlchain_server.py"
    entry.write_text(entry.read_text().replace("!", "?"))
    assert "Kept mlchain_server.py" in emberlet("mlchain", "init", cwd=project, input="y\nn\n").stderr
    server = start(Run, project).wait_ready()
    assert server.output("predict", name="Ada") == "Hello, Ada?"
    assert server.warnings() == []


def test_with_no_file_the_flags_are_enough(run):
    server = run(None, "--name", "probe", "--host", "127.0.0.1", "--server", "flask", "--wrapper", "None", "--a=b c")
    assert server.output("pid") == server.process.pid
    assert server.output("setting", name="A") == "b c"
    assert server.http.post("/models/probe/call/pid").json()["api_version"] == "0.0"


def test_the_file_gives_the_port_modes_static_files_and_cors(run):
    port = free_port()
    settings = f"""
        port: {port}
        static_folder: public
        cors_allow_origins: [https://shop.example]
        wraper: gunicorn
        sentry: {{dsn: None}}
        mode:
          default: dev
          env:
            default: {{a: 1, b: 1, c: 1, db: {{host: here, port: 1}}}}
            dev: {{b: 2}}
    """
    server = run(
        settings, file="mlconfig.yml", files={"public/a.css": "p {}"}, port=port, env={"C": "3", "db___host": "x"}
    )
    found = [server.output("setting", name=name) for name in ("a", "b", "c", "db", "d")]
    assert found == [1, 2, "3", {"host": "x", "port": 1}, None]
    assert server.warnings() == ["wraper has no effect: did you mean wrapper?"]
    assert server.http.get("/static/a.css").text == "p {}"
    assert server.http.get("/static/%2e%2e/server.py").status_code == 404
    reply = server.http.get("/api/ping", headers={"origin": "https://shop.example"})
    assert reply.headers["access-control-allow-origin"] == "https://shop.example"
    assert "/call/pid" in server.http.get("/swagger/swagger.json", follow_redirects=True).json()["paths"]


def test_the_other_variables_and_an_unknown_wrapper(run):
    files = {"server.py": PROBE + "import mlchain; mlchain.logger.debug('a detail')"}
    server = run("wrapper: no", files=files, env={"LOGLEVEL": "DEBUG", "BASE_PREFIX": "/v1", "MLCHAIN_SENTRY_DSN": "x"})
    assert [line.split()[0] for line in server.warnings()] == ["BASE_PREFIX", "sentry", "no"]
    assert "a detail" in server.stderr


def test_server_grpc_puts_the_service_on_the_port(run):
    server = run(None, "--server", "grpc", "--host", "127.0.0.1")
    with grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        answer = channel.unary_unary("/MLChainService/call")(b"\x12\x03pid", timeout=60)
    assert json.loads(answer[answer.index(b'{"') :])["output"] == server.process.pid


@pytest.mark.slow
def test_workers_keepalive_umask_and_worker_class(run, gate):
    server = run(gunicorn(workers=2, keepalive=1, umask="0o077", worker_class="gthread"), "--bind", "unix:socket")
    held = hold(gate, server)
    other = server.output("pid")
    gate.open()
    assert len({held.result().json()["output"], other, server.process.pid}) == 3

    folder = os.open(server.project, os.O_PATH)  # a socket's path must be short
    with httpx.Client(transport=httpx.HTTPTransport(uds=f"/proc/self/fd/{folder}/socket")) as local:
        assert local.post("http://local/call/write").status_code == 200
    os.close(folder)
    assert [stat.S_IMODE((server.project / name).stat().st_mode) & 0o077 for name in ("written", "socket")] == [0, 0]

    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as idle:  # the default is longer
        idle.sendall(b"GET /ping HTTP/1.1\r\nhost: local\r\n\r\n")
        assert idle.makefile("rb").read().startswith(b"HTTP/1.1 200")
    assert [line.split()[0] for line in server.warnings()] == ["worker_class"]


@pytest.mark.slow
def test_timeout_replaces_a_silent_worker(run, gate):
    server = run(gunicorn(timeout=1))
    before = server.output("pid")
    assert server.http.post("/call/hold", data={"gate": str(gate)}).status_code == 504
    reply = wait_for(lambda: (reply := server.http.post("/call_raw/pid")).status_code == 200 and reply)
    assert reply.json() != before
    assert not os.path.exists(f"/proc/{before}")


@pytest.mark.slow
def test_timeout_replaces_silent_threads_too(run, gate):
    server = run(gunicorn(timeout=1, threads=2))
    for path in ("/invocations", "/call/hold"):
        calls = [gate.send(server, path, data={"gate": str(gate)}) for _ in range(2)]
        assert [call.result().status_code for call in calls] == [504, 504]
        wait_for(lambda: server.http.post("/invocations", data={"gate": "none"}).status_code == 200)
    assert server.ping() == 200


@pytest.mark.slow
def test_certfile_keyfile_loglevel_and_graceful_timeout(start, folder, gate):
    issued = (authority := trustme.CA()).issue_cert("127.0.0.1")
    authority.configure_trust(trust := ssl.create_default_context())
    settings = gunicorn(certfile="c.pem", keyfile="k.pem", loglevel="WARNING", graceful_timeout=1, threads=2, spew=True)
    pems = {"c.pem": issued.cert_chain_pems[0].bytes(), "k.pem": issued.private_key_pem.bytes()}
    server = start(Run, folder({"server.py": PROBE, "mlconfig.yaml": settings} | pems), "--host", "127.0.0.1")
    server.url = server.url.replace("http", "https")
    server.http = httpx.Client(base_url=server.url, verify=trust, trust_env=False)
    wait_for(lambda: server.ping() == 200)
    assert server.warnings() == ["gunicorn's spew has no effect"]
    assert "INFO" not in server.stderr

    held = gate.send(server, "/call/hold", data={"gate": str(gate)}, verify=trust)
    wait_for(gate.is_entered)
    server.http.close()
    server.process.terminate()
    assert held.result(20).status_code == 503  # by default it would have been given 25 s
    assert server.process.wait(60) == 0


@pytest.mark.slow
def test_max_requests_recycles_a_worker_and_loses_no_call(run):
    server = run(gunicorn(max_requests=4))
    with ThreadPoolExecutor(4) as pool:
        pids = list(pool.map(lambda _: server.output("pid"), range(10)))
    assert sorted(map(pids.count, set(pids))) == [2, 4, 4]


def test_threads_share_one_object_and_non_thread_admits_one(run, gate):
    server = run(gunicorn(threads=2))
    calls = [gate.send(server, "/call_raw/meet") for _ in range(2)]
    assert sorted(call.result().json() for call in calls) == [0, 1]
    held = hold(gate, server, "alone")
    refused = server.http.post("/call/alone", data={"gate": "none"})
    assert (refused.status_code, refused.json()["code"]) == (408, "T001")
    gate.open()
    assert held.result().status_code == 200


def test_batch_merges_waiting_calls_within_its_limits(run, gate):
    server = run()
    held = hold(gate, server)
    late = server.http.post("/call/hasty?n=1")
    assert (late.status_code, late.json()["code"]) == (408, "T002")

    calls = [gate.send(server, f"/call/double?n={number}") for number in range(5)]
    [busy] = wait_for(lambda: [call for call in calls if call.done()])
    assert (busy.result().status_code, busy.result().json()["code"]) == (429, "T003")
    gate.open()
    assert held.result().status_code == 200
    outputs = {number: call.result().json()["output"] for number, call in enumerate(calls) if call is not busy}
    assert all(doubled == 2 * number for number, (doubled, _) in outputs.items())
    assert sorted(size for _, size in outputs.values()) == [1, 3, 3, 3]
    assert server.http.post("/call/double?n=-1").status_code == 500


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "words"),
    [
        ("run absent.py", "", 2, "absent.py is not a Python file that exists"),
        ("run --mode prd", "mode: {env: {prod: {}}}", 2, "did you mean 'prod'"),
        ("run --prot 1", "", 2, "did you mean --port"),
        ("run --server django", "", 2, "unknown server"),
        ("run --gunicorn", "gunicorn: {workers: many}", 2, "gunicorn's workers must be"),
        ("run --gunicorn", "gunicorn: {loglevel: loud}", 2, "gunicorn's loglevel must be"),
        ("run", "port: 1\n  host: x", 1, "mlconfig.yaml: line 2"),
        ("artifact push", "", 2, "there is no `mlchain artifact`"),
    ],
)
def test_mistakes_get_one_clear_message(folder, arguments, settings, status, words):
    project = folder({"server.py": PROBE, "mlconfig.yaml": settings})
    said = emberlet("mlchain", *arguments.split(), cwd=project, status=status, timeout=60).stderr
    assert words in said
    assert "Traceback" not in said


def test_of_two_settings_files_the_one_that_mlchain_reads_wins(start, folder):
    source = "import emberlet\nclass M:\n    def predict(self): return 1\nserved = emberlet.ServeModel(M())"
    project = folder({"server.py": source, "mlconfig.yaml": "version: first", "mlconfig.yml": "version: second"})
    server = start(Run, project).wait_ready()
    assert server.http.post("/call/predict").json()["api_version"] == "first"
    assert sum("only the first is read" in message for message in server.warnings()) == 1
