"""Reads a matrix's folder: `meta`, and data files in any of Angel's eight formats."""

import os
import warnings
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np

from emberlet.core.errors import ModelError, brief, unknown_name
from emberlet.core.text import decode_lossy

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Format(NamedTuple):
    keys: tuple[str, ...]  # what comes before a record's values
    is_text: bool
    by_column: bool = False


_FORMATS = {
    "ColIdValueTextRowFormat": _Format(("column",), is_text=True),
    "RowIdColIdValueTextRowFormat": _Format(("row", "column"), is_text=True),
    "ValueTextRowFormat": _Format((), is_text=True),
    "TextColumnFormat": _Format(("column",), is_text=True, by_column=True),
    "ColIdValueBinaryRowFormat": _Format(("column",), is_text=False),
    "RowIdColIdValueBinaryRowFormat": _Format(("row", "column"), is_text=False),
    "ValueBinaryRowFormat": _Format((), is_text=False),
    "BinaryColumnFormat": _Format(("column",), is_text=False, by_column=True),
}
_VALUE_TYPES = (">f8", ">f4", ">i8", ">i4")  # by rowType // 7
_LONG_KEY_VARIANTS = (2, 5, 6)  # of rowType % 7
# What is not stored is zero, and still takes memory. So this much may be declared beyond what the files hold.
_MAX_EMPTY_ROWS, _MAX_ZEROS = 1 << 14, 1 << 24


class _Row(msgspec.Struct, rename="camel"):
    row_id: _Count
    element_num: _Count


class _Partition(msgspec.Struct, rename="camel"):
    file_name: str
    offset: _Count = 0
    length: int = 0
    start_row: _Count = 0
    start_col: _Int64 = 0
    save_col_num: _Count = 0
    save_col_elem_num: _Count = 0
    row_metas: dict[str, _Row] = {}


class _Meta(msgspec.Struct, rename="camel"):
    format_class_name: str
    row_type: Annotated[int, msgspec.Meta(ge=0, lt=7 * len(_VALUE_TYPES))]
    row: int
    col: int
    part_metas: Annotated[dict[str, _Partition], msgspec.Meta(min_length=1)]


class Entries(NamedTuple):
    """What one row stores. The rest of it is zero."""

    columns: np.ndarray
    values: np.ndarray


def read_rows(folder: Path, rows: int, columns: int, dtype: str, *, exactly: bool = False) -> list[Entries]:
    """The first `rows` rows; any others are an optimiser's. `exactly` is for a row that will be reshaped."""
    try:
        meta = _read_meta(folder / "meta")
        if meta.row < rows or (exactly and meta.col != columns):
            raise ModelError(f"it is {meta.row} by {meta.col}, but graph.json needs {rows} by {columns}")
        pieces: dict[int, list[Entries]] = {}
        for row, piece in _pieces(folder, meta):
            if row < 0:
                raise ModelError(f"it stores row {row}")
            if row < rows:
                if (outside := (piece.columns < 0) | (piece.columns >= columns)).any():
                    column = piece.columns[outside][0]
                    raise ModelError(f"it stores column {column}, but graph.json allows 0 to {columns - 1}")
                pieces.setdefault(row, []).append(Entries(piece.columns, piece.values.astype(dtype)))
        if rows > len(pieces) + _MAX_EMPTY_ROWS:
            raise ModelError(f"it stores {len(pieces)} rows, but graph.json needs {rows}")
    except OSError as error:
        name = Path(error.filename or "").name
        raise ModelError(f"matrix {folder.name}: its file {name!r} cannot be read: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"matrix {folder.name}: {error}") from None
    empty = Entries(np.zeros(0, np.int64), np.zeros(0, dtype))
    return [Entries(*map(np.concatenate, zip(*pieces.pop(row, [empty]), strict=True))) for row in range(rows)]


def read_dense(folder: Path, size: int, dtype: str, *, exactly: bool = False) -> np.ndarray:
    """The first row, with its zeros."""
    [(columns, values)] = read_rows(folder, 1, size, dtype, exactly=exactly)
    if size > len(values) + _MAX_ZEROS:
        raise ModelError(f"matrix {folder.name}: it stores {len(values)} values, but graph.json needs {size}")
    dense = np.zeros(size)
    dense[columns] = values
    return dense


def split_row(row: Entries, rows: int, columns: int) -> list[Entries]:
    """A matrix that was saved with its rows end to end."""
    if rows > len(row.values) + _MAX_EMPTY_ROWS:
        raise ModelError(f"its matrix stores {len(row.values)} values, but graph.json needs {rows} by {columns}")
    order = row.columns.argsort(kind="stable")
    owners, places = np.divmod(row.columns[order], columns)
    cuts = owners.searchsorted(np.arange(1, rows))
    return list(map(Entries, np.split(places, cuts), np.split(row.values[order], cuts)))


def _read_meta(file: Path) -> _Meta:
    data = file.read_bytes()
    if len(data) < 4 + (size := int.from_bytes(data[:4])):
        raise ModelError(f"its meta is truncated: it has {len(data)} of {4 + size} bytes")
    try:
        return msgspec.json.decode(data[4 : 4 + size], type=_Meta, strict=False)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ModelError(f"its meta cannot be read: {error}") from None


def _pieces(folder: Path, meta: _Meta) -> Iterator[tuple[int, Entries]]:
    name = meta.format_class_name.rpartition(".")[2]
    if name not in _FORMATS:
        raise ModelError(unknown_name("format", name, _FORMATS))
    partitions = sorted(meta.part_metas.values(), key=lambda part: (part.file_name, part.offset))
    for file_name, parts in groupby(partitions, lambda part: part.file_name):
        if Path(file_name).name != file_name or "\0" in file_name:
            raise ModelError(f"its meta names {brief(file_name)}, which is no file in its folder")
        with (folder / file_name).open("rb") as stream:
            try:
                reader = _DataFile(stream, _FORMATS[name], meta.row_type)
                for part in parts:
                    yield from reader.read(part)
            except ModelError as error:
                raise ModelError(f"its file {file_name!r} {error}") from None


class _DataFile:
    """Takes partitions in the order of their offsets. A row's own offset is not to be trusted."""

    def __init__(self, stream: BinaryIO, layout: _Format, row_type: int) -> None:
        self._stream, self._format = stream, layout
        self._size = os.fstat(stream.fileno()).st_size
        base, variant = divmod(row_type, 7)
        column = ">i8" if variant in _LONG_KEY_VARIANTS else ">i4"
        binary = {"row": ">i4", "column": column, "values": _VALUE_TYPES[base]}
        self._types = {"row": "i8", "column": "i8", "values": "f8"} if layout.is_text else binary

    def read(self, part: _Partition) -> Iterator[tuple[int, Entries]]:
        counts = [part.save_col_num] if self._format.by_column else [r.element_num for r in part.row_metas.values()]
        if not any(counts):
            return
        if part.offset < self._stream.tell():
            advice = "; were its line ends changed?" if self._format.is_text else ""
            raise ModelError(f"has a partition that runs into the one at byte {part.offset}{advice}")
        self._stream.seek(min(part.offset, self._size))
        yield from self._by_column(part) if self._format.by_column else self._by_row(part)

    def _by_column(self, part: _Partition) -> Iterator[tuple[int, Entries]]:
        width = part.save_col_elem_num
        records = self._records(part, part.save_col_num, width)
        listed = sorted(row.row_id for row in part.row_metas.values())
        columns = records["column"].astype(np.int64)
        for place, row in enumerate(listed if len(listed) == width else range(part.start_row, part.start_row + width)):
            yield row, Entries(columns, records["values"][:, place])

    def _by_row(self, part: _Partition) -> Iterator[tuple[int, Entries]]:
        for row in (row for row in part.row_metas.values() if row.element_num):
            records = self._records(part, row.element_num, 1)
            values = records["values"][:, 0]
            has_columns = "column" in self._format.keys
            columns = records["column"].astype(np.int64) if has_columns else part.start_col + np.arange(len(values))
            if "row" not in self._format.keys:
                yield row.row_id, Entries(columns, values)
                continue
            for number in np.unique(records["row"]).tolist():
                own = records["row"] == number
                yield number, Entries(columns[own], values[own])

    def _records(self, part: _Partition, count: int, width: int) -> np.ndarray:
        truncated = ModelError(f"is truncated: its {self._size} bytes hold fewer records than meta lists")
        if width < 1:
            raise ModelError("has columns with no values, by its meta")
        left = self._size - self._stream.tell()
        if count * width > left:  # before anything is allocated
            raise truncated
        fields: list[Any] = [(key, self._types[key]) for key in self._format.keys]
        record = np.dtype([*fields, ("values", self._types["values"], (width,))])
        if not self._format.is_text:
            if count * record.itemsize > left:
                raise truncated
            return np.frombuffer(self._stream.read(count * record.itemsize), record)
        start = self._stream.tell()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that there were only blank lines
                lines = map(decode_lossy, islice(self._stream, count))
                records = np.loadtxt(lines, record, comments=None, delimiter=",", ndmin=1)
        except ValueError as error:
            if self._ends_within_a_line(part):
                raise truncated from None
            problem = str(error).partition(";")[0].removesuffix(".")
            raise ModelError(f"has a bad record, in those from byte {start}: {problem}") from None
        if len(records) < count and self._stream.tell() < self._size:
            raise ModelError(f"has a blank line, in the records from byte {start}")
        if len(records) < count or self._ends_within_a_line(part):
            raise truncated
        return records

    def _ends_within_a_line(self, part: _Partition) -> bool:
        """A number that is cut short still reads as one. Angel ends every line, unless `length` says otherwise."""
        if self._stream.tell() < self._size or part.offset + part.length - self._size in (0, 1):
            return False
        self._stream.seek(-1, os.SEEK_END)
        return self._stream.read(1) not in b"\r\n"
