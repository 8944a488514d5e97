"""Instances: one value for each prediction, as a vector, a map of fields or a LIBSVM line."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from emberlet.codecs.numbers import parse_number
from emberlet.core.errors import InputError, brief, listing
from emberlet.core.signature import Port
from emberlet.engines.sparse import SparseRows
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.handlers.graph.columns import numbers_in

SPARSE_KEYS = ("sparseIndices", "sparseValues")
_VECTOR_FORMS = 'a list of numbers, {"values": […], "key": NAME} or {"sparseIndices": […], "sparseValues": […]}'


class Sparse(NamedTuple):
    indices: Sequence[Any]  # from 0, in any order
    values: Sequence[Any]


class Instance(NamedTuple):
    """Numbers may be given as strings."""

    value: Sequence[Any] | Sparse | Mapping[str, Any] | str
    name: str = ""


def vector_instance(item: Any) -> Instance:
    """Reads a JSON value. One of no known form is passed on, to be refused with its position."""
    if type(item) is not dict:
        return Instance(item)
    if not item.keys().isdisjoint(SPARSE_KEYS):
        indices, values = map(item.get, SPARSE_KEYS)
        if type(indices) is list and type(values) is list:
            if len(item) == len(SPARSE_KEYS):
                return Instance(Sparse(indices, values))
            others = [value for key, value in item.items() if key not in SPARSE_KEYS]
            if len(others) <= 1 and not any(isinstance(value, list | dict) for value in others):
                return Instance(Sparse(indices, values), _name(others))
        return Instance(item)
    return unwrapped(item, list)


def unwrapped(item: dict[str, Any], kind: type) -> Instance:
    """A value may be wrapped in an object whose other member, if any, is its name. What they are called is free."""
    inner = [value for value in item.values() if isinstance(value, list | dict)] if len(item) <= 2 else []
    if len(inner) != 1 or type(inner[0]) is not kind:
        return Instance(item)
    return Instance(inner[0], _name([value for value in item.values() if value is not inner[0]]))


def read_vectors(values: Sequence[Any], port: Port) -> np.ndarray | SparseRows:
    """A matrix if all are dense."""
    assert port.shape is not None
    width = int(port.shape[1] or 0)
    for number, value in enumerate(values):
        if isinstance(value, Sparse):
            if len(value.indices) != len(value.values):
                raise InputError(f"instance {number} has {len(value.indices)} indices but {len(value.values)} values")
        elif not isinstance(value, list | tuple | np.ndarray):
            raise InputError(f"instance {number} is {brief(value)}; expected {_VECTOR_FORMS}")
        elif len(value) != width:
            raise InputError(f"instance {number} has {len(value)} values, but the model takes {width}")
    if not any(isinstance(value, Sparse) for value in values):
        return _numbers(values, port.dtype, "value").reshape(len(values), width)
    rows = [value if isinstance(value, Sparse) else Sparse(range(width), value) for value in values]
    counts = np.array([len(row.indices) for row in rows])
    indices = _numbers([row.indices for row in rows], "int64", "index")
    if (outside := (indices < 0) | (indices >= width)).any():
        number, _ = _locate(counts, int(outside.argmax()))
        raise InputError(f"instance {number} has the index {indices[outside][0]}; the model's are 0 to {width - 1}")
    return SparseRows.from_entries(counts, indices, _numbers([row.values for row in rows], port.dtype, "value"))


def read_fields(values: Sequence[Any], ports: Sequence[Port]) -> dict[str, np.ndarray]:
    """Each value is read as its own field's type. Fields that the model does not use are ignored."""
    names = {port.name for port in ports}
    for number, value in enumerate(values):
        if type(value) is dict and value.keys() >= names:
            continue
        if not isinstance(value, Mapping):
            fields = listing(port.name for port in ports)
            raise InputError(f"instance {number} is {brief(value)}; expected an object with the fields {fields}")
        if absent := [port.name for port in ports if port.name not in value]:
            raise InputError(f"instance {number} lacks the field {listing(absent)}; send null for a missing value")
    columns = {}
    if (doubles := [port.name for port in ports if port.dtype == "float64"]) and (
        matrix := numbers_in(values, doubles)
    ) is not None:
        columns = dict(zip(doubles, matrix.T, strict=True))
    for port in [port for port in ports if port.name not in columns]:
        cells = [value[port.name] for value in values]
        if port.dtype == "string":
            if set(map(type, cells)) != {str}:
                cells = [_text(cell, number, port) for number, cell in enumerate(cells)]
            columns[port.name] = np.array(cells, object)
        else:
            rows = [[None if cell == "" else cell] for cell in cells]
            columns[port.name] = _numbers(rows, port.dtype, f"field {port.name!r}", positions=False)
    return columns


def read_lines(values: Sequence[Any]) -> np.ndarray:
    for number, value in enumerate(values):
        if type(value) is not str:
            raise InputError(f'instance {number} is {brief(value)}; expected a LIBSVM line such as "0 3:0.5 7:1"')
    return np.array(values, object)


def _name(scalars: list[Any]) -> str:
    return "" if not scalars or scalars[0] is None else str(scalars[0])


def _text(cell: Any, number: int, port: Port) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():  # a gRPC client that sends a map of doubles means "3" by 3.0
        return str(int(cell))
    if not isinstance(cell, str | int | float | None):
        raise InputError(f"instance {number}, field {port.name!r}: {brief(cell)} is not a string")
    return "" if cell is None else str(cell)


def _numbers(rows: Sequence[Sequence[Any]], dtype: str, kind: str, *, positions: bool = True) -> np.ndarray:
    """All the rows' numbers, end to end."""
    flat = list(chain.from_iterable(row.tolist() if isinstance(row, np.ndarray) else row for row in rows))
    try:
        if not {str, list}.isdisjoint(map(type, flat)):
            flat = [_number(item, position) for position, item in enumerate(flat)]
        return to_array(flat, dtype)
    except BadValue as error:
        if not error.position:
            raise
        number, position = _locate(np.array([len(row) for row in rows]), error.position[0])
        raise InputError(f"instance {number}, {kind}{f' {position}' * positions}: {error.problem}") from None


def _number(item: Any, position: int) -> Any:
    if type(item) is list:
        raise BadValue(f"{brief(item)} is not a number", (position,))
    try:
        return parse_number(item) if type(item) is str else item
    except ValueError as error:
        raise BadValue(str(error), (position,)) from None


def _locate(counts: np.ndarray, entry: int) -> tuple[int, int]:
    """The row that an entry is in, and its position there."""
    row = int(np.searchsorted(counts.cumsum(), entry, side="right"))
    return row, entry - int(counts[:row].sum())
