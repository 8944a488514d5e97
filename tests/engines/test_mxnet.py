"""MXNet checkpoints and Gluon handlers, against what MXNet's own Module API answers, and their conversion to ONNX."""

import json
import shutil

import numpy as np
import pytest
from fastapi.testclient import TestClient

import emberlet as library
from support.elsewhere import ask
from support.models import write_folder
from support.mxnet_models import make_checkpoints
from support.tools import emberlet, environment

pytestmark = pytest.mark.slow

CHECKPOINTS = ["vision", "two_heads", "words", "one_row", "per_pixel", "per_step"]

GLUON = """
import mxnet as mx

class Dense:
    def load(self, context):
        self.block = mx.gluon.nn.Dense(1)
        self.block.load_parameters(str(context.model_dir / "dense.params"))
        self.block.hybridize()

    def predict(self, rows):
        return self.block(mx.nd.array(rows))

    def postprocess(self, outputs):
        return outputs.asnumpy()
"""

# Each call into libmxnet passes its status to check_call. This notes the threads that do, from before the import.
WATCHED_SERVER = """
import os, sys, threading

def note(frame, event, argument):
    if frame.f_code.co_name == "check_call":
        with open(os.environ["CALLERS"], "a") as file:
            print(threading.current_thread().name, file=file)

sys.settrace(note)
threading.settrace(note)
from emberlet.cli import main
sys.exit(main())
"""

# The operator cannot end until `predict` has returned, so only a wait after that can see it done.
LAZY = """
import threading
import mxnet as mx

returned, done = threading.Event(), threading.Event()

class Late(mx.operator.CustomOp):
    def forward(self, *_, **__):
        returned.wait()
        done.wait(0.3)
        done.set()

@mx.operator.register("late")
class LateProperties(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Late()

class Lazy:
    def predict(self, x):
        result = mx.nd.Custom(mx.nd.array(x), op_type="late")
        returned.set()
        return result

    def postprocess(self, result):
        return done.is_set()
"""


def signature(*inputs):
    return json.dumps({"inputs": [{"data_name": name, "data_shape": shape} for name, shape in inputs]})


FAULTS = {  # files to replace in a copy of two_heads, and what the error then says
    "no_signature": ({"signature.json": None}, 'Write this, with the real shapes (0 is any size): {"inputs": [{"da'),
    "no_symbol": ({"net-symbol.json": None}, "net-0000.params has no net-symbol.json beside it"),
    "bad_symbol": ({"net-symbol.json": "{"}, "MXNet cannot read net-symbol.json"),
    "bad_weights": ({"net-0000.params": "not weights"}, "MXNet cannot read net-0000.params"),
    "bad_shape": ({"signature.json": signature(("left", "3"))}, "must be a list of sizes, not '3'"),
    "wrong_name": ({"signature.json": signature(("x", [0, 3]))}, "has the input 'x', but the graph's are 'left'"),
    "input_left_out": ({"signature.json": signature(("left", [0, 3]))}, "the graph needs 'right', which neither"),
    "wrong_size": ({"signature.json": signature(("left", [0, 4]), ("right", [0, 2]))}, "do not fit the checkpoint"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module", autouse=True)
def answers(models):
    return make_checkpoints(environment("mxnet") / "python", models)


@pytest.fixture(scope="module")
def replies(models, answers):
    """By the Python's version, and then by the model."""
    cases = {name: (models / name, [inputs for inputs, _ in answers[name]]) for name in CHECKPOINTS}
    cases["gluon"] = write_folder(models / "gluon", {"handler.py": GLUON}), [[[1, 2], [3, 4]]]
    cases["sizes"] = models / "vision", [np.ones(shape).tolist() for shape in ((2, 3, 5, 9), (1, 3, 2, 2), (3, 4, 4))]
    cases["gpu"] = models / "one_row", [], {"device": "cuda"}
    for name, (files, _) in FAULTS.items():
        cases[name] = shutil.copytree(models / "two_heads", models / name), []
        for file, text in files.items():
            (models / name / file).unlink() if text is None else (models / name / file).write_text(text)
    return {
        version: ask(environment(name) / "python", cases)
        for version, name in (("3.11", "mxnet"), ("3.12", "mxnet3.12"))
    }


def assert_same(reply, expected):
    assert list(reply) == list(expected)
    for name in expected:
        np.testing.assert_allclose(np.array(reply[name]), np.array(expected[name]), atol=1e-5, strict=True)


@pytest.mark.parametrize("version", ["3.11", "3.12"])
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_answers_as_mxnet_does_at_any_batch_size(replies, answers, version, name):
    for reply, (_, expected) in zip(replies[version][name], answers[name], strict=True):
        assert_same(reply.body, expected)


@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_a_gluon_block_works_in_a_handler(replies, version):
    assert replies[version]["gluon"][0].body == [[6], [14]]


def test_free_axes_take_any_size_that_the_graph_can(replies):
    wide, too_small, one_row = replies["3.11"]["sizes"]
    assert np.shape(wide.body) == (2, 5)
    assert too_small.status == 400
    assert "('data' [1, 3, 2, 2])" in too_small.body["message"]
    assert "kernel size exceed input" in too_small.body["message"]
    assert np.shape(one_row.body) == (5,)


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_checkpoint_is_refused_with_the_cause(replies, name):
    assert FAULTS[name][1] in replies["3.11"][name]


def test_a_required_gpu_is_never_swapped_for_the_cpu(replies):
    assert "cannot run on cuda:0: this MXNet is built for the CPU" in replies["3.11"]["gpu"]


def test_every_call_is_on_one_thread_from_the_import_on(serve, models, answers, tmp_path):
    program, callers = tmp_path / "watched.py", tmp_path / "callers"
    program.write_text(WATCHED_SERVER)
    python = environment("mxnet3.12") / "python"
    server = serve(models / "two_heads", prefix=[python], program=program, env={"CALLERS": str(callers)})
    while_loading = len(callers.read_text().split())
    for inputs, expected in answers["two_heads"] * 2:
        assert_same(server.http.post("/invocations", json=inputs).json(), expected)
    assert "chance" in server.http.get("/openapi.json").text
    threads = callers.read_text().split()
    assert len(threads) > while_loading > 0
    assert set(threads) == {"emberlet-two_heads-0"}


def test_lazy_evaluation_ends_within_inference(serve, folder):
    lazy_engine = {"MXNET_ENGINE_TYPE": "ThreadedEnginePerDevice"}
    server = serve(folder({"handler.py": LAZY}), program=environment("mxnet") / "emberlet", env=lazy_engine)
    assert server.http.post("/invocations", json=[1]).json() is True


def test_further_workers_of_a_gluon_handler_are_processes(serve, folder):
    handler = "import os, mxnet\nclass Model:\n def predict(self, x): return os.getpid()"
    server = serve(folder({"handler.py": handler}), "--workers", 2, program=environment("mxnet") / "emberlet")
    assert server.http.post("/invocations", json=1).json() != server.process.pid


def test_other_handlers_pay_nothing_for_the_shim(folder):
    handler = """
    import os, sys
    class Handler:
        def predict(self, x):
            return [name for name in (*sys.modules, *os.environ) if name.lower().startswith("mxnet")]
    """
    program = environment("mxnet") / "emberlet"
    assert (
        json.loads(emberlet("predict", folder({"handler.py": handler}), "-", input="1", program=program).stdout) == []
    )


def test_without_mxnet_the_error_says_what_to_install(models):
    assert "pip install mxnet==1.9.1" in emberlet("predict", models / "vision", "-", input="1", status=1).stderr


def convert(model, tmp_path, *flags, status=0):
    """With the Emberlet that has no MXNet."""
    done = emberlet("pack", model, "--to", "onnx", "--format", "dir", "-o", tmp_path / "out", *flags, status=status)
    assert (tmp_path / "out").exists() == (status == 0)
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["two_heads", "one_row"])
def test_a_converted_checkpoint_answers_the_same_requests(models, answers, tmp_path, name):
    assert "ONNX matches MXNet on 3 random batches" in convert(models / name, tmp_path)
    client = TestClient(library.create_app(tmp_path / "out", metrics_write_to="none"))
    for inputs, expected in answers[name]:
        assert_same(client.post("/invocations", json=inputs).json(), expected)


def test_conversion_keeps_a_plain_handler_and_leaves_nothing_of_mxnet(models, answers, tmp_path):
    inputs, expected = answers["vision"][1]
    files = {
        "handler.py": "class Best:\n    def postprocess(self, outputs):\n        return outputs.max(axis=1)",
        "train.py": "import mxnet",
        "emberlet.toml": 'model = "my-net-v2-0012.params"\nrequirements = ["mxnet"]\n[[samples]]\ninput = "a.json"',
        "requirements.txt": "mxnet==1.9.1  # retired\n",
        "a.json": json.dumps(inputs),
    }
    source = write_folder(shutil.copytree(models / "vision", tmp_path / "vision"), files)
    before = {file: file.read_bytes() for file in source.iterdir()}
    assert "and 1 sample" in convert(source, tmp_path, "--no-verify")
    assert {file: file.read_bytes() for file in source.iterdir()} == before
    packed = tmp_path / "out"
    assert not list(packed.glob("my-net*"))
    assert "mxnet" not in (packed / "emberlet.toml").read_text() + (packed / "requirements.txt").read_text()
    reply = emberlet("predict", packed, packed / "a.json").stdout
    np.testing.assert_allclose(json.loads(reply), np.max(expected["softmax"], axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("exported_wrongly", "on a random batch of 1, 'y' is off by"), ("no_exporter", "op type gammaln")],
)
def test_conversion_refuses_what_would_differ(models, tmp_path, name, cause):
    assert cause in convert(models / name, tmp_path, status=1)


def test_conversion_refuses_a_difference_that_only_a_sample_shows(models, tmp_path):
    (sample := tmp_path / "padded.json").write_text("[[3, 7, -1, -1, -1]]")  # the first word to MXNet, the last to ONNX
    assert "on the sample padded.json, $[0][0] is" in convert(models / "words", tmp_path, "--sample", sample, status=1)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"handler.py": GLUON}, "handler.py imports MXNet"),
        (
            {
                "handler.py": "from lib import steps\nclass H:\n    def preprocess(self, x): ...",
                "lib/steps.py": "from .arrays import wrap",
                "lib/arrays.py": "def wrap(x):\n    from mxnet import nd",
            },
            "lib/arrays.py imports MXNet",
        ),
        ({"handler.py": "class H:\n    def predict(self, x): ..."}, "may do its own predicting"),
    ],
)
def test_conversion_refuses_code_that_it_cannot_carry_over(models, tmp_path, files, cause):
    source = write_folder(shutil.copytree(models / "one_row", tmp_path / "source"), files)
    assert cause in convert(source, tmp_path, status=1)
