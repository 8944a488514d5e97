"""Callers' values to typed arrays. A value that the type cannot hold is refused, never rounded or wrapped."""

import struct
from itertools import chain
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, brief

_NUMBERS: frozenset[type] = frozenset({int, float, bool, type(None)})
_LARGEST_EXACT_FLOAT = 2**53
_MOST_AXES = 32
_FEW = 4096
_BLOCK = 65_536  # values
_FLOAT32 = np.dtype(np.float32)


class BadValue(InputError):
    """`position` is the value's index along each axis."""

    def __init__(self, problem: str, position: tuple[int, ...] = ()) -> None:
        super().__init__(f"{problem} at {list(position)}" if position else problem)
        self.problem = problem
        self.position = position


def to_array(value: Any, dtype: str | None) -> np.ndarray:
    """`value` is an array, a scalar or nested lists. With no `dtype`, the values choose it."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and dtype != "string":
            return value if dtype is None else _cast(value, np.dtype(dtype))
        value = value.tolist()
    if dtype is not None and (array := _by_blocks(value, dtype)) is not None:
        return array
    return _from_lists(value, dtype)


def _by_blocks(value: Any, dtype: str) -> np.ndarray | None:
    """For a long list, whose flat copies would take several times the array's memory. None for any other value."""
    if type(value) is not list or len(value) <= _FEW:
        return None
    start = 0
    try:
        first = _from_lists(value[:1], dtype)
        array, step = np.empty((len(value), *first.shape[1:]), first.dtype), max(1, _BLOCK // max(1, first.size))
        for start in range(0, len(value), step):
            array[start : start + step] = _from_lists([value[0], *value[start : start + step]], dtype)[1:]
    except BadValue:
        _refuse_row(value, start, dtype)
        raise
    return array


def _refuse_row(value: list[Any], start: int, dtype: str) -> None:
    """Finds the row at fault from `start` on, to name its place in the whole list."""
    for index in range(start, len(value)):
        try:
            _from_lists([value[0], value[index]] if index else value[:1], dtype)
        except BadValue as error:
            if error.position:
                raise BadValue(error.problem, (index, *error.position[1:])) from None
            raise BadValue(error.problem.replace("ragged: [1", f"ragged: [{index}")) from None


def _from_lists(value: Any, dtype: str | None) -> np.ndarray:
    flat, shape, kinds = _flatten(value)
    if dtype == "string" or (dtype is None and kinds == {str}):
        return _strings(flat, shape, kinds)
    if not kinds <= _NUMBERS:
        raise _first_stranger(flat, shape, _NUMBERS, "a number")
    if dtype == "float32" and len(flat) <= _FEW:
        try:  # it checks the range as it converts, at a fraction of what NumPy takes to begin
            return np.ndarray(shape, _FLOAT32, bytearray(struct.pack(f"={len(flat)}f", *flat)))
        except (OverflowError, struct.error):
            pass
    target = None if dtype is None else np.dtype(dtype)
    floats = float in kinds or type(None) in kinds or (target is not None and target.kind == "f")
    try:
        array = np.array(flat, np.float64 if floats else None)
        if array.dtype.kind == "O":  # integers beyond 64 bits
            array = array.astype(np.float64)
        elif not floats and array.dtype.kind == "f" and flat and min(flat) >= 0:  # some beyond 63 bits, and some not
            array = np.array(flat, np.uint64)
    except OverflowError:
        raise BadValue("a number is out of range") from None
    array = array.reshape(shape)
    return array if target is None else _cast(array, target)


def _flatten(value: Any) -> tuple[list[Any], tuple[int, ...], set[type]]:
    level, shape = [value], list[int]()
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1:
            raise _ragged(level, shape)
        if len(shape) == _MOST_AXES:
            raise BadValue(f"it has more than {_MOST_AXES} axes")
        shape.append(len(level[0]))
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return level, tuple(shape), kinds


def _ragged(level: list[Any], shape: list[int]) -> BadValue:
    def size(item: Any) -> str:
        return f"has length {len(item)}" if type(item) is list else "is not a list"

    index = next(index for index, item in enumerate(level) if size(item) != size(level[0]))
    odd, first = list(_position(index, shape)), list(_position(0, shape))
    return BadValue(f"the rows are ragged: {odd} {size(level[index])}, but {first} {size(level[0])}")


def _strings(flat: list[Any], shape: tuple[int, ...], kinds: set[type]) -> np.ndarray:
    if not kinds <= {str, bytes}:
        raise _first_stranger(flat, shape, frozenset({str, bytes}), "a string")
    try:
        texts = [item.decode() if type(item) is bytes else item for item in flat] if bytes in kinds else flat
    except UnicodeDecodeError:
        raise BadValue("a string is not valid UTF-8") from None
    return np.array(texts, dtype=object).reshape(shape)


def _first_stranger(flat: list[Any], shape: tuple[int, ...], allowed: frozenset[type], wanted: str) -> BadValue:
    index = next(index for index, item in enumerate(flat) if type(item) not in allowed)
    return BadValue(f"{'null' if flat[index] is None else brief(flat[index])} is not {wanted}", _position(index, shape))


def _cast(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    if array.dtype == dtype:
        return array
    if dtype.kind == "f":
        try:
            with np.errstate(over="raise", under="ignore"):
                return array.astype(dtype)
        except FloatingPointError:
            _refuse(array, np.isfinite(array) & (abs(array) > np.finfo(dtype).max), f"is out of range for {dtype}")
            raise
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if array.dtype.kind == "f":
        array = array.astype(np.float64, copy=False)
        _refuse(array, array != np.trunc(array), "is not a whole number")
    if array.dtype.kind != "b":
        _refuse(array, (array < low) | (array > high), f"is out of range for {dtype} ({low} to {high})")
    if array.dtype.kind == "f":
        _refuse(array, abs(array) >= _LARGEST_EXACT_FLOAT, f"is out of the range in which a float is an exact {dtype}")
    return array.astype(dtype)


def _refuse(array: np.ndarray, wrong: Any, problem: str) -> None:
    if wrong.any():
        index = int(wrong.argmax())
        value = array.flat[index].item()
        raise BadValue(f"{'null or NaN' if value != value else value} {problem}", _position(index, array.shape))


def _position(index: int, shape: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, shape))) if shape else ()
