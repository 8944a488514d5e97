"""Properties of the readers of other servers' requests and files. tests/fuzz gives them to atheris as well."""

import json
import struct
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from emberlet.compat.angel.engine.matrix import read_rows
from emberlet.core.errors import EmberletError
from emberlet.core.signature import Port
from emberlet.engines.onnx import file as onnx_file
from emberlet.engines.torchscript.libsvm import parse_lines
from emberlet.handlers.graph.instances import read_vectors, vector_instance
from emberlet.protocols.bodies import dumps
from emberlet.protocols.open_inference.tensors import DTYPES, read_tensor, write_tensor
from fuzz import targets_protocols as targets
from support.angel_models import COLUMN_FORMATS, ROW_FORMATS, write_matrix

FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
SCALARS = st.sampled_from([None, True, "", "a", "1", -1, 0, 1, 3, 0.5, 2**31, 2**63, 2**64 - 1, 1e300, float("nan")])
KEYS = st.sampled_from(["b64", "x", "text", "values", "name", "age", "binary_data_size", "top_k"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2))


def with_one_part_replaced(value, draw):
    if type(value) not in (list, dict) or not value or not draw(st.integers(0, 7)):
        return draw(VALUES)
    place = draw(st.sampled_from(list(value) if type(value) is dict else range(len(value))))
    value[place] = with_one_part_replaced(value[place], draw)
    return value


@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
@given(data=st.data())
def test_damaged_input_is_read_or_refused_in_words(target, data):
    seed = data.draw(st.sampled_from(targets.SEEDS[target]))
    start = data.draw(st.integers(0, len(seed)))
    with suppress(EmberletError):
        target(seed[:start] + data.draw(st.binary(max_size=4)) + seed[start + data.draw(st.integers(0, 4)) :])


@pytest.mark.parametrize(
    ("target", "skip"),
    [(targets.tfserving, 1), (targets.open_inference, 1), (targets.angel_matrix, 0), (targets.angel_graph, 0)],
)
@given(data=st.data())
def test_json_with_any_value_anywhere_is_read_or_refused_in_words(target, skip, data):
    seed = data.draw(st.sampled_from(targets.SEEDS[target]))
    document, end = json.JSONDecoder().raw_decode(seed.decode("latin-1"), skip)
    with suppress(EmberletError):
        target(seed[:skip] + json.dumps(with_one_part_replaced(document, data.draw)).encode() + seed[end:])


@given(st.sampled_from(sorted(set(DTYPES.values()) - {"string"})), st.booleans(), st.data())
def test_a_tensor_that_is_written_reads_back(dtype, binary, data):
    array = data.draw(arrays(dtype, array_shapes(min_dims=0, min_side=0, max_side=3)))
    tensor, raw = write_tensor("x", array, binary=binary)
    text = dumps(tensor)
    read = read_tensor(json.loads(text), memoryview(raw) if binary else None, len(text) + len(raw))
    np.testing.assert_array_equal(read, array, strict=True)


@given(st.lists(st.binary(max_size=5), max_size=4))
def test_bytes_are_framed_as_the_extension_says(items):
    raw = b"".join(struct.pack("<I", len(item)) + item for item in items)
    assert read_tensor({"datatype": "BYTES", "shape": [len(items)]}, memoryview(raw), 100).tolist() == items
    assert write_tensor("x", np.array(items, object), binary=True)[1] == raw


@given(st.lists(st.lists(st.tuples(st.integers(1, 10**12), FLOATS), max_size=4), min_size=1, max_size=4))
def test_libsvm_lines_keep_their_entries_in_order(lines):
    texts = [" ".join(["-1", *(f"{index}:{value!r}" for index, value in line)]) for line in lines]
    rows, features, values, _ = parse_lines(texts, has_fields=False, most_features=None)
    expected = [(row, index - 1, value) for row, line in enumerate(lines) for index, value in line]
    assert list(zip(rows, features, values, strict=True)) == expected


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), FLOATS), max_size=8), min_size=1, max_size=4), st.booleans())
def test_a_sparse_instance_is_its_last_value_for_each_index(instances, as_text):
    written = repr if as_text else lambda number: number
    items = [
        {"sparseIndices": [written(index) for index, _ in each], "sparseValues": [written(value) for _, value in each]}
        for each in instances
    ]
    rows = read_vectors([vector_instance(item).value for item in items], Port("input", "float32", ("n", 6)))
    for number, entries in enumerate(instances):
        row = rows.part(number, number + 1)
        assert list(zip(row.indices, row.values, strict=True)) == sorted(dict(entries).items())


@given(
    arrays("float32", array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=5), elements=FLOATS),
    st.sampled_from(ROW_FORMATS + COLUMN_FORMATS),
    st.integers(0, 13),
    st.data(),
)
def test_a_matrix_reads_back_however_it_was_saved(tmp_path_factory, matrix, layout, row_type, data):
    folder, cuts = tmp_path_factory.mktemp("matrix"), sorted(data.draw(st.sets(st.integers(1, matrix.shape[1] - 1))))
    write_matrix(folder, matrix, layout, row_type=row_type, cuts=cuts)
    for (columns, values), row in zip(read_rows(folder, *matrix.shape, "float32"), matrix, strict=True):
        assert dict(zip(columns, values, strict=True)) == dict(enumerate(row))


@given(st.dictionaries(st.text(min_size=1), st.none() | st.lists(st.integers(0, 2**40), max_size=2)), st.data())
def test_an_onnx_file_reads_as_the_onnx_package_wrote_it(shapes, data):
    names = data.draw(st.sets(st.text("abé-", min_size=1, max_size=200), max_size=3))
    weights = [onnx.TensorProto(external_data=[{"key": "location", "value": name}]) for name in names]
    inputs = [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", inputs, [], weights))
    onnx.save(model, file := targets.ROOT / "written.onnx")
    assert onnx_file.scalar_names(file) == {name for name, shape in shapes.items() if shape == []}
    assert onnx_file.weight_files(file) == {file.parent / name for name in names}
