"""/v1/models, in TensorFlow Serving's forms. Angel Serving's are tested with its engines."""

import json
import math
from base64 import b64encode

import numpy as np
import pytest

from support.aws_lambda import body_of, http_event
from support.models import DOUBLE, scaled
from support.protocol_models import RED_DOT, Apps
from support.tasks import embedding, softmax, token_vectors


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    return Apps(tmp_path_factory.mktemp("models"))


def post(http, model, body, status=200, verb="predict"):
    """With curl's default type, as TensorFlow Serving's own examples send it."""
    headers = {"content-type": "application/x-www-form-urlencoded"}
    reply = http.post(f"/v1/models/{model}:{verb}", content=json.dumps(body), headers=headers)
    assert reply.status_code == status, reply.text
    return reply.json()


def b64(data):
    return {"b64": b64encode(data).decode()}


PERSON = {"age": 30, "city": "Oslo"}
ANSWERS = [
    ("double", {"instances": [[1, 2, 3], [4, 5, 6]]}, {"predictions": [[2, 4, 6], [8, 10, 12]]}),
    ("double", {"instances": [{"x": [1, 2, 3]}], "signature_name": "serving_default"}, {"predictions": [[2, 4, 6]]}),
    ("double", {"inputs": [[1, 2, 3]]}, {"outputs": [[2, 4, 6]]}),
    ("double", {"inputs": {"x": [[1, 2, 3]]}}, {"outputs": [[2, 4, 6]]}),
    ("people", {"instances": [PERSON]}, {"predictions": [{"next_age": [31], "town": ["Oslo"]}]}),
    ("people", {"instances": [[30, "Oslo"]]}, {"predictions": [{"next_age": [31], "town": ["Oslo"]}]}),
    (
        "people",
        {"inputs": {"age": [[1]], "city": [[b64("Tromsø".encode())]]}},
        {"outputs": {"next_age": [[2]], "town": [["Tromsø"]]}},
    ),
    ("echo", {"instances": ["a", b64(b"b")]}, {"predictions": [b64(b"a"), b64(b"b")]}),
    ("total", {"inputs": [[1, 2, 3], [4, 5, 6]]}, {"outputs": 21}),
    ("shout", {"instances": ["a", b64(b"b"), {"text": "c", "times": 2}]}, {"predictions": ["A", "B", "CC"]}),
    ("shout", {"inputs": {"text": "c", "times": 2}}, {"outputs": "CC"}),
    ("sums", {"instances": [[1, 2], [3, 4]]}, {"predictions": [3, 7]}),
    ("sums", {"instances": [{"rows": [1, 2], "plus": 1}, {"rows": [3, 4], "plus": 1}]}, {"predictions": [4, 8]}),
    ("mean", {"instances": [[1, 2], [3, 4]]}, {"predictions": [1.5, 3.5]}),
    ("unhinted", {"instances": [[1, 2], [3, 4]]}, {"predictions": [2, 2]}),
    ("unhinted", {"instances": ["ab", "c"]}, {"predictions": [[1, 1], [1]]}),
    ("flip", {"instances": [b64(b"\xff\0"), {"data": b64(b"ab")}]}, {"predictions": [b64(b"\0\xff"), b64(b"ba")]}),
    ("record", {"instances": [PERSON]}, {"predictions": [{"adult": True, "initial": "O"}]}),
    ("remembers", {"instances": ["a", "b"]}, {"predictions": ["a:1", "b:1"]}),
    ("batches", {"instances": [1, 2, 3, 4, 5]}, {"predictions": [[1, 2], [2, 2], [3, 2], [4, 2], [5, 1]]}),
    ("stream", {"instances": ["a b", "c"]}, {"predictions": [["a", "b"], ["c"]]}),
    ("around", {"instances": [[1, 2, 3], [1, 1, 1]]}, {"predictions": [12, 6]}),
    ("mms", {"instances": ["ab", b64(b"\xff")]}, {"predictions": [{"size": 2}, {"size": 1}]}),
    ("script", {"instances": [[1, 2], [3, 4]]}, {"predictions": [3, 7]}),
]


@pytest.mark.parametrize(("model", "body", "answer"), ANSWERS)
def test_predicts(http, model, body, answer):
    assert post(http, model, body) == answer


REFUSALS = [
    ("double", {"instances": [1, 2, 3]}, "but got shape [3]"),  # one row, which would get one answer for three
    ("double", {"instances": [[1, 2, 3], [4, 5]]}, "ragged"),
    ("double", {"instances": [[1, 2, "x"]]}, "'x' is not a number at [0, 2]"),
    ("double", {"instances": [{"z": [1, 2, 3]}]}, "unknown input 'z'"),
    ("double", {"instances": []}, "not empty"),
    ("double", {"instances": [[1, 2, 3]], "inputs": [[1, 2, 3]]}, "either"),
    ("double", {}, "either"),
    ("double", [[1, 2, 3]], "expected an object"),
    ("double", {"instance": [[1, 2, 3]]}, "did you mean 'instances'"),
    ("double", {"inputs": [[1, 2, 3]], "signature_name": "other"}, "unknown signature 'other'"),
    ("people", {"instances": [PERSON, {"age": 1}]}, "record 1: missing input 'city'"),
    ("people", {"instances": [30, "Oslo"]}, "keyed by input name"),
    ("people", {"inputs": [[30]]}, "keyed by input name"),
    ("echo", {"instances": [{"b64": "!"}]}, "not base64"),
    ("total", {"instances": [[1, 2, 3], [4, 5, 6]]}, 'for each of the 2 records: send "inputs"'),
    ("shout", {"instances": ["a", 5]}, "row 1: 'text': Expected `str`"),
    ("shout", {"instances": ["a", "no"]}, "row 1: not that"),
    ("sums", {"instances": [{"rows": [1], "plus": 1}, {"rows": [3], "plus": 2}]}, "must agree on 'plus'"),
    ("count", {"instances": ["a", "b"]}, "one result for each of the 2 instances"),
    ("sentiment", {"instances": ["good", 5]}, "item 1: expected text"),
]


@pytest.mark.parametrize(("model", "body", "words"), REFUSALS)
def test_a_request_fails_whole_and_says_why(http, model, body, words):
    [(key, message)] = post(http, model, body, 400).items()
    assert key == "error"
    assert words in message


def test_nan_and_infinity_are_bare_words(http):
    [first, second] = post(http, "mean", {"instances": [[math.nan] * 3, [-math.inf] * 3]})["predictions"]
    assert np.isnan(first).all()
    assert np.isneginf(second).all()
    assert np.isneginf(post(http, "double", {"instances": [[-math.inf] * 3]})["predictions"]).all()
    assert "'x' at [0, 1] is missing" in post(http, "double", {"instances": [[1, math.nan, 3]]}, 400)["error"]


def test_a_handler_that_changes_a_row_changes_no_other_row_and_no_retry(client):
    code = """import emberlet
class H:
    @emberlet.batch(max_size=2)
    def predict(self, rows):
        for row in rows: row["seen"].append(row["x"])
        if len(rows) > 1: raise RuntimeError("only alone")
        return [sum(rows[0]["seen"])]
"""
    body = {"context": {"seen": [10]}, "examples": [{"x": 1}, {"x": 2}, {"x": 3}]}
    assert post(client({"handler.py": code}), "m", body, verb="regress") == {"results": [11, 12, 13]}


def test_a_handlers_own_status_type_and_headers(client):
    code = """class H:
    def predict(self, text: str, context):
        context.response.headers.update({"content-type": "application/json", "x-last": text})
        context.response.status = 422 if text == "no" else 200
        return '{"text": "%s"}' % text
"""
    http = client({"handler.py": code})
    reply = http.post("/v1/models/m:predict", json={"instances": ["a", "b"]})
    assert (reply.json(), reply.headers["x-last"]) == ({"predictions": [{"text": "a"}, {"text": "b"}]}, "b")
    assert post(http, "m", {"instances": ["a", "no"]}, 422) == {
        "error": 'row 1: the handler answered 422: {"text": "no"}'
    }


def test_tasks(http):
    vectors = post(http, "embed", {"instances": ["good film", {"text": b64(b"bad")}]})["predictions"]
    np.testing.assert_allclose(vectors, [embedding("good film"), embedding("bad")], atol=1e-6)
    pair = post(http, "sentiment", {"inputs": {"text": ["good"], "text_pair": ["film"]}})["outputs"]
    scores = softmax(token_vectors("good", "film").sum(axis=0))
    assert dict(zip(*pair["label"], *pair["score"], strict=True)) == pytest.approx(
        dict(zip("abcd", scores, strict=True)), abs=1e-5
    )
    [colour] = post(http, "colour", {"instances": [{"image_bytes": b64(RED_DOT)}]})["predictions"]
    assert colour["label"][0] == "red"


def test_classify_and_regress(http):
    [classes] = post(http, "colour", {"examples": [{"image": b64(RED_DOT)}]}, verb="classify")["results"]
    assert classes[0] == ["red", pytest.approx(softmax([1, 0, 0])[0])]
    example = {"examples": [{"x": [1, 2, 3]}]}
    assert post(http, "double", example, verb="classify") == {"results": [[["", 2], ["", 4], ["", 6]]]}
    assert post(http, "zipmap", example, verb="classify") == {"results": [[["a", 1], ["b", 2], ["c", 3]]]}
    assert "not one number" in post(http, "double", example, 400, "regress")["error"]
    shared = {"context": {"plus": 10}, "examples": [{"rows": [1, 2]}, {"rows": [3, 4]}]}
    assert post(http, "sums", shared, verb="regress") == {"results": [13, 17]}
    assert "both have 'plus'" in post(http, "sums", shared | {"examples": [{"plus": 1}]}, 400, "regress")["error"]


def test_metadata(http):
    def tensor(name):
        dims = [{"size": "-1", "name": ""}, {"size": "3", "name": ""}]
        return {name: {"dtype": "DT_FLOAT", "tensor_shape": {"dim": dims, "unknown_rank": False}, "name": name}}

    signature = {"inputs": tensor("x"), "outputs": tensor("y"), "method_name": "tensorflow/serving/predict"}
    assert http.get("/v1/models/double/metadata").json() == {
        "model_spec": {"name": "double", "signature_name": "", "version": "1"},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }


def test_versions_and_labels(client):
    files = {f"{version}/model.onnx": scaled(version) for version in (1, 2, 3)}
    http = client(files, version_policy="all", version_labels="stable=2", poll_seconds=0)
    for spec, version in {"m": 3, "m/versions/01": 1, "m/Labels/stable": 2}.items():
        assert post(http, spec, {"instances": [[1, 1, 1]]}) == {"predictions": [[version] * 3]}
        assert http.get(f"/v1/models/{spec}/metadata").json()["model_spec"]["version"] == str(version)
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert http.get("/v1/models/m").json() == {"model_version_status": [{"version": v} | available for v in "321"]}
    assert http.get("/v1/models/m/labels/stable").json() == {"model_version_status": [{"version": "2"} | available]}
    failures = {"x": 404, "m/versions/9": 404, "x/labels/stable": 404, "m/labels/new": 400, "m/labels/2": 400}
    for spec, status in (failures | {"m/versions/stable": 400, "m/versions": 400}).items():
        assert list(post(http, spec, {"instances": [[1, 1, 1]]}, status)) == ["error"]
        reply = http.get(f"/v1/models/{spec}")
        assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_status_loads_a_model_that_waits_for_its_first_use(folder):
    from fastapi.testclient import TestClient

    import emberlet

    store = folder({"m/model.onnx": DOUBLE}, "store")
    http = TestClient(emberlet.create_app([], model_store=store, lazy=True, metrics_write_to="none"))
    assert http.get("/v1/models/m").json()["model_version_status"][0]["state"] == "AVAILABLE"


def test_lambda(function, folder):
    invoke = function(folder({"model.onnx": DOUBLE})).invoke
    for gateway in ("url", "http-stage", "rest", "alb"):
        reply = invoke(http_event(gateway, "/v1/models/m:predict", b'{"instances": [[1, 2, 3]]}'))
        assert json.loads(body_of(reply)) == {"predictions": [[2, 4, 6]]}
        reply = invoke(http_event(gateway, "/v1/models/other", method="GET"))
        assert (reply["statusCode"], list(json.loads(body_of(reply)))) == (404, ["error"])
