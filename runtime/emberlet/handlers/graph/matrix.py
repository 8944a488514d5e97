"""The commonest request, in few steps: rows of numbers for a graph's one float32 matrix."""

import struct
from collections.abc import Collection, Sequence
from itertools import starmap
from typing import Any, Self

import numpy as np

from emberlet.core.signature import Port
from emberlet.handlers.envelope import REPLY_KEYS
from emberlet.handlers.graph.layout import Layout

_FLOAT32 = np.dtype(np.float32)
_BARE = Layout()
_LISTS = {list}
_MOST_ROWS = 1024


class MatrixReader:
    def __init__(self, name: str, width: int, input_names: Collection[str]) -> None:
        self._name, self._width = name, width
        self._pack = struct.Struct(f"={width}f").pack  # it checks a row's length, its types and their range
        self._layouts = {key: Layout(envelope=reply) for key, reply in REPLY_KEYS.items() if key not in input_names}

    @classmethod
    def of(cls, ports: Sequence[Port], input_names: Collection[str]) -> Self | None:
        match ports:
            case [Port(name, "float32", (None | str(), int(width))) as port] if not port.table and width:
                return cls(name, width, input_names)
        return None

    def read(self, value: Any) -> tuple[dict[str, Any], Layout] | None:
        """None for any other request, and for one with a fault, which the full reader then names."""
        layout: Layout | None = _BARE
        if type(value) is dict and len(value) == 1:
            [(key, value)] = value.items()
            layout = self._layouts.get(key)
        if not (layout and type(value) is list and len(value) <= _MOST_ROWS and set(map(type, value)) == _LISTS):
            return None
        try:
            packed = bytearray().join(starmap(self._pack, value))
        except (OverflowError, struct.error):
            return None
        return {self._name: np.ndarray((len(value), self._width), _FLOAT32, packed)}, layout
