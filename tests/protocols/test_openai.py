import json

import openai
import pytest
from numpy.testing import assert_allclose

from support.aws_lambda import body_of, http_event
from support.models import DOUBLE, write_folder
from support.servers import Server
from support.tasks import embedder, embedding

TEXTS = ["very good film", "bad", "café"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("openai")
    models = {"small": embedder(), "raw": embedder("[embedding]\nnormalize = false"), "graph": {"model.onnx": DOUBLE}}
    folders = [write_folder(root / name, files) for name, files in models.items()]
    server = Server([*folders, "--api-keys", "a-key-for-this-test"], root / "process")
    yield server.wait_ready()
    server.kill()


@pytest.fixture(scope="module")
def library(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="a-key-for-this-test", http_client=http) as client:
        yield client


@pytest.fixture(scope="module")
def create(library):
    return library.embeddings.create


def test_the_client_lists_the_models_and_tensorflow_serving_keeps_its_routes(library):
    assert [(model.id, model.object) for model in library.models.list()] == [
        (n, "model") for n in ("graph", "raw", "small")
    ]
    assert "model_version_status" in library.get("/models/graph", cast_to=object)
    with pytest.raises(openai.AuthenticationError):
        library.with_options(api_key="another").models.list()


def test_dimensions_cuts_and_then_normalises(create):
    [short], first = create(model="small", input="bad", dimensions=2).data, embedding("bad")[:2]
    assert_allclose(short.embedding, first / (first**2).sum() ** 0.5, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 4, "user": "someone"}])
def test_the_client_gets_the_tasks_embeddings(create, options):
    answer = create(model="small", input=TEXTS, **options)
    assert_allclose([each.embedding for each in answer.data], [embedding(text) for text in TEXTS], atol=1e-6)
    assert [(each.index, each.object) for each in answer.data] == [(index, "embedding") for index in range(3)]
    assert (answer.model, answer.object) == ("small", "list")
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == 11


def test_a_lone_text_and_a_long_list_go_to_the_model_that_is_named(create):
    [normalised], raw = (
        create(model="small", input="bad").data,
        create(model="raw", input=["bad" + " " * 9] * 5000).data,
    )
    assert_allclose(normalised.embedding, embedding("bad"), atol=1e-6)
    assert len(raw) == 5000
    assert sum(value**2 for value in raw[-1].embedding) != pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"model": "smal"}, openai.NotFoundError, "did you mean 'small'"),
        ({"model": ""}, openai.BadRequestError, "name one of the models"),
        ({"model": "graph"}, openai.BadRequestError, "not served with the task"),
        ({"input": [[101, 102]]}, openai.BadRequestError, "token ids are refused"),
        ({"input": []}, openai.BadRequestError, "list of strings"),
        ({"dimensions": 5}, openai.BadRequestError, "dimensions"),
        ({"encoding_format": "hex"}, openai.BadRequestError, "encoding_format must be"),
        ({"extra_body": {"inputs": "x"}}, openai.BadRequestError, "unknown key 'inputs'"),
    ],
)
def test_errors_reach_the_client_in_its_own_form(create, changes, error, words):
    with pytest.raises(error) as raised:
        create(**{"model": "small", "input": "good"} | changes)
    assert words in raised.value.response.json()["error"]["message"]


def test_a_sole_model_answers_to_any_name_and_is_counted(client):
    served = client(embedder())
    answer = served.post("/v1/embeddings", json={"model": "text-embedding-3-small", "input": "good"}).json()
    assert answer["model"] == "m"
    assert_allclose(answer["data"][0]["embedding"], embedding("good"), atol=1e-6)
    assert any('model="m"' in line and line.endswith(" 1.0") for line in served.get("/metrics").text.splitlines())


def test_limits_hold_for_the_body_and_for_the_reply_as_it_is_sent(client):
    served = client(embedder(), max_request_mb=0.01, max_response_mb=0.01)
    assert served.post("/v1/embeddings", json={"input": "good " * 5000}).status_code == 413
    reply = served.post("/v1/embeddings", json={"input": ["good"] * 300})
    assert "--max-response-mb" in reply.json()["error"]["message"]


def test_a_model_that_loads_on_first_use_is_held_to_the_task_too(folder, tmp_path):
    from fastapi.testclient import TestClient

    import emberlet

    folder(embedder(), "store/small")
    folder({"handler.py": "class H:\n def predict(self, texts): return [[1.0]]"}, "store/other")
    with TestClient(
        emberlet.create_app([], model_store=str(tmp_path / "store"), lazy=True, metrics_write_to="none")
    ) as served:
        assert [model["id"] for model in served.get("/v1/models").json()["data"]] == ["other", "small"]
        bodies = ({"model": name, "input": "good"} for name in ("small", "other", "absent"))
        assert [served.post("/v1/embeddings", content=json.dumps(body)).status_code for body in bodies] == [
            200,
            400,
            404,
        ]


def test_on_lambda_the_reply_is_measured_as_it_is_sent(function, folder):
    def post(texts):
        return served.invoke(http_event("alb", "/v1/embeddings", json.dumps({"input": texts}).encode()))

    served = function(folder(embedder()))
    assert_allclose(json.loads(body_of(post("good")))["data"][0]["embedding"], embedding("good"), atol=1e-6)
    assert b"a load balancer takes at most" in body_of(post(["good"] * 12_000))
