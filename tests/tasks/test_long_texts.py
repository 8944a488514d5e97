"""A long text gets the tokens that tokenizing all of it would give, from a small part of it."""

import json
import random

import pytest

from emberlet.engines.onnx.engine import OnnxEngine
from emberlet.tasks.tokens import Encoder
from support.tasks import CLASSIFIER, WORDS, embedder, library_tokenizer, text_model, tokenizer

PIECES = [*WORDS[:4], "a", "b", "!", "aa", "aaaa", "##a", " ", "<mask>"]
VOCABULARY = {piece: number for number, piece in enumerate(PIECES)}
MASK = {"id": 11, "content": "<mask>", "lstrip": True, "special": True}
MASK |= dict.fromkeys(("rstrip", "single_word", "normalized"), False)
TOKENIZERS = {
    "WordPiece": tokenizer(
        normalizer={"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
        | {"strip_accents": None},
        pre_tokenizer={"type": "BertPreTokenizer"},
        model={"type": "WordPiece", "vocab": VOCABULARY, "unk_token": "[UNK]"}
        | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    ),
    "BPE": tokenizer(
        added_tokens=[MASK],
        pre_tokenizer=None,
        model={"type": "BPE", "vocab": VOCABULARY, "merges": ["a a", "aa aa"], "unk_token": "[UNK]"},
    ),
}
UNITS = ["a ", "b ", "!", "a", " ", "\0", "中", "<mask>", "aaa b"]


def model(name, side):
    files = text_model("text-classification", CLASSIFIER, "[text]\nmax_tokens = 16")
    return files | {"tokenizer.json": TOKENIZERS[name], "tokenizer_config.json": json.dumps({"truncation_side": side})}


def cut(library, parts, side):
    """Longest first, one token at a time. The library's own takes minutes on long pairs before version 1."""
    parts = [library.encode(part, add_special_tokens=False).ids for part in parts]
    sizes, shorter = [min(len(part), 16) for part in parts], int(len(parts[0]) > len(parts[-1]))
    while sum(sizes) + len(parts) + 1 > 16:
        sizes[shorter if sizes[0] == sizes[-1] else sizes.index(max(sizes))] -= 1
    kept = [
        part[:size] if side == "right" else part[len(part) - size :] for part, size in zip(parts, sizes, strict=True)
    ]
    return [2, *(token for part in kept for token in (*part, 3))]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_tokens_are_those_of_the_whole_text(client, monkeypatch, name, side):
    http, fed, run = client(model(name, side)), [], OnnxEngine.run
    monkeypatch.setattr(OnnxEngine, "run", lambda *given: fed.append(given[1]["input_ids"]) or run(*given))
    whole, draw = library_tokenizer(TOKENIZERS[name]), random.Random(0)

    def text():
        return "".join(draw.choice(UNITS) * draw.choice([1, 3, 101, 4096, 17_001]) for _ in range(draw.randint(1, 4)))

    spaces = " " * 20_000
    cases = [[spaces + "<mask>b"], ["a" + "\0" * 9000 + spaces + "\0" * 9000 + "a"], ["a " * 9001, "b " * 9000]]
    for parts in cases + [[text() for _ in range(draw.randint(1, 2))] for _ in range(30)]:
        item = parts if len(parts) == 2 else parts[0]
        assert http.post("/invocations", json=[item]).is_success
        assert fed[-1][0].tolist() == cut(whole, parts, side)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("unit", ["a ", "!", "a", " "])
def test_the_tokenizer_is_given_little_of_it(client, monkeypatch, unit, side):
    http, sizes, ids = client(model("WordPiece", side)), [], Encoder.ids
    monkeypatch.setattr(Encoder, "ids", lambda self, text: sizes.append(len(text)) or ids(self, text))
    assert http.post("/invocations", json="b " + unit * 500_000 + " b").is_success
    assert 0 < max(sizes) < 20_000


def test_a_word_whose_tokens_depend_on_more_than_fits_in_memory_is_refused(client):
    reply = client(model("BPE", "left"), max_queue_mb=4).post("/invocations", json="a" * 100_001)
    assert (reply.status_code, "--max-queue-mb" in reply.text) == (413, True)


def test_texts_with_more_tokens_than_fit_in_memory_are_refused(client):
    reply = client(embedder(), max_queue_mb=4).post("/invocations", json=["a " * 500] * 600)
    assert (reply.status_code, "tokens that fit" in reply.text) == (413, True)
