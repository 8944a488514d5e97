"""The limits on a request hold in other servers' REST protocols. test_grpc.py has those of gRPC."""

import gzip
import json
from base64 import b64encode

import numpy as np
import pytest
from fastapi.testclient import TestClient

import emberlet
from support.angel_models import sparse, write_linear
from support.protocol_models import write
from support.tasks import image_file

LARGE_IMAGE = image_file(np.zeros((101, 100, 3), np.uint8))
ROUTES = ["/v1/models/angel:predict", "/v1/models/double:predict", "/v2/models/double/infer"]


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    limits = {"max_request_mb": 0.25, "max_nesting_levels": 8, "max_image_megapixels": 0.01, "metrics_write_to": "none"}
    apps = {name: [*write(root, name)] for name in ("double", "colour", "keys", "unhinted")}
    apps["angel"] = [write_linear(root / "angel")]
    clients = {name: TestClient(emberlet.create_app(models, **limits)) for name, models in apps.items()}

    def send(path, body, raw=b"", **headers):
        if type(body) is dict:
            text = json.dumps(body).encode()
            body, headers = text + raw, {"inference-header-content-length": str(len(text))}
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = clients[path.split("/")[3].partition(":")[0]].post(path, content=body, headers=headers)
        return f"{reply.status_code} {reply.json().get('error')}"

    return send


def binary(datatype, shape, size, name="x"):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize("route", ROUTES)
def test_size_and_nesting(post, route):
    large = b'{"instances": [' + b" " * 2**18
    for answer in (
        post(route, large),
        post(route, iter([large])),
        post(route, gzip.compress(large), content_encoding="gzip"),
    ):
        assert answer.startswith("413")
        assert "--max-request-mb" in answer
    assert post(route, b'{"inputs": ' + b"[" * 8 + b"]" * 8 + b"}") == (
        "400 the body nests deeper than 8 levels (--max-nesting-levels)"
    )


def test_json_inside_a_tensor_is_held_to_the_nesting_limit(post):
    tensor = {"name": "table", "datatype": "BYTES", "shape": [1], "data": ['{"a":' * 9 + "1" + "}" * 9]}
    assert post("/v2/models/keys/infer", {"inputs": [tensor]}).startswith(
        "400 input 'table' must hold JSON: the body nests"
    )


def test_an_image_that_is_too_large(post):
    raw = len(LARGE_IMAGE).to_bytes(4, "little") + LARGE_IMAGE
    for answer in (
        post("/v1/models/colour:predict", {"instances": [{"b64": b64encode(LARGE_IMAGE).decode()}]}),
        post("/v2/models/colour/infer", {"inputs": [binary("BYTES", [1], len(raw))]}, raw),
    ):
        assert answer.startswith("413")
        assert "--max-image-megapixels" in answer


def test_a_context_counts_once_for_each_example(post):
    answer = post("/v1/models/double:regress", {"examples": [{}] * 1000, "context": {"x": [1] * 1000}})
    assert answer == "413 with the context added to each, the 1000 examples are over 0.25 MiB (--max-request-mb)"


@pytest.mark.parametrize(
    ("inputs", "size", "words"),
    [
        ([binary("UINT8", [1000] + [1] * 31, 1000)], 1000, "makes the inputs larger than the body"),
        ([binary("UINT8", [5000, 0], 0, f"x{n}") for n in range(100)], 0, "makes the inputs larger than the body"),
        ([binary("FP32", [2**40, 2**40], 4)], 4, "is larger than the body"),
        ([binary("BYTES", [1], 1000)], 1000, "more than the 1 values of its shape"),
    ],
)
def test_a_shape_cannot_ask_for_more_than_its_bytes(post, inputs, size, words):
    answer = post("/v2/models/unhinted/infer", {"inputs": inputs}, bytes(size))
    assert answer.startswith("400")
    assert words in answer


@pytest.mark.parametrize("index", [3, 2**40, 2**63, 1e300, -1])
def test_a_sparse_index_past_the_models_width(post, index):
    assert post(ROUTES[0], {"instances": [sparse({index: 1})]}).startswith("400 instance 0")
