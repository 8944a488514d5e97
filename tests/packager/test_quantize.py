"""`pack --quantize int8`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
from fastapi.testclient import TestClient

from emberlet import create_app
from support.models import DOUBLE
from support.runs import watch_runs
from support.tasks import embedder, text_graph
from support.tools import emberlet

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "first": RANDOM.normal(0, 0.1, (128, 256)),
    "second": RANDOM.normal(0, 0.02, (128, 256)),
    "bias": RANDOM.normal(size=128),
    "widen": RANDOM.normal(size=(4, 128)),
}
WEIGHTS = {name: values.astype(np.float32) for name, values in WEIGHTS.items()}
ROWS = RANDOM.normal(size=(3, 128)).round(3)
MLP = """g (float[n, 128] x) => (float[n, 128] y) {
    hidden = MatMul(x, first)
    y = Gemm<transB = 1>(hidden, second, bias)
}"""


def graph(text, opset=19):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in WEIGHTS.items() if name in text)
    return model.SerializeToString()


def mlp(folder, opset=19, toml=""):
    config = f'[[samples]]\ninput = "rows.json"\n{toml}'
    return folder({"model.onnx": graph(MLP, opset), "rows.json": json.dumps(ROWS.tolist()), "emberlet.toml": config})


def quantize(model, *flags, status=0):
    output = model.with_name("int8")
    done = emberlet(
        "pack", model, "--quantize", "int8", "--format", "dir", "-o", output, "--json", *flags, status=status
    )
    assert output.exists() == (status == 0)
    return done, output


@pytest.mark.parametrize("opset", [11, 13, 19])
def test_it_is_smaller_and_reports_its_true_error(folder, opset):
    model = mlp(folder, opset)
    done, output = quantize(model)
    answer = np.array(json.loads(emberlet("predict", output, model / "rows.json").stdout))
    exact = ROWS @ WEIGHTS["first"] @ WEIGHTS["second"].T + WEIGHTS["bias"]
    error = (abs(answer - exact) / np.maximum(1, np.maximum(abs(answer), abs(exact)))).max()
    assert 1e-4 < error < 0.05
    assert json.loads(done.stdout)["quantization_error"] == pytest.approx({"alone": error, "in_batches": error}, 1e-2)
    assert (output / "model.onnx.data").stat().st_size < (model / "model.onnx").stat().st_size / 3
    assert (model / "model.onnx").read_bytes() == graph(MLP, opset)


def test_a_row_is_untouched_by_its_neighbours_and_keeps_nan(folder):
    model = mlp(folder)
    (model / "emberlet.toml").write_text("allow_missing = true\n" + (model / "emberlet.toml").read_text())
    _, output = quantize(model)
    client = TestClient(create_app(output, metrics_write_to="none"))
    row, with_nan = ROWS[0].tolist(), [*ROWS[1, :64], None, *ROWS[1, 65:]]
    together = client.post("/invocations", json=[row, [1e6] * 128, with_nan, [0] * 128]).json()
    assert together[0] == client.post("/invocations", json=row).json()
    assert together[2] == [None] * 128
    assert together[3] == pytest.approx(WEIGHTS["bias"])


def test_callers_of_an_int8_graph_share_runs(folder, monkeypatch):
    _, output = quantize(mlp(folder))
    runs = watch_runs(monkeypatch)
    app = create_app(output, metrics_write_to="none", max_batch_size=2, max_batch_delay_ms=30000)
    with TestClient(app) as client, ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda row: client.post("/invocations", json=row).is_success, ROWS[:2].tolist()))
    assert runs[-1] == (2, 128)


def test_it_refuses_past_the_tolerance(folder):
    done, _ = quantize(mlp(folder), "--quantize-tolerance", "0.0001", status=1)
    assert "changes the answer to rows.json by more than 0.0001 (--quantize-tolerance): $[" in done.stderr


def test_the_archive_passes_its_own_samples_and_the_users_files_stay(folder, tmp_path):
    model = mlp(folder)
    emberlet("pack", model, "--record", "-o", tmp_path / "float.mar")
    before = {file: file.read_bytes() for file in model.iterdir() if file.is_file()}
    _, output = quantize(model)
    assert "compared and matching: 1" in emberlet("pack", output, "-o", tmp_path / "again.mar").stderr
    assert before == {file: file.read_bytes() for file in before}
    again = emberlet("pack", output, "--quantize", "int8", "-o", tmp_path / "twice.mar", status=1)
    assert "already quantized" in again.stderr


def test_an_int8_graph_gets_no_more_slack_in_the_trial_of_padding(folder):
    # The longest text of the run leaks into each answer, by less than int8 rounds.
    steps = """wide = MatMul(total, widen)
        exact = MatMul(wide, first)
        size = Shape<start = 1>(input_ids)
        length = Cast<to = 1>(size)
        scale = Constant<value = float {0.02}>()
        leak = Mul(length, scale)
        sentence_embedding = Add(exact, leak)"""
    files = embedder('[[samples]]\ninput = "a.txt"', graph(text_graph("float[n, 256] sentence_embedding", steps)))
    done, _ = quantize(folder(files | {"a.txt": "very good film"}))
    error = json.loads(done.stdout)["quantization_error"]
    assert error["in_batches"] == pytest.approx(error["alone"])


@pytest.mark.parametrize(
    ("files", "flags", "status", "words"),
    [
        ({"model.onnx": graph(MLP)}, [], 1, "there are none: add one with --sample"),
        ({"model.onnx": DOUBLE, "a.json": "[1,2,3]", "emberlet.toml": '[[samples]]\ninput="a.json"'}, [], 1, "nothing"),
        ({"handler.py": "class H:\n    def predict(self): pass"}, [], 1, "needs an ONNX file"),
        ({"model.onnx": DOUBLE}, ["--no-verify"], 2, "cannot go with --no-verify"),
        ({"model.onnx": DOUBLE}, ["--quantize-tolerance", "nan"], 2, "must be 0 or more"),
    ],
)
def test_what_cannot_be_quantized_says_why(folder, files, flags, status, words):
    assert words in quantize(folder(files), *flags, status=status)[0].stderr
