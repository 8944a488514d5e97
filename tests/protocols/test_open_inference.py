"""/v2, by hand and with NVIDIA's own client."""

import json
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.aws_lambda import body_of, http_event
from support.models import DOUBLE, identity, scaled, write_folder
from support.protocol_models import RED_DOT, Apps, write
from support.servers import wait_for
from support.tasks import embedding
from support.tools import ROOT, missing

LENGTH = "inference-header-content-length"
ROW = struct.pack("<3f", 1, 2, 3)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    return Apps(tmp_path_factory.mktemp("models"))


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or list(np.shape(data)), "data": data}


def binary(size=12, datatype="FP32", shape=(1, 3)):
    return {"name": "x", "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


def with_binary(document, raw):
    text = json.dumps(document).encode()
    return {"content": text + raw, "headers": {LENGTH: str(len(text))}}


def outputs(http, model, *inputs, **more):
    reply = http.post(f"/v2/models/{model}/infer", json={"inputs": inputs, **more})
    assert reply.status_code == 200, reply.text
    return {each["name"]: (each["datatype"], each["shape"], each["data"]) for each in reply.json()["outputs"]}


@pytest.mark.slow
def test_the_real_tritonclient(serve, tmp_path):
    python = ROOT / ".tools/triton/bin/python"
    if not python.exists():
        missing("the triton environment is not installed: run .ci/install-tools")
    files = {f"{version}/model.onnx": scaled(version) for version in (2, 3)}
    files |= {f"{version}/emberlet.toml": "allow_missing = true" for version in (2, 3)}
    versions = write_folder(tmp_path / "scaled", files)
    kinds = ["bool", "float16", "float", "double", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
    graph = "g ({}) => ({}) {{ {} }}".format(
        *(", ".join(f"{kind}[n] {kind}_{side}" for kind in kinds) for side in ("in", "out")),
        " ".join(f"{kind}_out = Identity({kind}_in)" for kind in kinds),
    )
    models = [versions, write_folder(tmp_path / "types", {"model.onnx": graph})]
    models += write(tmp_path, "people", "embed", "colour", "shout")
    server = serve(*models, "--version-policy", "all", "--api-keys", "secret")
    (tmp_path / "dot.png").write_bytes(RED_DOT)
    script = Path(__file__).parents[1] / "support" / "triton_client.py"
    arguments = [f"127.0.0.1:{server.port}", tmp_path / "dot.png", json.dumps(embedding("good film").tolist())]
    done = subprocess.run([python, "-I", script, *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "all as expected\n"), done.stderr


def test_a_whole_reply(http):
    body = {"id": "42", "inputs": [tensor("input-0", "FP64", [1, 2, 3, 4, 5, 6], [2, 3])]}
    assert http.post("/v2/models/double/infer", json=body).json() == {
        "model_name": "double",
        "model_version": "1",
        "id": "42",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 3], "data": [2, 4, 6, 8, 10, 12]}],
    }


TEXTS = tensor("text", "BYTES", ["a", "b"])
ROWS = tensor("rows", "FP32", [[1, 2], [3, 4]])
ANSWERS = [
    ("total", [tensor("x", "FP32", [[1, 2, 3]])], {}, {"y": ("FP32", [], [6])}),
    ("zipmap", [tensor("x", "FP32", [[1, 2, 3]])], {}, {"y": ("FP64", [1, 3], [1, 2, 3])}),
    ("shout", [tensor("input-0", "BYTES", [["a"], ["b"]])], {"times": 2}, {"output": ("BYTES", [2], ["AA", "BB"])}),
    ("shout", [TEXTS, tensor("times", "INT32", [1, 3])], {}, {"output": ("BYTES", [2], ["A", "BBB"])}),
    ("sums", [ROWS, tensor("plus", "INT32", [1])], {}, {"output": ("FP64", [2], [4, 8])}),
    ("dtype", [ROWS], {}, {"output": ("BYTES", [1], ["float32"])}),
    ("mean", [ROWS], {}, {"output": ("FP64", [2], [1.5, 3.5])}),
    ("around", [tensor("x", "FP32", [[1, 2, 3]])], {}, {"output": ("FP64", [1], [12])}),
    ("script", [ROWS], {}, {"output": ("FP64", [2], [3, 7])}),
    ("stream", [tensor("text", "BYTES", ["a b", "c"])], {}, {"output": ("BYTES", [2], ['["a","b"]', '["c"]'])}),
    ("flip", [tensor("data", "BYTES", ["/wA="])], {}, {"output": ("BYTES", [1], ["AP8="])}),
    (
        "record",
        [tensor("age", "INT64", [30, 3]), tensor("city", "BYTES", ["Oslo", "Rome"])],
        {},
        {"adult": ("BOOL", [2], [True, False]), "initial": ("BYTES", [2], ["O", "R"])},
    ),
    ("keys", [tensor("input-0", "BYTES", ['{"a": 3, "b": 4}'])], {}, {"output": ("BYTES", [1], ["ab"])}),
]


@pytest.mark.parametrize(("model", "inputs", "parameters", "answer"), ANSWERS)
def test_infers(http, model, inputs, parameters, answer):
    assert outputs(http, model, *inputs, parameters=parameters) == answer


X = tensor("x", "FP32", [[1, 2, 3]])
REFUSALS = [
    ({"inputs": [X | {"shape": [2, 3], "data": [1, 2, 3]}]}, b"", "has 3 values"),
    ({"inputs": [X | {"data": [[1], [2], [3]]}]}, b"", "nested as [3, 1]"),
    ({"inputs": [X | {"shape": [3], "data": [1, 2, 3]}]}, b"", "but got shape [3]"),
    ({"inputs": [X | {"shape": [-1, 3]}]}, b"", "list of sizes"),
    ({"inputs": [X | {"shape": [10**12, 0], "data": []}]}, b"", "larger than the body"),
    ({"inputs": [X | {"datatype": "FLOAT32"}]}, b"", "unknown datatype"),
    ({"inputs": [X | {"datatype": "UINT8", "data": [1, 2, 300]}]}, b"", "out of range for uint8"),
    ({"inputs": [X, X]}, b"", "'x' twice"),
    ({"inputs": [X, X | {"name": "z"}]}, b"", "unknown input 'z'"),
    ({"inputs": [[1, 2, 3]]}, b"", "each have a name"),
    ({"inputs": []}, b"", 'no "inputs"'),
    ({"instances": []}, b"", "unknown key"),
    ({"inputs": [X], "outputs": [{"name": "z"}]}, b"", "unknown output 'z'"),
    ({"inputs": [X], "outputs": [{"name": "y", "parameters": {"classification": 2}}]}, b"", "not served"),
    ({"inputs": [X], "parameters": {"binary_data_output": "no"}}, b"", "true or false"),
    ({"inputs": [binary()]}, ROW[:8], "8 bytes of binary data are left"),
    ({"inputs": [binary()]}, ROW + b"\0", "last 1 bytes"),
    ({"inputs": [binary(-4)]}, ROW, "binary_data_size is -4"),
    ({"inputs": [binary(8)]}, ROW[:8], "takes 12 bytes"),
    ({"inputs": [binary() | X]}, ROW, "either"),
    ({"inputs": [binary(5, "BYTES", [1])]}, b"\xff\xff\xff\xffa", "element 0 runs past"),
    ({"inputs": [binary(2, "BYTES", [1])]}, b"\0\0", "element 0 runs past"),
]


@pytest.mark.parametrize(("document", "raw", "words"), REFUSALS)
def test_refuses(http, document, raw, words):
    reply = http.post("/v2/models/double/infer", **with_binary(document, raw))
    assert (reply.status_code, list(reply.json())) == (400, ["error"])
    assert words in reply.json()["error"]


@pytest.mark.parametrize("length", ["-1", "9", "999", "x"])
def test_refuses_a_wrong_header_length(http, length):
    reply = http.post("/v2/models/double/infer", json={"inputs": [X]}, headers={LENGTH: length})
    assert (reply.status_code, "Inference-Header-Content-Length" in reply.text) == (400, True)


def test_a_handlers_inputs_must_have_as_many_rows(http):
    reply = http.post("/v2/models/shout/infer", json={"inputs": [TEXTS, tensor("times", "INT32", [1, 2, 3])]})
    assert reply.json() == {"error": "input 'times' has 3 rows, but 'text' has 2"}


@pytest.mark.parametrize(
    ("model", "takes", "gives"),
    [
        ("shout", {"text": "BYTES [-1]", "times": "INT64 [-1]"}, {"output": "BYTES [-1]"}),
        ("mean", {"row": "FP64 [-1, -1]"}, {"output": "FP64 [-1]"}),
        ("record", {"age": "INT64 [-1]", "city": "BYTES [-1]"}, {"adult": "BOOL [-1]", "initial": "BYTES [-1]"}),
        ("around", {"x": "FP32 [-1, 3]"}, {}),
        ("zipmap", {"x": "FP32 [-1, 3]"}, {"y": "FP64 [-1, -1]"}),
        ("embed", {"text": "BYTES [-1]"}, {"embedding": "FP32 [-1, 4]"}),
    ],
)
def test_metadata_follows_the_hints(http, model, takes, gives):
    found = http.get(f"/v2/models/{model}").json()
    sides = ({t["name"]: f"{t['datatype']} {t['shape']}" for t in found[side]} for side in ("inputs", "outputs"))
    assert list(sides) == [takes, gives]


def test_batched_requests_keep_their_own_rows_and_forms(client):
    def ask(number):
        if number % 2:
            return http.post("/v1/models/m:predict", json={"instances": [number] * number}).json()["predictions"]
        return outputs(http, "m", tensor("x", "INT64", [number] * number))["y"][2]

    with client({"model.onnx": identity("int64[n]")}, max_batch_size=64) as http, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(1, 17))) == [[number] * number for number in range(1, 17)]


def test_binary_tensors_on_lambda(function, folder):
    invoke = function(folder({"model.onnx": DOUBLE})).invoke
    request = with_binary({"inputs": [binary()], "parameters": {"binary_data_output": True}}, ROW)
    for gateway in ("url", "rest", "alb"):
        reply = invoke(http_event(gateway, "/v2/models/m/infer", request["content"], request["headers"]))
        body, length = body_of(reply), int(reply["headers"][LENGTH])
        assert json.loads(body[:length])["outputs"][0]["parameters"] == {"binary_data_size": 12}
        assert struct.unpack("<3f", body[length:]) == (2, 4, 6)
        assert invoke(http_event(gateway, "/v2/health/ready", method="GET"))["statusCode"] == 200


@pytest.mark.slow
def test_live_but_not_ready_while_loading(serve, folder, gate):
    code = f"import os, time\nwhile os.path.exists('{gate}'): time.sleep(0.01)\nclass H:\n  def predict(self, x): pass"
    server = serve(folder({"handler.py": code}), wait=False)
    wait_for(server.ping)
    statuses = [
        server.http.get(f"/v2/{path}").status_code for path in ("health/live", "health/ready", "models/m/ready")
    ]
    assert statuses == [200, 503, 503]
