"""Rows for a float32 matrix have a short way in, which must agree with the long one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from emberlet.core.errors import InputError
from emberlet.core.signature import Port
from emberlet.handlers.graph.inputs import InputReader
from emberlet.model.config import Config
from emberlet.settings import read_settings

CELLS = st.floats() | st.integers(-(2**70), 2**200) | st.booleans() | st.none() | st.sampled_from(["1", [1], 3.4e38])
ROW = st.lists(st.floats(width=32), min_size=2, max_size=2) | st.lists(CELLS, max_size=3) | st.just(b"ab")
ROWS = st.lists(ROW, max_size=3)


def outcome(reader, value):
    try:
        feeds, layout = reader.read_value(value)
    except InputError as error:
        return str(error)
    return {name: (array.shape, array.dtype, repr(array.tolist())) for name, array in feeds.items()}, layout


@pytest.mark.parametrize("name", ["x", "inputs"])
@given(ROWS, st.sampled_from([None, "inputs", "instances", "x", "other"]))
def test_both_ways_give_the_same_inputs_or_the_same_error(name, rows, key):
    short, long = (InputReader((Port(name, "float32", ("n", 2)),), Config(), read_settings()) for _ in range(2))
    assert short._matrix
    long._matrix = None
    value = {key: rows} if key else rows
    assert outcome(short, value) == outcome(long, value)
