"""Answers that are lists of records, such as labels with their scores: their schema, and their form as tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import InputError
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema, object_of

Record = dict[str, Any]
RECORD_BYTES = 300

_DTYPES = {"score": "float32", "index": "int64", "start": "int64", "end": "int64"}  # the rest are strings
_TYPES = {"float32": "number", "int64": "integer", "string": "string"}
_FILLERS = {"float32": 0, "int64": -1, "string": ""}


def ports_of(*fields: str) -> tuple[Port, ...]:
    return tuple(Port(name, _DTYPES.get(name, "string"), (None, None)) for name in fields)


def schema_of(ports: Sequence[Port]) -> Schema:
    return object_of({port.name: {"type": _TYPES[port.dtype]} for port in ports})


def as_columns(answers: Sequence[Record | list[Record]], ports: Sequence[Port]) -> dict[str, list[list[Any]]]:
    """For each field, a list for each item."""
    lists = [[answer] if isinstance(answer, dict) else answer for answer in answers]
    forms = {tuple(records[0]) for records in lists if records} or {tuple(port.name for port in ports)}
    if len(forms) > 1:
        raise InputError("these items get different kinds of answer, so send them in separate requests")
    return {name: [[record[name] for record in records] for records in lists] for name in forms.pop()}


def as_tensor(name: str, column: list[list[Any]]) -> np.ndarray:
    """Short lists are filled up to the longest."""
    dtype = _DTYPES.get(name, "string")
    tensor = np.full((len(column), max(map(len, column))), _FILLERS[dtype], object if dtype == "string" else dtype)
    for row, values in zip(tensor, column, strict=True):
        row[: len(values)] = values
    return tensor
