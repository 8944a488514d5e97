"""Each sink against its real reader, and what happens when one is stuck."""

import csv
import fcntl
import gzip
import json
import os
import re
import socket
import threading
import time
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from moto.server import ThreadedMotoServer
from prometheus_client.parser import text_string_to_metric_families

from emberlet.core.machine import Machine
from emberlet.core.messages import Measurement, Reply
from emberlet.metrics.recorder import Recorder
from emberlet.settings import read_settings
from support import emf
from support.models import DOUBLE
from support.servers import wait_for
from support.tools import free_port

INVERSE = """
class Model:
    def predict(self, n: int, context):
        context.metrics.count("ItemsSeen", 2)
        context.metrics.record("Lookup", 250, "Milliseconds")
        return 1 / n
"""
OFTEN = ("--metrics-interval-seconds", 0.1)
CSV_TOPICS = {"cpu", "memory", "disk", "errors", "requests"}
CSV_TOPICS |= {"preprocess_latency", "inference_latency", "overall_latency"}


def predict(server, *bodies):
    return [server.http.post("/invocations", json=body).status_code for body in bodies]


def warnings(process):
    return [line["message"] for line in process.logs() if line["level"] == "WARNING" and "status" not in line]


def logged_requests(process):
    return sum(map(int, re.findall(r"m: requests (\d+)", process.stderr)))


def recorder_for(*sinks):
    return Recorder(read_settings({"metrics_write_to": sinks}), Machine())


def scraped(text):
    """A lookup of samples, as the official parser reads them."""
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    assert all(family.type != "unknown" and family.documentation for family in families)
    samples = [sample for family in families for sample in family.samples]
    found = {(sample.name, frozenset(sample.labels.items())): sample.value for sample in samples}
    assert len(found) == len(samples)
    return lambda name, **labels: found.get((f"emberlet_{name}", frozenset(labels.items())))


class Endpoint:
    """Stands in for CloudWatch where moto cannot: it keeps each call, and answers only while its gate is open."""

    def __init__(self, port=0):
        self.calls, self.gate = calls, gate = [], threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                calls.append(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
                gate.wait()
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server.server_port}"}
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def metrics(self, name, dimensions=1):
        """By default, those of the service as a whole."""
        sent = [each for call in self.calls for each in json.loads(call)["MetricData"] if each["MetricName"] == name]
        return [each for each in sent if dimensions in (None, len(each["Dimensions"]))]

    def total(self, name):
        pairs = (pair for each in self.metrics(name) for pair in zip(each["Values"], each["Counts"], strict=True))
        return sum(value * count for value, count in pairs)


@pytest.fixture
def endpoint():
    made = []
    yield lambda port=0: made.append(Endpoint(port)) or made[-1]
    for each in made:
        each.gate.set()
        each.server.shutdown()
        each.server.server_close()


@pytest.fixture
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def csv_values(folder):
    found = {}
    for file in (folder / "metrics").iterdir():
        rows = list(csv.reader(file.read_text().splitlines()))
        assert all(time.strptime(moment, "%Y-%m-%d %H:%M:%SZ") for moment, _ in rows)
        found[file.name.removeprefix("mms_").removesuffix(".csv")] = [float(value) for _, value in rows]
    return found


def test_csv_has_one_row_an_interval_that_agrees_with_emf(serve, folder, tmp_path):
    # It records enough values to be passed on early, which must not end the interval.
    source = f"""{INVERSE}
    def postprocess(self, answer, context):
        import os
        os.chdir(context.model_dir)
        for value in range(30_000):
            context.metrics.record("Many", value)
        return answer
"""
    server = serve(folder({"handler.py": source}), "--metrics-write-to", "csv,emf", cwd=tmp_path)
    assert predict(server, 1, 1) == [200, 200]
    wait_for(lambda: "Many" in server.stdout)
    assert predict(server, 1, 0, "x") == [200, 500, 400]
    found = server.stop().metrics()

    rows = csv_values(tmp_path)
    assert rows.keys() == CSV_TOPICS
    assert (rows["requests"], rows["errors"]) == ([5], [2])
    names = {f"{step.lower()}_latency": f"Latency{step}" for step in ("Preprocess", "Inference", "Overall")}
    for topic, name in (names | {part.lower(): f"{part}Utilization" for part in ("CPU", "Memory", "Disk")}).items():
        values = emf.values(found, name)
        assert rows[topic] == [pytest.approx(sum(values) / len(values), abs=0.001)]


@pytest.mark.slow
def test_csv_outlives_a_full_disk_and_skips_idle_intervals(serve, folder, tmp_path):
    (tmp_path / "metrics").mkdir()
    (full := tmp_path / "metrics/mms_cpu.csv").symlink_to("/dev/full")
    server = serve(folder({"handler.py": INVERSE}), "--metrics-write-to", "csv,emf", *OFTEN, cwd=tmp_path)
    wait_for(lambda: len(emf.values(server.metrics(), "CPUUtilization")) >= 4)
    assert server.ping() == 200
    full.unlink()
    wait_for(lambda: len(csv_values(tmp_path).get("cpu", ())) >= 2)
    assert predict(server, 1) == [200]
    server.stop()
    assert (csv_values(tmp_path)["requests"], csv_values(tmp_path)["errors"]) == ([1], [0])
    [warning] = warnings(server)
    assert "csv" in warning
    assert "No space left" in warning


@pytest.mark.slow
def test_cloudwatch_on_moto(serve, folder, moto_url):
    flags = ["--metrics-write-to", "cloudwatch,emf", "--metrics-namespace", "Team", "--metrics-host-dimension"]
    env = {"AWS_ENDPOINT_URL": moto_url, "AWS_DEFAULT_REGION": None, "AWS_REGION": "us-east-1"}  # as on SageMaker
    server = serve(folder({"handler.py": INVERSE}), *flags, *OFTEN, env=env)
    cloudwatch = boto3.client("cloudwatch", endpoint_url=moto_url)

    def statistics(name, **dimensions):
        points = cloudwatch.get_metric_statistics(
            Namespace="Team",
            MetricName=name,
            Dimensions=[{"Name": key, "Value": value} for key, value in dimensions.items()],
            StartTime=time.time() - 600,
            EndTime=time.time() + 600,
            Period=1200,
            Statistics=["Sum", "SampleCount"],
        )["Datapoints"]
        return points and (points[0]["Sum"], points[0]["SampleCount"], points[0]["Unit"])

    host = socket.gethostname()
    predict(server, *[1] * 20, 0, "x")
    wait_for(lambda: statistics("MemoryUsed", host=host))
    latencies = emf.values(server.stop().metrics(), "LatencyOverall")
    totals = {"PredictTotal": 22, "Predict4XX": 1, "Predict5XX": 1}
    # `service` alone is left out, since moto would add up every set that has it.
    for dimensions in ({"service": "emberlet", "model": "m"}, {"host": host, "model": "m"}):
        assert {name: statistics(name, **dimensions)[0] for name in totals} == totals
    assert statistics("LatencyOverall", host=host, model="m") == (pytest.approx(sum(latencies)), 22, "Milliseconds")
    assert (warnings(server), logged_requests(server)) == ([], 0)


@pytest.mark.parametrize("multi_model", [False, True])
def test_a_multi_model_endpoint_bills_no_metric_for_each_model(endpoint, monkeypatch, capfd, multi_model):
    (cloudwatch := endpoint()).gate.set()
    monkeypatch.setenv("AWS_ENDPOINT_URL", cloudwatch.env["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL", str(multi_model))
    recorder = Recorder(read_settings({"metrics_write_to": "cloudwatch,emf"}), Machine())
    for model in ("0a1b", "2c3d"):
        recorder.record_prediction(model, Reply(), 0.001)
    recorder.close()
    sets = [["service"]] if multi_model else [["service"], ["service", "model"]]
    documents = [each for each in emf.documents(capfd.readouterr().out) if "PredictTotal" in each]
    assert [(each["model"], emf.directive(each)["Dimensions"]) for each in documents] == [
        ("0a1b", sets),
        ("2c3d", sets),
    ]
    sent = [[each["Name"] for each in metric["Dimensions"]] for metric in cloudwatch.metrics("PredictTotal", None)]
    assert (sent, cloudwatch.total("PredictTotal")) == (sets + sets[1:], 2)


def test_where_emf_reaches_cloudwatch_nothing_is_counted_twice(endpoint, monkeypatch, caplog):
    (cloudwatch := endpoint()).gate.set()
    monkeypatch.setenv("AWS_ENDPOINT_URL", cloudwatch.env["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_EXECUTION_ENV", "AWS_ECS_FARGATE")
    recorder = Recorder(read_settings({"metrics_write_to": "cloudwatch,emf"}), Machine())
    recorder.record_prediction("m", Reply(), 0.001)
    recorder.close()
    assert (cloudwatch.calls, "counted twice" in caplog.text) == ([], True)


@pytest.mark.slow
def test_nothing_is_imported_beside_a_slow_load_and_its_metrics_follow_it(serve, folder, endpoint, gate):
    source = f"""
        import os, sys, time
        while os.path.exists({str(gate)!r}):
            time.sleep(0.01)
        seen = sorted({{"boto3", "aws_embedded_metrics", "fastapi"}} & sys.modules.keys())
        class Model:
            def predict(self, x): return seen
    """
    (cloudwatch := endpoint()).gate.set()
    env = cloudwatch.env | {"AWS_EMF_AGENT_ENDPOINT": f"udp://127.0.0.1:{free_port()}"}
    sinks = ("--metrics-write-to", "cloudwatch,agent,emf", *OFTEN)
    server = serve(folder({"handler.py": source}), *sinks, env=env, wait=False)
    wait_for(lambda: len(server.metrics()) > 3 and server.ping())
    assert server.http.get("/favicon.ico").status_code == 503
    gate.open()
    assert server.wait_ready().http.post("/invocations", json=1).json() == []
    wait_for(lambda: cloudwatch.total("PingTotal"))


@pytest.mark.slow
def test_cloudwatch_calls_keep_to_the_limits(serve, folder, endpoint):
    source = """
        class Model:
            def predict(self, context):
                for name in range(1100):
                    context.metrics.count(f"Short{name}")
                for value in [*range(52_000), 7, 7]:
                    context.metrics.record("Spread", value / 7e30)
    """
    (cloudwatch := endpoint()).gate.set()
    server = serve(folder({"handler.py": source}), "--metrics-write-to", "cloudwatch", *OFTEN, env=cloudwatch.env)
    assert server.http.post("/invocations").status_code == 200
    wait_for(lambda: any(b"Short1099" in call for call in cloudwatch.calls))
    server.stop()
    assert max(map(len, cloudwatch.calls)) < 1_000_000 < sum(map(len, cloudwatch.calls))
    assert max(len(json.loads(call)["MetricData"]) for call in cloudwatch.calls) <= 1000
    spread = cloudwatch.metrics("Spread")
    assert max(len(each["Values"]) for each in spread) == 150
    counts = [pair for each in spread for pair in zip(each["Values"], each["Counts"], strict=True)]
    assert counts == [(value / 7e30, 3 if value == 7 else 1) for value in range(52_000)]


@pytest.mark.slow
def test_cloudwatch_warns_once_and_uses_the_log_until_it_can_connect(serve, folder, endpoint):
    port = free_port()
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    server = serve(folder({"handler.py": INVERSE}), "--metrics-write-to", "cloudwatch", *OFTEN, env=env)
    for requests in (1, 2):
        assert predict(server, 1) == [200]
        wait_for(lambda: logged_requests(server) == requests)  # noqa: B023
    (cloudwatch := endpoint(port)).gate.set()
    wait_for(lambda: "reaching CloudWatch again" in server.stderr)
    predict(server, 1)
    server.stop()
    assert (logged_requests(server), cloudwatch.total("PredictTotal")) == (2, 1)
    [warning] = warnings(server)
    assert "Could not connect" in warning


@pytest.mark.slow
def test_a_hanging_sink_holds_up_neither_requests_nor_other_sinks_nor_the_exit(serve, folder, endpoint):
    cloudwatch = endpoint()
    flags = ["--metrics-write-to", "cloudwatch,emf"]
    server = serve(folder({"handler.py": INVERSE}), *flags, *OFTEN, env=cloudwatch.env)
    wait_for(lambda: cloudwatch.calls)
    assert predict(server, 1, 1, 1) == [200] * 3
    wait_for(lambda: emf.total(server.metrics(), "PredictTotal") == 3)
    # Had anything waited for the call to time out, that would have been the warning.
    [warning] = warnings(server.stop())
    assert "cloudwatch did not finish" in warning


def test_a_stuck_sink_has_bounded_values_and_exact_counts(endpoint, monkeypatch, caplog):
    cloudwatch = endpoint()
    monkeypatch.setenv("AWS_ENDPOINT_URL", cloudwatch.env["AWS_ENDPOINT_URL"])
    recorder = Recorder(read_settings({"metrics_write_to": "cloudwatch", "metrics_interval_seconds": 1e-6}), Machine())
    recorder.flush()
    wait_for(lambda: cloudwatch.calls)
    for _ in range(100):
        recorder.record_prediction("m", Reply(), 0.001)
        recorder.record_custom("m", [Measurement("One", 1, "None", False)] * 10_000)
        recorder.flush()
    cloudwatch.gate.set()
    recorder.close()
    assert (cloudwatch.total("PredictTotal"), cloudwatch.total("One")) == (100, 500_000)
    assert caplog.text.count("too far behind") == 1


@pytest.mark.slow
def test_an_agent_that_is_down_draws_one_warning(serve, folder):
    env = {"AWS_EMF_AGENT_ENDPOINT": f"tcp://127.0.0.1:{free_port()}"}
    server = serve(folder({"handler.py": INVERSE}), "--metrics-write-to", "agent,log", *OFTEN, env=env)
    wait_for(lambda: warnings(server))
    assert predict(server, 1) == [200]
    assert logged_requests(server.stop()) == 1
    [trouble] = (line["message"] for line in server.logs() if line["level"] != "INFO")
    assert "agent failed" in trouble


@pytest.fixture
def piped(serve, folder, tmp_path):
    """A server whose stdout is a small pipe that only the test reads, and whose handler prints."""
    source = "class Model:\n def predict(self, size: int): print('x' * size)"
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
        os.set_blocking(reader.fileno(), True)
        redirect = ["sh", "-c", 'exec "$@" > "$0"', pipe]
        yield serve(folder({"handler.py": source}), "--metrics-write-to", "emf,log", *OFTEN, prefix=redirect), reader


@pytest.mark.slow
def test_a_blocked_stdout_holds_up_neither_prints_nor_logs_nor_the_exit(piped):
    server, _ = piped
    assert predict(server, *[1 << 20] * 12, "x") == [200] * 12 + [400]
    wait_for(lambda: logged_requests(server) == 13)
    [warning] = warnings(server.stop())
    assert "stdout is being dropped" in warning


def test_a_late_reader_of_stdout_gets_every_line_whole(piped):
    server, reader = piped
    sizes = range(10_000, 10_020)
    assert predict(server, *sizes) == [200] * 20
    server.process.terminate()
    text = reader.read()
    assert [len(line) for line in text.splitlines() if line.startswith("x")] == list(sizes)
    assert emf.total(emf.documents(text), "PredictTotal") == 20


def test_a_closed_stdout_fails_no_request(piped):
    server, reader = piped
    reader.close()
    assert predict(server, 1, 1) == [200, 200]
    [warning] = warnings(server.stop())
    assert "Broken pipe" in warning


@pytest.mark.slow
def test_on_lambda_emf_is_written_in_time_and_the_network_holds_no_reply(function, folder, endpoint):
    cloudwatch = endpoint()
    settings = {"EMBERLET_METRICS_WRITE_TO": "cloudwatch,emf", "EMBERLET_METRICS_INTERVAL_SECONDS": "0.001"}
    lambda_ = function(folder({"model.onnx": DOUBLE}), **settings, **cloudwatch.env)
    for calls in (1, 2, 3):
        assert lambda_.invoke([1, 2, 3]) == [2, 4, 6]
        assert emf.total(lambda_.metrics(), "PredictTotal") == calls
        wait_for(lambda: cloudwatch.calls)
    assert (len(cloudwatch.calls), warnings(lambda_)) == (1, [])
    cloudwatch.gate.set()
    wait_for(lambda: cloudwatch.total("PredictTotal") == 3)


def test_the_cold_path_imports_no_sink_that_it_does_not_use(function, folder, endpoint):
    source = "import sys\nclass Model:\n def predict(self): return list(sys.modules)"
    lambda_ = function(folder({"handler.py": source}), EMBERLET_METRICS_WRITE_TO="cloudwatch", **endpoint().env)
    lambda_.invoke({})
    modules = set(lambda_.invoke({}))
    assert "emberlet.metrics.cloudwatch" in modules
    assert not modules & {"boto3", *(f"emberlet.metrics.{name}" for name in ("agent", "csv_files", "prometheus"))}


@pytest.mark.parametrize("sink", ["none", "emf"])
def test_prometheus_is_cumulative_and_current(serve, folder, sink):
    server = serve(folder({"handler.py": INVERSE}), "--metrics-write-to", sink)
    for rounds in (1, 2):
        predict(server, 1, 1, 1, 0, "x")
        server.http.post("/predictions/made-up", json=1)
        server.ping()
        reply = server.http.get("/metrics")
        assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
        value = scraped(reply.text)
        outcomes = ("success", "client_error", "server_error")
        assert [value("predictions_total", model="m", outcome=each) / rounds for each in outcomes] == [3, 1, 1]
        assert value("predictions_total", outcome="client_error") == value("pings_total") == rounds
        assert value("prediction_duration_seconds_bucket", model="m", le="+Inf") == 5 * rounds
        assert value("step_duration_seconds_count", model="m", step="inference") == 3 * rounds
        assert value("handler_items_seen_total", model="m") == 8 * rounds
        assert value("handler_lookup_seconds_sum", model="m") == rounds
        assert value("model_load_duration_seconds_count", model="m") == value("cold_starts_total") == 1
        assert all(0 < value(f"{part}_utilization_ratio") <= 1 for part in ("memory", "disk"))
        assert value("memory_used_bytes") > 10 << 20
        assert value("cpu_seconds_total") > 0
        assert "made-up" not in reply.text
    assert server.stdout == ""  # a scrape neither hurries the sinks nor takes from them
    assert emf.total(server.stop().metrics(), "PredictTotal") == (12 if sink == "emf" else 0)


def test_prometheus_buckets_and_awkward_names():
    recorder, model = recorder_for("none"), 'a"b\\c\nd'
    for seconds in (0.001, 0.001001, 61):
        recorder.record_prediction(model, Reply(), seconds)
    counters = [Measurement(name, 1, "Count", True) for name in ("cache hits", "CacheHits", "cache-hits_total", "9/x")]
    units = {"GPULoad": "Percent", "GPULoad_ratio_sum": "None", "Read": "Kilobytes/Second", "CacheHits": "Count"}
    recorder.record_custom(model, counters + [Measurement(name, 50, unit, False) for name, unit in units.items()])
    value = scraped(recorder.prometheus_text().decode())

    buckets = {"0.0005": 0, "0.001": 1, "0.0025": 2, "60": 2, "+Inf": 3}
    assert {bound: value("prediction_duration_seconds_bucket", model=model, le=bound) for bound in buckets} == buckets
    assert value("prediction_duration_seconds_sum", model=model) == pytest.approx(61.002001)
    expected = {"cache_hits_total": 3, "9_x_total": 1, "gpu_load_ratio_sum": 0.5, "gpu_load_ratio_sum_value_sum": 50}
    expected |= {"read_bytes_per_second_sum": 51_200, "cache_hits_value_count": 1}
    assert {name: value(f"handler_{name}", model=model) for name in expected} == expected


def test_a_forgotten_model_leaves_prometheus_but_not_the_sinks(capsys):
    recorder = recorder_for("emf")
    recorder.record_prediction("m", Reply(), 0.001)
    recorder.forget("m")
    recorder.record_prediction("m", Reply(), 0.001)  # it was still in flight
    assert b'model="m"' not in recorder.prometheus_text()
    recorder.record_load("m", 1)
    recorder.record_prediction("m", Reply(), 0.001)
    assert scraped(recorder.prometheus_text().decode())("predictions_total", model="m", outcome="success") == 1
    recorder.close()
    assert emf.total(emf.documents(capsys.readouterr().out), "PredictTotal", model="m") == 3


@pytest.mark.slow
def test_memory_stays_flat_as_models_come_and_go(capfd):
    recorder = recorder_for("emf")

    def held_after(numbers):
        for name in map("model-{}".format, numbers):
            recorder.record_load(name, 1)
            recorder.record_prediction(name, Reply(), 0.001)
            recorder.forget(name)
            recorder.record_prediction(name, Reply(), 0.001)
            recorder.flush()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held_after(range(500)), held_after(range(500, 2500))
    finally:
        tracemalloc.stop()
    recorder.close()
    assert emf.total(emf.documents(capfd.readouterr().out), "PredictTotal") == 5000
    assert after - before < 100_000
