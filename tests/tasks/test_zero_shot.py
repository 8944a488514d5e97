import pytest

from emberlet.core.errors import ModelError
from support.tasks import CLASSIFIER, outputs, refusal, text_model, tiny_model

LABELS = ["film", "bad cafes"]


@pytest.fixture
def model(client):
    return client(tiny_model("zero-shot-classification"))


def test_labels_may_come_in_any_part_of_a_request(model):
    expected = outputs(model, "good", candidate_labels=LABELS)
    assert sorted(each["label"] for each in expected) == sorted(LABELS)
    assert outputs(model, "good", parameters={"candidate_labels": "film, bad cafes"}) == expected
    assert outputs(model, [{"text": "good", "candidate_labels": LABELS}], candidate_labels=["bad"]) == [expected]
    assert model.post("/invocations", json={"text": "good", "candidate_labels": LABELS}).json() == expected
    assert model.post("/invocations", json="good", params={"candidate_labels": LABELS}).json() == expected
    assert model.post("/invocations", data={"inputs": "good", "candidate_labels": LABELS}).json() == expected
    assert outputs(model, "good", candidate_labels=LABELS, top_k=1) == expected[:1]


def test_a_cut_text_counts_once(model):
    reply = model.post("/invocations", json={"inputs": ["good " * 9000, "good"], "candidate_labels": LABELS})
    assert reply.headers["x-truncated-count"] == "1"
    assert "truncate is false" in refusal(model, "good " * 20, candidate_labels=LABELS, truncate=False)


def test_a_pair_is_answered_as_by_text_classification(model, client):
    files = tiny_model("zero-shot-classification") | {"emberlet.toml": 'task = "text-classification"'}
    assert outputs(model, [["good", "film"]]) == outputs(client(files), [["good", "film"]])


def test_a_template_is_not_a_format_string(model):
    braces, others = (
        outputs(model, "good", candidate_labels=LABELS, hypothesis_template=text) for text in ("{0} {}", "(0) {}")
    )
    assert braces == others


@pytest.mark.parametrize(
    ("item", "options", "words"),
    [
        ("good", {}, "give the labels"),
        ("good", {"candidate_labels": [1]}, "candidate_labels must be a list of strings"),
        ({"text": "good", "candidate_labels": 7}, {}, "candidate_labels must be a list of strings"),
        ("good", {"candidate_labels": ["bad " * 20]}, "leaves no room for the text"),
        ("good", {"candidate_labels": LABELS, "hypothesis_template": "It is."}, "a string with one {}"),
        ([["good", "bad"]], {"candidate_labels": LABELS}, "a pair takes no candidate_labels"),
    ],
)
def test_a_bad_request_names_its_fault(model, item, options, words):
    assert words in refusal(model, item, **options)


def test_a_model_with_no_label_for_entailment_does_not_load(client):
    with pytest.raises(ModelError, match="trained on entailment, but its labels are 'LABEL_0'"):
        client(text_model("zero-shot-classification", CLASSIFIER))
