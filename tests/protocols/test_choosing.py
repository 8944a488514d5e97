"""Which of several models answers a request whose path names none."""

import gzip
import json

import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.codecs import json as json_codec
from support.aws_lambda import body_of, http_event
from support.models import DOUBLE, scaled
from support.protocol_models import CANDIDATES, QUERY, assert_ranked, classifier, reranker
from support.tasks import close, embedder, embedding

SEARCH = {"embedder": embedder(), "reranker": reranker()}
COHERE = {"model": "rerank-v3.5", "query": QUERY, "documents": CANDIDATES}
ECHO = {"handler.py": "class Model:\n def predict(self, body: dict): return body"}


@pytest.fixture
def several(folder):
    def connect(models, **settings):
        folders = [folder(files, name) for name, files in models.items()]
        return TestClient(emberlet.create_app(folders, metrics_write_to="none", **settings))

    return connect


def assert_each_body_finds_its_model(post):
    close(post({"inputs": "good"})["outputs"], embedding("good"))
    close(post({"inputs": "good", "model": "org/embedder"})["outputs"], embedding("good"))
    close(post({"input": "bad", "model": "ada"})["data"][0]["embedding"], embedding("bad"))
    close(post({"inputs": {"source_sentence": "bad", "sentences": ["bad"]}}), [1])
    assert_ranked([(each["index"], each["score"]) for each in post({"query": QUERY, "texts": CANDIDATES})])
    assert_ranked([(each["index"], each["relevance_score"]) for each in post(COHERE)["results"]])
    assert post({"inputs": [["good", "bad"]]})["outputs"][0][0]["label"] == "LABEL_0"


@pytest.mark.parametrize("settings", [{}, {"isolation": "process", "workers": 1}])
def test_invocations_chooses_by_the_bodys_form(several, settings):
    http = several(SEARCH, **settings)
    assert_each_body_finds_its_model(lambda body: http.post("/invocations", json=body).json())


def test_so_does_lambda_and_its_http_routes_want_the_key(function, folder):
    served = function(*(folder(files, name) for name, files in SEARCH.items()), EMBERLET_API_KEYS="key")
    assert_each_body_finds_its_model(served.invoke)
    for path, body in (("/embed", {"inputs": "good"}), ("/v2/rerank", COHERE), ("/", COHERE)):
        events = (http_event("url", path, json.dumps(body).encode(), headers) for headers in ({}, {"x-api-key": "key"}))
        assert [served.invoke(event)["statusCode"] for event in events] == [401, 200]
    listed = served.invoke(http_event("url", "/v1/models", headers={"x-api-key": "key"}, method="GET"))
    assert [model["id"] for model in json.loads(body_of(listed))["data"]] == list(SEARCH)


def test_any_kind_of_model_is_named_in_the_body_or_in_sagemakers_header(several):
    http = several({"double": {"model.onnx": DOUBLE}, "triple": {"model.onnx": scaled(3)}, "echo": ECHO})
    packed = gzip.compress(b'{"model": "triple", "instances": [[1, 2, 3]]}')
    assert http.post("/invocations", content=packed, headers={"content-encoding": "gzip"}).json() == {
        "predictions": [[3, 6, 9]]
    }
    assert http.post("/invocations", json={"model": "echo", "input": 1}).json() == {"input": 1}
    header = {"x-amzn-sagemaker-custom-attributes": "trace=1,model_name=echo"}
    assert http.post("/invocations", json={"model": "double"}, headers=header).json() == {"model": "double"}
    for body in ([1, 2, 3], {"input": 1}):
        assert "name one of the models" in http.post("/invocations", json=body).json()["message"]
    assert "did you mean 'triple'" in http.post("/invocations", json={"model": "tripel"}).json()["message"]


def test_a_sole_handler_keeps_every_key(client):
    bodies = [COHERE, {"model": "m", "input": "good"}]
    assert [client(ECHO).post("/invocations", json=body).json() for body in bodies] == bodies


def test_a_choice_that_is_not_clear_is_refused(several):
    http = several(SEARCH | {"second": embedder(), "classifier": classifier()})
    assert http.post("/embed", json={"inputs": "good"}).json()["error"].endswith(": 'embedder', 'second'")
    assert http.post("/embed", json={"inputs": "good", "model": "ada"}).status_code == 404
    assert http.post("/embed", json={"inputs": "good", "model": "second"}).status_code == 200
    assert http.post("/invocations", json={"inputs": "good"}).status_code == 400


def test_a_model_that_failed_to_load_is_not_stood_in_for(several):
    http = several(SEARCH | {"other": embedder() | {"tokenizer.json": "{}"}}, skip_failed_models=True)
    assert http.post("/v1/embeddings", json={"input": "good", "model": "other"}).status_code == 404


def test_a_registered_model_takes_only_the_requests_that_name_it(managed, folder):
    server = managed(folder(embedder(), "first"))
    folder(embedder(), "store/second")
    assert server.http.post("/models?url=second&initial_workers=1&synchronous=true").status_code == 200
    bodies = ({"input": "good"} | name for name in ({}, {"model": "second"}))
    assert [server.http.post("/invocations", json=body).json()["model"] for body in bodies] == ["first", "second"]


@pytest.mark.parametrize("path", ["/v1/embeddings", "/invocations"])
def test_the_body_is_parsed_once_and_its_share_of_the_limits_is_given_back(several, monkeypatch, path):
    http, parse, parsed = several(SEARCH, max_queue_requests=1, max_queue_mb=1), json_codec.parse, []
    monkeypatch.setattr(json_codec, "parse", lambda *arguments: parsed.append(1) or parse(*arguments))
    bodies = [{"input": "good", "user": "a" * 70_000, "model": name} for name in ("embedder", "reranker") * 6]
    assert [http.post(path, json=body).status_code for body in bodies] == [200, 400] * 6
    assert len(parsed) == len(bodies)
