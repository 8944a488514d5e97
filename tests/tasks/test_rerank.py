import numpy as np
import pytest

from emberlet.core.errors import ModelError
from support.tasks import CLASSIFIER, CROSS_ENCODER, close, outputs, refusal, sigmoid, text_model, token_vectors

QUERY, TEXTS = "good film", ["bad plot", "very good film", "not", "café"]
ITEM = {"query": QUERY, "texts": TEXTS}
LOGITS = np.array([token_vectors(QUERY, text)[:, 0].sum() for text in TEXTS])
ORDER = np.argsort(-LOGITS).tolist()
IDENTITY = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}


def reranker(toml="", task="rerank", **config):
    return text_model(task, CROSS_ENCODER, toml, config=config)


def check(ranking, scores):
    assert [each["index"] for each in ranking] == ORDER
    close([each["score"] for each in ranking], scores[ORDER])


def test_texts_are_ranked_best_first(client):
    model = client(reranker())
    check(ranking := outputs(model, ITEM), sigmoid(LOGITS))
    check(outputs(model, ITEM, raw_scores=True), LOGITS)
    assert outputs(model, ITEM, top_k=2) == ranking[:2]
    assert [each["text"] for each in outputs(model, ITEM, return_text=True)] == [TEXTS[index] for index in ORDER]
    assert [len(answer) for answer in outputs(model, [ITEM, {"query": "bad", "texts": ["good"]}])] == [4, 1]


def test_the_publishers_activation_is_kept_except_for_text_embeddings_inferences_body(client):
    model = client(reranker(**IDENTITY))
    check(outputs(model, ITEM), LOGITS)
    check(outputs(model, ITEM, raw_scores=False), sigmoid(LOGITS))
    check(model.post("/invocations", json=ITEM).json(), sigmoid(LOGITS))
    check(model.post("/invocations", json=ITEM | {"raw_scores": True}).json(), LOGITS)
    check(model.post("/invocations?raw_scores=true", json=ITEM).json(), LOGITS)


def test_pairs_are_answered_as_by_text_classification(client):
    pairs = [[QUERY, TEXTS[0]], {"text": QUERY, "text_pair": TEXTS[1]}]
    expected = outputs(client(reranker(task="text-classification", **IDENTITY)), pairs)
    first, ranking, second = outputs(client(reranker(**IDENTITY)), [pairs[0], ITEM, pairs[1]])
    assert [first, second] == expected
    check(ranking, LOGITS)


def test_each_cut_text_is_counted(client):
    model = client(reranker("[text]\nmax_tokens = 6"))
    assert model.post("/invocations", json=ITEM).headers["x-truncated-count"] == "2"
    assert refusal(model, ITEM, truncate=False).startswith("texts[0]: the input is over")


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (ITEM | {"texts": []}, "texts must be a list of strings that is not empty"),
        (ITEM | {"texts": "good"}, "texts must be a list"),
        (ITEM | {"texts": ["good", None]}, "texts must be a list"),
        (ITEM | {"query": 7}, "query must be a string"),
        ({"query": QUERY, "documents": TEXTS}, 'expected {"query": TEXT, "texts"'),
    ],
)
def test_a_bad_item_names_its_fault(client, item, words):
    assert words in refusal(client(reranker()), item)


def test_more_texts_than_fit_in_memory_are_refused(client):
    assert "rows that fit" in refusal(client(reranker(), max_queue_mb=1), ITEM | {"texts": [""] * 5000}, 413)


def test_a_model_with_several_labels_cannot_rank(client):
    with pytest.raises(ModelError, match="gives 4: serve it with --task text-classification"):
        client(text_model("rerank", CLASSIFIER))
