"""`emberlet check`, on models that each break one rule. Only lower bounds on time are asserted."""

import json
import os
import shutil
import socket
import subprocess
from dataclasses import replace
from textwrap import dedent, indent

import onnx
import pytest
import yaml

from emberlet.aws_lambda.loading import INIT_SECONDS
from emberlet.model.config import Overrides
from emberlet_packager import targets
from emberlet_packager.check import compatibility
from emberlet_packager.check.emulator import Response, Span
from emberlet_packager.check.evaluate import evaluate
from emberlet_packager.check.measure import Measurements, SampleRun
from emberlet_packager.check.model import check_model
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.sandbox import State, why_no_sandbox
from emberlet_packager.samples import environment
from emberlet_packager.stage import stage_model
from support.images import write_wheel
from support.models import DOUBLE
from support.tools import EMBERLET, ROOT, SAMPLE_MODELS, emberlet, missing

pytestmark = pytest.mark.slow

NO_SANDBOX = {"PATH": os.path.dirname(EMBERLET)}


@pytest.fixture(autouse=True, scope="module")
def sandbox():
    if obstacle := why_no_sandbox():
        missing(obstacle)


@pytest.fixture
def model(folder):
    """A handler from the bodies of its two steps, with a sample for each of `inputs`."""

    def write(predict="return value", load="pass", inputs=(1,), files=None):
        steps = {"load(self, context)": load, "predict(self, value, context)": predict}
        methods = "".join(f"    def {head}:\n{indent(dedent(body), ' ' * 8)}\n" for head, body in steps.items())
        samples = {f"{number}.json": json.dumps(value) for number, value in enumerate(inputs)}
        config = "".join(f'[[samples]]\ninput = "{name}"\n' for name in samples)
        handler = f"import os, time\nclass Handler:\n{methods}"
        return folder({"handler.py": handler, "emberlet.toml": config, **samples, **(files or {})})

    return write


def check(model, target, *flags, status=0, env=None):
    target = ["sagemaker", "--sagemaker-mode", target] if target in targets.SAGEMAKER_MODES else [target]
    report = json.loads(emberlet("check", model, "--target", *target, *flags, "--json", status=status, env=env).stdout)
    assert report["failed"] == bool(status)
    assert all(finding["fix"] for finding in report["findings"])
    return report


def codes(report):
    return [(finding["level"], finding["code"]) for finding in report["findings"]]


def the_failure(report, code):
    """Its message and fix."""
    assert codes(report) == [("failure", code)], report["findings"]
    return "{message} {fix}".format(**report["findings"][0])


def test_a_good_model_passes_on_lambda_with_every_figure():
    prices = ("--price-per-gb-second", "0.01", "--price-per-million-requests", "7")
    report = check(SAMPLE_MODELS / "digit_images", "lambda", "--memory-mb", "512", *prices)
    [sample] = report["samples"]
    assert (report["findings"], sample["outcome"]) == ([], "matches")
    assert {"start", "imports", "load"} <= report["start_up"]["phases_ms"].keys()
    assert report["start_up"]["estimated_ms"] > report["start_up"]["measured_ms"]
    assert 40 < report["peak_memory_mb"] < 400
    assert report["memory_mb"] == 512
    assert sample["request_bytes"] > (SAMPLE_MODELS / "digit_images/samples/seven.png").stat().st_size * 4 / 3
    assert sample["estimated_ms"] >= sample["cpu_ms"] * 1769 / 512 - 0.05 > 0
    billed_ms = (report["cost_per_million_usd"] - 7) / 0.01 / 0.5 / 1000
    assert billed_ms == pytest.approx(round(billed_ms))
    assert 0 <= round(billed_ms) - sample["estimated_ms"] < 1


def test_the_text_report_goes_to_stdout():
    done = emberlet("check", SAMPLE_MODELS / "digits", "--target", "sagemaker")
    assert done.stdout.startswith("digits on SageMaker real-time\n")
    for words in ("(limit 480 s)", "warm-up", "suggested size 1024 MB", "seven.json: matches", "of 6.3 MB", "Passed."):
        assert words in done.stdout
    assert "Running as SageMaker" in done.stderr


@pytest.mark.parametrize(
    ("target", "place", "is_root", "arguments"),
    [
        ("lambda", "/opt/emberlet/models/m", False, []),
        ("serverless", "/opt/ml/model", False, ["serve"]),
        ("fargate", "/opt/emberlet/models/m", True, []),
    ],
)
def test_the_model_is_started_as_the_target_would(model, target, place, is_root, arguments):
    expected = [place, is_root, arguments, "a=b", None]
    folder = model(
        "import sys\n"
        "return [str(context.model_dir), not os.getuid(), sys.argv[1:], *map(os.getenv, ('GIVEN', 'PRIVATE'))]",
        files={"emberlet.toml": '[[samples]]\ninput = "0.json"\nexpect = "a.json"', "a.json": json.dumps(expected)},
    )
    report = check(folder, target, "--env", "GIVEN=a=b", env={"PRIVATE": "the user's"})
    assert (report["findings"], report["samples"][0]["outcome"]) == ([], "matches")
    assert report["suggested_memory_mb"] in targets.RULES[target].memory_sizes_mb


def test_writing_beside_its_files(model):
    folder = model(load="(context.model_dir / 'cache.bin').write_bytes(b'')")
    words = the_failure(check(folder, "lambda", status=1), "read-only")
    assert "cache.bin" in words
    assert "handler.py, line 4" in words
    assert "tempfile.gettempdir()" in words
    assert "/opt/ml/model/cache.bin" in the_failure(check(folder, "real-time", status=1), "read-only")
    assert check(folder, "fargate")["findings"] == []
    assert not (folder / "cache.bin").exists()


def test_a_multiprocessing_lock(model):
    folder = model(load="import multiprocessing\nself.lock = multiprocessing.Lock()")
    assert "threading.Lock" in the_failure(check(folder, "lambda", status=1), "shared-memory")


def test_a_slow_load_warns_and_fails_once_the_first_call_cannot_wait(model):
    folder = model(load="time.sleep(float(os.environ['SECONDS']))")
    command = [EMBERLET, "check", folder, "--target", "lambda", "--json", "--env"]
    with subprocess.Popen([*command, "SECONDS=99", "--timeout-seconds", "1"], stdout=subprocess.PIPE) as hopeless:
        report = check(folder, "lambda", "--env", "SECONDS=9")
        assert "timeout of 1 s" in the_failure(json.load(hopeless.stdout), "slow-start")
    assert hopeless.returncode == 1
    assert codes(report) == [("warning", "slow-start")]
    assert "The first caller of each new instance waits about" in report["findings"][0]["message"]
    assert report["start_up"]["phases_ms"]["load"] >= 9000
    assert report["samples"][0]["outcome"] == "answered"


def test_payloads_that_are_too_large(model):
    folder = model("return 'x' * value", inputs=(7_000_000, 5_500_000, "x" * 7_000_000))
    report = check(folder, "lambda", status=1)
    assert codes(report) == [("failure", "reply-size"), ("warning", "reply-size"), ("failure", "request-size")]
    assert "6,291,456" in report["findings"][0]["message"]
    assert [sample["outcome"] for sample in report["samples"]] == ["failed", "answered", "failed"]


def test_the_sagemaker_mode_picks_the_limits(model):
    folder = model("return 'x' * 4_500_000")
    assert "at most 4,000,000" in the_failure(check(folder, "serverless", status=1), "reply-size")
    assert check(folder, "asynchronous")["samples"][0]["reply_bytes"] >= 4_500_000


@pytest.mark.parametrize("target", ["lambda", "multi-model"])  # the second loads it in a worker process
def test_a_requirement_that_is_installed_here_but_not_listed(model, target):
    words = the_failure(check(model(load="import sklearn"), target, status=1), "missing-requirement")
    assert "--requirement scikit-learn" in words


def wheel(folder, python):
    return f"gizmo @ {write_wheel(folder, 'gizmo', '1.0', {'gizmo.py': ''}, f'Requires-Python: {python}').as_uri()}"


def test_a_listed_requirement_is_there_and_must_fit_the_images_python(model, tmp_path):
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    caches = {"XDG_CACHE_HOME": str(tmp_path), "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or f"{user_cache}/uv"}
    folder = model(load="import gizmo")
    report = check(folder, "multi-model", "--requirement", wheel(tmp_path, ">=3.11"), env=caches)
    assert (report["findings"], report["samples"][0]["outcome"]) == ([], "answered")

    (tmp_path / "new").mkdir()
    report = check(folder, "lambda", "--requirement", wheel(tmp_path / "new", ">=3.99"), env=caches, status=1)
    assert "Python 3.12" in the_failure(report, "too-new")


@pytest.mark.parametrize(("ir_version", "opset", "given"), [(99, 19, "model.onnx"), (9, 99, ".")])
def test_a_graph_too_new_for_onnxruntime(model, ir_version, opset, given):
    """Emberlet opens the bare file, and the handler opens the folder's."""
    folder = model(load="import onnxruntime\nonnxruntime.InferenceSession(context.model_dir / 'model.onnx')")
    graph = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> {DOUBLE}')
    onnx.save(graph, folder / "model.onnx")
    assert "Export the model with an opset" in the_failure(check(folder / given, "lambda", status=1), "too-new")


def test_code_too_new_for_the_images_python(model, tmp_path, monkeypatch):
    older = replace(compatibility.DEFAULT_BASE, python=compatibility.Python("python3", (3, 10, 0), ()))
    monkeypatch.setattr(compatibility, "DEFAULT_BASE", older)
    folder = model(load="try: pass\nexcept* OSError: pass", files={"template.py": "{% never Python %}"})
    [finding] = compatibility.findings(stage_model(str(folder), tmp_path / "staged", Overrides(), verify=False))
    assert finding.code == "too-new"
    assert "handler.py is too new for the image's Python 3.10" in finding.message


RULE_BREAKER = """
import getpass, multiprocessing, socket, tempfile
if value == "temp":
    with tempfile.TemporaryDirectory() as folder:
        open(folder + "/file", "w").close()
elif value == "beside":
    open(context.model_dir / "file", "w")
elif value == "root":
    os.mkdir("/emberlet-check-test")
elif value == "lock":
    multiprocessing.Lock()
elif value == "user":
    getpass.getuser()
elif value == "connect":
    socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
return value
"""


@pytest.mark.parametrize("env", [{}, NO_SANDBOX], ids=["sandbox", "no sandbox"])
def test_each_of_lambdas_rules_holds(model, env):
    folder = model(RULE_BREAKER, inputs=("temp", "beside", "root", "lock", "user", "connect"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        report = check(folder, "lambda", "--env", f"PORT={server.getsockname()[1]}", status=1, env=env)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    failures = [code for level, code in codes(report) if level == "failure"]
    assert failures == ["read-only", "read-only", "shared-memory", "unknown-user", "network"]
    assert report["samples"][0]["outcome"] == "answered"
    assert "Read-only file system: '/emberlet-check-test'" in report["findings"][-4]["message"]
    notices = [finding["message"] for finding in report["findings"] if finding["code"] == "not-enforced"]
    assert len(notices) == bool(env)
    for notice in notices:
        assert "bubblewrap is not installed" in notice
        assert "not for native code" in notice


def test_a_server_has_a_network_and_a_refusing_sandbox_is_reported(model, tmp_path):
    folder = model(RULE_BREAKER, inputs=("connect", "lock"))
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = ("--env", f"PORT={server.getsockname()[1]}")
        assert check(folder, "real-time", *port)["findings"] == []
        report = check(folder, "multi-model", *port, env={"PATH": str(tmp_path)})
    assert codes(report) == [("warning", "not-enforced")]
    assert "No permissions to create new namespace" in report["findings"][0]["message"]


def test_a_file_outside_the_models_folder_is_out_of_reach(model, tmp_path):
    (tmp_path / "words.txt").touch()
    report = check(model(load=f"open({str(tmp_path / 'words.txt')!r})"), "fargate", status=1)
    assert "context.model_dir" in the_failure(report, "missing-file")


def test_a_user_who_is_not_root_gets_the_sandbox(model):
    if os.geteuid():
        pytest.skip("every other test shows it")
    # Another user could not read this Python, so the caller keeps its files but loses root's name and powers.
    as_user = [shutil.which("bwrap"), "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]
    command = [*as_user, "--dev-bind", "/", "/", EMBERLET, "check", model(RULE_BREAKER, inputs=("lock",))]
    done = subprocess.run([*command, "--target", "lambda", "--json"], capture_output=True, check=False)
    assert codes(json.loads(done.stdout)) == [("failure", "shared-memory")]


def test_an_error_that_the_handler_got_over_is_not_blamed(model):
    folder = model("try: import sklearn\nexcept ImportError: open('/absent')  # Read-only file system")
    assert "'/absent' (at handler.py, line 7)" in the_failure(check(folder, "lambda", status=1), "missing-file")


def test_a_wrong_answer(folder):
    config = '[[samples]]\ninput = "in.csv"\nexpect = "out.json"'
    files = {"model.onnx": DOUBLE, "emberlet.toml": config, "in.csv": "1,2,3", "out.json": "[[2, 4, 7]]"}
    report = check(folder(files), "lambda", status=1)
    assert "$[0][2] is 6.0, not 7" in the_failure(report, "wrong-answer")


def test_no_sample_is_said(folder):
    report = check(folder({"model.onnx": DOUBLE}), "lambda")
    assert codes(report) == [("warning", "no-sample")]
    assert report["start_up"]
    assert report["cost_per_million_usd"] is None


def test_memory_counts_worker_processes_and_passing_peaks(model):
    folder = model(load="len(b'x' * (300 << 20))")
    report = check(folder, "lambda", "--memory-mb", "256", "--env", "EMBERLET_ISOLATION=process", status=1)
    assert ("failure", "memory") in codes(report)
    assert 300 < report["peak_memory_mb"] < 500


@pytest.mark.parametrize("target", ["lambda", "fargate"])
def test_a_crash_and_a_call_that_times_out(model, target):
    folder = model(
        "if value == 'slow': time.sleep(60)\nif value == 'die': print('bye'); os._exit(7)\nreturn value",
        inputs=("fine", "die" if target == "fargate" else "slow"),
    )
    report = check(folder, target, "--timeout-seconds", "2", "--env", "EMBERLET_API_KEYS=key", status=1)
    words = the_failure(report, "error" if target == "fargate" else "timeout")
    assert "1.json" in words
    assert target == "lambda" or "exited with status 7. Its last output:\nbye" in words
    assert report["samples"][0]["outcome"] == "answered"


def test_a_call_that_blocks_ping_and_an_untidy_stop(model):
    folder = model(
        "import ctypes\nself.calls += 1\nif self.calls == 2: ctypes.PyDLL(None).sleep(4)\nreturn value",
        load="import atexit\natexit.register(os._exit, 3)\nself.calls = 0",
    )
    report = check(folder, "real-time", status=1)
    assert codes(report) == [("failure", "health-check"), ("warning", "shutdown")]
    assert "no answer within 2 s" in report["findings"][0]["message"]


def test_variables_that_the_target_refuses(model):
    report = check(model(), "lambda", "--env", "AWS_REGION=x", "--env", f"LONG={'x' * 5000}", status=1)
    assert codes(report) == [("failure", "environment")] * 2
    report = check(model(), "real-time", "--env", "EMBERLET_API_KEYS=key", "--env", "EMBERLET_PORT=80", status=1)
    assert codes(report) == [("failure", "environment")] * 2


def test_without_awslambdaric_a_stand_in_feeds_the_handler(tmp_path, monkeypatch):
    packages = {name: found for name, found in environment.runtime_packages().items() if name != "awslambdaric"}
    monkeypatch.setattr(environment, "runtime_packages", lambda: packages)
    staged = stage_model(str(SAMPLE_MODELS / "digits"), tmp_path / "staged", Overrides(), verify=False)
    report = check_model(staged, CheckOptions(target="lambda"), tmp_path)
    assert [finding.code for finding in report.findings] == ["not-enforced"]
    assert (report.failed, report.samples[0].outcome) == (False, "matches")


def test_filling_tmp(model, tmp_path, monkeypatch):
    monkeypatch.setitem(targets.RULES, "lambda", replace(targets.RULES["lambda"], temp_bytes=1 << 20))
    folder = model(load="open('/tmp/big', 'wb').write(bytes(2 << 20))")
    staged = stage_model(str(folder), tmp_path / "staged", Overrides(), verify=False)
    report = check_model(staged, CheckOptions(target="lambda"), tmp_path)
    assert [finding.code for finding in report.findings] == ["temp-size"]


def evaluated(start=(0.3, 0.3), call=(0.001, 0.001), peak_mb=100, target="lambda", **options):
    """The report for a run with these (seconds, CPU seconds)."""
    response = Response(200, "application/json", b"1", 1, Span(*call))
    sample = type("Sample", (), {"expect": None})
    run = SampleRun("sample", "model", sample, None, 1, response, [response.span])
    measured = Measurements(Span(*start), runs=[run], first_call=response.span, usage=State(None, 0, peak_mb << 20, 0))
    measured.has_loaded = measured.has_samples = True
    return evaluate("model", measured, CheckOptions(target=target, **options), [])


def test_only_cpu_time_is_stretched_by_a_small_share():
    report = evaluated(call=(0.5, 0.1), memory_mb=1769 // 4)
    assert report.samples[0].estimated_ms == pytest.approx(0.4 * 1000 + 0.1 * 4000, abs=1)
    assert report.cost_per_million_usd == pytest.approx(0.801 * 442 / 1024 * 16.6667 + 0.2, abs=0.001)
    assert evaluated(call=(0.5, 0.1), memory_mb=10240).samples[0].estimated_ms == 500
    assert evaluated(call=(0.5, 1.0), memory_mb=1769).samples[0].estimated_ms == 1000  # two threads, on one CPU


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"start": (1, 1), "memory_mb": 128}, [("warning", "slow-start")]),
        ({"start": (3, 3), "memory_mb": 128}, [("failure", "slow-start")]),
        ({"start": (3, 3), "memory_mb": 128, "timeout_seconds": 60}, [("warning", "slow-start")]),
        ({"start": (12, 1), "timeout_seconds": 12}, [("failure", "slow-start")]),  # init never ended, so it reruns
        ({"call": (3, 3), "memory_mb": 128}, [("failure", "timeout")]),
        ({"peak_mb": 120, "memory_mb": 128}, [("warning", "memory")]),
        ({"peak_mb": 11000}, [("failure", "memory")]),
        ({"peak_mb": 7000, "target": "sagemaker", "sagemaker_mode": "serverless"}, [("failure", "memory")]),
    ],
)
def test_estimates_are_held_against_the_limits(figures, expected):
    assert [(finding.level, finding.code) for finding in evaluated(**figures).findings] == expected


@pytest.mark.parametrize(
    ("figures", "suggested"),
    [
        ({}, 1024),
        ({"start": (6, 6)}, 1769),
        ({"start": (6, 0.3)}, 1024),
        ({"peak_mb": 2000}, 3008),
        ({"peak_mb": 2000, "target": "sagemaker", "sagemaker_mode": "serverless"}, 3072),
        ({"target": "fargate"}, 2048),
        ({"peak_mb": 24000, "target": "fargate"}, 32768),
    ],
)
def test_the_suggested_size(figures, suggested):
    assert evaluated(**figures).suggested_memory_mb == suggested


def test_the_limits_are_those_of_the_handler_and_the_templates():
    def parameters(target):
        return yaml.load((ROOT / f"sam/{target}.yaml").read_text(), yaml.BaseLoader)["Parameters"]

    assert targets.INIT_HANDOVER_SECONDS == INIT_SECONDS
    assert int(parameters("fargate")["HealthGraceSeconds"]["Default"]) == targets.RULES["fargate"].start_seconds
    for target in ("lambda", "fargate"):
        timeout, rules = parameters(target)["TimeoutSeconds"], targets.RULES[target]
        assert (int(timeout["Default"]), int(timeout["MaxValue"])) == (
            rules.timeout_seconds,
            rules.most_timeout_seconds,
        )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--target lambda", "give a MODEL, or --image"),
        ("m --target lambda --image x", "not both"),
        ("--target lambda --image x --requirement y", "cannot add to a built image"),
        ("--target lambda --image ./absent.tar", "the image ./absent.tar is not a file"),
        ("m --target lambda --memory-mb 64", "from 128 to 10240, not 64"),
        ("m --target sagemaker --sagemaker-mode serverless --memory-mb 1500", "a multiple of 1024"),
        ("m --target sagemaker --timeout-seconds 61", "from 1 to 60"),
        ("m --target lambda --timeout-seconds nan", "from 1 to 900"),
        ("m --target lambda --sagemaker-mode serverless", "is for --target sagemaker"),
        ("m --target fargate --price-per-gb-second 1", "for --target lambda"),
        ("m --target lambda --price-per-gb-second -1", "0 or more"),
        ("m --target lambda --env NAME", "NAME=VALUE"),
    ],
)
def test_bad_usage(arguments, words):
    done = emberlet("check", *arguments.split(), status=2)
    assert words in done.stderr
    assert not done.stdout
