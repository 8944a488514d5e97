import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from emberlet.core.errors import ModelError
from emberlet.engines.onnx.engine import OnnxEngine
from support.runs import watch_runs
from support.servers import wait_for
from support.tasks import (
    CLASSIFIER,
    close,
    embedder,
    embedding,
    encoder,
    outputs,
    scores,
    softmax,
    text_graph,
    text_model,
    token_vectors,
    tokenizer,
)
from support.tools import emberlet

TEXTS = ["very very good film not bad plot", "good", "", "bad café", "not " * 40, "good plot"]
LABELS = {"id2label": {"0": "a", "1": "b", "2": "c", "3": "d"}}
MODULES = [{"type": "sentence_transformers.models.Transformer"}, {"type": "x.Pooling", "path": "1_Pooling"}]


def classifier(toml="", graph=CLASSIFIER, **config):
    return text_model("text-classification", graph, toml, config=LABELS | config)


@pytest.fixture
def runs(monkeypatch):
    return watch_runs(monkeypatch)


@pytest.mark.parametrize("shape", ["n, t", "1, t", "4, t", "n, 64", "4, 64"])
def test_an_embedding_is_the_normalised_mean_whatever_is_beside_it(client, shape):
    model = client(embedder(graph=encoder(shape)))
    close(outputs(model, TEXTS), [embedding(text) for text in TEXTS])
    close(outputs(model, "good"), embedding("good"))


def test_the_reply_mirrors_the_request(client):
    def post(body, kind, accept="*/*"):
        return model.post("/invocations", content=body, headers={"content-type": kind, "accept": accept})

    model, good, both = client(embedder()), embedding("good"), [embedding("good"), embedding("café")]
    close(post('"good"', "application/json").json(), good)
    close(post('["good", "café"]', "application/x-www-form-urlencoded").json(), both)
    close(post('{"instances": ["good", "café"]}', "application/json").json()["predictions"], both)
    close(post("café".encode("utf-16"), "text/plain").json(), both[1])
    close(post("inputs=good&inputs=caf%C3%A9", "application/x-www-form-urlencoded").json(), both)
    close(model.post("/invocations", files={"file": ("review.txt", b"good")}).json(), good)
    lines = post('"good"\n{"inputs": "café"}\n', "application/jsonlines").text.splitlines()
    close(list(map(json.loads, lines)), both)
    packed = post(msgspec.msgpack.encode({"inputs": "good"}), "application/msgpack").content
    close(msgspec.msgpack.decode(packed)["outputs"], good)
    reply = post('{"inputs": ["good", "café"]}', "application/json", "text/csv")
    close(np.loadtxt(reply.text.splitlines(), delimiter=","), both)
    assert reply.headers["x-token-count"] == "6"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"inputs": []}, "empty list"),
        ({"inputs": ["good", 7]}, "item 1: expected text"),
        ({"inputs": None}, "expected text"),
        ({"input": "good"}, 'send {"inputs"'),
        ({"inputs": [["a", "b", "c"]]}, "expected text or a pair"),
        ({"inputs": "good", "topk": 1}, "did you mean 'top_k'"),
        ({"inputs": "good", "top_k": 0}, "top_k must be"),
        ({"inputs": "good", "top_k": True}, "top_k must be"),
        ({"inputs": "good", "parameters": 3}, "parameters must be an object"),
    ],
)
def test_a_bad_request_names_its_fault(client, body, words):
    reply = client(classifier()).post("/invocations", json=body)
    assert reply.status_code == 400
    assert words in reply.json()["message"]


def test_what_is_not_text_is_never_embedded(client):
    model = client(embedder())
    assert model.post("/invocations", json=[["good", "bad"]]).status_code == 400
    assert model.post("/invocations", content="'{inputs: good}'").status_code == 415
    assert model.post("/invocations", files={"file": ("a.json", b'["good"]')}).status_code == 400
    assert model.post("/invocations", headers={"content-type": "text/plain"}).status_code == 400


def test_runs_hold_like_lengths_and_a_bounded_number_of_tokens(client, runs):
    model = client(embedder())
    outputs(model, TEXTS)
    runs.clear()
    lengths = np.random.default_rng(0).permutation([*range(1, 60), *[498] * 20])
    texts = ["good " * length for length in lengths]
    close(outputs(model, texts), [embedding(text) for text in texts])
    tokens = [rows * length for rows, length in runs]
    assert max(tokens) <= 4096
    assert sum(tokens) < 1.05 * sum(lengths + 2)
    assert len(runs) < 15


def test_long_texts_share_a_run_only_as_far_as_their_attention_fits_in_memory(client, runs):
    outputs(client(embedder(config={"num_attention_heads": 12})), ["good " * 600] * 4)
    assert runs[-2:] == [(2, 512)] * 2


def test_batches_follow_the_batch_table(client, runs):
    model = client(embedder("[batch]\nallowed_sizes = [2, 4]"))
    close(outputs(model, ["good"] * 5), [embedding("good")] * 5)
    assert runs[-2:] == [(4, 3), (2, 3)]


@pytest.mark.parametrize(
    "graph",
    [
        text_graph("float[n, 4] y", "y = ReduceMean<keepdims = 0>(tokens, one)"),
        encoder().replace(", int64[n, t] attention_mask", "").replace("(attention_mask)", "(input_ids)"),
    ],
    ids=["reads its padding", "has no mask"],
)
def test_a_model_that_cannot_ignore_padding_gets_none(client, runs, graph):
    close(outputs(client(embedder(graph=graph)), TEXTS), [embedding(text) for text in TEXTS])
    assert runs[-5:] == [(1, 2), (1, 3), (2, 4), (1, 9), (1, 42)]


def test_requests_share_a_run_and_a_bad_one_fails_alone(client, runs):
    # The tokenizer has a word that the graph lacks, so one request fails only once it runs.
    files = embedder("[batch]\nmax_size = 4\nmax_delay_ms = 50_000")
    files["tokenizer.json"] = tokenizer().replace('"query": 10', '"query": 99')
    with client(files, workers=1) as model, ThreadPoolExecutor(4) as pool:
        for third in ("plot", "query"):
            bodies = ["good film", 7, third, "bad"]
            good, malformed, other, bad = pool.map(lambda body: model.post("/invocations", json=body), bodies)
            close([good.json(), bad.json()], [embedding("good film"), embedding("bad")])
            assert (malformed.status_code, other.status_code) == (400, 200 if third == "plot" else 400)
            assert (3, 4) in runs
            runs.clear()


def test_a_long_list_stops_at_its_deadline(client, monkeypatch):
    model, started, run = client(embedder(), timeout_seconds=0.5, workers=1), [], OnnxEngine.run

    def held_until_cancelled(self, inputs, on_cancel):
        started.append(len(inputs["input_ids"]))
        if len(started) == 1:
            on_cancel((cancelled := threading.Event()).set)
            cancelled.wait(60)
        return run(self, inputs, on_cancel)

    monkeypatch.setattr(OnnxEngine, "run", held_until_cancelled)
    assert model.post("/invocations", json=["good"] * 100).status_code == 504
    wait_for(lambda: model.post("/invocations", json="good").status_code == 200)
    assert started.count(32) <= 1


def test_a_list_too_long_for_memory_is_refused(client):
    reply = client(embedder(), max_queue_mb=1).post("/invocations", json=[""] * 5000)
    assert reply.status_code == 413
    assert "5,000 items" in reply.json()["message"]


@pytest.mark.parametrize(
    ("files", "tokens"),
    [
        (embedder(), 512),
        (
            embedder()
            | {"tokenizer.json": tokenizer(truncation={"max_length": 9, "strategy": "LongestFirst", "stride": 0})},
            9,
        ),
        (embedder(tokenizer_config={"model_max_length": 10**30}, config={"max_position_embeddings": 20}), 20),
        (embedder(config={"max_position_embeddings": 20, "model_type": "xlm-roberta"}), 18),
        (embedder(tokenizer_config={"model_max_length": 12}, config={"max_position_embeddings": 20}), 12),
        (embedder(tokenizer_config={"model_max_length": 12}, sentence_bert_config={"max_seq_length": 7}), 7),
        (embedder("[text]\nmax_tokens = 8", sentence_bert_config={"max_seq_length": 7}), 8),
        (embedder(graph=encoder("n, 6"), tokenizer_config={"model_max_length": 12}), 6),
    ],
)
def test_long_text_is_cut_at_the_models_limit(client, files, tokens):
    close(outputs(client(files), "good " * 600 + "bad"), embedding("good " * (tokens - 2)))


def test_the_publishers_prompt_case_and_truncation_side_are_followed(client):
    files = embedder(
        config_sentence_transformers={"prompts": {"q": "Query "}, "default_prompt_name": "q"},
        sentence_bert_config={"max_seq_length": 5, "do_lower_case": True},
        tokenizer_config={"truncation_side": "left"},
    )
    close(
        outputs(client(files), ["GOOD", "not very good film"]), [embedding("query good"), embedding("very good film")]
    )


@pytest.mark.parametrize(
    ("pooling", "toml", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "", lambda t: t[0]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, "", lambda t: [*t.max(0), *t.mean(0)]),
        ({"pooling_mode": "lasttoken"}, "", lambda t: t[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, "", lambda t: t.sum(0) / len(t) ** 0.5),
        ({"pooling_mode": "weightedmean"}, "", lambda t: np.arange(1, len(t) + 1) @ t / sum(range(len(t) + 1))),
        ({"pooling_mode": "cls"}, 'pooling = "last"\nnormalize = true', lambda t: t[-1] / np.linalg.norm(t[-1])),
    ],
)
def test_pooling_follows_the_models_files_and_then_its_config(client, pooling, toml, pool):
    files = embedder(f"[embedding]\n{toml}", modules=MODULES) | {"1_Pooling/config.json": json.dumps(pooling)}
    close(outputs(client(files), TEXTS), [pool(token_vectors(text)) for text in TEXTS])


def test_a_graph_that_holds_all_its_modules_is_used_as_it_is(client):
    both = "float[n, t, 4] token_embeddings, float[n, 4] sentence_embedding"
    graph = text_graph(both, "token_embeddings = Identity(tokens) sentence_embedding = Neg(total)")
    model = client(embedder(graph=graph, modules=[*MODULES, {"type": "x.Dense"}]))
    close(outputs(model, "good"), -token_vectors("good").sum(0))


def test_a_classification_is_every_label_best_first(client):
    model = client(classifier())
    expected = sorted(zip(softmax(token_vectors("bad film").sum(0)), "abcd", strict=True), reverse=True)
    answer = outputs(model, ["very good", "bad film"])[1]
    assert [each["label"] for each in answer] == [label for _, label in expected]
    close([each["score"] for each in answer], [score for score, _ in expected])
    assert outputs(model, "bad film", top_k=2) == outputs(model, "bad film", parameters={"top_k": 2}) == answer[:2]
    assert model.post("/invocations?top_k=1&model_name=m", json="bad film").json() == answer[:1]
    assert outputs(model, "bad film", top_k=99) == answer


def test_pairs_carry_their_token_types(client):
    model = client(classifier('[classification]\nactivation = "none"'))
    pair = {"text": "good", "text_pair": "bad plot"}
    answers = [outputs(model, pair), *outputs(model, [["good", "bad plot"], pair, "good"])]
    expected = [token_vectors("good", "bad plot").sum(0)] * 3 + [token_vectors("good").sum(0)]
    close([[scores(answer)[label] for label in "abcd"] for answer in answers], expected)


@pytest.mark.parametrize(
    ("files", "activation"),
    [
        (classifier(problem_type="multi_label_classification"), lambda x: 1 / (1 + np.exp(-x))),
        (classifier(problem_type="regression"), lambda x: x),
        (classifier(sentence_transformers={"activation_fn": "torch.nn.modules.linear.Identity"}), lambda x: x),
        (classifier(graph=text_graph("float[n, 4] logits", "logits = Softmax(total)")), softmax),
        (classifier(graph=text_graph("float[n, 4] y", "y = LogSoftmax(total)")), softmax),
    ],
)
def test_scores_get_one_activation(client, files, activation):
    answer = scores(outputs(client(files), "good film"))
    close([answer[label] for label in "abcd"], activation(token_vectors("good film").sum(0)))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({name: file for name, file in embedder().items() if name != "tokenizer.json"}, "needs tokenizer.json"),
        (embedder() | {"tokenizer.json": "{}"}, "tokenizer.json cannot be used"),
        (embedder() | {"config.json": "{"}, "config.json is not valid JSON"),
        (embedder(config={"max_position_embeddings": "many"}), "max_position_embeddings cannot be 'many'"),
        (embedder(modules=[*MODULES, {"type": "sentence_transformers.models.Dense"}]), "a Dense module"),
        (embedder(modules=MODULES), "not in 1_Pooling/config.json"),
        (embedder(graph=CLASSIFIER), "'logits' is not an embedding"),
        (embedder(graph=encoder().replace("token_type_ids", "language")), "cannot fill the input 'language'"),
        (embedder("[text]\nmax_tokens = 99", config={"max_position_embeddings": 20}), "at most 20"),
        (embedder("[text]\nmax_tokens = 2"), "no room for text"),
        (embedder("[text]\nmax_token = 2"), "did you mean 'max_tokens'"),
        (embedder('[embedding]\npooling = "sum"'), 'pooling must be "mean" or'),
        (embedder('[embedding]\noutput = "last_hidden"'), "did you mean 'last_hidden_state'"),
        (embedder("[classification]\ntop_k = 2"), "has no effect without task"),
        (embedder("[text]\nfeatures = []"), "must come before"),
        (classifier(graph=encoder()), "not one score for each label"),
        (classifier(id2label={"0": "a", "1": "b"}), "2 labels, but the model gives 4"),
        (classifier(id2label=dict(zip("1234", "abcd", strict=True))), "each number from 0 to 3"),
        (classifier(graph=text_graph("float[n, 4] y", "y = Sigmoid(total)")), "may or may not be probabilities"),
    ],
)
def test_a_model_that_would_need_a_guess_does_not_load(client, files, words):
    with pytest.raises(ModelError, match=words):
        client(files)


def test_the_schema_fits_the_requests_and_the_replies(client):
    from jsonschema import validate
    from openapi_spec_validator import validate as validate_document

    model = client(classifier())
    validate_document(document := model.get("/openapi.json").json())
    operation = document["paths"]["/invocations"]["post"]
    for body in ({"inputs": "good", "top_k": 1}, [["good", "bad"], {"text": "good"}]):
        validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
        reply = model.post("/invocations", json=body).json()
        validate(reply, operation["responses"]["200"]["content"]["application/json"]["schema"])


def test_the_cold_path_imports_nothing_that_text_does_not_need(folder):
    program = (
        "import sys; from emberlet.cli import main; main(sys.argv[1:]);"
        "print({'PIL', 'huggingface_hub', 'fastapi', 'msgspec'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", program, "predict", folder(embedder()), "-"]
    answer, imported = subprocess.run(command, input='"good"', capture_output=True, text=True).stdout.splitlines()
    close(json.loads(answer), embedding("good"))
    assert imported == "set()"


def test_a_text_task_implies_its_tokenizer(folder):
    assert "tokenizers>=0.22" in emberlet("inspect", folder(embedder()), "--json").stdout


def test_in_batch_transform_lines_of_plain_text_are_not_taken_for_one_text(client):
    model = client(embedder(), batch_transform=True)
    replies = (
        model.post("/invocations", content=text, headers={"content-type": "text/plain"}) for text in ("a\nb", "good\n")
    )
    assert [reply.status_code for reply in replies] == [400, 200]
