"""Models with no code: the forms of request, and the conversion of values."""

import numpy as np
import onnxruntime
import pytest

from support.models import COUNTER, DOUBLE, PEOPLE, identity

MASKED = "g (float[n, t] x, float[n, t] mask) => (float[n, t] y) { y = Mul(x, mask) }"
RECORDS = [{"age": 30, "city": "x"}, {"city": "y", "age": 40}]
ANSWERS = [{"next_age": [31], "town": ["x"]}, {"next_age": [41], "town": ["y"]}]
BY_NAME = {"next_age": [[31], [41]], "town": [["x"], ["y"]]}


@pytest.mark.parametrize(
    ("graph", "request_body", "reply"),
    [
        (DOUBLE, [[1, 2, 3], [4, 5, 6]], [[2, 4, 6], [8, 10, 12]]),
        (DOUBLE, [1, 2, 3], [2, 4, 6]),
        (DOUBLE, {"x": [[1, 2, 3]]}, {"y": [[2, 4, 6]]}),
        (DOUBLE, {"x": [1, 2, 3]}, {"y": [2, 4, 6]}),
        (DOUBLE, {"instances": [[1, 2, 3]]}, {"predictions": [[2, 4, 6]]}),
        (DOUBLE, {"inputs": {"x": [[1, 2, 3]]}}, {"outputs": {"y": [[2, 4, 6]]}}),
        (DOUBLE, [{"x": [1, 2, 3]}], [{"y": [2, 4, 6]}]),
        (DOUBLE, [[False, True, 0.25]], [[0, 2, 0.5]]),
        (PEOPLE, RECORDS, ANSWERS),
        (PEOPLE, {"instances": RECORDS}, {"predictions": ANSWERS}),
        (PEOPLE, RECORDS[0], ANSWERS[0]),
        (PEOPLE, {"age": [[30], [40.0]], "city": [["x"], ["y"]]}, BY_NAME),
        (PEOPLE, [[30, "x"], [40, "y"]], BY_NAME),
        (identity("string[n]"), ["a", "é"], ["a", "é"]),
        (identity("string[n]"), "a", "a"),
        (identity("int64[n]"), [2**63 - 1, -(2**63)], [2**63 - 1, -(2**63)]),
        (identity("uint64[n]"), [2**64 - 1], [2**64 - 1]),
        (identity("bool[n]"), [True, 0], [True, False]),
        (identity("float16[n]"), [0.5], [0.5]),
        (identity("int32[n, t]"), [[1, 2, 3, 4, 5]], [[1, 2, 3, 4, 5]]),
        (identity("float[]"), [[[1]]], [[[1]]]),
        (identity("seq(float[2])"), [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        (COUNTER, 3, 3),
        ("g (float[n] inputs) => (float[n] y) { y = Neg(inputs) }", {"inputs": [1]}, {"y": [-1]}),
    ],
)
def test_the_reply_mirrors_the_request(client, graph, request_body, reply):
    assert client({"model.onnx": graph}).post("/invocations", json=request_body).json() == reply


@pytest.mark.parametrize(
    ("graph", "request_body", "words"),
    [
        (identity("int32[n]"), [1, 2.5], ["'x'", "int32", "2.5 is not a whole number at [1]"]),
        (identity("int32[n]"), [None], ["'x'", "null"]),
        (identity("uint8[n]"), [256], ["'x'", "256 is out of range", "0 to 255"]),
        (identity("uint8[n]"), [-1], ["out of range"]),
        (identity("int64[n]"), [2**63], ["out of range"]),
        (identity("int64[n]"), [-(2**63) - 1], ["out of"]),
        (identity("int64[n]"), [2**53 + 1, 1.0], ["exact"]),
        (identity("bool[n]"), [2], ["out of range"]),
        (identity("float16[n]"), [70000], ["out of range for float16"]),
        (identity("string[n]"), ["a", 1], ["1 is not a string at [1]"]),
        (DOUBLE, [[1e39, 0, 0]], ["'x'", "out of range for float32"]),
        (DOUBLE, [[1, "2", 3]], ["'2' is not a number at [0, 1]"]),
        (DOUBLE, [[1, 2, 3], [1, 2]], ["'x'", "ragged", "[1] has length 2"]),
        (DOUBLE, [[1, 2, 3], 4], ["ragged"]),
        (DOUBLE, [[1, 2]], ["'x'", "float32 [n, 3]", "[1, 2]"]),
        (DOUBLE, [[[1, 2, 3]]], ["[1, 1, 3]"]),
        (DOUBLE, [], ["'x'"]),
        (DOUBLE, {"x": None}, ["'x'"]),
        (DOUBLE, {"z": [1, 2, 3]}, ["missing input 'x'", "unknown input 'z'"]),
        (PEOPLE, [RECORDS[0], {"age": 1, "citty": "x"}], ["record 1", "did you mean 'city'"]),
        (PEOPLE, {"age": [[1], [2]], "city": [["x"]]}, ["'city'", "n = 1", "'age' has 2"]),
        (MASKED, {"x": [[1, 2]], "mask": [[1]]}, ["'mask'", "t = 1", "'x' has 2"]),
        (MASKED.replace("[n, t]", "[?, ?]"), {"x": [[1, 2]], "mask": [[1, 1, 1]]}, ["'mask' [1, 3]"]),
        (PEOPLE, {"age": [1, 2], "city": ["x", "y"]}, ["'age'", "a list of its own"]),
        (PEOPLE, [[1.5, "x"]], ["'age'", "row 0"]),
        (COUNTER, [1, 2], ["'turns'", "int64 []"]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(client, graph, request_body, words):
    reply = client({"model.onnx": graph}).post("/invocations", json=request_body)
    assert (reply.status_code, reply.json()["code"], reply.json()["type"]) == (400, 400, "InputError")
    assert reply.headers["x-request-id"]
    for word in words:
        assert word in reply.json()["message"]


def test_nan_comes_in_and_goes_out_as_null(client):
    http = client({"model.onnx": DOUBLE, "emberlet.toml": "allow_missing = true"})
    assert http.post("/invocations", content="[NaN, Infinity, 1]").text == "[null,null,2.0]"
    assert http.post("/invocations", json=[None, 0, 1]).text == "[null,0.0,2.0]"


def test_features_name_the_columns(client):
    http = client({"model.onnx": DOUBLE, "emberlet.toml": 'features = ["a", "b", "c"]'})
    assert http.post("/invocations", json=[{"c": 3, "a": 1, "b": 2}]).json() == [{"y": [2, 4, 6]}]
    assert http.post("/invocations", json={"c": 3, "a": 1, "b": 2}).json() == {"y": [2, 4, 6]}
    assert http.post("/invocations", data={"c": "3", "a": "1", "b": "2"}).json() == {"y": [2, 4, 6]}
    assert http.post("/invocations", json={"x": [[1, 2, 3]]}).json() == {"y": [[2, 4, 6]]}
    assert "missing feature 'c'" in http.post("/invocations", json=[{"a": 1, "b": 2}]).json()["message"]


def test_an_output_with_no_row_for_each_record_is_never_split(client):
    graph = "g (float[n, 2] x) => (float[2] y) <int64[1] a = {0}> { y = ReduceSum<keepdims = 0>(x, a) }"
    http = client({"model.onnx": graph})
    assert http.post("/invocations", json=[[1, 2], [3, 4]]).json() == [4, 6]
    assert "one row for each" in http.post("/invocations", json=[{"x": [1, 2]}, {"x": [3, 4]}]).json()["message"]


def test_an_index_that_the_model_refuses_is_the_callers_fault(client):
    graph = "g (int64[n] x) => (float[n] y) <float[2] table = {5, 6}> { y = Gather(table, x) }"
    reply = client({"model.onnx": graph}).post("/invocations", json=[9])
    assert reply.status_code == 400
    assert "idx=9" in reply.json()["message"]
    assert ".cc" not in reply.text


def test_a_scikit_learn_classifier_gives_its_maps(client):
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    rows, labels = load_iris(return_X_y=True)
    rows = rows.astype(np.float32)
    exported = to_onnx(LogisticRegression(max_iter=500).fit(rows, labels), rows[:1]).SerializeToString()
    label, maps = onnxruntime.InferenceSession(exported).run(None, {"X": rows[::50]})
    by_text = [{str(key): value for key, value in row.items()} for row in maps]
    http = client({"model.onnx": exported})

    reply = http.post("/invocations", json=rows[::50].tolist()).json()
    assert reply == {"output_label": label.tolist(), "output_probability": by_text}
    one = http.post("/invocations", json=rows[0].tolist()).json()
    assert (one["output_label"], one["output_probability"]) == (0, pytest.approx(by_text[0]))
    lines = http.post("/invocations", json=rows[::50].tolist(), headers={"accept": "text/csv"}).text.splitlines()
    assert [float(cell) for cell in lines[2].split(",")] == [2, *maps[2].values()]


def test_a_scikit_learn_dict_vectorizer_takes_a_map(client):
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
    from sklearn.feature_extraction import DictVectorizer

    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    exported = convert_sklearn(DictVectorizer().fit([{"a": 1.0, "b": 2.0}]), "d", [("counts", kind)])
    http = client({"model.onnx": exported.SerializeToString()})
    assert http.post("/invocations", json={"b": 5}).json() == {"variable": [[0, 5]]}
    assert http.post("/invocations", json={"counts": {"a": 1}}).json() == {"variable": [[1, 0]]}
    assert http.post("/invocations", json={"a": "x"}).status_code == 400


def test_features_cannot_swap_inputs_that_they_name(client):
    with pytest.raises(Exception, match="features puts 'city' in another input's place"):
        client({"model.onnx": PEOPLE, "emberlet.toml": 'features = ["city", "age"]'})
