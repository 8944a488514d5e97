"""A handler's inputs and outputs as far as its type hints tell them, read from its description."""

from collections.abc import Mapping
from typing import Any

from emberlet.core.messages import Description
from emberlet.core.signature import Port, Shape, Signature

Schema = Mapping[str, Any]

SOLE_INPUT, SOLE_OUTPUT = "input", "output"
UNKNOWN = "unknown"  # in place of a dtype
SCALARS = ("string", "integer", "number", "boolean")

_DTYPES = {"string": "string", "integer": "int64", "number": "float64", "boolean": "bool", "object": "object"}
_MOST_AXES = 8  # a recursive hint has no end


def inputs_of(description: Description) -> dict[str, Schema]:
    """The first step's parameters, or the fields of a record that is its only one."""
    if description.signature:  # the handler has no `preprocess`
        return {port.name: {"type": "array"} for port in description.signature.inputs}
    by_name = _resolved(description.request.get("anyOf", [description.request])[-1], description)
    return {name: _resolved(schema, description) for name, schema in by_name.get("properties", {}).items()}


def signature_of(description: Description) -> Signature:
    """Each port has the batch axis first, whether the handler sees it or not."""
    if signature := description.metadata.get("task_signature"):
        assert isinstance(signature, Signature)
        return signature
    inputs = inputs_of(description) or {SOLE_INPUT: {}}
    first = next(iter(inputs.values()))
    result = _resolved(description.response, description)
    is_one_row = first.get("items", {}).get("type") in SCALARS and result.get("type") in SCALARS
    whole = first.get("type") == "array" and not (is_one_row or description.metadata.get("batches_requests"))
    takes = tuple(_port(name, schema, description, whole) for name, schema in inputs.items())
    if file := description.signature:
        takes = file.inputs
    forms = description.response.get("anyOf", ())
    if file and any("predictions" in form.get("properties", ()) for form in forms):  # nor a `postprocess`
        return file
    if whole and (item := _resolved(result.get("items", {}), description)).get("properties"):
        result, whole = item, False
    outputs = result.get("properties") or ({SOLE_OUTPUT: result} if result.get("type", "object") != "object" else {})
    return Signature(takes, tuple(_port(name, schema, description, whole) for name, schema in outputs.items()))


def takes_bytes(schema: Schema) -> bool:
    return "contentEncoding" in schema or "contentEncoding" in str(schema.get("items", ""))


def _port(name: str, schema: Schema, description: Description, whole: bool) -> Port:
    axes = 0
    while (schema := _resolved(schema, description)).get("type") == "array" and axes < _MOST_AXES:
        axes, schema = axes + 1, schema.get("items") or {}
    kind = "string" if schema.get("enum") and all(type(choice) is str for choice in schema["enum"]) else None
    dtype = _DTYPES.get(kind or str(schema.get("type")), UNKNOWN)
    shape: Shape = (None,) * axes if whole else (None,) * (axes + 1)
    return Port(name, dtype, None if dtype == UNKNOWN else shape or (1,))


def _resolved(schema: Schema, description: Description) -> Schema:
    """Without `| None` and references."""
    forms = [form for form in schema.get("anyOf", ()) if form.get("type") != "null"]
    schema = forms[0] if len(forms) == 1 else schema
    named: Schema = description.named.get(schema.get("$ref", "").rpartition("/")[2], schema)
    return named
