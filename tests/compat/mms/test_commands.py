"""`emberlet multi-model-server` and `mxnet-model-server`, as they are typed. Each has its own PID file and ports."""

import gzip
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import boto3
import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12
from moto.server import ThreadedMotoServer
from openapi_spec_validator import validate

from support.mms_handlers import PROBE, manifest, old_archive
from support.mms_servers import MmsServer
from support.models import write_folder
from support.servers import Process, wait_for
from support.tools import EMBERLET, free_port

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{3}"
HOST = re.escape(socket.gethostname())


class Shell:
    """A folder to type commands in. A background server keeps their stdout, so that is a file."""

    def __init__(self, folder):
        self.folder, self.pid_file = folder, folder / ".model_server.pid"
        self.url, self.management_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self._commands = []
        write_folder(folder / "store/probe", {"probe.py": PROBE} | manifest("probe"))
        self.configure()

    def configure(self, lines=""):
        addresses = f"inference_address={self.url}\nmanagement_address={self.management_url}\n"
        (self.folder / "config.properties").write_text(f"{addresses}default_workers_per_model=1\n{lines}")

    def begin(self, *words, command="multi-model-server", env=None):
        output, env = self.folder / f"command-{len(self._commands)}", {"TMPDIR": str(self.folder)} | (env or {})
        self._commands.append(Process([EMBERLET, command, *words], output, env, cwd=self.folder))
        return self._commands[-1]

    def serve(self, *words, **options):
        server = self.begin(*words, **options)
        wait_for(lambda: server.process.poll() is not None or "Ready on" in server.stdout)
        assert server.process.poll() is None, server.stdout + server.stderr
        return server

    def run(self, *words, status=0, **options):
        done = self.begin(*words, **options)
        assert done.process.wait(120) == status, done.stdout + done.stderr
        assert status == 0 or "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def close(self):
        for command in self._commands:
            command.kill()
        with suppress(OSError, ValueError):
            os.kill(int(self.pid_file.read_text()), signal.SIGKILL)


@pytest.fixture
def shell(tmp_path):
    yield (shell := Shell(tmp_path))
    shell.close()


def do(http, code, model="probe", **request):
    return http.post(f"/predictions/{model}", headers={"x-do": code}, **request)


@pytest.mark.slow
def test_start_restart_and_stop(shell):
    shell.pid_file.write_text(str((bystander := subprocess.Popen(["sleep", "600"])).pid))
    try:
        assert shell.run("--stop") == "Model server is not currently running.\n"
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()

    shell.run("--start", "--model-store", "store", "--models", "first=probe")
    assert shell.http.post("/predictions/first", json=1).json() == {"body": "1"}
    pid = shell.pid_file.read_text()
    for flags in ([], ["--foreground"]):
        assert "already running" in shell.run("--start", *flags, status=1)

    (shell.folder / "plugin.py").write_text("class (")
    for line, cause in (("job_queue_size=many", "job_queue_size must be"), ("plugins_path=plugin.py", "the plugin")):
        shell.configure(line)
        assert f"goes on as it was: {cause}" in shell.run("--restart", status=1)
    assert shell.http.post("/predictions/first", json=1).status_code == 200
    shell.configure("decode_input_request=false")
    assert shell.run("--restart") == "Model server restarted.\n"
    assert shell.http.post("/predictions/first", json=1).json() == {"body": "bytearray(b'1')"}
    shell.run("--restart", "--model-store", "store", "--models", "ALL")
    assert [shell.http.post(f"/predictions/{name}").status_code for name in ("first", "probe")] == [404, 200]
    assert shell.pid_file.read_text() == pid

    assert shell.run("--stop") == "Model server stopped.\n"
    assert not list(shell.folder.glob(".model_server.*"))
    with pytest.raises(httpx.TransportError):
        shell.http.get("/ping")


@pytest.mark.parametrize(
    ("words", "lines", "status", "message"),
    [
        (["--models", "probe"], "", 1, "--model-store is required"),
        (["--model-store", "gone", "--foreground"], "", 1, "--model-store directory not found: gone"),
        (["--foreground"], "model_store=$$NOT_SET$$", 2, "needs the environment variable NOT_SET"),
        (["--foreground"], "inference_address=https://127.0.0.1:0\nkeystore=old.jks", 2, "keytool -importkeystore"),
    ],
)
def test_a_start_that_fails_says_why_and_leaves_no_pid_file(shell, words, lines, status, message):
    (shell.folder / "old.jks").write_bytes(b"\xfe\xed\xfe\xed")
    shell.configure(lines)
    assert message in shell.run(*words, status=status)
    assert not shell.pid_file.exists()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mms")
    write_folder(folder / "store/probe", {"probe.py": PROBE} | manifest("probe"))
    write_folder(folder / "store/no-name", {"weights.bin": ""})
    write_folder(folder / "store/broken", {"svc.py": "1 / 0"} | manifest("svc", "broken"))
    write_folder(folder, {"log4j2.xml": "", "logs/access_log.log": "from last year\n"})
    os.utime(folder / "logs/access_log.log", (noon := time.mktime((2020, 3, 1, 12, 0, 0, 0, 0, -1)), noon))
    properties = f"""
        ! Java's syntax
        model_store : $$STORE$$
        load_models = probe, no-name, \\
                      broken
        default_service_handler {folder}/store/probe/probe.py:handle
        default_workers_per_model=1
        enable_envvars_config=true
        max_request_size=1000000
        max_response_size=2000
        blacklist_env_vars=SECRET_.*
        cors_allowed_origin=https\\://pages.test
        metric_time_interval=1
        vmargs=-Xmx4g
        preload_model=true
        job_queu_size=5
    """
    env = {"STORE": "store", "MMS_MAX_REQUEST_SIZE": "1000", "SECRET_A": "1", "METRICS_LOCATION": "measures"}
    server = MmsServer(["--log-config", "log4j2.xml"], folder, properties, env=env)
    wait_for(lambda: server.process.poll() is not None or "Ready on" in server.stdout)
    yield server.wait_ready()
    server.kill()


def test_the_files_settings_hold(server):
    assert [each["modelName"] for each in server.management.get("/models").json()["models"]] == ["no_name", "probe"]
    reply = do(server.http, "result = [['SECRET_A' in os.environ, 'STORE' in os.environ]]", "no_name")
    assert (reply.json(), reply.headers["access-control-allow-origin"]) == ([False, True], "https://pages.test")
    assert [do(server.http, "result = [1]", content=b"x" * size).status_code for size in (1000, 1001)] == [200, 413]
    assert [do(server.http, f"result = ['x' * {size}]").status_code for size in (1500, 2001)] == [200, 500]


def test_a_registration_is_checked_in_the_old_order(server):
    def refusal(**query):
        reply = server.management.post("/models", params=query)
        return reply.status_code, reply.json()["message"]

    assert refusal(runtime="perl") == (400, "Parameter url is required.")
    for url in ("absent", "http://127.0.0.1:abc", "../up"):
        assert refusal(url=url, runtime="perl") == (400, "Invalid RuntimeType value: perl")
    for url in ("http://127.0.0.1:abc", "http://127.0.0.1:99999/m.mar", "https://", "http://[::1/m", "htp://127.0.0.1"):
        assert refusal(url=url) == (404, f"Invalid model url: {url}")
    assert refusal(url="http://me:secret@127.0.0.1:abc/m?key=secret") == (
        404,
        "Invalid model url: http://127.0.0.1:abc/m",
    )


def test_each_unregistering_is_logged(server):
    register = {"url": "probe", "model_name": "brief", "initial_workers": 0}
    assert server.management.post("/models", params=register).status_code == 200
    assert server.management.delete("/models/brief").status_code == 200
    failing = register | {"model_name": "broken", "handler": "absent", "initial_workers": 1}
    assert server.management.post("/models", params=failing).status_code == 500
    wait_for(lambda: all(f" - Model {name} unregistered.\n" in server.output for name in ("brief", "broken")))


def test_a_short_rsa_key_is_refused_by_name(shell):
    issued = trustme.CA().issue_cert("127.0.0.1")
    model, key = (
        x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes()),
        rsa.generate_private_key(65537, 1024),
    )
    dates = model.not_valid_before_utc, model.not_valid_after_utc
    certificate = x509.CertificateBuilder(model.subject, model.subject, key.public_key(), 1, *dates)
    lock = serialization.BestAvailableEncryption(b"changeit")
    keystore = pkcs12.serialize_key_and_certificates(b"a", key, certificate.sign(key, hashes.SHA256()), None, lock)
    (shell.folder / "keys.p12").write_bytes(keystore)
    shell.configure("inference_address=https://127.0.0.1:0\nkeystore=keys.p12")
    assert "RSA needs at least 2048 bits" in shell.run("--foreground", status=2)


def test_what_has_no_effect_warns_once(server):
    warnings = [line for line in (server.folder / "logs/mms_log.log").read_text().splitlines() if "[WARN ]" in line]
    for words in ("--log-config has no", "vmargs has no", "preload_model=true has no", "did you mean job_queue_size"):
        assert sum(words in line for line in warnings) == 1, words


def test_the_log_files(server):
    code = "print('printed'); context.metrics.add_counter('Seen', 2, 0, [Dimension('Kind', 'x')]); result = [1]"
    request = do(server.http, code).headers["x-request-id"]
    host = rf"\|#Level:Host\|#hostname:{HOST},timestamp:\d+"
    model = rf"ModelName:probe,Level:Model\|#hostname:{HOST},requestID:{request},timestamp:\d+"
    expected = [
        ("logs/access_log.log", r'- /127\.0\.0\.1:\d+ "POST /predictions/probe HTTP/1\.1" 200 \d+'),
        ("logs/mms_log.log", r"\[INFO \] .* - printed"),
        ("measures/mms_metrics.log", rf"- Requests2XX\.Count:1{host}"),
        ("measures/mms_metrics.log", rf"- DiskUsage\.Gigabytes:[\d.]+{host}"),
        ("measures/mms_metrics.log", rf"- W-900\d-probe\.ms:\d+{host}"),
        ("measures/model_metrics.log", rf"- Seen\.Count:2\|#Kind:x,{model}"),
        ("measures/model_metrics.log", rf"- PredictionTime\.Milliseconds:[\d.]+\|#{model}"),
    ]
    for name, line in expected:
        wait_for(lambda: re.search(f"^{TIME} {line}$", (server.folder / name).read_text(), re.MULTILINE))  # noqa: B023
    assert (server.folder / "logs/model_log.log").read_text() == ""
    wait_for((rolled := server.folder / "logs/access_log.01-Mar.log.gz").exists)
    assert gzip.decompress(rolled.read_bytes()) == b"from last year\n"


def test_what_a_caller_sends_cannot_forge_a_line_or_a_field(server):
    forged = "x,Level:Host|#y\r\n2030-01-01T00:00:00,000 - Forged.Count:1\x1b"
    code = (
        f"text = {forged!r}; context.metrics.add_counter(text, 1, 0, [Dimension('Who', text)]); "
        "context.metrics.add_error('Odd', text); raise PredictionException(text + 'end', 400)"
    )
    assert do(server.http, code).status_code == 400
    with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:  # httpx would escape the quote
        connection.request("GET", '/ping?a="b')
        connection.getresponse()
    names = ("measures/model_metrics.log", "logs/mms_log.log", "logs/access_log.log")
    metrics, general, access = (server.folder / name for name in names)
    wait_for(lambda: "Odd." in metrics.read_text() and '"GET /ping?a=%22b HTTP/1.1"' in access.read_text())
    wait_for(lambda: "Forged.Count:1\\x1bend" in general.read_text())
    counter, error = (
        line.split(" - ", 1)[1].split("|") for line in metrics.read_text().splitlines() if "Forged" in line
    )
    assert (len(counter), counter[0].count(":"), counter[1].count(","), len(error)) == (3, 1, 2, 3)
    assert not [line for line in general.read_text().splitlines() if line.startswith("2030")]


def test_a_log_that_nobody_reads_holds_up_no_request(shell):
    (logs := shell.folder / "logs").mkdir()
    os.mkfifo(logs / "mms_log.log")
    with open(os.open(logs / "mms_log.log", os.O_RDONLY | os.O_NONBLOCK)):
        shell.serve("--foreground", "--model-store", "store", "--models", "probe")
        assert {do(shell.http, "print('x' * 100_000); result = [1]").status_code for _ in range(20)} == {200}


@pytest.mark.slow
def test_a_keystore_and_a_unix_socket(shell):
    issued = (authority := trustme.CA()).issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    certificate = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
    lock = serialization.BestAvailableEncryption(b"changeit")
    (shell.folder / "keys.p12").write_bytes(pkcs12.serialize_key_and_certificates(b"a", key, certificate, None, lock))
    url = shell.url.replace("http", "https")
    shell.configure(f"inference_address={url}\nmanagement_address=unix:{shell.folder}/s\nkeystore=keys.p12")
    server = shell.serve("--foreground")
    authority.configure_trust(trust := ssl.create_default_context())
    assert httpx.get(f"{url}/ping", verify=trust, trust_env=False).json() == {"status": "Healthy"}
    with httpx.Client(transport=httpx.HTTPTransport(uds=f"{shell.folder}/s")) as management:
        assert management.get("http://localhost/models").json() == {"models": []}
    shell.run("--stop")
    assert server.process.wait(60) == 0
    assert not list(shell.folder.glob("*.pem"))


@pytest.mark.slow
def test_the_flags_of_0_4(shell):
    write_folder(shell.folder / "adder", old_archive("left"))
    (shell.folder / "mine.py").write_text(old_archive()["adder.py"].replace('"sum"', '"total"'))
    flags = ["--port", shell.http.base_url.port, "--service", "mine.py", "--log-rotation-time", "1 S"]
    server = shell.serve("--models", "sum=adder", *flags, "--metrics-write-to", "csv", command="mxnet-model-server")

    def has_rotated():
        assert shell.http.post("/sum/predict", data={"left": "[1, 2]"}).json()["prediction"]["total"] == 3
        return list(shell.folder.glob("mms_app.log.*"))

    wait_for(has_rotated)
    shell.run("--stop", command="mxnet-model-server")
    assert server.process.wait(60) == 0
    logged = "".join(file.read_text() for file in shell.folder.glob("mms_app.log*")).count(" - adding\n")
    assert (shell.folder / "metrics/mms_requests.csv").read_text().endswith(f"Z,{logged}\n")
    assert not (shell.folder / "logs").exists()


@pytest.mark.slow
def test_0_4_sends_metrics_to_cloudwatch_and_logs_at_its_level(shell, request):
    (moto := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    request.addfinalizer(moto.stop)
    endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    write_folder(shell.folder / "adder", old_archive("left"))
    flags = ["--port", shell.http.base_url.port, "--metrics-write-to", "cloudwatch", "--log-file", "a.log"]
    flags += ["--log-level", "WARNING", "--start", "--models", "sum=adder"]
    shell.run(*flags, command="mxnet-model-server", env={"AWS_ENDPOINT_URL": endpoint})
    assert shell.http.post("/sum/predict", data={"left": "[1]"}).status_code == 200
    assert shell.http.post("/sum/predict", data={"left": "['a']"}).status_code == 500
    shell.run("--stop")
    listed = boto3.client("cloudwatch", endpoint_url=endpoint).list_metrics(Namespace="mxnet-model-server")
    assert {"PredictTotal", "Predict5XX", "LatencyOverall"} <= {each["MetricName"] for each in listed["Metrics"]}
    log = (shell.folder / "a.log").read_text()
    assert "TypeError" in log
    assert "[INFO ]" not in log


@pytest.mark.slow
def test_0_4_warns_at_the_start_if_cloudwatch_has_no_region(shell):
    write_folder(shell.folder / "adder", old_archive("left"))
    flags = ["--port", shell.http.base_url.port, "--metrics-write-to", "cloudwatch", "--models", "sum=adder"]
    env = {"AWS_REGION": None, "AWS_DEFAULT_REGION": None, "AWS_CONFIG_FILE": os.devnull}
    env |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "EMBERLET_METRICS_INTERVAL_SECONDS": "3600"}
    server = shell.serve(*flags, command="mxnet-model-server", env=env)
    wait_for(lambda: "CloudWatch has no region" in server.stdout)


@pytest.mark.slow
def test_gen_api(shell):
    write_folder(shell.folder / "adder", old_archive("left"))
    said = shell.run("--models", "sum=adder", "--gen-api", "go", command="mxnet-model-server")
    assert "openapi-generator-cli generate -i build/openapi.json -g go -o build\n" in said
    validate(document := json.loads((shell.folder / "build/openapi.json").read_text()))
    assert "/sum/predict" in document["paths"]
    again = ("--models", "other=adder", "--gen-api", "go")
    shell.run(*again, command="mxnet-model-server")
    (file := shell.folder / "build/openapi.json").write_text(edited := file.read_text().replace("/other/", "/mine/"))
    assert "left alone" in shell.run(*again, command="mxnet-model-server", status=1)
    assert file.read_text() == edited
