"""`emberlet serving-submit`, as it is typed."""

import ctypes
import mmap
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from emberlet.cli import main
from emberlet.compat.angel.command import read_options
from emberlet.compat.angel.tuning import batching_flags
from emberlet.settings import Settings
from support.angel_serving import Submitted, config_text, dense, failure
from support.models import COUNTER, DOUBLE, identity, scaled, write_folder, write_graph
from support.servers import wait_for

METRICS = "/monitoring/prometheus/metrics"
PORTS = ["--port", "1", "--rest_api_port", "2"]
# Each row is told how many were run with it, and how wide they were.
BAD_SAMPLE = {"m.onnx": DOUBLE, "emberlet.toml": '[[samples]]\ninput = "bad.json"', "bad.json": "[1]"}


@pytest.fixture
def submit(start):
    return lambda *arguments, **options: start(Submitted, *arguments, **options).wait_ready()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("submit")
    write_folder(root, {f"{name}/m.onnx": DOUBLE for name in ("counted/0", "counted/6", "rolling/1")})
    write_folder(root, {"counter/2/m.onnx": COUNTER, "counter/3/m.onnx": COUNTER})
    every = "model_version_policy { all {} }"
    models = {name: (root / name, "onnx", every) for name in ("counted", "counter")} | {
        "rolling": (root / "rolling", "onnx")
    }
    (root / "models").write_text(config_text(**models))
    (root / "monitoring").write_text('prometheus_config { enable: true, path: "/scrape" }')
    arguments = f"""--model_config_file {root}/models --model_name ignored --monitoring_config_file {root}/monitoring
        --metric_summary_wait_seconds 0.1 --count_distribution_bucket 0,60000,70000 --rest_api_timeout_in_ms:1500
        --saved_model_tags serve --max_num_load_retries 2 --load_retry_interval_micros -1
        --file_system_poll_wait_seconds 1 --enable_batching false"""
    server = Submitted(*arguments.split(), folder=root, env={"JAVA_OPTS": "-Xmx1g"})
    server.root = root
    try:
        yield server.wait_ready()
    finally:
        server.kill()


def summary_of(server, model, version, total):
    def entry():
        versions = server.http.get(METRICS).json().get("models", {}).get(model, {}).get("versions", {})
        return versions.get(str(version), {}).get("prediction_count_total") == str(total) and versions[str(version)]

    return wait_for(entry)


@pytest.mark.slow
def test_summaries(server):
    for path, row in (("", [1, 2, 3]), ("", [1]), ("/versions/0", [1, 2, 3])):
        server.http.post(f"/v1/models/counted{path}:predict", json={"instances": [row, row]})
    server.grpc.predict("counted", dense([1, 2, 3]))
    server.http.post("/predictions/made-up", json=[])
    latest, first = summary_of(server, "counted", 6, 3), summary_of(server, "counted", 0, 1)
    assert latest.pop("total_predict_time_ms") > 0
    assert latest == {
        "model_name": "counted",
        "model_version": 6,
        "prediction_count_total": "3",
        "prediction_count_success": "2",
        "prediction_count_failed": "1",
        "count_distribution1": "2",
    }
    assert first.keys().isdisjoint(("model_version", "prediction_count_failed"))
    assert "made-up" not in server.http.get(METRICS).text
    each = 'metric_name="PredictMetric", metric_version=\\d+, model_name="counted", model_version=6, is_success=false, '
    assert re.search(f"^{each}predict_time_ms=\\d+$", "\n".join(server.messages()), re.MULTILINE)
    summary = (
        'metric_name="PredictSummary", model_name="counted", model_version=6, prediction_count_total=3, '
        "prediction_count_success=2, prediction_count_failed=1, total_predict_time_ms=\\d+,\n"
        "count_distribution0=0, count_distribution1=2, count_distribution2=0, count_distribution3=0"
    )
    wait_for(lambda: any(re.fullmatch(summary, message) for message in server.messages()))


@pytest.mark.slow
def test_the_rest_timeout_is_for_rest_alone(server):
    over_grpc = server.grpc.predictions.Predict.future(server.grpc.request("counter", {"l": 2**60}), timeout=2.5)
    reply = server.http.post("/predictions/counter/2", json=2**60)
    assert (reply.status_code, "1.5 s (--rest_api_timeout_in_ms)" in reply.text) == (504, True)
    assert summary_of(server, "counter", 2, 1)["prediction_count_failed"] == "1"
    assert "rest_api" not in failure(over_grpc.result)


def test_the_rest_port_has_every_route_and_the_monitoring_path(server):
    for path in ("/ping", "/", "/metrics", "/v2/health/ready", "/v1/models/counted"):
        assert server.http.get(path).status_code == 200, path
    assert METRICS in server.http.get("/openapi.json").json()["paths"]
    assert any("counted" in str(family) for family in text_string_to_metric_families(server.http.get("/scrape").text))


@pytest.mark.slow
def test_versions_are_polled_and_retried(server):
    write_folder(server.root / "rolling", {"3/m.onnx": b"broken"})
    write_graph(server.root / "rolling/00000002/m.onnx", scaled(5))
    wait_for(lambda: server.grpc.versions("rolling") == [2])
    wait_for(lambda: sum(message.startswith("version 3") for message in server.messages("ERROR")) == 3)
    assert server.grpc.predict("rolling", dense([1, 1, 1]))[0].mv.s2list_map["y"].f == [5, 5, 5]


def test_what_has_no_effect_is_warned_of_once(server):
    ignored = [message.split()[0] for message in server.messages("WARNING") if "has no effect" in message]
    assert sorted(ignored) == ["--model_name", "--saved_model_tags", "JAVA_OPTS"]


def test_a_loaded_models_files_leave_the_page_cache(server):
    def is_cached(file):
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY) as pages:
            flags = ctypes.create_string_buffer(1)
            assert ctypes.CDLL(None).mincore(ctypes.byref(ctypes.c_char.from_buffer(pages)), 1, flags) == 0
        return flags.raw[0] & 1

    with (probe := server.root / "probe").open("wb", buffering=0) as stream:
        stream.write(b"x")
        os.fsync(stream)
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if is_cached(probe):
        pytest.skip("this file system keeps its files in memory")
    wait_for(lambda: not is_cached(server.root / "counted/6/m.onnx"))


def test_both_ports_keep_to_the_host(server):
    listening = {each.laddr for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"}
    assert {(ip.removeprefix("::ffff:"), port) for ip, port in listening} == {
        ("127.0.0.1", server.port),
        ("127.0.0.1", server.grpc_port),
    }


@pytest.mark.slow
def test_the_containers_variables(submit, folder):
    variables = {"MODEL_BASE_PATH": str(folder({"1/m.onnx": DOUBLE})), "MODEL_PLATFORM": "onnx"}
    server = submit(flags=False, env=variables | {"ENABLE_METRIC_SUMMARY": "false"})
    assert server.http.post("/v1/models/angel-model:predict", json={"instances": [[1, 2, 3]]}).json() == {
        "predictions": [[2, 4, 6]]
    }
    assert (server.grpc.versions("angel-model"), server.http.get(METRICS).json()) == ([1], {})
    assert "metric_name" not in server.stop().stderr


def test_the_containers_defaults_and_flags_over_variables():
    assert read_options([], {"MODEL_NAME": "lr"}) == {
        "port": 8500,
        "rest_api_port": 8501,
        "model_base_path": "/models",
        "model_name": "lr",
        "model_platform": "angel",
        "enable_metric_summary": True,
    }
    options = read_options(["--port=3", "--model_base_path", "/a"], {"PORT": "1", "REST_API_PORT": "2"})
    assert options == {"port": 3, "rest_api_port": 2, "model_base_path": "/a"}


def test_no_rest_port_no_warm_up_and_summaries_on_stdout(submit, folder):
    flags = "--model_platform onnx --enable_model_warmup false --metric_implementation syslog"
    server = submit(
        "--model_base_path", folder(BAD_SAMPLE), *flags.split(), "--count_distribution_bucket=9", rest_port=0
    )
    assert server.grpc.predict("default", dense([1, 2, 3]))[0].mv.s2list_map["y"].f == [2, 4, 6]
    connections = psutil.Process(server.process.pid).net_connections()
    assert {each.laddr.port for each in connections if each.status == "LISTEN"} == {server.grpc_port}
    lines = [line for line in server.stop().stdout.splitlines() if not line.startswith("{")]
    assert [re.match(r'metric_name="\w+"|count_distribution0', line)[0] for line in lines[:1] + lines[-2:]] == [
        *('metric_name="PredictMetric"', 'metric_name="PredictSummary"', "count_distribution0")
    ]
    assert "metric_name" not in server.stderr
    assert "so it stays 5,10,15" in server.stderr


def test_warm_up_is_on_unless_turned_off(start, folder):
    server = start(Submitted, "--model_base_path", folder(BAD_SAMPLE), "--model_platform", "onnx")
    assert server.process.wait(60) == 1
    assert "its warm-up on bad.json failed" in server.stderr


def test_the_batching_file_and_prometheus_at_angels_path(submit, folder):
    files = {
        "1/m.onnx": identity("float[n, w]"),
        "monitoring": "prometheus_config { enable: true }",
        "batching": """
            max_batch_size { value: 4 } allowed_batch_sizes: [2, 4] pad_variable_length_inputs: true
            batch_timeout_micros { value: 30000000 } num_batch_threads { value: 1 } max_enqueued_batches { value: 1 }
            thread_pool_name { value: "pool" }""",
    }
    root = folder(files)
    flags = f"--batching_parameters_file {root}/batching --monitoring_config_file {root}/monitoring"
    server = submit("--model_base_path", root, "--model_platform", "onnx", *flags.split())
    with ThreadPoolExecutor(4) as pool:
        # The four fill a batch by their number. By their rows they make two, and the second is made up to 4.
        asked = [[dense([1] * width)] * rows for width, rows in ((5, 1), (2, 2), (5, 2), (5, 2))]
        answers = list(pool.map(lambda instances: server.grpc.predict("default", *instances), asked))
    assert [len(answer) for answer in answers] == [1, 2, 2, 2]
    assert [len(answer[-1].mv.s2list_map["y"].f) for answer in answers] == [5, 2, 5, 5]
    flags = batching_flags(f"{root}/batching", Settings())
    assert (flags["allowed_batch_sizes"], flags["batch_pad_value"]) == ((2, 4), 0)
    assert "thread_pool_name has no effect" in server.stderr
    assert list(text_string_to_metric_families(server.http.get(METRICS).text))
    assert server.http.get(METRICS, headers={"accept": "application/json"}).headers["content-type"].endswith("json")


def test_a_port_that_is_taken(start, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = "--model_base_path", folder({"m.onnx": DOUBLE}), "--model_platform", "onnx", "--port", port
        server = start(Submitted, *flags, flags=False)
        assert server.process.wait(60) == 1
    assert server.messages("ERROR")[0].startswith(f"cannot listen on 127.0.0.1:{port} for gRPC")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--port", "1"], "--rest_api_port is required"),
        (PORTS, "--model_base_path or --model_config_file is required"),
        ([*PORTS, "--model_base_pat", "x"], "did you mean '--model_base_path'?"),
        ([*PORTS, "--enable_batching"], "--enable_batching: expected one argument"),
        ([*PORTS, "--enable_batching", "maybe"], "--enable_batching must be true or false, not 'maybe'"),
        ([*PORTS, "--metric_implementation", "file"], "must be one of logger, syslog"),
        (["--port", "http"], "--port must be a whole number from 1 to 65535"),
    ],
)
def test_a_bad_command_line_exits_1(arguments, words, capsys, monkeypatch):
    for name in ("PORT", "REST_API_PORT", "MODEL_BASE_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert main(["serving-submit", *arguments]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "text", "words"),
    [
        ("batching_parameters_file", "max_batch_size { value: 4 } allowed_batch_sizes: 2", "must be max_batch_size"),
        ("monitoring_config_file", 'prometheus_config { enable: true path: "/ping" }', "/ping is another route's"),
    ],
)
def test_a_bad_file_exits_1(start, folder, flag, text, words):
    root = folder({"m.onnx": DOUBLE, "file": text})
    server = start(Submitted, "--model_base_path", root, "--model_platform", "onnx", f"--{flag}", root / "file")
    assert server.process.wait(60) == 1
    assert words in server.stderr
