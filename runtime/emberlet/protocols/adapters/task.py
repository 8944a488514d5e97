"""A built-in task: columns of texts or image files in, and its head's tensors out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, brief
from emberlet.handlers.arrays import to_array
from emberlet.handlers.base import Call
from emberlet.handlers.graph.layout import whole
from emberlet.protocols.bodies import map_bytes
from emberlet.tasks.handler import TaskHandler


class TaskAdapter:
    def __init__(self, handler: TaskHandler, call: Call) -> None:
        self._handler = handler
        self._call = call
        # The inputs that hold a list for each item, such as the texts to rank.
        self._lists = {port.name for port in handler.signature.inputs if len(port.shape or ()) > 1}
        self._fields = {port.name for port in handler.signature.inputs} - {"text", "image"}

    def take_rows(self, rows: list[Any]) -> Any:
        return self._take([self._sole_value(row) for row in rows], {})

    def take_columns(self, value: Any) -> Any:
        return self._take(self._items(value), {})

    def take_tensors(self, tensors: dict[str, np.ndarray], parameters: Mapping[str, Any]) -> Any:
        columns = {
            name: (array[:, 0] if array.shape[1:] == (1,) and name not in self._lists else array).tolist()
            for name, array in tensors.items()
        }
        return self._take(self._items(columns), parameters)

    def rows(self) -> list[Any]:
        outputs = self._handler.columns(self._call)
        if len(outputs) == 1:
            return list(whole(outputs))
        return [dict(zip(outputs, values, strict=True)) for values in zip(*outputs.values(), strict=True)]

    def columns(self) -> Any:
        return whole(self._handler.columns(self._call))

    def outputs(self) -> dict[str, Any]:
        return self._handler.tensors(self._call)

    def _take(self, items: list[Any], parameters: Mapping[str, Any]) -> Any:
        if not self._handler.task.reads_images:
            items = map_bytes(items, lambda data: to_array(data, "string").item())
        return self._handler.adopt(self._call, items, parameters)

    def _items(self, value: Any) -> list[Any]:
        if type(value := self._sole_value(value)) is not dict:
            return _as_list(value)
        # A flat list, where each item takes a list, is for them all.
        shared = {
            name: value[name] for name in self._lists & value.keys() if list not in map(type, _as_list(value[name]))
        }
        columns = {name: _as_list(column) for name, column in value.items() if name not in shared}
        if not columns:
            raise InputError(f"the request lacks the input {self._handler.signature.inputs[0].name!r}")
        first, *others = columns
        for name in others:
            if len(columns[name]) != len(columns[first]):
                sizes = len(columns[first]), len(columns[name])
                raise InputError(f"{brief(first)} has {sizes[0]} rows, but {brief(name)} has {sizes[1]}")
        return [dict(zip(columns, row, strict=True)) | shared for row in zip(*columns.values(), strict=True)]

    def _sole_value(self, value: Any) -> Any:
        """A text or an image may go by any name, but for one that means only a part of an item."""
        is_sole = type(value) is dict and len(value) == 1 and self._fields.isdisjoint(value)
        return next(iter(value.values())) if is_sole else value


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
