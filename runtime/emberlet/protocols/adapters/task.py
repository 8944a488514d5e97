"""A built-in task: one column of texts or image files in, and its head's tensors out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, listing
from emberlet.handlers.arrays import to_array
from emberlet.handlers.base import Call
from emberlet.handlers.graph.layout import whole
from emberlet.protocols.bodies import map_bytes
from emberlet.tasks.handler import TaskHandler

_PAIR = {"text", "text_pair"}


class TaskAdapter:
    def __init__(self, handler: TaskHandler, call: Call) -> None:
        self._handler = handler
        self._call = call

    def take_rows(self, rows: list[Any]) -> Any:
        return self._take([_sole_value(row) for row in rows], {})

    def take_columns(self, value: Any) -> Any:
        return self._take(_items(value), {})

    def take_tensors(self, tensors: dict[str, np.ndarray], parameters: Mapping[str, Any]) -> Any:
        columns = {name: array[:, 0] if array.shape[1:] == (1,) else array for name, array in tensors.items()}
        return self._take(_items({name: array.tolist() for name, array in columns.items()}), parameters)

    def rows(self) -> list[Any]:
        outputs = self.outputs()
        if len(outputs) == 1:
            return list(whole(outputs))
        return [dict(zip(outputs, values, strict=True)) for values in zip(*outputs.values(), strict=True)]

    def columns(self) -> Any:
        return whole(self.outputs())

    def outputs(self) -> dict[str, Any]:
        return self._handler.tensors(self._call)

    def _take(self, items: list[Any], parameters: Mapping[str, Any]) -> Any:
        if self._handler.signature.inputs[0].name == "text":
            items = map_bytes(items, lambda data: to_array(data, "string").item())
        return self._handler.adopt(self._call, items, parameters)


def _sole_value(value: Any) -> Any:
    """There is one input, so its name makes no difference."""
    return next(iter(value.values())) if type(value) is dict and len(value) == 1 else value


def _items(value: Any) -> list[Any]:
    if type(value := _sole_value(value)) is not dict:
        return value if type(value) is list else [value]
    if value.keys() != _PAIR:
        raise InputError(f"a task takes one input, or 'text' and 'text_pair', but got {listing(value) or 'none'}")
    texts, pairs = _items(value["text"]), _items(value["text_pair"])
    if len(texts) != len(pairs):
        raise InputError(f"'text' has {len(texts)} rows, but 'text_pair' has {len(pairs)}")
    return [list(pair) for pair in zip(texts, pairs, strict=True)]
