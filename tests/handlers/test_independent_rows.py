"""Rows share a run, or are split between runs, only where that cannot change an answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from emberlet.engines.onnx.engine import OnnxEngine
from support.models import DOUBLE
from support.runs import watch_runs
from support.tasks import embedder, embedding, image_file, text_graph

THREE = "[batch]\nmax_size = 3\nmax_delay_ms = 30000\n"
CONSTANTS = """<int64 first = {0}, int64[1] rows = {0}, int64[1] columns = {1}, float[2] ones = {1, 1},
    float[2] zeros = {0, 0}, float[2] means = {2, 3}, float[2] variances = {4, 5}, float tiny = {0.00001}>"""
INT8 = "q, scale, zero = DynamicQuantizeLinear({}) {} = DequantizeLinear(q, scale, zero)"


def graph(steps, output="float[n, 2] y", input="float[n, 2] x"):
    return f"g ({input}) => ({output}) {CONSTANTS} {{ {steps} }}"


MIXERS = {
    "softmax": graph("y = Softmax<axis = 0>(x)"),
    "batch norm": graph("y, mean, variance = BatchNormalization<training_mode = 1>(x, ones, zeros, means, variances)"),
    "cumulative sum": graph("y = CumSum(x, first)"),
    "maximum": graph("top = ReduceMax(x, rows) y = Max(x, top)"),
    "a trace of the mean": graph("mean = ReduceMean(x, rows) trace = Mul(mean, tiny) y = Add(x, trace)"),
    "number of rows": graph("shape = Shape(x) size = Cast<to = 1>(shape) y = Add(x, size)"),
    "dynamic int8": graph(INT8.format("x", "y")),
    "int8, label only": graph(INT8.format("x", "z") + " y = ArgMax<axis = 1>(z)", "int64[n, 1] y"),
    "integers": graph("top = ReduceMax(x, rows) y = Sub(top, x)", "int64[n, 2] y", "int64[n, 2] x"),
}


@pytest.fixture
def runs(monkeypatch):
    return watch_runs(monkeypatch)


def together(http, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(lambda body: http.post("/invocations", json=body), bodies))
    assert all(reply.is_success for reply in replies), [reply.text for reply in replies]
    return [reply.json() for reply in replies]


@pytest.mark.parametrize("name", MIXERS)
def test_a_graph_that_mixes_rows_runs_callers_apart_however_alike_the_first_are(client, caplog, runs, name):
    bodies = [[[1, 2]], [[300, -40]], [[5, 6]]]
    plain = client({"model.onnx": MIXERS[name]})
    alone = [plain.post("/invocations", json=body).json() for body in bodies]
    with client({"model.onnx": MIXERS[name], "emberlet.toml": THREE + "allowed_sizes = [3]"}) as http:
        together(http, [[[0, 0]]] * 3)
        assert together(http, bodies) == alone
    assert set(runs) == {(1, 2)}
    assert caplog.text.count("do not share runs") == 1


def test_the_graph_behind_a_handler_is_tried_too(client):
    source = "class Model:\n def preprocess(self, n: int): return [[n, n]]"
    with client({"model.onnx": MIXERS["cumulative sum"], "handler.py": source, "emberlet.toml": THREE}) as http:
        assert together(http, [1, 2, 3]) == [[[1, 1]], [[2, 2]], [[3, 3]]]


@pytest.mark.parametrize(("reduction", "answers", "sizes"), [("Max", [-1, -2, -4], [1, 2]), ("Sum", [-1, -5, -9], [3])])
def test_rows_are_padded_only_where_that_changes_nothing(client, runs, reduction, answers, sizes):
    model = graph(f"y = Reduce{reduction}<keepdims = 0>(x, columns)", "float[n] y", "float[n, t] x")
    with client({"model.onnx": model, "emberlet.toml": THREE + "pad_value = 0"}) as http:
        together(http, [[1], [2, 3], [4, 5]])
        runs.clear()
        assert together(http, [[-1], [-2, -3], [-4, -5]]) == answers
    assert sorted(rows for rows, _ in runs) == sizes


def test_a_load_runs_no_trial(client, monkeypatch):
    count, run = [], OnnxEngine.run
    monkeypatch.setattr(OnnxEngine, "run", lambda *arguments: count.append(1) or run(*arguments))
    config = '[batch]\nallowed_sizes = [4]\n[[samples]]\ninput = "a.json"'
    client({"model.onnx": DOUBLE, "emberlet.toml": config, "a.json": "[1, 2, 3]"})
    assert len(count) == 1


@pytest.mark.parametrize("shape", ["n, t", "4, t"])
def test_a_texts_vector_does_not_depend_on_the_scale_of_other_texts(client, caplog, shape):
    files = embedder(
        graph=text_graph("float[n, 4] sentence_embedding", INT8.format("total", "sentence_embedding"), shape)
    )
    texts = ["good film", "not not", "bad plot"]
    http = client(files)
    assert http.post("/invocations", json=texts).json() == [http.post("/invocations", json=t).json() for t in texts]
    assert caplog.text.count("do not share runs") == 1


def test_a_tasks_pad_value_is_tried_as_well(client):
    model = text_graph("float[n, 4] y", "y = ReduceMean<keepdims = 0>(tokens, one)")
    texts = ["good", "very good film"]
    reply = client(embedder("[batch]\npad_value = 0", model)).post("/invocations", json=texts)
    assert_allclose(reply.json(), list(map(embedding, texts)), atol=1e-6)


@pytest.mark.parametrize(("steps", "size"), [("y = Identity(means)", 2), ("y = Softmax<axis = 0>(means)", 1)])
def test_images_share_a_run_only_if_they_are_independent(client, runs, steps, size):
    model = f"""g (float[n, 3, 8, 8] x) => (float[n, 3] y) <int64[2] axes = {{2, 3}}> {{
        means = ReduceMean<keepdims = 0>(x, axes) {steps} }}"""
    config = 'task = "image-classification"\n[image]\nscale = 1\n[classification]\nactivation = "none"'
    files = [("image", image_file(np.zeros((8, 8, 3), np.uint8)))] * 2
    assert client({"model.onnx": model, "emberlet.toml": config}).post("/invocations", files=files).is_success
    assert runs[-1][0] == size


def wide(last_step="y = Identity(sums)", more_inputs=""):
    """Each row's two numbers become 4,096 on the way."""
    constants = "int64[2] times = {1, 2048}, int64[1] columns = {1}, int64 first = {0}"
    steps = f"many = Tile(x, times) sums = ReduceMax(many, columns) {last_step}"
    return f"g (float[n, 2] x{more_inputs}) => (float[n, 1] y) <{constants}> {{ {steps} }}"


MANY = [[number, 0] for number in range(5000)]


@pytest.mark.parametrize("settings", [{}, {"max_batch_size": 32}])
def test_many_rows_run_in_slices(client, runs, settings):
    reply = client({"model.onnx": wide()}, max_queue_mb=16, **settings).post("/invocations", json=MANY)
    assert reply.json() == [[number] for number in range(5000)]
    assert max(rows for rows, _ in runs) < 2500


def test_an_input_without_rows_goes_to_every_slice(client, runs):
    http = client({"model.onnx": wide("y = Mul(sums, k)", ", float k")}, max_queue_mb=16)
    assert http.post("/invocations", json={"x": MANY, "k": 2}).json() == {"y": [[2 * n] for n in range(5000)]}
    assert max(rows for rows, _ in runs) < 2500


def test_a_graph_that_mixes_rows_is_never_sliced(client):
    reply = client({"model.onnx": wide("y = CumSum(sums, first)")}, max_queue_mb=16).post("/invocations", json=MANY)
    assert reply.json() == [[number * (number + 1) // 2] for number in range(5000)]


def test_outputs_that_would_pass_the_budget_are_refused_before_they_are_made(client, runs):
    model = "g (float[n, 2] x) => (float[n, 4096] y) <int64[2] times = {1, 2048}> { y = Tile(x, times) }"
    http = client({"model.onnx": model}, max_queue_mb=16)
    reply = http.post("/invocations", json=MANY)
    assert (reply.status_code, "--max-queue-mb" in reply.text) == (413, True)
    assert max(rows for rows, _ in runs) < 5000
    assert http.post("/invocations", json=MANY[:500]).status_code == 413  # as text
    assert http.post("/invocations", json=MANY[:500], headers={"accept": "application/x-npy"}).status_code == 200
