"""Any body that Emberlet reads, as the JSON that MLflow's server takes."""

import json
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.csv_text import CsvText
from emberlet.codecs.header import Header
from emberlet.codecs.table import Table
from emberlet.codecs.values import simplify
from emberlet.core.errors import InputError
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.mlflow import MLmodel

FORMATS = (codecs.JSON, codecs.JSON_LINES, codecs.CSV, codecs.MSGPACK, codecs.NPY)

_ENVELOPES = frozenset({"dataframe_split", "dataframe_records", "instances", "inputs"})
_CHAT_KEYS = frozenset({"messages", "prompt", "input"})  # MLflow takes these bodies, and answers them, with none
_TYPES = {"long": "integer", "integer": "integer", "double": "number", "float": "number", "boolean": "boolean"}
_TYPES |= dict.fromkeys(("string", "datetime", "binary"), "string")


class RequestReader:
    def __init__(self, described: MLmodel, features: Sequence[str]) -> None:
        self._inputs = {column.name: column for column in described.columns if column.name}
        self._names = list(features or self._inputs)
        self._by_position = [] if self._inputs else [each.type for each in described.inputs]
        self._takes_tensors = "tensor" in self._by_position

    def decode(self, body: Body) -> Any:
        body.expect_table()
        if body.format not in FORMATS:
            raise body.unsupported(FORMATS)
        value = body.decode()
        return self._from_csv(value) if body.format == codecs.CSV else value

    def as_request(self, value: Any) -> tuple[str, bool]:
        """Also says whether it came in one of MLflow's envelopes."""
        keys = value.keys() if type(value) is dict else set()
        if has_envelope := not keys.isdisjoint(_ENVELOPES - self._inputs.keys()):
            if unread := keys - _ENVELOPES - {"params"}:
                raise InputError(
                    f'{min(map(str, unread))!r} would not be read: put it in "params", or among the inputs'
                )
            if self._is_split(value.get("inputs")):  # as older releases saved an example that has params
                value = {"dataframe_split" if key == "inputs" else key: item for key, item in value.items()}
        elif self._is_split(value):
            value = {"dataframe_split": value}
        elif type(value) is list and value and type(value[0]) is dict and not self._by_position:
            value = {"dataframe_records": value}
        elif type(value) is list and value and type(value[0]) is list and len(value[0]) == len(self._names):
            value = {"dataframe_split": {"columns": self._names, "data": value}}
        elif keys.isdisjoint(_CHAT_KEYS) or any(type(value[key]) is list for key in keys & {"prompt"}):
            value = {"inputs": value}
        return _dumps(value), has_envelope

    def schema(self) -> Schema:
        """By columns, so that the other protocols send all of a request's rows in one call."""
        kinds = {name: _TYPES.get(column.type) for name, column in self._inputs.items()}
        columns = {name: array_of({"type": kind} if kind else {}) for name, kind in kinds.items()}
        return object_of(columns, (name for name in columns if self._inputs[name].required)) if columns else {}

    def _is_split(self, value: Any) -> bool:
        is_table = type(value) is dict and "data" in value and value.keys() <= {"columns", "index", "data"}
        return is_table and "data" not in self._inputs and not self._takes_tensors and type(value["data"]) is list

    def _from_csv(self, text: CsvText) -> Any:
        optional = [name for name, column in self._inputs.items() if not column.required]
        types = [column.type for column in self._inputs.values()] or self._by_position
        header = Header(self._names, optional, "text" if set(types) == {"string"} else "mixed", expected=not types)
        width = len(self._names) or (None if self._takes_tensors else len(types)) or None
        table = text.table(width, header=header, allow_missing=True)
        if self._inputs and table.names:
            types = [self._inputs[name].type if name in self._inputs else "" for name in table.names]
        columns = [_column(table, place, "".join(types[place : place + 1])) for place in range(table.width)]
        rows = list(map(list, zip(*columns, strict=True)))
        if self._takes_tensors:
            return rows
        return {"columns": table.names, "data": rows} if table.names and not self._by_position else {"data": rows}


def _column(table: Table, place: int, kind: str) -> list[Any]:
    if _TYPES.get(kind) == "string":
        return [cell or None for cell in table.padded_cells(place)]
    if kind == "boolean":
        return [bool(cell) if cell in (0, 1) else cell for cell in table.numbers(place)]
    return table.numbers(place) if kind in _TYPES else table.inferred(place)


def _dumps(value: Any) -> str:
    """orjson is ten times as quick, but writes NaN as null."""
    with suppress(TypeError, ValueError):
        text = orjson.dumps(value, _as_json, orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS)
        if b"null" not in text or orjson.loads(text) == value:
            return text.decode()
    return json.dumps(value, default=_as_json)


def _as_json(value: Any) -> Any:
    return b64encode(value).decode() if isinstance(value, bytes) else simplify(value)
