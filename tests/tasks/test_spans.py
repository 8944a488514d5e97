"""Entities and answers: where they lie in the caller's text, however long it is."""

import json

import pytest

from emberlet.core.errors import ModelError
from support.tasks import CLASSIFIER, encoder, outputs, refusal, text_model, tiny_model, tokenizer

QUESTION = {"question": "good film", "context": "bad cafes, good 北"}
SPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
ADDED = dict.fromkeys(("lstrip", "rstrip", "single_word", "special"), False) | {"normalized": True}


def by_token(tokens):
    """A tagger for which every token is an entity of its own."""
    graph = """g (int64[n, t] input_ids) => (float[n, t, 1] logits) <int64[1] two = {2}> {
        numbers = Cast<to = 1>(input_ids) logits = Unsqueeze(numbers, two) }"""
    files = text_model("token-classification", graph, '[text]\nmax_tokens = 12\n[entities]\nlabels = ["B-X"]')
    return files | {"tokenizer.json": tokens}


def bpe(pieces, merges=(), **keys):
    return {"type": "BPE", "vocab": {piece: id for id, piece in enumerate(SPECIAL + pieces)}, "merges": merges} | keys


WORD_PIECE = tiny_model("token-classification")["tokenizer.json"]
UNIGRAM = tokenizer(
    normalizer={"type": "NFKC"},
    pre_tokenizer=SPACE,
    model={"type": "Unigram", "unk_id": 1, "vocab": [[piece, -1.0] for piece in (*SPECIAL, *"▁fimlé", "▁fi")]},
)
BYTE_LEVEL = tokenizer(
    pre_tokenizer=BYTES,
    model=bpe([*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]), "Ġa", "Ã©"], ["Ġ a", "Ã ©"]),
)
WITH_ADDED = json.loads(WORD_PIECE) | {"added_tokens": [ADDED | {"id": 12, "content": "ß"}]}


@pytest.mark.parametrize(
    ("tokens", "text", "parts"),
    [
        (WORD_PIECE, "🙂 CAFÉS,\r\n\0good 👩‍👧 北京", ["🙂", "CAFÉ", "S", ",", "good", "👩‍👧", "北", "京"]),
        (WORD_PIECE, "\ufeffCafe\u0301 fi\u0323\u0302lms İx", ["Cafe\u0301", "fi\u0323\u0302lm", "s", "İx"]),
        (json.dumps(WITH_ADDED), "☃ßgood ẞ", ["☃", "ß", "good", "ẞ"]),
        (UNIGRAM, "  \ufb01lm e\u0301 🙂🙂m\u00a0\uff4c", ["\ufb01", "l", "m", "e\u0301", "🙂🙂", "m", "\uff4c"]),
        (BYTE_LEVEL, "é  a\n", ["é", "a"]),
        (BYTE_LEVEL, "🙂 a", ["🙂"] * 4 + ["a"]),
        (tokenizer(model=bpe(["a"], unk_token="[UNK]")), "aé北 a", ["a", "é", "北", "a"]),
        (tokenizer(model=bpe(["a"])), "é a北a", ["a", "a"]),
        (WORD_PIECE, " \n", []),
    ],
    ids=["emoji", "marks", "added", "unigram", "bytes", "a split character", "unknown", "skipped", "blank"],
)
def test_offsets_count_the_callers_characters(client, tokens, text, parts):
    entities = outputs(client(by_token(tokens)), text)
    assert [text[each["start"] : each["end"]] for each in entities] == [each["word"] for each in entities] == parts


@pytest.mark.parametrize("stride", [None, 0, 9])
def test_every_token_of_a_long_text_is_read_once(client, stride):
    reply = client(by_token(WORD_PIECE)).post("/invocations", json={"inputs": "🙂 café " * 101, "stride": stride})
    assert [each["start"] for each in reply.json()["outputs"]] == [7 * n + at for n in range(101) for at in (0, 2)]
    assert reply.headers["x-truncated-count"] == "0"


@pytest.mark.parametrize("before", [0, 7, 500])
def test_an_answer_is_found_anywhere_in_a_long_context(client, before):
    graph = """g (int64[n, t] input_ids) => (float[n, t] start_logits, float[n, t] end_logits) {
        numbers = Cast<to = 1>(input_ids) start_logits = Mul(numbers, numbers) end_logits = Identity(start_logits) }"""
    files = tiny_model("question-answering") | {"model.onnx": graph}
    context = "🙂 " * before + "Cafe\u0301" + " ☃" * 9
    answers = outputs(client(files), {"question": "good", "context": context}, top_k=100)
    [found] = (each for each in answers if each["answer"] == "Cafe\u0301")
    assert (found["start"], found["end"], found["score"] > 0.99) == (2 * before, 2 * before + 5, True)


def test_one_answer_comes_alone_and_several_in_a_list(client):
    model = client(tiny_model("question-answering"))
    assert list(outputs(model, QUESTION)) == ["answer", "score", "start", "end"]
    assert model.post("/invocations", json=QUESTION).json() == outputs(model, QUESTION)
    assert len(model.post("/invocations", json=QUESTION | {"top_k": 2}).json()) == 2
    assert outputs(model, QUESTION | {"context": "\0"})["answer"] == ""
    assert outputs(model, {"question": "good " * 12, "context": "bad film"})["answer"] in ("bad", "film")


@pytest.mark.parametrize(
    ("item", "options", "words"),
    [
        ("good", {}, 'expected {"question": TEXT, "context": TEXT}'),
        (QUESTION | {"context": " "}, {}, "context must be a string that is not empty"),
        (QUESTION | {"question": 7}, {}, "question must be a string"),
        (QUESTION | {"question": "good " * 9000}, {}, "the question leaves no room"),
        (QUESTION, {"max_seq_len": 17}, "at most the model's 16"),
        (QUESTION, {"max_seq_len": 8, "doc_stride": 3}, "cannot overlap by 3"),
        (QUESTION, {"top_k": None}, "top_k must be a number up to 100"),
    ],
)
def test_a_bad_question_names_its_fault(client, item, options, words):
    assert words in refusal(client(tiny_model("question-answering")), item, **options)


def test_what_does_not_fit_in_memory_is_refused_and_not_cut(client):
    model = client(tiny_model("token-classification"), max_queue_mb=1)
    assert "5,242 bytes that can be tokenized" in refusal(model, "good " * 2000, 413)
    assert "that fit in memory" in refusal(model, "good " * 1000, 413, stride=13)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (text_model("token-classification", CLASSIFIER), "does not have labels' scores for each token"),
        (text_model("token-classification", encoder()), "does not have labels' scores for each token"),
        (text_model("question-answering", CLASSIFIER), "needs two outputs"),
        (tiny_model("question-answering", '[answers]\nend_output = "end"'), "unknown output 'end'"),
        (tiny_model("question-answering") | {"tokenizer_config.json": '{"padding_side": "left"}'}, "needs a handler"),
    ],
)
def test_a_model_of_another_kind_does_not_load(client, files, words):
    with pytest.raises(ModelError, match=words):
        client(files)
