"""Text Embeddings Inference's routes, through Hugging Face's client where it has a method for one."""

from dataclasses import asdict

import httpx
import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from support.models import DOUBLE, GATED, write_folder
from support.protocol_models import CANDIDATES, GRAPHS, QUERY, RED_DOT, assert_ranked, classifier, reranker
from support.servers import Server
from support.tasks import close, embedder, embedding, scores, sigmoid, softmax, tiny_model, token_vectors

KEY = "a-key-for-this-test"
OTHER_TASKS = ("token-classification", "question-answering", "zero-shot-classification")
RANKING = {"query": QUERY, "texts": CANDIDATES}


def prompted():
    toml = "[embedding]\nnormalize = false\n[text]\nmax_tokens = 5"
    return embedder(toml, config_sentence_transformers={"prompts": {"query": "query "}})


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    root = tmp_path_factory.mktemp("tei")
    models = {"embedder": prompted(), "reranker": reranker(), "classifier": classifier()}
    models |= {task: tiny_model(task) for task in OTHER_TASKS}
    server = Server(
        [*(write_folder(root / name, files) for name, files in models.items()), "--api-keys", KEY], root / "p"
    )
    yield server.wait_ready().url
    server.kill()


def pairs(ranking):
    return [(each["index"], each["score"]) for each in ranking]


@pytest.mark.parametrize("path", ["/embed", "/?model_name=embedder"])
def test_the_client_embeds_with_each_option(url, path):
    embed = InferenceClient(url + path, token=KEY).feature_extraction
    close(embed("good film"), [embedding("good film")])
    close(embed(["bad", "café"]), [embedding("bad"), embedding("café")])
    close(embed("bad", normalize=False), [token_vectors("bad").mean(axis=0)])
    close(embed("bad", prompt_name="query"), [embedding("query bad")])
    close(embed("bad", dimensions=2), [embedding("bad")[:2] / np.linalg.norm(embedding("bad")[:2])])
    close(embed("not very good film"), [embedding("not very good")])
    close(embed("not very good film", truncation_direction="left"), [embedding("very good film")])
    for options in ({"truncate": False}, {"prompt_name": "absent"}, {"dimensions": 9}):
        with pytest.raises(HfHubHTTPError) as raised:
            embed("not very good film", **options)
        assert (raised.value.response.status_code, raised.value.response.json()["error_type"]) == (422, "Validation")


@pytest.mark.parametrize("path", ["", "/similarity"])
def test_the_client_gets_cosines(url, path):
    found = InferenceClient(url + path, token=KEY).sentence_similarity("good", ["bad", "good"])
    close(found, [embedding("good") @ embedding("bad"), 1])


@pytest.mark.parametrize("path", ["/predict", "/?model_name=classifier"])
def test_the_client_classifies(url, path):
    classify, logits = InferenceClient(url + path, token=KEY).text_classification, token_vectors("good").sum(axis=0)
    close([each.score for each in classify("good")], sorted(softmax(logits), reverse=True))
    [best] = classify("good", top_k=1, function_to_apply="none")
    assert (best.label, best.score) == ("abcd"[logits.argmax()], pytest.approx(logits.max()))


def test_the_client_gets_the_other_tasks_own_answers(url):
    def own(task, inputs, **options):
        body, headers = {"inputs": inputs, **options}, {"x-api-key": KEY}
        return httpx.post(f"{url}/predictions/{task}", json=body, headers=headers, trust_env=False).json()["outputs"]

    def fields(element):
        return {key: value for key, value in asdict(element).items() if value is not None}

    (entities, questions, zero_shot), text = OTHER_TASKS, "good film, bad plots"
    found = InferenceClient(f"{url}/?model_name={entities}", token=KEY).token_classification(text)
    assert list(map(fields, found)) == own(entities, text) != []
    client, item = InferenceClient(url, token=KEY), {"question": "good", "context": text}
    assert fields(client.question_answering(**item)) == own(questions, item)
    assert list(map(fields, client.question_answering(**item, top_k=2))) == own(questions, item, top_k=2)
    found = client.zero_shot_classification(text, ["film", "plot"], multi_label=True)
    assert list(map(fields, found)) == own(zero_shot, text, candidate_labels=["film", "plot"], multi_label=True)


def test_the_client_classifies_an_image(serve, folder):
    classify = InferenceClient(serve(folder(GRAPHS["colour"])).url, token="unused").image_classification
    found = classify(RED_DOT)
    assert [each.label for each in found] == ["red", "green", "blue"]
    assert classify(RED_DOT, top_k=2) == found[:2]


def test_options_count_at_the_top_and_under_parameters(client):
    post, long = client(prompted()).post, "good film " * 9
    for path in ("/", "/embed"):
        nested = post(path, json={"inputs": "film", "parameters": {"prompt_name": "query"}}).json()
        assert nested == post(path, json={"inputs": "query film"}).json() != post(path, json={"inputs": "film"}).json()
        assert post(path, json={"inputs": long, "parameters": {"truncate": False}}).status_code == 422
    inputs = {"source_sentence": long, "sentences": ["film"]}
    assert post("/similarity", json={"inputs": inputs, "truncate": False}).status_code == 422


def test_parameters_do_not_change_the_scale_of_a_score(client):
    post, pair = client(reranker()).post, [[QUERY, CANDIDATES[0]]]
    assert (
        post("/predict", json={"inputs": pair, "parameters": {}}).json()
        == post("/predict", json={"inputs": pair}).json()
    )


def test_an_nli_model_gets_the_pairs_and_the_labels_in_a_query(serve, folder):
    post = serve(*(folder(tiny_model(task), task) for task in OTHER_TASKS)).http.post
    assert {each["label"] for each in post("/predict", json={"inputs": ["good", "film"]}).json()} > {"neutral"}
    answer = post("/invocations?candidate_labels=good,bad", json={"inputs": "film"}).json()["outputs"]
    assert {each["label"] for each in answer} == {"good", "bad"}


def test_health_needs_no_key_and_the_rest_do(url):
    info = InferenceClient(url, provider="hf-inference", token=KEY).get_endpoint_info()
    assert (info["model_id"], info["max_input_length"]) == ("embedder", 5)
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    stranger = InferenceClient(url, provider="hf-inference", token="another")
    assert stranger.health_check()
    for call in (stranger.get_endpoint_info, lambda: stranger.feature_extraction("good")):
        with pytest.raises(HfHubHTTPError, match="401"):
            call()


@pytest.mark.parametrize("task", ["rerank", "text-classification"])
@pytest.mark.parametrize("path", ["/rerank", "/", "/invocations"])
def test_a_cross_encoder_reranks_whichever_task_it_has(client, task, path):
    http = client(reranker(task))
    assert_ranked(pairs(http.post(path, json=RANKING).json()))
    ranking = http.post(path, json=RANKING | {"raw_scores": True, "return_text": True}).json()
    assert_ranked(pairs(ranking), raw=True)
    assert [each["text"] for each in ranking] == [CANDIDATES[each["index"]] for each in ranking]
    assert list(http.get("/info").json()["model_type"]) == ["reranker"]


def test_predict_reads_two_strings_as_one_pair(client):
    def predict(inputs, **keys):
        return http.post("/predict", json={"inputs": inputs, "unknown": 1, **keys}).json()

    http, logits = client(classifier()), token_vectors("good", "bad").sum(axis=0)
    assert scores(predict(["good", "bad"], raw_scores=True)) == pytest.approx(dict(zip("abcd", logits, strict=True)))
    assert predict([["film"], ["good", "bad"]]) == [predict("film"), predict(["good", "bad"])]
    assert http.get("/info").json()["model_type"]["classifier"]["label2id"] == {"a": 0, "b": 1, "c": 2, "d": 3}
    http = client(reranker() | {"emberlet.toml": 'task = "rerank"'})
    close(predict(["good", "bad"])[0]["score"], sigmoid(logits[0]))


@pytest.mark.parametrize(
    ("path", "body", "status", "kind"),
    [
        ("/predict", {"inputs": []}, 400, "Empty"),
        ("/predict", {"inputs": ""}, 400, "Empty"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 422, "Validation"),
        ("/predict", {"inputs": "good", "raw_scores": "yes"}, 422, "Validation"),
        ("/predict", ["good"], 422, "Validation"),
        ("/predict", {"inputs": "good " * 5000}, 413, "Validation"),
        ("/rerank", RANKING | {"texts": []}, 400, "Empty"),
        ("/rerank", RANKING, 424, "Backend"),
        ("/embed", {"inputs": "good"}, 424, "Backend"),
    ],
)
def test_errors_have_its_form(client, path, body, status, kind):
    reply = client(classifier(), max_request_mb=0.01).post(path, json=body)
    assert (reply.status_code, reply.json()["error_type"], list(reply.json())) == (
        status,
        kind,
        ["error", "error_type"],
    )


def test_a_full_queue_is_overloaded(serve, folder, gate):
    server = serve(folder({"handler.py": GATED}), "--max-queue-requests", 1)
    held = gate.hold(server, path="/")
    reply = server.http.post("/", json={"value": 1})
    assert (reply.status_code, reply.json()["error_type"], reply.headers["retry-after"]) == (429, "Overloaded", "1")
    gate.open()
    assert held.result().status_code == 200


def test_invocations_keeps_its_envelope_unless_the_dialect_is_tei(client):
    own, tei = client(embedder()), client(embedder(), dialect="tei")
    close(own.post("/invocations", json={"inputs": "good"}).json()["outputs"], embedding("good"))
    close(tei.post("/invocations", json={"inputs": "good"}).json(), [embedding("good")])
    for http in (own, tei):
        close(http.post("/invocations", json={"inputs": {"source_sentence": "a", "sentences": ["a"]}}).json(), [1])
        close(http.post("/invocations", json={"input": "bad"}).json()["data"][0]["embedding"], embedding("bad"))


def test_a_users_own_routes_of_these_names_win(client):
    http = client({"model.onnx": DOUBLE}, api_keys=[KEY])
    for method, path in (own := [("GET", "/health"), ("GET", "/info"), ("POST", "/predict"), ("POST", "/embed/")]):
        http.app.add_api_route(path, lambda: "mine", methods=[method])
    assert [http.request(*route, headers={"x-api-key": KEY}).json() for route in own] == ["mine"] * 4
    assert [b"mine" in http.request(*route).content for route in own] == [False] * 4
