"""Names the cell that a model refuses, in the same words whether its library or its compiled graph runs."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, brief

Cells = dict[str | int, np.ndarray]  # flat columns by name, or a matrix's by position


def cells_of(feeds: Mapping[str, np.ndarray], *, is_matrix: bool) -> Cells:
    return dict(enumerate(feeds["input"].T)) if is_matrix else {name: cells.ravel() for name, cells in feeds.items()}


def feeds_of(cells: Cells, *, is_matrix: bool) -> dict[Any, np.ndarray]:
    return {"input": np.stack(list(cells.values()), 1)} if is_matrix else cells


def gaps_in(cells: np.ndarray) -> np.ndarray:
    gaps: np.ndarray = np.equal(cells, np.array(None)) if cells.dtype == object else cells != cells
    return gaps


def first_refused_row(cells: Cells, accepts: Callable[[Cells], bool]) -> int:
    """Of rows that it refuses as a whole. Halving runs no more rows than there are."""
    start, stop = 0, len(next(iter(cells.values())))
    while stop - start > 1:
        middle = (start + stop) // 2
        is_later = accepts({name: column[start:middle] for name, column in cells.items()})
        start, stop = (middle, stop) if is_later else (start, middle)
    return start


def refused_column(
    cells: Cells, row: int, fillers: Mapping[str | int, Any], accepts: Callable[[Cells], bool]
) -> str | int | None:
    """The first of the fillers' columns whose own cell fails the row. None if it fails with all of them filled."""
    suspects = list(fillers)

    def fails_with(count: int) -> bool:
        tried = {name: column[[row]] for name, column in cells.items()}
        for name in suspects[count:]:
            tried[name][0] = fillers[name]
        return not accepts(tried)

    count = bisect_left(range(len(suspects) + 1), True, key=fails_with) if suspects else 0
    return suspects[count - 1] if 0 < count <= len(suspects) else None


def refusal(
    cells: Cells, column: str | int, row: int, *, has_categories: bool, names: Sequence[str] = ()
) -> InputError:
    """`names` are what the caller knows a matrix's columns by."""
    name = repr(column) if isinstance(column, str) else repr(names[column]) if names else column
    cell = cells[column][row : row + 1]
    if gaps_in(cell)[0]:
        return InputError.in_row(f"column {name} has no value in", row, ", and the model needs one")
    reason = "is not a category that the model was fitted on" if has_categories else "the model cannot take"
    return InputError.in_row(f"column {name} has {brief(cell.tolist()[0])} in", row, f", which {reason}")
