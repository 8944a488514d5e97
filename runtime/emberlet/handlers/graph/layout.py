"""The form that a request had, and a graph's outputs arranged to mirror it."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emberlet.codecs.values import Records, records_of
from emberlet.core.errors import InputError, RequestTooLarge
from emberlet.core.signature import Signature
from emberlet.settings import MEBIBYTE

_NUMBER_BYTES = 12  # as text
_ENTRY_BYTES = 32  # a map's number, as a Python object


class Layout(NamedTuple):
    keyed: bool = False  # inputs came by name, so outputs go by name
    one_row: bool = False  # the batch axis was left out
    records: bool = False
    envelope: str | None = None


def whole(outputs: Mapping[str, Any]) -> Any:
    """A sole output as it is; several by name."""
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def held_bytes(output: Any) -> int:
    """About what an output takes in memory."""
    if type(output) is Records:
        return sum(map(held_bytes, output.columns.values()))
    if isinstance(output, np.ndarray):
        return output.nbytes + (sum(map(sys.getsizeof, output.flat)) if output.dtype.kind == "O" else 0)
    return sum(map(held_bytes, output)) if type(output) is list else sys.getsizeof(output) + _ENTRY_BYTES * len(output)


def encoded_bytes(output: Any) -> int:
    """About what its numbers grow to as text. Strings only shrink."""
    if type(output) is Records:
        return sum(len(output) * (len(str(key)) + 2 * _NUMBER_BYTES) for key in output.columns)
    return output.size * _NUMBER_BYTES if isinstance(output, np.ndarray) and output.dtype.kind == "f" else 0


def check_size(size: float, rows: int, max_queue_mb: float) -> None:
    if size > max_queue_mb * MEBIBYTE:
        raise RequestTooLarge(
            f"the answers to {rows:,} rows would take {size / MEBIBYTE:,.0f} MiB, which is over "
            f"{max_queue_mb:g} MiB (--max-queue-mb): send fewer rows"
        )


class OutputArranger:
    def __init__(self, signature: Signature) -> None:
        batched = next((port for port in signature.inputs if port.shape != () and port.is_tensor), None)
        self._batched_input = batched and batched.name
        rows_vary = bool(batched and batched.shape and type(batched.shape[0]) is not int)
        # A fixed first axis is no batch axis, even when its size happens to match. Exporters often misstate one as 1.
        self._not_by_row = {
            port.name
            for port in signature.outputs
            if rows_vary and port.shape and type(port.shape[0]) is int and port.shape[0] != 1
        }

    def count_rows(self, feeds: Mapping[str, Any]) -> int:
        shape = feeds[self._batched_input].shape if self._batched_input else ()
        return shape[0] if shape else 1

    def mirror(self, outputs: Mapping[str, Any], layout: Layout, rows: int) -> Any:
        value: Any
        if layout.records:
            value = self.by_row(outputs, layout, rows)
        elif layout.one_row:
            [value] = self.by_row(outputs, layout, 1)
        else:
            value = outputs if layout.keyed else whole(outputs)
        return {layout.envelope: value} if layout.envelope else value

    def by_row(self, outputs: Mapping[str, Any], layout: Layout, rows: int) -> Any:
        """A sole output as it is, or else a record for each row."""
        columns = {name: self._split(name, output, rows) for name, output in outputs.items()}
        return whole(columns) if len(columns) == 1 and not layout.keyed else records_of(columns, rows)

    def _split(self, name: str, output: Any, rows: int) -> Any:
        if isinstance(output, np.ndarray):
            by_row = output.shape[:1] == (rows,) and name not in self._not_by_row
        else:  # a sequence of maps has one for each row; the tensors of a sequence are not rows
            by_row = type(output) in (list, Records) and len(output) == rows and type(output[0]) is dict
        if by_row:
            return output
        if rows == 1:
            return [output]
        raise InputError(
            f"output {name!r} does not have one row for each of the {rows} records: send and accept JSON arrays"
        )
