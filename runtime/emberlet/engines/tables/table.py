"""An estimator's inputs: described as plain columns, and made into the table that it was fitted on."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np

from emberlet.core.errors import EmberletError, InputError, ModelError
from emberlet.core.extras import install_advice
from emberlet.core.signature import Port
from emberlet.engines.tables.boosters import BareBooster
from emberlet.engines.tables.columns import Learned, columns_of, is_opaque, learned_by, runs_own_code, steps_of
from emberlet.engines.tables.refusals import (
    Cells,
    cells_of,
    feeds_of,
    first_refused_row,
    gaps_in,
    refusal,
    refused_column,
)

Result = TypeVar("Result")

catching_warnings = threading.Lock()  # which is not thread-safe

_ROWS = "n"
_MOST_DROPPED = 64
_LARGEST_EXACT_FLOAT = 2**53
_NUMERIC = {"number": "float64", "integer": "int64", "boolean": "bool"}
_FILLERS = {"datetime": datetime(2024, 1, 1), "date text": "2024-01-01", "category": "a", "text": "a"}


class EstimatorTable:
    def __init__(self, estimator: Any, shown_as: str) -> None:
        self._estimator = estimator
        width, names = columns_of(estimator)
        self._is_placed = True
        if width is None and hasattr(estimator, "steps") and runs_own_code(estimator.steps[0][1]):
            width, names, self._is_placed = _found_columns(estimator)
        learned = learned_by(estimator, width or 1, () if names is None else list(names))
        if is_opaque(estimator) and not hasattr(estimator, "steps"):
            learned = [Learned("unknown")] * len(learned)
        if problem := next((column.problem for column in learned if column.problem), None):
            raise ModelError(f"{shown_as} cannot be served: {problem}")
        self.is_guess = names is None and any(column.kind == "unknown" for column in learned)
        self._takes_documents = width is None
        if self._takes_documents and learned[0].kind != "text":
            raise ModelError(f"{shown_as} does not say which columns it takes: fit it, or feed it from handler.py")
        self._takes_codes = isinstance(estimator, BareBooster) and estimator.takes_codes
        self._pandas = None if names is None or self._takes_codes else _import_pandas(shown_as)
        has_names = names is not None
        if names is None:
            names = ["text"] if self._takes_documents else [f"x{place}" for place in range(len(learned))]
            learned = [column._replace(kind="number") if column.kind == "unknown" else column for column in learned]
        self._columns = dict(zip(map(str, names), learned, strict=True))
        if self._pandas:
            from emberlet.engines.tables.probes import refined

            with catching_warnings, warnings.catch_warnings(action="ignore"):
                self._columns = refined(estimator, self._columns)
        self.takes_matrix = not has_names and all(map(_fits_a_float, learned))
        self._dtypes = {column.dtype for column in learned}
        self._originals = {name: _originals(column) for name, column in self._columns.items()}
        self._codes_of = {
            name: {str(value) if each.kind == "category" else value: code for code, value in enumerate(each.categories)}
            for name, each in self._columns.items()
            if each.categories is not None
        }
        self.ports = self._ports()

    def run(
        self, predict: Callable[[Any], Result], feeds: Mapping[str, np.ndarray], names: Sequence[str] = ()
    ) -> Result:
        """`names` are what the caller knows a matrix's columns by."""
        try:
            return predict(self.build(feeds))
        except (EmberletError, MemoryError):
            raise
        except Exception as error:
            is_input = isinstance(error, ValueError | TypeError)
            if found := self._refusal(predict, feeds, names, gaps_only=self.runs_own_code or not is_input):
                raise found from None
            if is_input:
                raise InputError(f"the model refused the input: {first_line(error)}") from None
            raise

    @cached_property
    def runs_own_code(self) -> bool:
        return runs_own_code(self._estimator)

    def filler(self, column: str | int) -> Any:
        """A value that the column is likely to take."""
        return next(iter(self.known_values(column)), _FILLERS.get(self._learned(column).kind, 1))

    def known_values(self, column: str | int) -> tuple[Any, ...]:
        """Its categories, as a request's cells are read."""
        return self._learned(column).as_column("").values

    def narrow_dtype(self, column: str | int) -> str | None:
        """The float under 64 bits that the column is cast to, if any."""
        if self._takes_codes:
            return None
        dtypes = self._dtypes if self.takes_matrix else {self._learned(column).dtype}
        return next((name for name in ("float32", "float16") if dtypes == {np.dtype(name)}), None)

    def _learned(self, column: str | int) -> Learned:
        return self._columns[column if isinstance(column, str) else f"x{column}"]

    def _ports(self) -> tuple[Port, ...]:
        if self.takes_matrix:
            table = tuple(
                (each if each.kind == "number" else Learned("number", gaps=each.gaps)).as_column(name)
                for name, each in self._columns.items()
            )
            return (Port("input", "float64", (_ROWS, len(table)), table),)
        table = tuple(each.as_column(name)._replace(is_placed=self._is_placed) for name, each in self._columns.items())
        used = [column for column in table if column.kind != "unused"]
        # So that an array of rows fits either way.
        shape = (_ROWS,) if len(used) > 1 or self._takes_documents else (_ROWS, 1)
        return tuple(Port(column.name, _NUMERIC.get(column.kind, "string"), shape, table) for column in used)

    @np.errstate(over="ignore")  # a number that is too large for its column becomes infinite
    def build(self, feeds: Mapping[str, np.ndarray]) -> Any:
        """A copy: a step with copy=False would change the feeds."""
        first = next(iter(feeds.values()))
        if self._takes_codes and (self._codes_of or not self.takes_matrix):
            cells = cells_of(feeds, is_matrix=self.takes_matrix).values()
            return np.column_stack(list(map(self._coded, self._columns, cells)))
        if self.takes_matrix:
            return first.astype(object if np.dtype(object) in self._dtypes else self.narrow_dtype(0) or first.dtype)
        columns = {
            name: np.full(len(first), np.nan) if learned.kind == "unused" else self._column(name, feeds[name].ravel())
            for name, learned in self._columns.items()
        }
        if self._takes_documents:
            return columns["text"]
        if self._pandas:
            return self._pandas.DataFrame(columns)
        are_integers = all(learned.dtype and learned.dtype.kind in "iu" for learned in self._columns.values())
        return np.stack([cells if are_integers else np.asarray(cells, object) for cells in columns.values()], axis=1)

    def _column(self, name: str, cells: np.ndarray) -> Any:
        learned, gaps = self._columns[name], gaps_in(cells)
        dtype = learned.dtype or np.dtype(np.float32 if cells.dtype == np.float32 else float)
        if learned.categories is not None:
            # Always with the categories of training, so that a code does not depend on the other rows.
            codes = np.nan_to_num(self._coded(name, cells), nan=-1).astype(int)
            return import_module("pandas").Categorical.from_codes(codes, learned.categories)
        if learned.kind == "unknown" and cells.dtype == np.float32:
            return cells
        if learned.is_formatted:
            return self._formatted(cells, learned)
        if learned.kind == "datetime":
            return self._moments(cells, learned)
        if learned.kind == "number" and dtype.kind != "O":
            return cells.astype(dtype, copy=False)
        if originals := self._originals[name]:
            cells = np.array([originals.get(cell, cell) for cell in cells], object)
        cells = cells.astype(object)
        cells[gaps] = gap = _gap_of(learned)
        if learned.kind in ("integer", "boolean") and dtype.kind != "O":
            return _typed(cells, gaps, learned)
        if not self._pandas:
            return cells
        if learned.kind == "unknown":
            column = self._pandas.Series(cells, dtype=object)
            typed = column.infer_objects()  # another row's gap must not round an id
            return column if typed.dtype.kind == "f" and any(map(_is_long_integer, cells)) else typed
        # pandas would take it for strings, and None for NaN.
        return cells if isinstance(gap, float) else self._pandas.Series(cells, dtype=object)

    def _coded(self, name: str, cells: np.ndarray) -> np.ndarray:
        if name not in self._codes_of:
            return cells
        codes = np.array(list(map(self._codes_of[name].get, cells.tolist())), float)
        if self._columns[name].refuses_others and (np.isnan(codes) > gaps_in(cells)).any():
            raise ValueError(f"column {name!r} has a category that the model was not fitted on")
        return codes

    def _formatted(self, cells: np.ndarray, learned: Learned) -> Any:
        """Each number has the type that it was fitted with. pandas would make all of them floats for one row's gap."""

        def typed(cell: Any) -> Any:
            if type(cell) is float and learned.dtype.kind == "i" and cell.is_integer():
                return int(cell)
            return np.nan if cell is None else float(cell) if type(cell) is int and learned.dtype.kind == "f" else cell

        values = list(map(typed, cells.tolist()))
        return import_module("pandas").Series(values, dtype=object if len(set(map(type, values))) > 1 else None)

    def _moments(self, cells: np.ndarray, learned: Learned) -> Any:
        pandas = import_module("pandas")
        moments = pandas.Series(cells.astype("datetime64[us]"))
        if learned.values and not isinstance(learned.values[0], datetime):
            return moments.dt.date
        is_typed = learned.dtype and learned.dtype.kind == "M"
        moments = moments.astype(learned.dtype if is_typed else pandas.to_datetime(["2024-01-01"]).dtype)
        if learned.time_zone:
            zone = learned.values[0].tzinfo if learned.values else learned.time_zone
            return moments.dt.tz_localize("UTC").dt.tz_convert(zone)
        return moments

    def _refusal(
        self, predict: Callable[[Any], Any], feeds: Mapping[str, Any], names: Sequence[str], *, gaps_only: bool
    ) -> InputError | None:
        """Names a cell, if its row passes once that is filled. A user's code has better words for all but a gap."""

        def accepts(cells: Cells) -> bool:
            try:
                predict(self.build(feeds_of(cells, is_matrix=self.takes_matrix)))
            except Exception:
                return False
            return True

        cells = cells_of(feeds, is_matrix=self.takes_matrix)
        if gaps_only and not any(gaps_in(column).any() for column in cells.values()):
            return None
        row = first_refused_row(cells, accepts)
        for_gaps = {
            name: self.filler(name) if self.known_values(name) else next(iter(each[~gaps_in(each)]), self.filler(name))
            for name, each in cells.items()
            if gaps_in(each[row : row + 1])[0]
        }
        for fillers in (for_gaps,) if gaps_only else ({name: self.filler(name) for name in cells}, for_gaps):
            if (column := refused_column(cells, row, fillers, accepts)) is not None:
                return refusal(cells, column, row, has_categories=bool(self.known_values(column)), names=names)
        return None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].removesuffix(":") or type(error).__name__


def _found_columns(pipeline: Any) -> tuple[int | None, list[str] | None, bool]:
    """For a first step that kept no record: how many columns it takes, their names, and whether that is their order."""
    steps: list[Any] = [*steps_of(pipeline), None]
    first, second = steps[:2]
    width = getattr(second, "n_features_in_", None)
    with catching_warnings, warnings.catch_warnings(action="ignore"):
        if width is None:  # a vectorizer's documents, unless the step picks them from a table
            with suppress(Exception):
                return None, None, len(first.transform(["a b"])) == 1
        if find_spec("pandas"):
            from emberlet.engines.tables.probes import columns_taken

            if found := columns_taken(first, second):
                return len(found[0]), *found
        # It may add or drop columns, so the width is the one that it turns into what the next step takes.
        widths = []
        for tried in range(1, (width or 0) + _MOST_DROPPED):
            with suppress(Exception):
                widths += [tried] if np.shape(first.transform(np.ones((2, tried)))) == (2, width) else []
    return widths[0] if len(widths) == 1 else None, None, True


def _import_pandas(shown_as: str) -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        advice = install_advice("pandas")
        raise ModelError(f"{shown_as} was fitted on a DataFrame, so it needs pandas. {advice}") from None
    return pandas


def _fits_a_float(learned: Learned) -> bool:
    is_small = learned.kind == "integer" and max(map(abs, learned.values)) <= _LARGEST_EXACT_FLOAT
    return is_small or learned.kind in ("number", "boolean", "unused")


def _is_long_integer(cell: Any) -> bool:
    return type(cell) is int and abs(cell) > _LARGEST_EXACT_FLOAT


def _originals(learned: Learned) -> dict[str, Any]:
    """Categories that are not strings, such as pandas.cut's intervals, by their text."""
    values = learned.values if learned.kind == "category" else ()
    return {str(value): value for value in values if not isinstance(value, str)} | dict(learned.aliases)


def _gap_of(learned: Learned) -> Any:
    """The form in which the estimator learned a missing value."""
    if not learned.gaps and learned.kind == "category" and "" in learned.values:
        return ""
    return next((gap for gap in learned.gaps if not isinstance(gap, float | np.floating)), np.nan)


def _typed(cells: np.ndarray, gaps: np.ndarray, learned: Learned) -> np.ndarray:
    """In the type that pandas gives such a column, unless that would round an integer."""
    if learned.kind == "boolean":
        return cells if gaps.any() else cells.astype(bool)
    typed = np.array(cells.tolist())
    is_rounded = typed.dtype.kind == "f" and (abs(typed) > _LARGEST_EXACT_FLOAT).any()
    return cells if is_rounded else typed
