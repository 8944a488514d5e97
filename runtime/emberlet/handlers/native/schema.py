"""JSON Schema and an example request, from a handler's type hints."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from emberlet import codecs
from emberlet.core.messages import Description
from emberlet.handlers.base import Schema, object_of
from emberlet.handlers.native import hints
from emberlet.handlers.native.binding import Binder, resolve_hint
from emberlet.handlers.native.results import DATA_FORMATS, IMAGE_FORMATS
from emberlet.handlers.native.streams import STREAM_FORMATS
from emberlet.handlers.native.validators import Validator, validator_for
from emberlet.settings import Settings

_ONE_PIXEL_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
_FORMATTED = {
    "date": "2020-01-31",
    "date-time": "2020-01-31T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "PT1S",
    "decimal": "1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_SCALARS = ("string", "integer", "number", "boolean")


class Describer:
    """Gathers the named types of one model's request and response."""

    def __init__(self, model_name: str, settings: Settings) -> None:
        self._prefix = f"{model_name}."
        self._settings = settings
        self._named: dict[str, Schema] = {}

    def with_request(self, description: Description, binder: Binder) -> Description:
        properties = {name: self._schema(found.validator) for name, found in binder.parameters.items()}
        required = [name for name, found in binder.parameters.items() if found.required]
        request = by_name = object_of(properties, required)
        if (first := binder.first) and len(properties) == 1 and first.kind not in ("bytes", "image"):
            request = properties[first.name] if first.kind == "record" else {"anyOf": [properties[first.name], by_name]}
        return description._replace(
            request=request,
            request_formats=binder.formats,
            signature=None,  # the request is the hints', not the model file's
            query={name: schema for name, schema in list(properties.items())[1:] if _is_scalar(schema)},
            named=self._named,
            example=orjson.dumps(self._example(request if first and first.kind == "record" else by_name)).decode(),
        )

    def with_response(self, description: Description, step: Callable[..., Any], *, one_item: bool) -> Description:
        schema: Schema = {}
        kind = "any"
        if inspect.isgeneratorfunction(step) or inspect.isasyncgenfunction(step):
            return description._replace(response={"type": "array"}, response_formats=(*STREAM_FORMATS, codecs.TEXT))
        with suppress(Exception):  # a result's hint binds nothing, so one that cannot be read is no fault
            hint = resolve_hint(step, inspect.signature(step).return_annotation)
            hint = (hints.item_of(hint) if hints.kind_of(hint) == "list" else Any) if one_item else hint
            kind, schema = hints.kind_of(hint), self._schema(validator_for(hint, self._settings))
        formats = {"bytes": (codecs.BYTES,), "image": IMAGE_FORMATS}.get(kind, DATA_FORMATS)
        return description._replace(response=schema, response_formats=formats, named=self._named)

    def _schema(self, validator: Validator) -> Schema:
        schema = validator.schema(f"#/components/schemas/{self._prefix}{{name}}")
        self._named.update({self._prefix + name: named for name, named in schema.pop("$defs", {}).items()})
        return schema

    def _example(self, schema: Schema, depth: int = 0) -> Any:
        if depth > 8:
            return None
        if "$ref" in schema:
            return self._example(self._named[schema["$ref"].rpartition("/")[2]], depth + 1)
        if choices := schema.get("examples") or schema.get("enum") or ("const" in schema and [schema["const"]]):
            return choices[0]
        if forms := schema.get("anyOf") or schema.get("oneOf"):
            return self._example(forms[0], depth + 1)
        match schema.get("type"):
            case "object":
                fields = schema.get("properties", {})
                return {name: self._example(fields[name], depth + 1) for name in schema.get("required", ())}
            case "array":
                items = schema.get("prefixItems") or [schema.get("items", {})] * (schema.get("minItems") or 1)
                return [self._example(item, depth + 1) for item in items]
            case "string" if schema.get("format") in _FORMATTED:
                return _FORMATTED[schema["format"]]
            case "string":
                return _ONE_PIXEL_PNG if "contentEncoding" in schema else "text".ljust(schema.get("minLength", 0), "t")
            case "boolean":
                return True
        return schema.get("minimum", schema.get("maximum", schema.get("exclusiveMinimum", 0) + 1))


def _is_scalar(schema: Schema) -> bool:
    return any(form.get("type") in _SCALARS or "enum" in form for form in schema.get("anyOf", [schema]))
