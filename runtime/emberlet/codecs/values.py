"""Turns what models and handlers return into the few types that every encoder knows."""

import dataclasses
import enum
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from emberlet.core.errors import PredictionError

MANY_ROWS = 4096

_PLAIN = (str, int, float, bool, bytes, type(None))
_PLAIN_TYPES = frozenset(_PLAIN)
_AS_PYTHON = ("float64", "int64")
_BLOCK_VALUES = 16_384


class Records(Sequence[dict[Any, Any]]):
    """Columns that read as a list of records. Each is made when it is asked for, since they take far more memory."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return chain.from_iterable(blocks_of_lines(self))

    def __getitem__(self, index: Any) -> Any:
        cells = {name: column[index] for name, column in self.columns.items()}
        return _records(cells) if type(index) is slice else cells


def records_of(columns: Mapping[str, Any], count: int) -> Sequence[dict[str, Any]]:
    return Records(columns) if count > MANY_ROWS else _records(columns)


def _records(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    # A float32 stays NumPy's, whose digits are fewer.
    cells = (column.tolist() if getattr(column, "dtype", None) in _AS_PYTHON else column for column in columns.values())
    return list(map(dict, map(zip, repeat(tuple(columns)), zip(*cells, strict=True))))


def as_columns(maps: list[Any], kinds: Container[type] = (float,)) -> dict[Any, np.ndarray] | None:
    """Maps that all have the same keys, such as a classifier's scores, each with values of one of those types.

    None for any other list.
    """
    if set(map(type, maps)) != {dict} or set(map(len, maps)) != {len(maps[0])}:
        return None
    columns = {key: list(map(dict.get, maps, repeat(key))) for key in maps[0]}
    if any(type(column[0]) not in kinds or len(set(map(type, column))) > 1 for column in columns.values()):
        return None
    try:
        return {
            key: np.array(cells, object if type(cells[0]) is str else type(cells[0])) for key, cells in columns.items()
        }
    except OverflowError:
        return None


def is_long(value: Any) -> bool:
    return type(value) is Records or (type(value) is np.ndarray and value.ndim > 0 and len(value) > MANY_ROWS)


def is_from(value: Any, package: str) -> bool:
    """Recognises a library's objects without importing the library."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def simplify(value: Any) -> Any:
    """One step towards plain data. What `value` contains may need more."""
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(str).tolist() if value.dtype.kind in "Mm" else value.tolist()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | range | Records):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, fallback=plain)
    if is_from(value, "pandas") and hasattr(value, "columns"):
        return value.to_dict(orient="records")
    if is_from(value, "pandas") and not hasattr(value, "__len__") and str(value) in ("<NA>", "NaT"):
        return None
    if is_from(value, "PIL"):
        from emberlet.codecs.image import encode_image

        return encode_image(value, "image/png")
    if hasattr(value, "tolist"):  # tensors and series
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    import msgspec

    try:
        return msgspec.to_builtins(value)
    except TypeError:
        raise PredictionError(f"the result holds a {type(value).__name__}, which cannot be sent") from None


def is_plain(value: Any) -> bool:
    """Whether it is a plain value, or a list of them, or a list of rows or records of them. Keys are not looked at."""
    if type(value) is not list:
        return type(value) in _PLAIN_TYPES
    if (kinds := set(map(type, value))) in ({list}, {dict}):
        cells = chain.from_iterable(map(dict.values, value) if dict in kinds else value)
        return _PLAIN_TYPES.issuperset(map(type, cells))
    return kinds <= _PLAIN_TYPES


def plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) is dict:
        return {key if isinstance(key, tuple) else plain(key): plain(item) for key, item in value.items()}
    if type(value) is list:
        return value.copy() if _PLAIN_TYPES.issuperset(map(type, value)) else [plain(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    return plain(simplify(value))


def blocks_of_lines(value: Any) -> Iterator[Any]:
    """A few thousand of `lines_of` at a time, so that an encoder's objects for them are few. Arrays stay arrays."""
    lines = value if type(value) is Records or (isinstance(value, np.ndarray) and value.ndim) else lines_of(value)
    step = max(1, _BLOCK_VALUES // max(1, lines[0].size)) if _is_matrix(lines) else MANY_ROWS
    return (lines[start : start + step] for start in range(0, len(lines), step))


def _is_matrix(lines: Any) -> bool:
    return isinstance(lines, np.ndarray) and lines.ndim > 1 and len(lines) > 0


def lines_of(value: Any) -> list[Any]:
    """One item for each line of a reply: a list's items, or else the value alone."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return list(value)
    if type(value) in _PLAIN or type(value) is dict:
        return [value]
    return lines_of(simplify(value))
