"""A long CSV is read and written a block at a time, and must come out as a short one does."""

import numpy as np
import pytest

from emberlet import codecs
from emberlet.codecs import csv
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError
from emberlet.settings import Settings

CELLS = [
    *("", "NA", "nan", "null", "true", "007", "+1", ".5", "1.", "1E5", "1e999", "-0", "-0.0", "-", "[1]", "é"),
    *(str(2**53 + 1), str(2**64), "1" * 45, "x" * 300, " 1", "1 ", "\t1", "1,5", "1;5", '5"', '"5', '"5"x'),
    *('""', '"1"', '" 1"', ' "1"', '"1,5"', '"a, b"', '"a""b"'),
]


def readings(text, allow_missing):
    """Of the middle column's last two cells, or else the errors."""

    def attempt(read):
        try:
            return repr(list(read(1))[-2:])
        except InputError as error:
            return str(error)

    try:
        table = Body(text.encode(), codecs.CSV, Settings()).decode().table(allow_missing=allow_missing)
    except InputError as error:
        return str(error)
    return [attempt(read) for read in (table.numbers, table.floats, table.cells, table.padded_cells)]


@pytest.mark.parametrize("allow_missing", [True, False])
@pytest.mark.parametrize(("row", "end"), [("1,2.5,3", "\n"), ("1;2,5;3", "\r\n"), ("1\t2.5\t3", "\n")])
def test_a_cell_means_the_same_below_many_rows_as_below_one(row, end, allow_missing):
    for cell in CELLS:
        last = row[1].join(["1", cell, "3"]) + end + row + end
        short, long = end * 299 + row + end + last, (row + end) * 300 + last
        expected = repr(readings(short, allow_missing)).replace("line 300", "line 1")
        assert repr(readings(long, allow_missing)) == expected, cell


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_numbers_are_written_as_numpy_writes_each(dtype):
    random = np.random.default_rng(0)
    numbers = [*random.normal(size=2000) * 10.0 ** random.integers(-8, 18, 2000), 0, -0.0, 1e-4, 1e6, np.nan, np.inf]
    array = np.array(numbers, dtype)
    assert csv.encode(array).decode().split() == list(map(str, array))
