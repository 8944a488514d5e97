"""A model file with no code. These protocols always have the batch axis, so none is supplied for them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.core.errors import InputError
from emberlet.core.signature import Port
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.handlers.base import Call
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph.columns import have_keys, row_width
from emberlet.handlers.graph.layout import Layout, OutputArranger, whole

_LONG_BYTES, _START_BYTES = 1 << 16, 256


class GraphAdapter:
    def __init__(self, handler: GraphHandler, call: Call) -> None:
        self._handler = handler
        self._call = call
        self._ports = {port.name: port for port in handler.engine.signature.inputs}
        self._sole = next(iter(self._ports)) if len(self._ports) == 1 else None
        self._count = 0
        self.is_table = any(port.table for port in self._ports.values())

    def take_rows(self, rows: list[Any]) -> Any:
        self._count = len(rows)
        for port in self._ports.values():
            if not port.is_tensor or port.shape == ():
                raise InputError(f'input {port.name!r} is {port}, which has no rows: send "inputs"')
        if self.is_table and type(rows[0]) in (dict, list, np.ndarray):
            return self._handler.adopt(self._call, rows)
        if type(rows[0]) is dict and have_keys(rows, self._ports):
            return self._take({name: [row[name] for row in rows] for name in self._ports}, fill=True)
        if self._sole and type(rows[0]) is not dict:
            return self._take({self._sole: rows}, fill=True)
        if type(rows[0]) not in (dict, list, np.ndarray):
            raise InputError(f"each instance must be an object keyed by input name: {self._expected()}")
        return self._handler.adopt(self._call, rows)  # named features or flat rows, or else it says what is wrong

    def take_long_records(self, key: str) -> Any:
        """As `take_rows`, before a large body is decoded. None unless it has only records of numbers, under `key`."""
        body, port, features = self._call.body, self._ports.get(self._sole or ""), self._handler.features
        if len(body.data) < _LONG_BYTES or b"{" not in body.data[1:_START_BYTES] or not port or self.is_table:
            return None
        if not (port.dtype != "string" and len(port.shape or ()) == 2 and (width := row_width(port))):
            return None
        from emberlet.codecs import json, number_records

        data = json.as_utf8(body.data, body.media, self._call.settings)
        for fields in number_records.forms(features, port.name, width):
            matrix, found = number_records.read(data, codecs.JSON, fields, self._call.settings)
            if matrix is not None and found == key:
                with suppress(InputError):  # the general way words it
                    return self.take_rows(matrix)
        return None

    def take_columns(self, value: Any) -> Any:
        if type(value) is dict:
            return self._take(value)
        if not self._sole:
            raise InputError(f"expected an object keyed by input name: {self._expected()}")
        return self._take({self._sole: value})

    def take_tensors(self, tensors: dict[str, np.ndarray], parameters: Mapping[str, Any]) -> Any:
        return self._take({self._sole: tensors.popitem()[1]} if self._sole and len(tensors) == 1 else tensors)

    def rows(self) -> Any:
        try:
            return OutputArranger(self._handler.engine.signature).by_row(self._call.value, Layout(), self._count)
        except InputError as error:
            raise InputError(f'{str(error).rpartition(": ")[0]}: send "inputs"') from None

    def columns(self) -> Any:
        return whole(self._call.value)

    def outputs(self) -> dict[str, Any]:
        return dict(self._call.value)

    def _take(self, values: Mapping[str, Any], *, fill: bool = False) -> Any:
        shaped = _shaped if self.is_table else _typed
        typed = {name: shaped(self._ports.get(name), value, fill) for name, value in values.items()}
        return self._handler.adopt(self._call, typed)

    def _expected(self) -> str:
        return ", ".join(f"{name!r} ({port})" for name, port in self._ports.items())


def _shaped(port: Port | None, value: Any, fill: bool) -> Any:
    """A table's cells keep their types, to be read by what their column learned. A column is [n] or [n, 1]."""
    if port and row_width(port) != 1:
        return _typed(port, value, fill)
    if type(value) is dict:
        return value
    cells = value if isinstance(value, np.ndarray) else np.array(value, object)
    if cells.ndim == 0 and port:
        raise InputError(f"input {port.name!r} expects {port}, but got shape []")
    if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
        return value
    return cells.reshape(-1, *(port.shape or ())[1:]) if port else cells.ravel()


def _typed(port: Port | None, value: Any, fill: bool) -> Any:
    """With `fill`, as for records, scalars fill an input of shape [n, 1]."""
    if port is None or not port.is_tensor:
        return value
    try:
        array = to_array(value, port.dtype)
    except BadValue as error:
        raise InputError(f"input {port.name!r} expects {port}: {error}") from None
    if port.shape is None or array.ndim == len(port.shape):
        return array
    if not (fill and array.ndim == 1 and row_width(port) == 1):
        raise InputError(f"input {port.name!r} expects {port}, but got shape {list(array.shape)}")
    return array.reshape(-1, *[1] * (len(port.shape) - 1))
