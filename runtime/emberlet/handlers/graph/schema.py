"""JSON Schema and an example request for a graph's signature."""

import math

from emberlet.core.signature import Column, Port, Shape, Signature
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.handlers.graph.columns import row_width

_LONGEST_LITERAL_EXAMPLE = 128
_CELL = "cell"


def request_schema(signature: Signature, features: tuple[str, ...]) -> Schema:
    forms = _forms(signature.inputs)
    if features:
        dtypes = {port.dtype for port in signature.inputs}
        cell = _scalar(dtypes.pop()) if len(dtypes) == 1 else _scalar(_CELL)
        record = _object(dict.fromkeys(features, cell))
        forms += [record, array_of(record)]
    return _with_envelopes(forms, ("instances", "inputs"))


def response_schema(signature: Signature) -> Schema:
    return _with_envelopes(_forms(signature.outputs), ("predictions", "outputs"))


def example(signature: Signature) -> str:
    """JSON text, or, where that would be long, a Python expression for the value."""
    counts = (math.prod(size for size in port.shape or () if type(size) is int) for port in signature.inputs)
    literal = sum(counts) <= _LONGEST_LITERAL_EXAMPLE
    values = {port.name: _example(port, literal) for port in signature.inputs}
    if len(values) == 1:
        return values.popitem()[1]
    import json

    return "{" + ", ".join(f"{json.dumps(name)}: {value}" for name, value in values.items()) + "}"


def _forms(ports: tuple[Port, ...]) -> list[Schema]:
    if ports and ports[0].table:  # a cell is read by what its column learned, whatever its type
        ports = tuple(port if "float" in port.dtype else port._replace(dtype=_CELL) for port in ports)
    row = _object({port.name: _row(port) for port in ports})
    forms = [_object({port.name: _value(port.dtype, port.shape) for port in ports}), row]
    if len(ports) == 1:
        forms = [_value(ports[0].dtype, ports[0].shape), _row(ports[0]), *forms]
    return [*forms, array_of(row)]


def _with_envelopes(forms: list[Schema], keys: tuple[str, ...]) -> Schema:
    return {"anyOf": [*forms, *(_object({key: {"anyOf": forms}}) for key in keys)]}


def _object(properties: dict[str, Schema]) -> Schema:
    return object_of(properties) | {"additionalProperties": False}


def _row(port: Port) -> Schema:
    if port.dtype.startswith("sequence<map"):
        return _value(port.dtype.removeprefix("sequence<")[:-1], None)
    row = _value(port.dtype, port.shape and port.shape[1:])
    return {"anyOf": [_scalar(port.dtype), row]} if len(port.shape or ()) > 1 and row_width(port) == 1 else row


def _value(dtype: str, shape: Shape | None) -> Schema:
    kind, _, inner = dtype.removesuffix(">").partition("<")
    if kind == "sequence":
        return array_of(_value(inner, None))
    if kind == "map":
        return {"type": "object", "additionalProperties": _value(inner.partition(",")[2], ())}
    if shape is None:
        return {"description": f"{dtype}, of any shape"}
    schema = _scalar(dtype)
    for size in reversed(shape):
        schema = array_of(schema, size if type(size) is int else None)
    return schema


def _scalar(dtype: str) -> Schema:
    if dtype == _CELL:
        return {"type": ["number", "string", "boolean", "null"]}
    if dtype.startswith("float"):
        return {"type": ["number", "null"], "format": "double" if dtype == "float64" else "float"}
    if "int" in dtype:
        return {"type": "integer", "format": dtype}
    return {"type": "boolean" if dtype == "bool" else "string"}


def _example_cell(column: Column) -> str | None:
    import json

    if column.values:
        return json.dumps(column.values[0])
    return '"2024-01-31"' if "date" in column.kind else "1" if column.kind == "unknown" else None


def _example(port: Port, literal: bool) -> str:
    text = '"text"' if port.dtype.removesuffix(">").endswith("string") else "1"
    if column := next((column for column in port.table if column.name == port.name), None):
        text = _example_cell(column) or text
    if not port.is_tensor:
        return f"[[{text}]]" if port.dtype.startswith("sequence") else f'{{"1": {text}}}'
    shape = (None, None) if port.shape is None else port.shape
    for axis, size in reversed(list(enumerate(shape))):
        count = size if type(size) is int else 64 if axis > 1 and not literal else 1
        text = f"[{','.join([text] * count)}]" if literal else f"[{text}]*{count}"
    return text
