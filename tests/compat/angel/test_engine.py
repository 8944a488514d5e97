"""Angel's model folders, against sums written out one term at a time."""

import json
import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.core.errors import EmberletError
from support import tools
from support.angel_models import (
    COLUMN_FORMATS,
    DOUBLE_SPARSE_LONG_KEYS,
    ROW_FORMATS,
    linear_layer,
    sparse,
    write_linear,
    write_matrix,
    write_network,
)
from support.aws_lambda import body_of, http_event

FEATURES, FIELDS, FACTORS = 20, 4, 3
EMBEDDING = {"name": "e", "type": "Embedding", "numfactors": FACTORS, "outputdim": FIELDS * FACTORS}


def connect(folder, **settings):
    return TestClient(emberlet.create_app(f"m={folder}", metrics_write_to="none", **settings))


def predict(http, *instances):
    reply = http.post("/v1/models/m:predict", json={"instances": instances})
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def scores(http, *instances):
    return [float(prediction["pred"]) for prediction in predict(http, *instances)]


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def fully_connected(values, weights, bias, function=float):
    [weights], [bias], size = weights, bias, len(values)
    return [function(dot(weights[unit * size : (unit + 1) * size], values) + bias[unit]) for unit in range(len(bias))]


def embedded(matrix, entries):
    return [[entries[index] * row[index] for row in matrix] for index in sorted(entries)]


def sigmoid(score):
    return 1 / (1 + math.exp(-score))


@pytest.fixture
def random():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.normal(size=shape).astype(np.float32).tolist()


@pytest.fixture
def rows(random):
    """Each has an entry for each field, in no order."""
    generator = np.random.default_rng(1)
    return [dict(zip(generator.permutation(FEATURES)[:FIELDS].tolist(), random(FIELDS), strict=True)) for _ in range(9)]


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return connect(write_linear(tmp_path_factory.mktemp("linear")))


def test_a_factorisation_machine(tmp_path, random, rows):
    weights, vectors = random(1, FEATURES), random(FACTORS, FEATURES)
    cross = {"name": "cross", "type": "BiInnerSumCross", "inputlayer": "e"}
    layers = [
        cross,
        EMBEDDING,
        linear_layer(),
        {"name": "sum", "type": "sumpooling", "inputlayers": ["input", "cross"]},
    ]
    http = connect(
        write_network(tmp_path, FEATURES, layers, input_weight=weights, input_bias=[[0.25]], e_embedding=vectors)
    )

    def naive(entries):
        pairs = sum(dot(*pair) for pair in combinations(embedded(vectors, entries), 2))
        return pytest.approx(0.25 + sum(weights[0][index] * value for index, value in entries.items()) + pairs, 1e-6)

    rows = [{}, *rows, {}, {19: 2.0}, {}]
    assert scores(http, *map(sparse, rows)) == list(map(naive, rows))
    dense = random(2, FEATURES)
    assert scores(http, *dense) == [naive(dict(enumerate(row))) for row in dense]
    assert scores(http, dense[0], sparse(rows[1])) == [naive(dict(enumerate(dense[0]))), naive(rows[1])]


@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_chain_of_dense_layers(tmp_path, random, rows, is_keyed):
    shapes = {"fc_0": (5, FIELDS * FACTORS), "fc_1": (4, 5), "fc": (1, 4)}
    matrices = {"e_embedding": random(FACTORS, FEATURES)}
    for name, (width, taken) in shapes.items():
        matrices |= {f"{name}_weight": random(1, width * taken), f"{name}_bias": random(1, width)}
    functions = ["relu", {"type": "Tanh"}, "Identity"]
    chain = {"name": "fc", "type": "FCLayer", "inputlayer": "e", "outputdims": [5, 4, 1], "transfuncs": functions}
    write_network(tmp_path, FEATURES, [EMBEDDING, chain], **matrices)
    if is_keyed:  # and with the first activation left to the default
        layers = {
            "loss": {"type": "LossLayer", "inputlayer": "fc"},
            "fc": {"type": "FCLayer", "inputlayer": "fc_1", "outputdim": 1, "transfunc": "Identity"},
            "fc_1": {"type": "FCLayer", "inputlayer": "fc_0", "outputdim": 4, "transfunc": "Tanh"},
            "fc_0": {"type": "FCLayer", "inputlayer": "e", "outputdim": 5},
            "e": EMBEDDING,
        }
        (tmp_path / "graph.json").write_text(json.dumps({"data": {"indexrange": FEATURES}, "layers": layers}))

    def naive(entries):
        values = [value for vector in embedded(matrices["e_embedding"], entries) for value in vector]
        for name, function in zip(shapes, (lambda score: max(score, 0), math.tanh, float), strict=True):
            values = fully_connected(values, matrices[f"{name}_weight"], matrices[f"{name}_bias"], function)
        return values[0]

    http = connect(tmp_path)
    assert len(set(map(naive, rows))) == len(rows)
    assert scores(http, *map(sparse, rows)) == pytest.approx(list(map(naive, rows)), 1e-6)
    reply = http.post("/invocations", json=[sparse(rows[0]), sparse({1: 1})])
    assert "instance 1 has 1 features, but the model takes exactly 4" in reply.json()["message"]


def test_the_crosses_and_poolings(tmp_path, random, rows):
    layers = [
        EMBEDDING,
        linear_layer(FACTORS),
        {"name": "each", "type": "BiInteractionCross", "inputlayer": "e"},
        {"name": "pairs", "type": "BiInnerCross", "inputlayer": "e"},
        {"name": "mul", "type": "MulPooling", "inputlayers": ["input", "each"]},
        {"name": "dot", "type": "DotPooling", "inputlayers": ["input", "each"]},
        {"name": "all", "type": "ConcatLayer", "inputlayers": ["pairs", "mul", "dot"]},
        {"name": "fc", "type": "FCLayer", "inputlayer": "all", "outputdim": 1, "transfunc": "Identity"},
    ]
    vectors, weights, bias, last = (
        random(FACTORS, FEATURES),
        random(FACTORS, FEATURES),
        random(1, FACTORS),
        random(1, 10),
    )
    matrices = {"e_embedding": vectors, "input_weight": weights, "input_bias": bias, "fc_weight": last}
    http = connect(write_network(tmp_path, FEATURES, layers, fc_bias=[[0.0]], **matrices))

    def naive(entries):
        pairs = list(combinations(embedded(vectors, entries), 2))
        each = [sum(a[factor] * b[factor] for a, b in pairs) for factor in range(FACTORS)]
        sums = [
            sum(row[i] * value for i, value in entries.items()) + b for row, b in zip(weights, bias[0], strict=True)
        ]
        products = [a * b for a, b in zip(sums, each, strict=True)]
        return dot(last[0], [*(dot(*pair) for pair in pairs), *products, sum(products)])

    assert scores(http, *map(sparse, rows)) == pytest.approx(list(map(naive, rows)), 1e-6)


@pytest.mark.parametrize(
    ("transfunc", "function"),
    [
        ("sigmoid", sigmoid),
        ("Softmax", lambda score: 1),
        ("Dropout", lambda score: score / 2),
        ({"type": "SigmoidWithDropout", "proba": 0.25}, lambda score: sigmoid(score) * 0.75),
        ("TanhWithDropout", lambda score: math.tanh(score) / 2),
        (None, lambda score: max(score, 0)),
    ],
)
def test_activations(tmp_path, transfunc, function):
    http = connect(write_linear(tmp_path, transfunc=transfunc))
    assert scores(http, [1, 0, 0], [0, 0, 1]) == pytest.approx([function(1.5), function(-3.5)], 1e-6)


@pytest.mark.parametrize(
    ("loss", "score", "expected"),
    [
        ("LogLoss", 1.5, (1.5, sigmoid(1.5), 1)),
        ({"type": "hingeloss"}, 0, (0, 0.5, -1)),
        ("Unheard", -1, (-1, sigmoid(-1), -1)),
        ("L2Loss", -2, (-2, math.nan, -2)),
        ({"type": "HuberLoss", "delta": 0.1}, 3, (3, math.nan, 3)),
        ("CrossEntropyLoss", 0.5, (0, 0.5, 1)),
        ("CrossEntropyLoss", 0.25, (math.log(1 / 3), 0.25, -1)),
        ("CrossEntropyLoss", 0, (math.log(1e-6), 0, -1)),
        ("CrossEntropyLoss", 1, (math.log(3.4028235e38), 1, 1)),
    ],
)
def test_losses(tmp_path, loss, score, expected):
    [prediction] = predict(connect(write_linear(tmp_path, loss)), [score - 0.5, 0, 0])
    numbers = [float(prediction[key]) for key in ("pred", "proba", "predLabel", "attached")]
    assert numbers == pytest.approx([*expected, math.nan], nan_ok=True)


@pytest.mark.parametrize("data_format", ["libsvm", "dense"])
def test_softmax_regression(tmp_path, random, data_format):
    weights, [bias], given = random(3, 5), random(1, 3), random(8, 5)
    saved = [np.ravel(weights)] if data_format == "dense" else weights
    matrices = {"input_weight": saved, "input_bias": [bias]}
    http = connect(
        write_network(tmp_path, 5, [linear_layer(3)], "SoftmaxLoss", data={"format": data_format}, **matrices)
    )
    for row, prediction in zip(given, predict(http, *given), strict=True):
        sums = [dot(each, row) + b for each, b in zip(weights, bias, strict=True)]
        chances = [math.exp(each) / sum(map(math.exp, sums)) for each in sums]
        numbers = [float(prediction[key]) for key in ("pred", "proba", "predLabel", "attached")]
        assert numbers == pytest.approx([max(sums), max(chances), sums.index(max(sums)), chances[0]], 1e-5)


@pytest.mark.parametrize("row_type", [0, 7, 9, 14, 21])
@pytest.mark.parametrize("layout", ROW_FORMATS + COLUMN_FORMATS)
def test_every_format_in_partitions_and_with_an_optimisers_rows(tmp_path, layout, row_type):
    weights = np.arange(1, 29).reshape(4, 7) * (1 if row_type >= 14 else 2.0**-20)
    weights[1] = weights[0, ::-1]
    write_network(tmp_path, 7, [linear_layer(2)], "SoftmaxLoss", input_bias=[[0.0, 0.0]])
    write_matrix(tmp_path / "input_weight", weights, layout, row_type=row_type, cuts=(2, 3))
    answers = connect(tmp_path).post("/invocations", json=np.eye(7).tolist()).json()
    assert answers["pred"] == weights[:2].max(axis=0).tolist()
    assert answers["predLabel"] == weights[:2].argmax(axis=0).tolist()


@pytest.mark.parametrize("change", [lambda data: data.replace(b"\n", b"\r\n"), lambda data: b"\xef\xbb\xbf" + data])
def test_files_that_windows_has_saved(tmp_path, change):
    for file in (write_linear(tmp_path) / "graph.json", *tmp_path.glob("*/0")):
        file.write_bytes(change(file.read_bytes()))
    assert scores(connect(tmp_path), [1, 1, 1]) == [-0.5]


@pytest.mark.parametrize(("features", "layout"), [(10**9, ROW_FORMATS[0]), (2**62, ROW_FORMATS[1])])
def test_a_wide_sparse_model_takes_memory_only_for_its_weights(linear, tmp_path, features, layout):
    last = features - 1
    cross = {"name": "cross", "type": "BiInnerSumCross", "inputlayer": "e"}
    layers = [
        EMBEDDING,
        cross,
        linear_layer(),
        {"name": "sum", "type": "SumPooling", "inputlayers": ["input", "cross"]},
    ]
    write_network(tmp_path, features, layers, model_type="T_DOUBLE_SPARSE_LONGKEY", input_bias=[[0.1]])
    saved = {"columns": features, "row_type": DOUBLE_SPARSE_LONG_KEYS, "cuts": (10, 20, features // 2)}
    write_matrix(tmp_path / "input_weight", [{last: 2.0, last - 1: 7.0, 3: 1.0}], layout, **saved)
    write_matrix(tmp_path / "e_embedding", [{3: 1.0, last: 4.0}] * FACTORS, "BinaryColumnFormat", **saved)
    tracemalloc.start()
    try:
        http = connect(tmp_path, max_batch_size=8)
        assert scores(http, sparse({last: 1, 3: 1, 12345: 9}), sparse({last - 1: 1}), sparse({})) == [15.1, 7.1, 0.1]
        status = http.get("/v1/models/m").json()
        assert http.get("/openapi.json").is_success
        assert not http.post("/invocations", json=[[1, 2]]).is_success
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert (status["dim"], status["typeMap"]) == (str(features), {"valueType": "DT_DOUBLE", "keyType": "DT_INT64"})


@pytest.mark.parametrize("layout", ROW_FORMATS + COLUMN_FORMATS)
def test_a_file_cut_anywhere_fails_the_load_by_name(tmp_path, layout):
    write_matrix(write_linear(tmp_path) / "input_weight", [[1.25, 2.25, -4.25]], layout)
    whole = (file := tmp_path / "input_weight/0").read_bytes()
    for size in range(len(whole) - ("Text" in layout)):  # without its last line end, nothing is lost
        file.write_bytes(whole[:size])
        with pytest.raises(EmberletError, match="matrix input_weight: its file '0' is truncated"):
            connect(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("graph.json", "SimpleInputLayer", "CrossLayer", "layer 'input': Emberlet does not run the type 'CrossLayer'"),
        ("graph.json", "Identity", "Swish", "layer 'input': unknown transfunc 'Swish'"),
        ("graph.json", '"inputlayer": "input"', '"inputlayer": "inptu"', "unknown input layer 'inptu'"),
        ("graph.json", '"inputlayer": "input"', '"inputlayer": "loss"', "feed one another"),
        ("graph.json", '"outputdim": 1', '"outputdim": 2', "it is 1 by 3, but graph.json needs 2 by 3"),
        ("graph.json", '"indexrange": 3', '"indexrange": 2', "stores column 2, but graph.json allows 0 to 1"),
        ("graph.json", '"input"', '"../input"', "is not a folder beside graph.json"),
        ("graph.json", "]\n}", "", "graph.json: .*truncated"),
        ("input_bias/meta", "}}}}}", "", "matrix input_bias: its meta is truncated"),
        ("input_bias/meta", "ColIdValue", "ColumValue", "unknown format 'ColumValueTextRowFormat'"),
        ("input_bias/meta", '"fileName": "0"', '"fileName": "1"', "its file '1' cannot be read"),
        ("input_weight/0", "2.0", "two", "matrix input_weight: its file '0' has a bad record.*two"),
    ],
)
def test_a_broken_model_fails_the_load_by_name(tmp_path, name, old, new, words):
    file = write_linear(tmp_path) / name
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(EmberletError, match=words):
        connect(tmp_path)


@pytest.mark.parametrize(
    ("data_format", "width", "words"),
    [
        ("libsvm", 10**12, "<= 2147483647"),
        ("libsvm", 10**9, "it stores 1 rows, but graph.json needs 1000000000"),
        ("dense", 10**9, "stores 3 values, but graph.json needs 1000000000 by 3"),
    ],
)
def test_a_size_far_beyond_what_is_stored_fails_the_load(tmp_path, data_format, width, words):
    write_network(tmp_path, 3, [linear_layer(width)], "SoftmaxLoss", data={"format": data_format}, input_bias=[[0.0]])
    write_matrix(tmp_path / "input_weight", [[1.0, 2.0, 3.0]], columns=3 * width)
    text = (meta := tmp_path / "input_weight/meta").read_bytes()[4:].replace(b'"row": 1', b'"row": %d' % width)
    meta.write_bytes(len(text).to_bytes(4) + text)
    with pytest.raises(EmberletError, match=words):
        connect(tmp_path)


def test_angels_instances_and_their_names(linear):
    instances = [
        ["1", "1e0", 0],
        {"values": [1, 1, 0], "key": 1},
        {"id": "b", "x": [1, 1, 0]},
        {"sparseIndices": [1, "0", 1], "sparseValues": [9, 1, "1"]},
    ]
    rest = {"pred": "3.5", "proba": repr(sigmoid(3.5)), "predLabel": "1.0", "trueLabel": "0.0", "attached": "NaN"}
    assert predict(linear, *instances) == [{"sid": name} | rest for name in ("0", "1", "b", "3")]


def test_numbers_are_printed_as_java_does(linear):
    [large, small] = predict(linear, [2**24, -0.25, 0], [-0.5, 2**-15, 0])
    assert (large["pred"], small["pred"]) == ("1.6777216E7", "6.103515625E-5")


@pytest.mark.parametrize(
    ("instance", "words"),
    [
        ([1, 2], "instance 1 has 2 values, but the model takes 3"),
        ([1, "x", 3], "instance 1, value 1: "),
        (sparse({3: 1}), "instance 1 has the index 3; the model's are 0 to 2"),
        (sparse({-1: 1}), "instance 1 has the index -1"),
        (sparse({0.5: 1}), "instance 1, index 0: 0.5 is not a whole number"),
        ({"sparseIndices": [0, 1], "sparseValues": [1]}, "instance 1 has 2 indices but 1 values"),
        ({"sparseIndices": [0, 1, 2]}, "instance 1 is "),
        ("1 1:1", "instance 1 is '1 1:1'; expected a list of numbers"),
    ],
)
def test_one_bad_instance_fails_the_request(linear, instance, words):
    reply = linear.post("/v1/models/m:predict", json={"instances": [[1, 2, 3], instance]})
    assert reply.status_code == 400
    assert reply.json()["error"].startswith(words)


def test_invocations_mirror_the_request(linear):
    answer = {"pred": 1.5, "proba": sigmoid(1.5), "predLabel": 1}
    for body, expected in [
        ([1, 0, 0], answer),
        ([[1, 0, 0]], {key: [value] for key, value in answer.items()}),
        (sparse({0: 1}), answer),
        ({"instances": [sparse({0: 1})]}, {"predictions": [answer]}),
    ]:
        assert linear.post("/invocations", json=body).json() == expected
    reply = linear.post("/invocations", content="1,0,0\n", headers={"content-type": "text/csv"})
    assert list(map(float, reply.text.split(","))) == list(answer.values())


def test_dense_and_sparse_requests_share_a_batch(tmp_path):
    http = connect(write_linear(tmp_path), max_batch_size=4, max_batch_delay_ms=200)
    asked = [[[1, 0, 0]], [sparse({1: 1}), sparse({})], [sparse({2: 1})]]
    with http, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda instances: scores(http, *instances), asked)) == [[1.5], [2.5, 0.5], [-3.5]]


def test_a_batch_too_large_to_run_at_once_keeps_its_order(tmp_path):
    units = 5000
    layers = [linear_layer(), {"name": "fc", "type": "FCLayer", "inputlayer": "input", "outputdims": [units, 1]}]
    matrices = {"fc_0_weight": [[1.0] * units], "fc_0_bias": [[0.0] * units], "fc_weight": [[1.0] * units]}
    write_network(write_linear(tmp_path), 3, layers, fc_bias=[[0.0]], **matrices)
    answers = scores(connect(tmp_path), *(sparse({0: number}) for number in range(1000)))
    assert answers == [(number + 0.5) * units for number in range(1000)]


@pytest.mark.slow
def test_it_is_packed_and_runs_on_lambda(tmp_path, function):
    write_linear(tmp_path / "lr/6")
    (sample := tmp_path / "sample.json").write_text(json.dumps([sparse({0: 1})]))
    tools.emberlet("pack", tmp_path / "lr", "--sample", sample, "-o", tmp_path / "lr.mar")
    fn = function(tmp_path / "lr.mar")
    assert fn.invoke(sparse({2: 1}))["pred"] == -3.5
    event = http_event("url", "/v1/models/lr:predict", b'{"instances": [[1, 0, 0]]}')
    assert json.loads(body_of(fn.invoke(event)))["predictions"][0]["pred"] == "1.5"


def test_numbers_may_be_written_as_java_reads_them(tmp_path):
    http = connect(write_linear(tmp_path))

    def send(instance):
        body = f'{{"instances": [{instance}]}}'
        return http.post("/v1/models/m:predict", content=body, headers={"content-type": "application/json"})

    for written, meant in {"1.": 1, "-2.e1": -20, ".5": 0.5, "-.5": -0.5, "+3": 3, "007": 7, "00.25": 0.25}.items():
        expected = predict(http, {"key": 'a "1." b', "values": [meant, 0, 1]})
        assert send(f'{{"key": "a \\"1.\\" b", "values": [{written},0,1.]}}').json() == {"predictions": expected}
    for wrong in (".", "1..", "1.2.3", "1.5+1", "--1", "1.e", "1. 2", "1.e999"):
        assert send(f"[{wrong}, 0, 0]").status_code == 400, wrong
    assert send("[1., 2., x]").json() == send("[10, 20, x]").json()
