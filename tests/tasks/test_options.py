"""What a request may choose of an embedding or a classification."""

import json

import numpy as np
import pytest

from support.runs import watch_runs
from support.tasks import (
    CLASSIFIER,
    close,
    embedder,
    embedding,
    outputs,
    refusal,
    scores,
    sigmoid,
    softmax,
    text_graph,
    text_model,
    token_vectors,
)

PROMPTS = {"prompts": {"query": "query ", "none": ""}}
MODULES = [{"type": "x.Transformer"}, {"type": "x.Pooling", "path": "1_Pooling"}]


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_cut_texts_are_counted_or_refused(client):
    model, texts = client(embedder("[text]\nmax_tokens = 4")), ["good film", "not very good", "bad " * 9000]
    headers = model.post("/invocations", json=texts).headers
    assert (headers["x-truncated-count"], headers["x-token-count"]) == ("2", "12")
    assert model.post("/invocations?truncate=false", json=texts[0]).headers["x-truncated-count"] == "0"
    assert refusal(model, texts, truncate=False).startswith("item 1: the input is over the model's 4 tokens")
    assert "truncate is false" in refusal(model, texts[2], parameters={"truncate": False})
    close(outputs(model, texts[1], truncate=None), embedding("not very"))
    close(outputs(model, [texts[1], texts[2] + "plot"], truncation_direction="Left")[1], embedding("bad plot"))


def test_dimensions_are_cut_before_normalising(client):
    model, mean = client(embedder()), token_vectors("good film").mean(0)
    close(outputs(model, "good film", dimensions=2), unit(mean[:2]))
    close(outputs(model, "good film", normalize=False), mean)
    close(model.post("/invocations?normalize=false&dimensions=3", json="good film").json(), mean[:3])
    assert "at most the model's 4" in refusal(model, "good", dimensions=5)


def test_the_models_own_truncate_dim_follows_its_normalising_but_not_the_callers(client):
    model, mean = client(embedder(config_sentence_transformers={"truncate_dim": 3})), token_vectors("good").mean(0)
    close(outputs(model, "good"), unit(mean)[:3])
    close(outputs(model, "good", normalize=True), unit(mean[:3]))


def test_a_prompt_is_chosen_by_name(client):
    model = client(embedder(config_sentence_transformers=PROMPTS | {"default_prompt_name": "query"}))
    close([outputs(model, "good"), outputs(model, "good", prompt_name="query")], [embedding("query good")] * 2)
    close(outputs(model, "good", prompt_name="none"), embedding("good"))
    assert "did you mean 'query'" in refusal(model, "good", prompt_name="qury")


def test_a_prompt_that_is_left_out_of_the_pooling(client):
    files = {"1_Pooling/config.json": json.dumps({"pooling_mode": "mean", "include_prompt": False})}
    model = client(embedder(config_sentence_transformers=PROMPTS, modules=MODULES) | files)
    close(outputs(model, "good", prompt_name="query"), token_vectors("query good")[2:].mean(0))
    close(outputs(model, "good"), token_vectors("good").mean(0))
    pooled = text_graph("float[n, 4] sentence_embedding", "sentence_embedding = Identity(total)")
    model = client(embedder(graph=pooled, config_sentence_transformers=PROMPTS) | files)
    assert "which its graph cannot do" in refusal(model, "good", prompt_name="query")


@pytest.mark.parametrize(
    ("config", "options", "activation"),
    [
        ({}, {"raw_scores": True}, lambda logits: logits),
        ({}, {"raw_scores": False}, softmax),
        ({}, {"function_to_apply": "sigmoid"}, sigmoid),
        ({"problem_type": "multi_label_classification"}, {"raw_scores": False}, sigmoid),
        ({"problem_type": "regression"}, {"raw_scores": False}, softmax),
    ],
)
def test_the_caller_may_choose_the_activation(client, config, options, activation):
    answer = scores(outputs(client(text_model("text-classification", CLASSIFIER, config=config)), "good", **options))
    close([answer[f"LABEL_{index}"] for index in range(4)], activation(token_vectors("good").sum(0)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"normalize": 1}, "normalize must be true or false, not 1"),
        ({"dimensions": "2"}, "dimensions must be a whole number from 1 up"),
        ({"truncation_direction": "up"}, 'must be "right" or "left"'),
        ({"prompt_name": ["query"]}, "prompt_name must be a string"),
        ({"top_k": 1}, "unknown key 'top_k'"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(client, options, words):
    assert words in refusal(client(embedder()), "good", **options)


def test_a_text_that_holds_the_closing_token_runs_alone(client, monkeypatch):
    files = embedder()
    files["tokenizer.json"] = files["tokenizer.json"].replace('"Whitespace"', '"WhitespaceSplit"')
    model, runs, texts = client(files), watch_runs(monkeypatch), ["good [SEP]", "bad film", "good plot"]
    close(outputs(model, texts), [embedding(text) for text in texts])
    assert runs[-2:] == [(1, 4), (2, 4)]
    close(outputs(model, texts[:1] * 2), [embedding(texts[0])] * 2)
