"""A gap that destroys the answer is refused by name. A model that handles gaps takes them."""

import json
from io import BytesIO

import joblib
import numpy as np
import pytest
from fastapi.testclient import TestClient

import emberlet
from support.models import DOUBLE
from support.tools import ROOT

WEIGHTS = (
    "<float[3, 2] w = {1, -1, -2, 2, 0.5, 1}, float zero = {0}, int64[2] picks = {1, 2}, float[3] only = {1, 0, 0}>"
)


def graph(steps, output="float[n, 2] y"):
    return f"g (float[n, 3] x) => ({output}) {WEIGHTS} {{ {steps} }}"


def message(reply):
    assert reply.status_code == 400, reply.text
    return reply.text


def test_a_null_pixel_is_named():
    digits = ROOT / "sample_models/digits"
    [row] = json.loads((digits / "samples/seven.json").read_text())
    http = TestClient(emberlet.create_app(digits, metrics_write_to="none"))
    reply = http.post("/invocations", json=[row, [*row[:5], None, *row[6:]]])
    assert "input 'pixels' at [1, 5] is missing" in message(reply)


def test_nan_is_refused_in_any_format_and_by_its_features_name(client):
    http = client({"model.onnx": DOUBLE, "emberlet.toml": 'features = ["a", "b", "c"]'})
    np.save(stream := BytesIO(), np.array([[1, np.nan, 3]]))
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, None, 3]}
    for reply in (
        http.post("/invocations", json={"a": 1, "b": None, "c": 3}),
        http.post("/invocations", content="[1, NaN, 3]"),
        http.post("/invocations", content=stream.getvalue(), headers={"content-type": "application/x-npy"}),
        http.post("/v2/models/m/infer", json={"inputs": [tensor]}),
    ):
        assert "feature 'b' (input 'x' at [0, 1]) is missing" in message(reply)


@pytest.mark.parametrize(
    "model",
    [
        graph("z = MatMul(x, w) y = ArgMax<axis = 1>(z)", "int64[n, 1] y"),
        graph("z = MatMul(x, w) y = Greater(z, zero)", "bool[n, 2] y"),
        graph("z = MatMul(x, w) y = Relu(z)"),
        graph("z = MatMul(x, w) y = ArgMax<axis = 1>(z)", "int64[1, 1] y").replace("[n, 3]", "[1, 3]"),
    ],
)
def test_a_gap_is_refused_though_the_graph_hides_the_nan(client, model):
    http = client({"model.onnx": model})
    assert "at [0, 1] is missing" in message(http.post("/invocations", json=[1, None, 3]))
    assert "at [0, 0] is missing" in message(http.post("/invocations", json=[None] * 3))


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (graph("gaps = IsNaN(x) z = Where(gaps, zero, x) y = MatMul(z, w)"), [-2.5, 7]),
        (graph("y = Gather<axis = 1>(x, picks)"), [2, 3]),
        (graph("z = Gather<axis = 1>(x, picks) y = ArgMax<axis = 1>(z)", "int64[n, 1] y"), [1]),
        (graph("z = Gather<axis = 1>(x, picks) below = Neg(z) y = Sqrt(below)"), [None, None]),
    ],
    ids=["imputes", "ignores the column", "ignores it for a label", "gives NaN for another reason"],
)
def test_a_gap_that_does_no_harm_is_taken(client, model, answer):
    assert client({"model.onnx": model}).post("/invocations", json=[None, 2, 3]).json() == answer


def test_the_gap_that_is_named_is_one_that_the_model_cannot_handle(client):
    http = client({"model.onnx": graph("y = Gather<axis = 1>(x, picks)")})
    assert "at [1, 2] is missing" in message(http.post("/invocations", json=[[None, 2, 3], [None, 2, None]]))


@pytest.mark.parametrize("exported", [False, True])
def test_a_tree_takes_gaps_and_a_linear_classifier_names_them(client, exported):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    def ask(estimator):
        rows = np.array([[0, 1], [1, 0], [2, 2], [3, 1]], np.float32)
        joblib.dump(estimator.fit(rows, [0, 0, 1, 1]), stream := BytesIO())
        files = {"model.onnx": to_onnx(estimator, rows).SerializeToString()} if exported else {}
        return client(files or {"model.joblib": stream.getvalue()}).post("/invocations", json=[[3, 1], [3, None]])

    assert next(iter(ask(DecisionTreeClassifier()).json().values())) == [1, 1]
    assert "at [1, 1] is missing" in message(ask(LogisticRegression()))  # exported, the NaN is in a sequence of maps
