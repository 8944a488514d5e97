"""A CSV body's records, and what each cell means. An unclear file is refused, never guessed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from math import hypot
from typing import Any

import numpy as np
import orjson

from emberlet.codecs.csv_blocks import SEPARATOR, Cells
from emberlet.codecs.csv_grid import Grid
from emberlet.codecs.footprint import NUMBER_BYTES, POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.codecs.numbers import COMMA_NUMBER, MISSING, is_number, parse_number
from emberlet.core.errors import InputError, brief
from emberlet.settings import MEBIBYTE, Settings

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_POINT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_CODE = re.compile(r"0\d+")  # a postcode, say, whose zeros matter
# Numbers as a spreadsheet shows them, and its errors. One of these must not turn a column of numbers into text.
_DISPLAYED = re.compile(
    r"[+\u2212-]?\d{1,3}(?:[,.\s']\d{3})+(?:[.,]\d+)?|\u2212[\d.,]+|[\uff0e\uff10-\uff19]+|#[A-Z/0]+[!?]"
)
_NUMERIC = b"0123456789+-.eE,"
_AS_LIST = bytes.maketrans(b",\0", b".,")
_LONGEST_INTEGER = 2**63  # past it, orjson gives a float
_UNSHARED_PART = 16  # of the memory limit, which a column may take without sharing its equal values


class Table:
    def __init__(
        self,
        cells: Cells,
        width: int,
        settings: Settings,
        *,
        delimiter: str,
        may_use_decimal_commas: bool,
        allow_missing: bool,
        read_padded: Callable[[], Cells],
    ) -> None:
        self.lines = cells.lines
        self.width = width
        self.names: list[str] | None = None
        self.has_header = False
        self.may_have_empty_row = cells.has_empty_row
        self.settings = settings
        self._cells = cells
        self._start = 0  # the first row that is a record
        self._file_columns = list(range(width))
        self._may_use_decimal_commas = may_use_decimal_commas
        self._delimiter = delimiter
        self._decimal_commas: bool | None = None
        self._allow_missing = allow_missing
        self._read_padded = read_padded
        self._number_columns: set[int] = set()

    def drop_header(self, columns: list[int]) -> None:
        """Keeps only those columns, in that order."""
        self.has_header, self._start, self.lines = True, 1, self.lines[1:]
        self._file_columns, self.width = columns, len(columns)

    def keep_lines(self, lines: range) -> None:
        """Keeps only the records that end on those lines."""
        start, stop = bisect_left(self.lines, lines.start), bisect_left(self.lines, lines.stop)
        self._start, self.lines = self._start + start, self.lines[start:stop]
        self._cells.drop_after(lines.stop - 1)

    def row(self, index: int) -> list[str]:
        row = self._cells.row(self._start + index)
        return [row[column] for column in self._file_columns]

    def find(self, row: list[str]) -> int | None:
        """The first record that has those cells."""
        if not any(row[0] in text for text in self._texts(0)):
            return None
        found: Iterable[int] = range(len(self.lines))
        for column, wanted in enumerate(row):
            same = {index for index, cell in enumerate(self.scan(column)) if cell == wanted}
            if not (found := same.intersection(found) if same else same):
                return None
        return min(found)

    def scan(self, column: int) -> Iterator[str]:
        """As `cells`, without keeping them."""
        return self._cells.column(self._file_columns[column], self._start)

    def cells(self, column: int) -> list[str]:
        """Without the spaces around them; empty ones too."""
        return self._strings(self._cells, column)

    def padded_cells(self, column: int) -> list[str]:
        """With the spaces around them, which pandas.read_csv keeps."""
        return self._strings(self._padded, column)

    def written_cells(self, file_column: int) -> list[str]:
        """As `padded_cells`, for any of the file's columns."""
        return list(self._padded.column(file_column, self._start))

    def decimal_mark(self) -> str:
        """The one that numbers have been read with. Empty if none has had one."""
        if self._decimal_commas:
            return ","
        return "." * any("." in text for column in self._number_columns for text in self._texts(column))

    def texts(self, column: int) -> list[str]:
        cells = self.cells(column)
        if not self._allow_missing and "" in cells:
            raise self._empty(cells.index(""), column)
        return cells

    def numbers(self, column: int) -> list[Any]:
        """Missing values, where they are allowed, are None."""
        self._number_columns.add(column)
        return self._plain_column(column) or self._read(self._cells, column, self._number, NUMBER_BYTES)

    def floats(self, column: int) -> np.ndarray:
        """The same as float64, with NaN for a missing value."""
        self._number_columns.add(column)
        if not self._cells.few_rows:
            place = self._file_columns[column]
            with suppress(ValueError):
                parts = self._cells.column_parts(place, self._start)
                return np.concatenate([self._plain_floats(part, place) for part in parts])
        return np.array(self._read(self._cells, column, self._number, NUMBER_BYTES), np.float64)

    def numbers_or_texts(self, column: int) -> list[Any]:
        """Each cell by itself. Text keeps its spaces."""
        padded = self.padded_cells(column)
        values = self._read(self._cells, column, self._number_or_blank, NUMBER_BYTES)
        return [text if value == "" else value for text, value in zip(padded, values, strict=True)]

    def inferred(self, column: int) -> list[Any]:
        """Numbers if the whole column is numbers, else text."""
        if (values := self._plain_column(column)) and any(value is not None for value in values):
            self._number_columns.add(column)
            return values
        texts = self.texts(column)
        cells = [cell for cell in set(texts) if cell.lower() not in MISSING]
        others = [cell for cell in cells if not is_number(cell)]
        looks_numeric = len(others) < len(cells) or any("." in cell and "," in cell for cell in others)
        if looks_numeric and all(map(_DISPLAYED.fullmatch, others)) and not any(map(_CODE.fullmatch, cells)):
            return self.numbers(column)
        return [cell or None for cell in texts]

    def place(self, row: int, column: int) -> str:
        name = f" ({self.names[column]})" if self.names and column < len(self.names) else ""
        return f"CSV line {self.lines[row]}, column {self._file_columns[column] + 1}{name}"

    @cached_property
    def _padded(self) -> Cells:
        return self._read_padded()

    def _strings(self, source: Cells, column: int) -> list[str]:
        if source.few_rows or not self._has_room_for(STRING_BYTES):
            return self._read(source, column, str, STRING_BYTES)
        return list(source.column(self._file_columns[column], self._start))

    def _read(self, source: Cells, column: int, convert: Callable[[str], Any], value_bytes: int) -> list[Any]:
        """Equal cells that are near one another are converted once, and share the value."""
        if few := source.few_rows:
            place = self._file_columns[column]
            try:
                return [convert(row[place]) for row in few[self._start :]]
            except ValueError:
                pass  # it is placed below
        values: list[Any] = []
        size = len(self.lines) * POINTER_BYTES
        for text in source.column_texts(self._file_columns[column], self._start):
            cells = text.split(SEPARATOR)
            converted = dict.fromkeys(cells)
            try:
                for cell in converted:
                    converted[cell] = convert(cell)
            except ValueError as error:
                row = len(values) + cells.index(cell)
                raise InputError(f"{self.place(row, column)}: {error}") if cell else self._empty(row, column) from None
            check_footprint(size := size + len(converted) * value_bytes, self.settings)
            values += map(converted.__getitem__, cells)
        return values

    def _texts(self, column: int) -> Iterator[str]:
        return self._cells.column_texts(self._file_columns[column], self._start)

    def _has_room_for(self, value_bytes: int) -> bool:
        """Whether a column is short enough not to need its equal values shared."""
        return len(self.lines) * value_bytes * _UNSHARED_PART <= self.settings.max_queue_mb * MEBIBYTE

    def _plain_column(self, column: int) -> list[Any] | None:
        """The numbers of a long column, if all are as JSON writes them."""
        if self._has_room_for(NUMBER_BYTES) and not self._cells.few_rows:
            with suppress(ValueError):
                values = list(chain.from_iterable(map(self._plain_numbers, self._texts(column))))
                if hypot(*filter(None, values)) < _LONGEST_INTEGER:  # which is no less than the largest, and quicker
                    return values
        return None

    def _plain_floats(self, part: str | Grid, file_column: int) -> np.ndarray:
        if isinstance(part, Grid):
            if not (self._may_use_decimal_commas and self._has_decimal_commas()):
                with suppress(ValueError):
                    return part.floats(file_column, allow_missing=self._allow_missing)
            part = part[file_column]
        return np.array(self._plain_numbers(part, "NaN", "nan"), np.float64)

    def _plain_numbers(self, text: str, *more_gaps: str) -> list[Any]:
        """Reads many cells at once, as JSON. Raises ValueError if one is written otherwise, even validly."""
        has_marks = self._may_use_decimal_commas and ("," in text or "." in text)
        if ("." if has_marks and self._has_decimal_commas() else ",") in text:
            raise ValueError
        listed = f"\0{text}\0".encode().translate(_AS_LIST)
        if listed.translate(None, _NUMERIC):
            for gap in ("NA", *more_gaps):  # twice, since a match ends where the next begins
                listed = listed.replace(f",{gap},".encode(), b",,").replace(f",{gap},".encode(), b",,")
            if listed.translate(None, _NUMERIC):
                raise ValueError
        if b",," in listed:
            if not self._allow_missing:
                raise ValueError
            listed = listed.replace(b",,", b",null,").replace(b",,", b",null,")
        numbers: list[Any] = orjson.loads(b"[%s]" % listed[1:-1])
        return numbers

    def _number(self, cell: str) -> Any:
        if self._allow_missing and cell.strip().lower() in MISSING:
            return None
        if self._may_use_decimal_commas and ("," in cell or "." in cell) and is_number(cell):
            cell = self._with_decimal_point(cell)
        return parse_number(cell)

    def _number_or_blank(self, cell: str) -> Any:
        """Between commas, "1,5" is text to pandas too."""
        return self._number(cell) if is_number(cell) and not ("," in cell and self._delimiter == ",") else ""

    def _cells_with(self, mark: str) -> Iterator[str]:
        texts = (text for column in self._file_columns for text in self._cells.column_texts(column, self.has_header))
        return (cell for text in texts if mark in text for cell in text.split(SEPARATOR) if mark in cell)

    def _has_decimal_commas(self) -> bool:
        if self._decimal_commas is None:
            with_commas = filter(COMMA_NUMBER.fullmatch, self._cells_with(","))
            self._decimal_commas = any(not _THOUSANDS.fullmatch(text) for text in with_commas)
            # Where semicolons part the columns, 52.000 is usually thousands, unless another point shows otherwise.
            if self._delimiter == ";" and not self._decimal_commas:
                with_points = map(_POINT_THOUSANDS.fullmatch, filter(is_number, self._cells_with(".")))
                self._decimal_commas = bool(next(with_points, None)) and all(with_points)
        return self._decimal_commas

    def _with_decimal_point(self, cell: str) -> str:
        if ("." if self._has_decimal_commas() else ",") in cell:
            raise ValueError(f"{brief(cell)} could hold a decimal mark or a thousands separator; write it as 1234.5")
        return cell.replace(",", ".")

    def _empty(self, row: int, column: int) -> InputError:
        return InputError(f"{self.place(row, column)} is empty; fill it, or set allow_missing = true in emberlet.toml")
