"""Angel Serving's own sample models give the answers that it publishes, over REST and gRPC."""

import json

import pytest

from support.angel_serving import Submitted, config_text, dense, failure
from support.tools import ROOT, require

SAMPLES = ROOT.parent / "shared" / "data" / "angel"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Angel's sample models are not here")

INDICES = [97, 3, 4, 41, 109, 16, 115, 53, 117, 23, 119, 27, 61]
VALUES = [0.64, 0.36, 0.41, 0.42, 0.20, 0.26, 0.67, 0.11, 0.23, 0.39, 0.16, 0.45, 0.68]
FLOWER = {"x1": 6.2, "x2": 2.2, "x3": 1.1, "x4": 1.1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require("java")
    folder = tmp_path_factory.mktemp("samples")
    platforms = {"lr": "Angel", "deepfm": "angel", "pmml-iris": "PMML"}
    models = {name: ((SAMPLES / name).as_uri(), platform) for name, platform in platforms.items()}
    (folder / "models.config").write_text(config_text(**models))
    server = Submitted("--model_config_file", folder / "models.config", folder=folder)
    try:
        yield server.wait_ready()
        server.stop()
    finally:
        server.kill()


def both(server, model, version, over_rest, over_grpc):
    """The one prediction, which the two protocols must agree on."""
    reply = server.http.post(f"/v1/models/{model}/versions/{version}:predict", json={"instances": [over_rest]})
    assert reply.status_code == 200, reply.text
    [prediction] = server.grpc.predict(model, over_grpc, version=version)
    assert reply.json() == {"predictions": [dict(prediction.mv.s2s_map)]}
    return dict(prediction.mv.s2s_map)


def test_logistic_regression(server):
    [row] = json.loads((SAMPLES / "lr-request.json").read_text())["instances"]
    answer = both(server, "lr", 6, row, dense(row))
    assert float(answer.pop("proba")) == pytest.approx(0.024818711775534966, abs=1e-16)  # exp() varies by processor
    rest = {"sid": "0", "predLabel": "-1.0", "trueLabel": "0.0", "attached": "NaN"}
    assert answer == {"pred": "-3.671025514602661"} | rest


@pytest.mark.parametrize(("model", "version", "expected"), [("lr", 6, -0.6538996), ("deepfm", 0, 0.5281593)])
def test_sparse_requests(server, model, version, expected):
    """Angel publishes this request but not its answers, so they were computed from the model files."""
    instance = {"flag": "IF_INTKEY_SPARSE_VECTOR", "mv": {"i2f_map": dict(zip(INDICES, VALUES, strict=True))}}
    answer = both(server, model, version, {"sparseIndices": INDICES, "sparseValues": VALUES}, instance)
    assert float(answer["pred"]) == pytest.approx(expected, abs=1e-6)


def test_pmml(server):
    instance = {"flag": "IF_STRINGKEY_VECTOR", "mv": {"s2d_map": FLOWER}}
    published = {"y": "-1", "probability(1)": "0.07969969495447403", "probability(-1)": "0.920300305045526"}
    assert both(server, "pmml-iris", 6, FLOWER, instance) == published
    stub = server.grpc.predictions
    for method in (stub.Classify, stub.Regress, stub.MultiInference):
        assert method(server.grpc.request("pmml-iris", instance)).predictions[0].mv.s2s_map == published
    lacking = {"mv": {"s2d_map": {"x1": 1}}}
    assert failure(server.grpc.predict, "pmml-iris", instance, lacking).startswith("INVALID_ARGUMENT: instance 1 lacks")


def test_status(server):
    assert server.http.get("/v1/models/lr").json() == {
        "model_version_status": [{"version": "6", "state": "AVAILABLE"}],
        "typeMap": {"valueType": "DT_FLOAT", "keyType": "DT_INT32"},
        "dim": "123",
    }
    status = server.grpc.status("lr")
    assert [(each.version, each.state) for each in status.model_version_status] == [(6, 30)]
    assert (dict(status.type_map), status.dim) == ({"valueType": 1, "keyType": 3}, 123)
    assert server.grpc.status("pmml-iris").type_map.keys() == FLOWER.keys()
