"""JSON's several ways of writing a table, as a DataFrame. pandas would pad or misread the wrong ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, RequestTooLarge, listing
from emberlet.settings import MEBIBYTE, Settings

_CELL_BYTES = 8


def to_frame(frame_type: Any, value: Any, features: Sequence[str], settings: Settings) -> Any:
    """With `features`, the frame has exactly those columns, in that order."""
    try:
        frame = _build(frame_type, value, int(settings.max_queue_mb * MEBIBYTE / _CELL_BYTES))
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"expected a table: {error}") from None
    if not features:
        return frame
    if not any(isinstance(name, str) for name in frame.columns) and len(frame.columns) == len(features):
        return frame.set_axis(list(features), axis="columns")
    if absent := [name for name in features if name not in frame.columns]:
        raise InputError(f"the table lacks the column {listing(absent)}")
    return frame[list(features)]


def _build(frame_type: Any, value: Any, most_cells: int) -> Any:
    if isinstance(value, np.ndarray):
        return frame_type(value.copy())
    if isinstance(value, list):
        if len({len(row) if isinstance(row, list) else isinstance(row, dict) - 2 for row in value}) > 1:
            raise ValueError("the rows are ragged")
        if value and isinstance(value[0], dict):
            _check_cells(len(value) * len(set().union(*value)), most_cells)
        return frame_type(value)
    if not isinstance(value, dict):
        raise ValueError("send a list of records or of rows, or an object of columns")
    if value.keys() - {"index"} == {"columns", "data"}:  # pandas' orient="split"
        return _build(frame_type, value["data"], most_cells).set_axis(value["columns"], axis="columns")
    if value and all(isinstance(column, dict) for column in value.values()):  # pandas' default
        _check_cells(len(value) * len(set().union(*value.values())), most_cells)
        return frame_type(value).reset_index(drop=True)
    lengths = [len(column) for column in value.values() if isinstance(column, list)]
    _check_cells(len(value) * max(lengths, default=1), most_cells)
    return frame_type(value if lengths else [value])


def _check_cells(cells: int, most: int) -> None:
    """pandas fills every gap, so a few values with keys of their own make a vast table."""
    if cells > most:
        raise RequestTooLarge(
            f"the table would have {cells:,} cells, and at most {most:,} fit in memory (--max-queue-mb)"
        )
