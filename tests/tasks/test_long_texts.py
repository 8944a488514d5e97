"""A long text gets the tokens that tokenizing all of it would give, from a small part of it."""

import json
import random

import pytest
import tokenizers

from emberlet.engines.onnx.engine import OnnxEngine
from emberlet.tasks.tokenizer import Tokenizer
from support.tasks import CLASSIFIER, WORDS, embedder, text_model, tokenizer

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


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_tokens_are_those_of_the_whole_text(client, monkeypatch, name, side):
    http, fed, run = client(model(name, side)), [], OnnxEngine.run
    monkeypatch.setattr(OnnxEngine, "run", lambda *given: fed.append(given[1]["input_ids"]) or run(*given))
    whole, draw = tokenizers.Tokenizer.from_str(TOKENIZERS[name]).compile(), random.Random(0)

    def text():
        return "".join(draw.choice(UNITS) * draw.choice([1, 3, 101, 4096, 17_001]) for _ in range(draw.randint(1, 4)))

    spaces = " " * 20_000
    cases = [[spaces + "<mask>b"], ["a" + "\0" * 9000 + spaces + "\0" * 9000 + "a"], ["a " * 9001, "b " * 9000]]
    for parts in cases + [[text() for _ in range(draw.randint(1, 2))] for _ in range(30)]:
        item = parts if len(parts) == 2 else parts[0]
        assert http.post("/invocations", json=[item]).is_success
        assert fed[-1][0].tolist() == whole.encode(item, truncation=tokenizers.Truncation(16, direction=side)).ids


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("unit", ["a ", "!", "a", " "])
def test_the_tokenizer_is_given_little_of_it(client, monkeypatch, unit, side):
    http, sizes, prepared = client(model("WordPiece", side)), [], Tokenizer._prepared
    monkeypatch.setattr(Tokenizer, "_prepared", lambda *given: sizes.append(len(text := prepared(*given))) or text)
    assert http.post("/invocations", json="b " + unit * 500_000 + " b").is_success
    assert 0 < max(sizes) < 20_000


def test_a_word_whose_tokens_depend_on_more_than_fits_in_memory_is_refused(client):
    reply = client(model("BPE", "left"), max_queue_mb=4).post("/invocations", json="a" * 100_001)
    assert (reply.status_code, "--max-queue-mb" in reply.text) == (413, True)


def test_texts_with_more_tokens_than_fit_in_memory_are_refused(client):
    reply = client(embedder(), max_queue_mb=4).post("/invocations", json=["a " * 500] * 600)
    assert (reply.status_code, "tokens that fit" in reply.text) == (413, True)
