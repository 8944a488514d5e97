"""The second graph that `pack` writes for a text model."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from fastapi.testclient import TestClient

from emberlet import create_app
from emberlet.cli import main
from emberlet.engines import Resources, load_engine
from support.runs import watch_runs
from support.tasks import WORDS, outputs, text_model

WIDTH, LONGEST = 128, 24
TEXTS = ["good", "very very bad film plot not good", "bad plot", "not very good film", "film " * 20, "café query"]
LAYER = """
    q# = MatMul(x#, query#)  k# = MatMul(x#, key#)  v# = MatMul(x#, value#)
    qs# = Reshape(q#, heads)  ks# = Reshape(k#, heads)  vs# = Reshape(v#, heads)
    qt# = Transpose<perm = [0, 2, 1, 3]>(qs#)  kt# = Transpose<perm = [0, 2, 3, 1]>(ks#)
    vt# = Transpose<perm = [0, 2, 1, 3]>(vs#)
    products# = MatMul(qt#, kt#)  scaled# = Div(products#, root)  capped# = Identity(scaled#)
    scores# = Add(capped#, bias)
    weights# = Softmax<axis = 3>(scores#)  mixed# = MatMul(weights#, vt#)
    back# = Transpose<perm = [0, 2, 1, 3]>(mixed#)  context# = Reshape(back#, whole)
    sum# = Add(context#, x#)  mean# = ReduceMean<axes = [-1]>(sum#)  centred# = Sub(sum#, mean#)  x@ = Tanh(centred#)
"""
MASK = "open = Cast<to = 1>(attention_mask)  keys = Reshape(open, by_key)"
PLAIN = "seen = Identity(keys)"
PAIRS = "along = Reshape(positions, flat)  down = Reshape(positions, column)  distance = Sub(down, along)"
WINDOW = f"{PAIRS}  beyond = Greater(distance, window)  cut = Cast<to = 1>(beyond)  seen = Sub(keys, cut)"
BY_TOKEN = "float[n, t, 128] last_hidden_state", "last_hidden_state = Identity(x2)"
FIRST_TOKEN = "float[n, 1] logits", "first = Gather<axis = 1>(x2, zero)  logits = MatMul(first, score)"
# It takes the mean with the padding, and is so sure of most texts that its score does not show it.
SURE_OF_ITSELF = (
    "float[n, 1] logits",
    "all = ReduceMean<axes = [1], keepdims = 0>(x2)  s = MatMul(all, score)  t = Add(s, cap)  logits = Sigmoid(t)",
)


def bert(head=BY_TOKEN, seen=PLAIN, opset=17, shape="n, t", root=32**0.5, layer=LAYER):
    layers = "".join(layer.replace("#", str(number)).replace("@", str(number + 1)) for number in range(2))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : {opset}]>
        g (int64[{shape}] input_ids, int64[{shape}] attention_mask) => ({head[0].replace("n, t", shape)}) <
            int64[4] heads = {{0, 0, 4, 32}}, int64[3] whole = {{0, 0, 128}}, int64[4] by_key = {{0, 1, 1, -1}},
            int64[1] flat = {{-1}}, int64[2] column = {{-1, 1}}, int64 zero = {{0}}, int64 one = {{1}},
            int64 window = {{12}}, float root = {{{root}}}, float unit = {{1}}, float far = {{-1e9}},
            float cap = {{50}}
        > {{
            size = Shape(input_ids)  length = Gather(size, one)  positions = Range(zero, length, one)
            words = Gather(table, input_ids)  places = Gather(order, positions)  x0 = Add(words, places)
            {MASK}  {seen}  hidden = Sub(unit, seen)  bias = Mul(hidden, far)
            {layers}  {head[1]}
        }}""")
    shapes = {f"{name}{number}": (WIDTH, WIDTH) for name in ("query", "key", "value") for number in range(2)}
    shapes |= {"table": (len(WORDS), WIDTH), "order": (LONGEST, WIDTH), "score": (WIDTH, 1)}
    random = np.random.default_rng(0)
    for name, size in shapes.items():
        values = random.normal(0, 0.1 if size[0] == WIDTH else 1, size).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model.SerializeToString()


def packed(folder, graph, task="text-embedding", toml="", flags=("--no-verify",)):
    config = {"max_position_embeddings": LONGEST, "vocab_size": len(WORDS)}
    source = folder(text_model(task, graph, toml, config=config) | {"s.json": json.dumps({"inputs": TEXTS[:2]})})
    output = source.with_name("out")
    assert main(["pack", str(source), "--format", "dir", "-o", str(output), *flags]) == 0
    return source, output


def served(model):
    return TestClient(create_app(model, metrics_write_to="none"))


@pytest.mark.parametrize(
    ("graph", "toml"),
    [
        (bert(), ""),
        (bert(opset=11), ""),
        (bert(shape=f"n, {LONGEST}"), ""),
        (bert(), '[embedding]\npooling = "cls"'),
        (bert(), '[embedding]\npooling = "last"'),
    ],
    ids=["plain", "old opset", "fixed length", "first token", "last token"],
)
def test_texts_of_any_length_share_one_run_and_keep_their_answers(folder, monkeypatch, graph, toml):
    source, output = packed(folder, graph, toml=toml)
    original, client = served(source), served(output)
    expected = [outputs(original, text) for text in TEXTS]
    np.testing.assert_allclose([outputs(client, text) for text in TEXTS], expected, atol=1e-5)
    np.testing.assert_allclose(outputs(client, TEXTS), expected, atol=1e-5)
    runs = watch_runs(monkeypatch)
    outputs(client, TEXTS)
    assert len(runs) == 1


def test_short_texts_do_not_overfill_a_run_of_a_fixed_length(folder, monkeypatch):
    _, output = packed(folder, bert(shape=f"n, {LONGEST}"), toml="[batch]\nmax_size = 256")
    client, runs = served(output), watch_runs(monkeypatch)
    outputs(client, ["good"] * 256)
    assert 0 < max(rows * length for rows, length in runs) <= 4096


def test_a_reranker_keeps_its_scores(folder):
    source, output = packed(folder, bert(FIRST_TOKEN), "rerank")
    assert (output / "model.onnx.unpadded").is_file()
    expected, given = (outputs(served(each), {"query": "good film", "texts": TEXTS}) for each in (source, output))
    assert given == [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in expected]


def test_only_the_first_token_is_worked_out_for_a_caller_that_reads_no_other(folder):
    _, output = packed(folder, bert())
    engine = load_engine(output / "model.onnx", Resources(ignores_padding=True))
    feeds = {"input_ids": np.array([[2, 4, 3], [2, 3, 0]]), "attention_mask": np.array([[1, 1, 1], [1, 1, 0]])}
    [every], [first] = (engine.run(feeds | more, lambda _: None).values() for more in ({}, engine.for_first_token()))
    np.testing.assert_allclose(first, every[:, :1], atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"root": 1},
        {"seen": f"{PAIRS}  later = Less(distance, zero)  cut = Cast<to = 1>(later)  seen = Sub(keys, cut)"},
        {"seen": WINDOW},
        {"seen": WINDOW, "shape": "1, t"},
        {"layer": LAYER.replace("Identity(scaled#)", "Min(scaled#, cap)")},
        {"head": SURE_OF_ITSELF, "shape": f"n, {LONGEST}"},
        {"seen": "e = Equal(input_ids, one)  f = Cast<to = 1>(e)  cut = Reshape(f, by_key)  seen = Sub(keys, cut)"},
        {"head": ("float[n, t, 128] last_hidden_state", "last_hidden_state = Softmax<axis = 1>(x2)")},
    ],
    ids=[
        *("own scale", "causal", "window that only long texts reach", "window, one text a run"),
        *("cap that no trial reaches", "score that hides its padding"),
        *("hides one token", "reads its padding"),
    ],
)
def test_a_model_that_would_change_keeps_its_graph(folder, capsys, options):
    _, output = packed(folder, bert(**options))
    assert "model.onnx keeps its padding: " in capsys.readouterr().err
    assert not (output / "model.onnx.unpadded").exists()


def test_it_is_not_used_for_a_graph_that_was_put_in_its_place(folder, caplog):
    source, output = packed(folder, bert())
    (source / "model.onnx").write_bytes(other := bert(root=1))
    (output / "model.onnx").write_bytes(other)
    np.testing.assert_allclose(outputs(served(output), TEXTS), outputs(served(source), TEXTS), atol=1e-5)
    assert "model.onnx.unpadded is not used" in caplog.text
    assert main(["pack", str(output), "--no-verify", "--format", "dir", "-o", str(source.with_name("again"))]) == 0
    assert not (source.with_name("again") / "model.onnx.unpadded").exists()


def test_packing_again_mends_a_damaged_one(folder):
    source, output = packed(folder, bert())
    whole = (second := output / "model.onnx.unpadded").read_bytes()
    second.write_bytes(whole[: len(whole) // 2])
    assert main(["pack", str(output), "--no-verify", "--format", "dir", "-o", str(source.with_name("again"))]) == 0
    assert (source.with_name("again") / second.name).read_bytes() == whole


def test_a_graph_that_the_rewrite_cannot_follow_is_still_packed(folder):
    ragged = "top = Gather(x2, zero)  parts = SequenceConstruct(x2, top)  last_hidden_state = SequenceAt(parts, zero)"
    source, output = packed(folder, bert((BY_TOKEN[0], ragged)))
    np.testing.assert_allclose(outputs(served(output), TEXTS), outputs(served(source), TEXTS), atol=1e-5)


def test_a_gpu_and_a_graph_without_its_task_get_the_original(folder):
    _, output = packed(folder, bert())
    for resources, skips in ((Resources(), False), (Resources(ignores_padding=True), True)):
        assert load_engine(output / "model.onnx", resources).skips_padding == skips
    assert not load_engine(output / "model.onnx", Resources(gpu=0, ignores_padding=True)).skips_padding


@pytest.mark.slow
def test_int8_is_judged_on_the_graph_that_is_served(folder, tmp_path, capfd):
    source, output = packed(folder, bert())
    flags = "--quantize", "int8", "--sample", str(source / "s.json"), "--format", "dir", "-o", str(tmp_path / "int8")
    capfd.readouterr()
    assert main(["pack", str(output), *flags]) == 0
    said = capfd.readouterr().err
    assert "is not used" not in said
    assert said.index("Taking the padding out") < said.index("Largest error")


@pytest.mark.slow
def test_an_int8_graph_has_one_too(folder, tmp_path):
    source, output = packed(folder, bert(), flags=("--quantize", "int8", "--sample", str(tmp_path / "m/s.json")))
    assert load_engine(output / "model.onnx", Resources(ignores_padding=True)).skips_padding
    np.testing.assert_allclose(outputs(served(output), TEXTS), outputs(served(source), TEXTS), atol=0.05)
