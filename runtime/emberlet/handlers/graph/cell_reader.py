"""Reads a table's cells by what their column learned, whichever format brought them and whichever engine gets them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet.codecs.numbers import MISSING, is_number, parse_number
from emberlet.core.errors import InputError, brief, listing
from emberlet.core.signature import Column
from emberlet.handlers.graph.columns import PLAIN_NUMBERS

if TYPE_CHECKING:
    from emberlet.codecs.table import Table

# What pandas.read_csv takes for a missing value.
NA_SPELLINGS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None", "NaN", "-NaN", "nan", "-nan"}
    | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
_RARE_SPELLINGS = frozenset(text for text in NA_SPELLINGS if text.lower() not in MISSING and not is_number(text))
_SINGLE_VALUES = (str, int, float, datetime, type(None))
_EXACT_KEYS = {str, int, type(None)}  # no two of these are equal unless they are the same, as 1, 1.0 and True are
_FEW_CELLS = 16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BASIC_DATE = re.compile(r"(19|20|21)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


class BadCell(ValueError):
    def __init__(self, problem: str, index: int) -> None:
        super().__init__(problem)
        self.index = index


class CellReader:
    """Gives float64 for a `number` column, datetime64[us] for a `datetime`, and otherwise objects.

    A gap is NaN, NaT or None. A datetime is in UTC if its column has a time zone.
    """

    def __init__(self, column: Column) -> None:
        self.column = column
        self._known = frozenset(column.values)
        self._dtype = {"number": "float64", "datetime": "datetime64[us]"}.get(column.kind, "object")
        readers: dict[str, Callable[[Any], Any]] = {
            "number": _number,
            "integer": _integer,
            "boolean": _boolean,
            "category": self._category,
            "text": _text,
            "datetime": self._datetime,
            "date text": _date_text,
        }
        self._read_cell = readers.get(column.kind, lambda cell: cell)

    def read(self, cells: list[Any] | np.ndarray) -> np.ndarray:
        """From typed values, such as JSON's. Raises BadCell."""
        if self.column.kind == "number" and _are_numbers(cells):
            try:
                return self._snapped(np.asarray(cells, np.float64))
            except OverflowError:
                pass  # it is placed below
        if isinstance(cells, np.ndarray):
            cells = (cells.astype("datetime64[us]") if cells.dtype.kind == "M" else cells).tolist()
        if len(cells) > _FEW_CELLS and _EXACT_KEYS.issuperset(map(type, cells)):
            return _once_each(cells, self._read_each)
        return self._read_each(cells)

    def _read_each(self, cells: list[Any]) -> np.ndarray:
        values = np.empty(len(cells), self._dtype)
        for index, cell in enumerate(cells):
            try:
                cell = cell.decode() if type(cell) is bytes else cell
                if not isinstance(cell, _SINGLE_VALUES):
                    raise ValueError(f"{brief(cell)} is not a single value")
                values[index] = None if cell is None or cell != cell else self._read_cell(cell)
            except OverflowError:
                raise BadCell(f"{brief(cell)} is out of range", index) from None
            except ValueError as error:
                raise BadCell(str(error), index) from None
        return self._snapped(values) if self.column.kind == "number" else values

    def read_csv(self, table: "Table", index: int) -> np.ndarray:
        """`table` must allow missing values."""
        kind = self.column.kind
        try:
            if kind == "number":
                return self.read(_numbers(table, index))
            if kind == "unknown":  # cell by cell, so that no row decides the type of another
                return self.read([None if cell in NA_SPELLINGS else cell for cell in table.numbers_or_texts(index)])
            cells = table.padded_cells(index) if kind in ("text", "category") else table.cells(index)
            if kind == "text":
                return self.read(cells)
            return _once_each(cells, self._read_texts) if len(cells) > _FEW_CELLS else self._read_texts(cells)
        except BadCell as error:
            raise InputError(f"{table.place(error.index, index)}: {error}") from None

    def knows_any(self, cells: list[str]) -> bool:
        return not (self._known.isdisjoint(cells) and self._padded.keys().isdisjoint(cells))

    def from_field(self, text: str) -> Any:
        """A form's value, as a typed one. Raises ValueError."""
        if self.column.kind == "unknown" and is_number(text):
            return parse_number(text)
        return text if self.column.kind == "text" else self._from_text(text)

    def _read_texts(self, cells: list[str]) -> np.ndarray:
        return self._read_each(list(map(self._from_text, cells)))

    def _from_text(self, cell: str) -> str | None:
        """A category that is spelt like a gap is still that category."""
        if cell in self._known:
            return cell
        if self._known and (bare := cell.strip(" \t")) != cell and (bare in self._known or bare in NA_SPELLINGS):
            return self._from_text(bare)
        return self._padded.get(cell.strip()) or (None if cell in NA_SPELLINGS else cell)

    def _category(self, cell: Any) -> str | None:
        if type(cell) is str:
            return cell if cell or cell in self._known else None
        text = str(int(cell) if type(cell) is float and cell.is_integer() else cell)
        if text in self._known:
            return text
        spellings = self._spellings.get((type(cell) is bool, cell), [text])
        if len(spellings) > 1:
            raise ValueError(f"{text} could be any of the categories {listing(spellings)}: send it as a string")
        return spellings[0]

    def _datetime(self, cell: Any) -> datetime | None:
        if cell in ("", "NaT"):
            return None
        moment = _moment(cell)
        if self._zone:
            moment = (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).astimezone(UTC)
        moment = moment.replace(tzinfo=None)
        return self._finer_moments.get(moment, moment)

    def _snapped(self, numbers: np.ndarray) -> np.ndarray:
        """A float that is a category must match exactly, but to_json rounds it, and parsers differ in its last bit."""
        if not self._known:
            return numbers
        known = self._sorted_numbers
        nearest = known[np.searchsorted(known[:-1] / 2 + known[1:] / 2, numbers)]
        return np.where(np.isclose(numbers, nearest, rtol=1e-15, atol=6e-11), nearest, numbers)

    @cached_property
    def _sorted_numbers(self) -> np.ndarray:
        return np.sort(np.array(self.column.values, np.float64))

    @cached_property
    def _padded(self) -> dict[str, str]:
        """Categories that were learned with spaces around them, by their bare text."""
        texts = (value for value in self.column.values if type(value) is str and value != value.strip())
        return {bare: found[0] for bare, found in _grouped(texts, str.strip).items() if len(found) == 1}

    @cached_property
    def _spellings(self) -> dict[Hashable, list[str]]:
        """The categories that a number or a boolean could stand for."""

        def meaning(text: str) -> Hashable:
            with suppress(ValueError):
                return type(value := parse_number(text)) is bool, value
            return None

        return _grouped(filter(is_number, self.column.values), meaning)

    @cached_property
    def _finer_moments(self) -> dict[Hashable, datetime]:
        """to_json keeps only milliseconds."""
        moments = map(datetime.fromisoformat, self.column.values)
        groups = _grouped(moments, lambda moment: moment.replace(microsecond=moment.microsecond // 1000 * 1000))
        return {coarse: found[0] for coarse, found in groups.items() if len(found) == 1}

    @cached_property
    def _zone(self) -> tzinfo | None:
        if not (name := self.column.time_zone):
            return None
        if name.startswith("UTC"):
            return datetime.strptime(name[3:] or "Z", "%z").tzinfo
        from zoneinfo import ZoneInfo

        return ZoneInfo(name)


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def _once_each(cells: list[Any], read: Callable[[list[Any]], np.ndarray]) -> np.ndarray:
    """Reads only the first of equal cells."""
    places: dict[Any, int] = defaultdict(count().__next__)
    chosen = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    distinct = list(places)
    try:
        return read(distinct)[chosen]
    except BadCell as error:
        raise BadCell(str(error), cells.index(distinct[error.index])) from None


def _are_numbers(cells: list[Any] | np.ndarray) -> bool:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return True
    return PLAIN_NUMBERS.issuperset(map(type, cells))


def _numbers(table: "Table", index: int) -> Any:
    """The table knows its decimal mark, but not every spelling of a gap."""
    try:
        return table.floats(index)
    except InputError:
        if _RARE_SPELLINGS.isdisjoint(cells := table.cells(index)):
            raise
    values = []
    for row, cell in enumerate(cells):
        try:
            values.append(None if cell in NA_SPELLINGS else parse_number(cell))
        except ValueError as error:
            raise BadCell(str(error), row) from None
    return values


def _text(cell: Any) -> str:
    if type(cell) is not str:
        raise ValueError(f"{brief(cell)} is not a string")
    return cell


def _number(cell: Any) -> Any:
    if isinstance(cell, datetime):
        raise ValueError(f"{cell} is not a number")
    if type(cell) is not str:
        return cell
    return None if cell in NA_SPELLINGS or cell.lower() in MISSING else parse_number(cell)


def _integer(cell: Any) -> Any:
    """A fraction is kept, for the model to take as it takes any value that it has not seen."""
    number = _number(cell)
    if number is None or number != number:
        return None
    return int(number) if float(number).is_integer() else number


def _boolean(cell: Any) -> bool | None:
    with suppress(ValueError):
        if (number := _integer(cell)) in (None, 0, 1):
            return None if number is None else bool(number)
    raise ValueError(f"{brief(cell)} is not true or false")


def _moment(cell: Any) -> datetime:
    if isinstance(cell, datetime):
        return cell
    with suppress(ValueError):
        text = str(cell)
        if _BASIC_DATE.fullmatch(text) or not is_number(text):
            return datetime.fromisoformat(text.replace("/", "-"))
        if type(number := parse_number(text)) is not bool:
            return _EPOCH + timedelta(milliseconds=number)
    raise ValueError(f"{brief(cell)} is not a date: write it as 2024-01-31, 2024-01-31T09:30:00 or epoch milliseconds")


def _date_text(cell: Any) -> str | None:
    if type(cell) is str:
        return cell or None
    return _moment(cell).replace(tzinfo=None).isoformat(timespec="milliseconds")
