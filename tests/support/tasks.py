"""Tiny models for the built-in tasks, whose answers a test can work out."""

import json
from io import BytesIO

import numpy as np
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "plot", "very", "not", "query", "café"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 4)).round(2).astype(np.float32)
TYPE_SHIFT = 0.5  # added to the vectors of a pair's second text


def tokenizer(**changes):
    special = {name: {"SpecialToken": {"id": name, "type_id": 0}} for name in ("[CLS]", "[SEP]")}
    single = [special["[CLS]"], {"Sequence": {"id": "A", "type_id": 0}}, special["[SEP]"]]
    second = [{"Sequence": {"id": "B", "type_id": 1}}, {"SpecialToken": {"id": "[SEP]", "type_id": 1}}]
    tokens = {name: {"id": name, "ids": [WORDS.index(name)], "tokens": [name]} for name in special}
    template = {"type": "TemplateProcessing", "single": single, "pair": single + second, "special_tokens": tokens}
    model = {"type": "WordLevel", "vocab": {word: id for id, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    parts = {"pre_tokenizer": {"type": "Whitespace"}, "post_processor": template, "model": model}
    return json.dumps({"version": "1.0", "added_tokens": [], **parts, **changes}, ensure_ascii=False)


def library_tokenizer(text):
    import tokenizers

    source = tokenizers.Tokenizer.from_str(text)
    return source.compile() if hasattr(source, "compile") else source


def token_vectors(text, pair=None):
    first, second = ["[CLS]", *text.split(), "[SEP]"], [*pair.split(), "[SEP]"] if pair else []
    vectors = [VECTORS[WORDS.index(word)] for word in first]
    return np.array(vectors + [VECTORS[WORDS.index(word)] + TYPE_SHIFT for word in second])


def embedding(text):
    mean = token_vectors(text).mean(axis=0)
    return mean / np.linalg.norm(mean)


def text_graph(outputs, steps, shape="n, t"):
    """`steps` may use `tokens`, which is [n, t, 4], and `total`, its sum over the tokens that are not padding."""
    inputs = ", ".join(f"int64[{shape}] {name}" for name in ("input_ids", "attention_mask", "token_type_ids"))
    return f"""
    g ({inputs}) => ({outputs}) <
        float[{len(WORDS)}, 4] table = {{{", ".join(map(str, VECTORS.flat))}}},
        float[2, 1] shifts = {{0, {TYPE_SHIFT}}}, int64[1] one = {{1}}, int64[1] two = {{2}}
    > {{
        words = Gather(table, input_ids)
        shift = Gather(shifts, token_type_ids)
        tokens = Add(words, shift)
        flat_mask = Cast<to = 1>(attention_mask)
        mask = Unsqueeze(flat_mask, two)
        kept = Mul(tokens, mask)
        total = ReduceSum<keepdims = 0>(kept, one)
        {steps}
    }}"""


def encoder(shape="n, t"):
    return text_graph(f"float[{shape}, 4] last_hidden_state", "last_hidden_state = Identity(tokens)", shape)


CLASSIFIER = text_graph("float[n, 4] logits", "logits = Identity(total)")
# One score for a pair: the sum of its tokens' first numbers.
CROSS_ENCODER = text_graph(
    "float[n, 1] logits", "zero = Constant<value = int64[1] {0}>() logits = Gather<axis = 1>(total, zero)"
)


def text_model(task, graph, toml="", **json_files):
    files = {"emberlet.toml": f'task = "{task}"\n{toml}', "model.onnx": graph, "tokenizer.json": tokenizer()}
    return files | {f"{name}.json": json.dumps(value) for name, value in json_files.items()}


def embedder(toml="", graph=None, **json_files):
    return text_model("text-embedding", graph or encoder(), toml, **json_files)


# Every token's scores depend on all those before it, so a wrong window or special token shows.
_WAVES = "axis = Constant<value = int64 {1}>() sums = CumSum(kept, axis) waves = Sin(sums) scores = Add(waves, waves)"
_COLUMN = "{0}_at = Constant<value = int64 {{{1}}}>() {0}_logits = Gather<axis = 2>(scores, {0}_at)"
PIECES = [*WORDS[:7], "##s", ",", "##ly", "cafe", "北"]
WORD_PIECE = tokenizer(
    normalizer={"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    | {"strip_accents": None},
    pre_tokenizer={"type": "BertPreTokenizer"},
    model={"type": "WordPiece", "vocab": {piece: id for id, piece in enumerate(PIECES)}, "unk_token": "[UNK]"}
    | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
)
TINY_TOKENS = 16
TINY_LABELS = {
    "token-classification": ["O", "B-PER", "I-PER", "I-LOC"],
    "zero-shot-classification": ["contradiction", "neutral", "ENTAILMENT", "other"],
}
_TINY_GRAPHS = {
    "rerank": CROSS_ENCODER,
    "token-classification": text_graph("float[n, t, 4] logits", f"{_WAVES} logits = Identity(scores)"),
    "zero-shot-classification": CLASSIFIER,
    "question-answering": text_graph(
        "float[n, t] start_logits, float[n, t] end_logits",
        f"{_WAVES} {_COLUMN.format('start', 0)} {_COLUMN.format('end', 1)}",
    ),
}


def tiny_model(task, toml=""):
    """record_text_tasks.py has the same in torch."""
    config = {"max_position_embeddings": TINY_TOKENS, "id2label": dict(enumerate(TINY_LABELS.get(task, ["score"])))}
    return text_model(task, _TINY_GRAPHS[task], toml, config=config) | {"tokenizer.json": WORD_PIECE}


def image_file(image, kind="PNG", **options):
    stream = BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(stream, kind, **options)
    return stream.getvalue()


def scores(answer):
    return {each["label"]: each["score"] for each in answer}


def sigmoid(logits):
    return 1 / (1 + np.exp(-np.asarray(logits)))


def outputs(client, inputs, **keys):
    reply = client.post("/invocations", json={"inputs": inputs, **keys})
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]


def refusal(client, inputs, status=400, **keys):
    reply = client.post("/invocations", json={"inputs": inputs, **keys})
    assert reply.status_code == status, reply.text
    return reply.json()["message"]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()
