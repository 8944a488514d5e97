"""The FastAPI app, its OpenAPI document, and its agreement with the front that the server uses."""

import gc
import weakref

import jsonschema
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from openapi_spec_validator import validate

import emberlet
from support.models import DOUBLE, PEOPLE
from support.servers import wait_for
from support.tools import SAMPLE_MODELS
from support.tools import emberlet as run

TYPED = """
import dataclasses, pydantic

class Query(pydantic.BaseModel):
    text: str

@dataclasses.dataclass
class Hit:
    score: float

class Search:
    def predict(self, query: Query, top: int = 1) -> list[Hit]:
        return [Hit(1.0)] * top
"""


def test_the_front_and_the_app_give_the_same_replies(serve, folder):
    model = folder({"model.onnx": DOUBLE})
    clients = serve(model).http, TestClient(emberlet.create_app(model, metrics_write_to="none"))
    paths = ["/ping", "/invocations", "/predictions/m", "/predictions/m/1", "/predictions/m/2", "/predictions/x"]
    paths += ["/predictions", "/predictions//1", "/predictions/m/1/2", "/openapi.json", "/nowhere", ""]
    statuses = set()
    for path in (path + slash for path in paths for slash in ("", "/")):
        for method, body in (("GET", None), ("HEAD", None), ("PUT", None), ("POST", [1, 2, 3]), ("POST", [1])):
            front, app = (client.request(method, path or "/", json=body) for client in clients)
            assert (front.status_code, front.content) == (app.status_code, app.content), (method, path)
            varying = ("date", "x-request-id")
            assert {name: value for name, value in front.headers.items() if name not in varying} == {
                name: value for name, value in app.headers.items() if name not in varying
            }
            assert front.headers["x-request-id"] != app.headers["x-request-id"]
            statuses.add(front.status_code)
    assert statuses == {200, 400, 404, 405, 422}


def test_openapi_is_valid_and_typed_for_each_model(folder):
    models = {
        "people": folder({"model.onnx": PEOPLE}, "people"),
        "search": folder({"handler.py": TYPED}, "search"),
        "pictures": SAMPLE_MODELS / "digit_images",
    }
    http = TestClient(emberlet.create_app(models, metrics_write_to="none"))
    document = http.get("/openapi.json").json()
    validate(document)

    def check(value, part):
        jsonschema.validate(
            value, part["content"]["application/json"]["schema"] | {"components": document["components"]}
        )

    cases = [
        ("people", [{"age": 1, "city": "x"}], [{"age": 1.5, "city": "x"}]),
        ("people", {"inputs": {"age": [[1]], "city": [["x"]]}}, {"age": [[1, 2]], "city": [["x"]]}),
        ("search", {"query": {"text": "a"}, "top": 2}, {"query": {"text": 1}}),
    ]
    for name, good, bad in cases:
        operation = document["paths"][f"/predictions/{name}"]["post"]
        check(good, operation["requestBody"])
        check(http.post(f"/predictions/{name}", json=good).json(), operation["responses"]["200"])
        assert http.post(f"/predictions/{name}", json=bad).status_code == 400
        for wrong, part in ((bad, operation["requestBody"]), ([{"score": "high"}], operation["responses"]["200"])):
            with pytest.raises(jsonschema.ValidationError):
                check(wrong, part)
    assert "image/png" in document["paths"]["/predictions/pictures"]["post"]["requestBody"]["content"]


def test_the_app_takes_routes_and_can_be_mounted(folder):
    app = emberlet.create_app([f"twice={folder({'model.onnx': DOUBLE})}"], metrics_write_to="none")

    @app.get("/mine/{n}")
    def mine(n: int):
        raise HTTPException(404, "no such thing")

    outer = FastAPI()
    outer.mount("/ml", app)
    http = TestClient(outer)
    assert http.post("/ml/predictions/twice/", json=[1, 2, 3]).json() == [2, 4, 6]
    assert http.get("/ml/mine/1").json() == {"detail": "no such thing"}
    assert {"/mine/{n}", "/predictions/twice"} <= http.get("/ml/openapi.json").json()["paths"].keys()


@pytest.mark.slow
def test_an_unpacked_archive_goes_when_the_app_does(tmp_path, monkeypatch):
    run("pack", SAMPLE_MODELS / "digits", "-o", tmp_path / "digits.mar", "--no-verify")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    app = emberlet.create_app(tmp_path / "digits.mar", metrics_write_to="none")
    assert len(list(tmp_path.iterdir())) == 2
    del app
    gc.collect()
    assert [entry.name for entry in tmp_path.iterdir()] == ["digits.mar"]


def test_an_idle_worker_does_not_keep_its_app(client):
    http = client({"handler.py": "class Echo:\n def predict(self, value): return value"})
    assert http.post("/invocations", json=1).json() == 1
    app = weakref.ref(http.app)
    del http
    wait_for(lambda: gc.collect() >= 0 and app() is None, 5)


def test_an_unknown_setting_suggests_the_nearest():
    with pytest.raises(Exception, match="did you mean 'timeout_seconds'"):
        emberlet.create_app(SAMPLE_MODELS / "digits", timeout_second=1)
