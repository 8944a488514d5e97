"""LIBSVM lines into PyTorch-on-Angel modules. support/libsvm_models.py says what each computes."""

import subprocess

import pytest

from support.angel_serving import Client
from support.servers import Server
from support.tools import ROOT, environment, free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, programs, port = tmp_path_factory.mktemp("libsvm"), environment("torch"), free_port()
    subprocess.run([programs / "python", "-P", "-Wignore", ROOT / "tests/support/libsvm_models.py", root], check=True)
    server = Server([*root.glob("*.pt"), "--grpc-port", port], root, program=programs / "emberlet")
    server.grpc = Client(port)
    try:
        yield server.wait_ready()
    finally:
        server.kill()


def predict(server, model, *lines):
    return server.http.post(f"/v1/models/{model}:predict", json={"instances": lines})


@pytest.mark.parametrize(
    ("model", "answers"),
    [
        ("linear", {"1 3:0.5 7:1": 8.5, "-1 1:0.1": 0.1, "0": 0, "10:2\t2:1E1 # a comment": 40}),
        ("two", {"0 5:1 2:2": 12, "0 1:3 2:4": 34}),
        ("aware", {"1 2:1:1 3:9:0.5": 3.5, "0 4:1:1": 4}),
        ("on", {"1 2:1:1 3:9:0.5": 3.5}),
        ("off", {"1 1:1 9:0.5": 1.5}),
    ],
)
def test_lines_over_rest_and_grpc(server, model, answers):
    assert predict(server, model, *answers).json() == {"predictions": [{"pred": score} for score in answers.values()]}
    predictions = server.grpc.predict(model, *({"s": line} for line in answers))
    assert [each.mv.s2f_map["pred"] for each in predictions] == pytest.approx(list(answers.values()))


def test_lines_as_a_models_own_requests(server):
    assert server.http.post("/predictions/linear", json=["0 1:1", "0 2:1"]).json() == [1, 2]
    for media_type in ("text/plain", "text/x-libsvm", "application/x-www-form-urlencoded"):
        body = "\ufeff0 1:1\r\n0 2:1\r\n"
        assert server.http.post("/predictions/linear", content=body, headers={"content-type": media_type}).json() == [
            1,
            2,
        ]
    assert server.http.get("/v1/models/linear").json().keys() == {"model_version_status"}


@pytest.mark.parametrize(
    ("model", "lines", "words"),
    [
        ("linear", ["0 1:1", "0 0:1"], "instance 1 has the index 0; the model's are 1 to 10"),
        ("linear", ["0 11:1"], "instance 0 has the index 11"),
        ("linear", ["0 1:1,5"], "instance 0 has '1:1,5', which is not index:value"),
        ("linear", ["0 1:1\n0 2:1"], "expected one line"),
        ("linear", [""], "expected one line"),
        ("linear", [[1, 2]], "expected a LIBSVM line"),
        ("on", ["0 1:1"], "which is not field:index:value"),
        ("two", ["0 1:1 2:1 3:1", "0 1:1"], "instance 1 has 1 features, but the model takes 2"),
    ],
)
def test_a_bad_line_fails_the_request(server, model, lines, words):
    reply = predict(server, model, *lines)
    assert reply.status_code == 400
    assert words in reply.json()["error"]
