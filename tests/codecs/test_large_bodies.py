"""What a body grows into stays within --max-queue-mb. The limits here are the defaults, divided by 32."""

import gzip
import json

import joblib
import msgspec
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import emberlet
from support.models import DOUBLE, write_folder

SIZE = (1 << 20) - 64
JSON, LINES, CSV, MSGPACK = "application/json", "application/jsonlines", "text/csv", "application/msgpack"
ECHO = "class Echo:\n    def predict(self, value):\n        return value\n"


def connect(root, files, **limits):
    limits = {"max_request_mb": 1, "max_queue_mb": 8} | limits
    return TestClient(emberlet.create_app(write_folder(root, files), metrics_write_to="none", **limits))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    with connect(tmp_path_factory.mktemp("large") / "m", {"m.onnx": DOUBLE}) as client:
        yield client


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    with connect(tmp_path_factory.mktemp("large") / "m", {"handler.py": ECHO}) as client:
        yield client


def post(client, body, media_type, path="/invocations"):
    return client.post(path, content=gzip.compress(body, 1), headers={"content-type": media_type, "accept": JSON})


def repeated(unit, start=b"[", end=b"0]"):
    return start + unit * (SIZE // len(unit)) + end


def packed(unit):
    return b"\xdd" + (SIZE // len(unit)).to_bytes(4) + unit * (SIZE // len(unit))


BOMBS = {
    "lists": (JSON, repeated(b"[],")),
    "nested lists": (JSON, repeated(b"[[[[[[1]]]]]],", end=b"0]")),
    "objects": (JSON, repeated(b"{},")),
    "strings": (JSON, repeated(b'"ab",')),
    "keys": (JSON, b"{" + b",".join(b'"%x":0' % key for key in range(SIZE // 10)) + b"}"),
    "enveloped": (JSON, repeated(b"[],", b'{"instances":[', b"[]]}")),
    "utf-16": (JSON, ("[" + "[]," * (SIZE // 6) + "0]").encode("utf-16")),
    "lines of objects": (LINES, repeated(b"[{},{},{}]\n", b"", b"")),
    "packed lists": (MSGPACK, packed(b"\x90")),
    "packed maps": (MSGPACK, packed(b"\x80")),
    "packed strings": (MSGPACK, packed(b"\xa2ab")),
    "packed bytes": (MSGPACK, packed(b"\xc4\x02ab")),
    "blank lines": (CSV, repeated(b"\n", b"1,2,3", b"1,2,3")),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_body_that_would_outgrow_the_budget_is_refused(graph, echo, name):
    media_type, body = BOMBS[name]
    for client in graph, echo:
        reply = post(client, body, media_type)
        assert (reply.status_code, "--max-queue-mb" in reply.text) == (413, True)


def test_so_is_one_line_of_very_many_cells(graph):
    assert post(graph, repeated(b"12,", b"", b"1"), CSV).status_code == 413


@pytest.mark.parametrize("path", ["/v1/models/m:predict", "/v2/models/m/infer", "/v1/embeddings"])
def test_on_the_other_protocols_too(graph, path):
    assert post(graph, repeated(b"[],", b'{"inputs":[', b"[]]}"), JSON, path).status_code == 413


WRITERS = {
    "json": (JSON, lambda rows: json.dumps(rows, separators=(",", ":")).encode()),
    "indented": (JSON, lambda rows: json.dumps(rows[: len(rows) // 2], indent=1).encode()),
    "lines": (LINES, lambda rows: "".join(f"[{a},{b},{c}]\r\n" for a, b, c in rows[:-10_000]).encode()),
    "csv": (CSV, lambda rows: ("a,b,c\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows)).encode()),
    "msgpack": (MSGPACK, lambda rows: msgspec.msgpack.encode(rows[: len(rows) // 2])),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_body_of_ordinary_rows_is_answered(graph, name):
    media_type, write = WRITERS[name]
    rows = np.random.default_rng(0).integers(1, 99, (SIZE // 14, 3)) / 10
    body = write(rows.tolist())
    assert SIZE / 2 < len(body) <= SIZE
    answers = post(graph, body, media_type).raise_for_status().json()
    assert len(answers) >= len(rows) // 2
    np.testing.assert_allclose(answers, 2 * rows[: len(answers)], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/invocations", "/v1/models/m:predict"])
def test_the_shortest_rows_are_answered_in_their_envelope(graph, path):
    reply = post(graph, repeated(b"[1,2,3],", b'{"instances": [', b"[4,5,6]] }"), JSON, path)
    assert reply.json()["predictions"] == [[2, 4, 6]] * (SIZE // 8) + [[8, 10, 12]]


@pytest.mark.slow
def test_a_classifiers_scores_for_a_full_body_are_the_librarys_in_every_form(tmp_path):
    rows = np.random.default_rng(0).integers(1, 99, (SIZE // 22, 4)) / 10
    model = LogisticRegression().fit(rows[:99], np.array(["a", "b", "c"])[rows[:99, 0].astype(int) % 3])
    (tmp_path / "m").mkdir()
    joblib.dump(model, tmp_path / "m/model.joblib")
    labels, scores = model.predict(rows).tolist(), model.predict_proba(rows)
    with connect(tmp_path / "m", {}) as client:

        def ask(path="/invocations", body=None, **headers):
            return client.post(path, json=body or rows.tolist(), headers=headers).raise_for_status()

        def same(label, probabilities):
            assert list(label) == labels
            np.testing.assert_allclose([[each[key] for key in "abc"] for each in probabilities], scores)

        same(**ask().json())
        same(**msgspec.msgpack.decode(ask(accept=MSGPACK).content))
        lines = map(json.loads, ask(accept=LINES).text.splitlines())
        for records in lines, ask("/v1/models/m:predict", {"instances": rows.tolist()}).json()["predictions"]:
            same(*zip(*(record.values() for record in records), strict=True))
        np.testing.assert_allclose(
            np.loadtxt(ask(accept=CSV).text.splitlines(), delimiter=",", usecols=(1, 2, 3)), scores
        )
        tensor = {"name": "input", "datatype": "FP64", "shape": rows.shape, "data": rows.ravel().tolist()}
        np.testing.assert_allclose(
            ask("/v2/models/m/infer", {"inputs": [tensor]}).json()["outputs"][1]["data"], scores.ravel()
        )


def test_a_handler_that_takes_an_array_gets_a_full_body_in_the_usual_type(tmp_path):
    source = "import numpy\nclass H:\n def predict(self, x: numpy.ndarray): return [str(x.dtype), x.shape, x.sum()]"
    with connect(tmp_path / "m", {"handler.py": source}) as client:
        for count in 1, SIZE // 8:
            body = b"[" + b",".join([b"[1,2,3]"] * count) + b"]"
            assert post(client, body, JSON).json() == ["int64", [count, 3], 6 * count]


def test_many_typed_rows_are_converted_and_a_fault_is_placed(tmp_path):
    source = "class H:\n def predict(self, rows: list[list[float]]): return [len(rows), repr(rows[-1])]"
    with connect(tmp_path / "m", {"handler.py": source}) as client:
        assert client.post("/invocations", json=[[1, 2]] * 9000 + [[3, 4]]).json() == [9001, "[3.0, 4.0]"]
        assert "`$[9000][1]`" in client.post("/invocations", json=[[1, 2]] * 9000 + [[3, "x"]]).json()["message"]


def test_a_handler_gets_a_full_body_of_rows_or_of_text(echo):
    for value in ([[5.1, 3.5, 1.4, 0.2]] * (SIZE // 22), '[{\\",' * (SIZE // 7)):
        assert post(echo, json.dumps(value).encode(), JSON).json() == value


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (b"[1,2]]", "[30000] has length 2, but [0] has length 3"),
        (b'[1,"x",3]]', "'x' is not a number at [30000, 1]"),
        (b"[1,2,1e39]]", "out of range for float32 at [30000, 2]"),
        (b"[1,2,1e999]]", "out of range"),
        (b"[1,2,3],]", "invalid JSON at line 30001"),
        (b"[1,2,03]]", "invalid JSON at line 30001"),
        (b"[1,2,3]", "invalid JSON at line 30001"),
    ],
)
def test_a_fault_at_the_end_of_a_long_body_is_placed(graph, last, words):
    reply = post(graph, b"[" + b"[1,2,3],\n" * 30_000 + last, JSON)
    assert (reply.status_code, words in reply.json()["message"]) == (400, True), reply.text


def test_so_is_one_at_the_end_of_a_long_csv(graph):
    reply = post(graph, b'1,"2",3\n' * 50_000 + b'1,"x\ny",3\n' + b",,\n" * 30_000, CSV)
    assert "CSV line 50002, column 2" in reply.json()["message"]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)


@given(VALUES)
def test_a_large_body_is_read_as_a_small_one(echo, value):
    large = [value, "a" * 50_000, value]
    assert post(echo, json.dumps(large).encode(), JSON).json() == large
    assert post(echo, msgspec.msgpack.encode(large), MSGPACK).json() == large


def test_a_header_of_very_many_columns_is_matched_by_name(tmp_path):
    names = [f"col_{number}" for number in range(20_000)]
    wide = f"g (float[n, {len(names)}] x) => (float[n, {len(names)}] y) {{ y = Identity(x) }}"
    with connect(tmp_path / "m", {"m.onnx": wide, "emberlet.toml": f"features = {json.dumps(names)}"}) as client:
        body = ",".join(names[::-1]).upper() + "\n" + ",".join(map(str, range(len(names))))
        assert post(client, body.encode(), CSV).json() == [list(range(len(names)))[::-1]]
