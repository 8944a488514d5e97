"""A table model that packing compiled: an ONNX graph of one matrix, and in its metadata how columns fill that."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import repeat
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import orjson

from emberlet.core.errors import InputError, ModelError, PredictionError
from emberlet.core.memory import trim_heap
from emberlet.core.signature import Column, Port, Signature
from emberlet.engines import Engine, OnCancel, Resources
from emberlet.engines.onnx.engine import open_session, session_options
from emberlet.engines.tables.outputs import by_class
from emberlet.engines.tables.refusals import Cells, cells_of, first_refused_row, refusal, refused_column

METADATA_KEY = "emberlet.table"
INPUT, VALUES, CLASS = "slots", "values", "class"  # of the graph
UNKNOWN_CODE = 0  # a known category's counts from 1, and a gap's comes last

_DRIFT = 1e-6
_ROWS_A_THREAD = 512  # fewer are not worth handing over


Outputs = list[np.ndarray]


class Slot(NamedTuple):
    """One column of the graph's input: a request's number as it is, or the code of its category."""

    column: str | int  # an input's name, or a place in the sole input's matrix
    filler: Any  # a cell that the model takes
    categories: list[Any] | None = None
    dtype: str | None = None  # a narrower float, which a number is cast to before it is looked up among those
    # What the library takes. An infinity is text, since this is kept as JSON.
    low: float | str = "-inf"
    high: float | str = "inf"
    takes_gap: bool = True


class CompiledEngine(Engine):
    answers_every_row = True

    def __init__(self, file: Path, resources: Resources) -> None:
        # Onnxruntime's threads would share out the trees, and so add them in another order than the library does.
        self._session = open_session(file, session_options(resources._replace(threads=1)))
        trim_heap()  # reading trees takes half as much again as holding them
        self._threads = resources.threads
        if not (text := self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)):
            raise ModelError(f"{file.name} is not a model that Emberlet compiled")
        about = orjson.loads(text)
        table = tuple(Column(*column)._replace(values=tuple(column[2])) for column in about["table"])
        self.signature = Signature(
            tuple(Port(name, dtype, tuple(shape), table) for name, dtype, shape in about["inputs"]),
            tuple(Port(name, dtype, None) for name, dtype in about["outputs"]),
        )
        self._slots = slots = [Slot(*slot) for slot in about["slots"]]
        self._is_matrix = type(slots[0].column) is int
        self._codes = {place: _codes_of(slot.categories) for place, slot in enumerate(slots) if slot.categories}
        self._casts = {place: slots[place].dtype for place in self._codes if slots[place].dtype}
        self._low, self._high = (np.array([float(getattr(slot, end)) for slot in slots]) for end in ("low", "high"))
        self._needs_value = np.array([not slot.takes_gap for slot in slots])
        dtype = self.signature.outputs[0].dtype
        self._labels = np.array(about["labels"], object if dtype == "string" else dtype)
        self._classes: list[str] = about["classes"]
        self._asked = [CLASS, VALUES] if len(self._labels) else [VALUES]
        self._may_overflow: bool = about["may_overflow"]  # in a step that mixes columns, where no range shows it
        self._block_rows: int = about["block_rows"]
        self.row_bytes = 8 * (1 + about["values"])
        if witness := about.get("witness"):
            self._check(file, *(np.array(each, np.float64) for each in witness))

    def _check(self, file: Path, matrix: np.ndarray, expected: np.ndarray) -> None:
        """The graph was proved on one onnxruntime, and this may be another."""
        [found] = self._session.run([VALUES], {INPUT: matrix})
        if not np.allclose(found, expected, _DRIFT, _DRIFT, equal_nan=True):
            raise ModelError(f"this onnxruntime changes the answers of {file.name}: upgrade it, or pack again")

    def witness(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """What packing stores for that check."""
        matrix = self._from_columns(cells)
        return matrix, self._session.run([VALUES], {INPUT: matrix})[0]

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        rows = len(next(iter(inputs.values())))
        size = min(self._block_rows, max(_ROWS_A_THREAD, -(-rows // self._threads)))
        outputs = self._run_blocks(inputs, rows, size, on_cancel) if rows > size else self._run_block(inputs)
        if outputs is None:
            raise self._refusal(cells_of(inputs, is_matrix=self._is_matrix))
        if not len(self._labels):
            return {"prediction": outputs[0]}
        labels = {"label": self._labels[outputs[0]]}
        return labels | {"probabilities": by_class(self._classes, outputs[1])} if self._classes else labels

    def _run_blocks(self, inputs: Mapping[str, Any], rows: int, size: int, on_cancel: OnCancel) -> Outputs | None:
        cancelled, refused = Event(), Event()
        on_cancel(cancelled.set)

        def run(start: int) -> Outputs | None:
            if cancelled.is_set():
                raise PredictionError("the request was cancelled")
            block = {name: cells[start : start + size] for name, cells in inputs.items()}
            if (outputs := None if refused.is_set() else self._run_block(block)) is None:
                refused.set()
            return outputs

        parts = list((self._pool.map if self._threads > 1 else map)(run, range(0, rows, size)))
        return None if refused.is_set() else [np.concatenate(output) for output in zip(*parts, strict=True)]

    @cached_property
    def _pool(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self._threads, "emberlet-rows")

    def _run_block(self, inputs: Mapping[str, Any]) -> Outputs | None:
        """None if the library would refuse any of the rows."""
        matrix = self._from_matrix(inputs["input"]) if self._is_matrix else self._from_columns(inputs)
        return self._run_matrix(matrix)

    def _run_matrix(self, matrix: np.ndarray) -> Outputs | None:
        if np.count_nonzero((matrix < self._low) | (matrix > self._high) | ((matrix != matrix) & self._needs_value)):
            return None
        outputs: Outputs = self._session.run(self._asked, {INPUT: matrix})
        return None if self._may_overflow and not np.isfinite(outputs[-1]).all() else outputs

    def _from_matrix(self, given: np.ndarray) -> np.ndarray:
        matrix = given.take(self._places, axis=1).astype(np.float64, copy=False)
        for place in self._codes:
            matrix[:, place] = self._encoded(place, matrix[:, place])
        return matrix

    @cached_property
    def _places(self) -> np.ndarray:
        return np.array([slot.column for slot in self._slots])

    def _from_columns(self, inputs: Mapping[Any, Any]) -> np.ndarray:
        columns = [inputs[slot.column] for slot in self._slots]
        if columns[0].size == 1 and not self._casts:  # Python's own values are quicker than twenty arrays
            row = [cells.item() for cells in columns]
            for place, codes in self._codes.items():
                row[place] = codes.get(cell if (cell := row[place]) == cell else None, UNKNOWN_CODE)
            return np.array([row], np.float64)
        matrix = np.empty((len(columns), columns[0].size))
        for place, cells in enumerate(columns):
            matrix[place] = self._encoded(place, cells.ravel()) if place in self._codes else cells.ravel()
        return np.ascontiguousarray(matrix.T)

    def _encoded(self, place: int, cells: np.ndarray) -> np.ndarray:
        known = self._codes[place]
        if dtype := self._casts.get(place):
            with np.errstate(over="ignore"):
                cells = cells.astype(dtype)
        codes = np.fromiter(map(known.get, cells.tolist(), repeat(UNKNOWN_CODE)), np.float64, len(cells))
        return codes if cells.dtype == object else np.where(cells != cells, known[None], codes)

    def _refusal(self, cells: Cells) -> InputError:
        def accepts(tried: Cells) -> bool:
            return self._run_matrix(self._from_columns(tried)) is not None

        row = first_refused_row(cells, accepts)
        fillers = {slot.column: slot.filler for slot in self._slots}
        column = refused_column(cells, row, {name: fillers[name] for name in cells if name in fillers}, accepts)
        assert column is not None, "packing proved that the fillers pass"
        is_coded = any(slot.column == column and slot.categories for slot in self._slots)
        return refusal(cells, column, row, has_categories=is_coded)

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        return True

    def may_return_input_text(self) -> bool:
        return False

    def cost_follows_size(self) -> bool:
        return True


load = CompiledEngine


def _codes_of(categories: list[Any]) -> dict[Any, int]:
    return {value: code for code, value in enumerate((*categories, None), UNKNOWN_CODE + 1)}
