"""What a ServeModel tells of itself: to /api/description, to the OpenAPI document and to the playground."""

from collections.abc import Mapping
from inspect import Signature
from typing import Any

from emberlet import codecs
from emberlet.compat.mlchain.handler.function import Function
from emberlet.compat.mlchain.handler.project import Project
from emberlet.compat.mlchain.shim.batching import Batcher
from emberlet.compat.mlchain.wire import Metadata
from emberlet.core.logs import log
from emberlet.core.messages import Description
from emberlet.handlers.native.schema import Describer
from emberlet.serving.keys import KEYS_METADATA
from emberlet.settings import Settings

_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_STAMP = {"api_version": _TEXT, "mlchain_version": _TEXT, "request_id": _TEXT}
_FAILURE = {
    "description": "A failure",
    "content": {codecs.JSON: {"schema": {"type": "object", "properties": {"error": {}, "code": {}} | _STAMP}}},
}


def describe(
    model: str, project: Project, functions: Mapping[str, Function], default: Function | None, settings: Settings
) -> Description:
    describer, served = Describer(model, settings), project.serve_model
    each = {name: _describe(function, describer) for name, function in functions.items()}
    twins = {name: method.rules for name, method in served.functions.items() if isinstance(method, Batcher)}
    listing = {
        "__main__": _docstring(served.model),
        "all_func_des": {name: _docstring(function.method) for name, function in functions.items()},
        "all_func_params": {name: str(function.signature) for name, function in functions.items()},
        "all_attributes": served.attributes,
    }
    # ML-Chain's client sends no key for this, and needs only the names that it may call. A docstring can hold
    # default values too: a dataclass's does.
    keyless = {
        "__main__": None,
        "all_func_des": dict.fromkeys(functions),
        "all_func_params": {name: _bare(function.signature) for name, function in functions.items()},
        "all_attributes": [name for name in served.attributes if name in served.whitelist],
    }
    batched = {name: (rules.max_queue, rules.timeout) for name, rules in twins.items()}
    metadata = {
        "mlchain": Metadata(project.version, listing, batched, keyless),
        KEYS_METADATA: project.api_keys,
        "openapi_paths": {
            f"/{route}/{name}": {"post": _operation(model, route, function, each[name])}
            for name, function in functions.items()
            for route in ("call", "call_raw")
        },
        "functions": {name: each[name] for name in functions if functions[name] is not default},
        "default_function": default and default.name,
    }
    named = {name: schema for description in each.values() for name, schema in description.named.items()}
    return (each[default.name] if default else Description())._replace(named=named, metadata=metadata)


def _bare(signature: Signature) -> str:
    """With no values. Only a hint that is a plain class is kept, since `Annotated` and `Literal` hold values."""
    parameters = [
        each.replace(default=each.empty, annotation=each.annotation if type(each.annotation) is type else each.empty)
        for each in signature.parameters.values()
    ]
    return str(Signature(parameters))


def _docstring(member: Any) -> str | None:
    return member.__doc__ if isinstance(member.__doc__, str) else None


def _describe(function: Function, describer: Describer) -> Description:
    try:
        request = describer.with_request(Description(), function.binder)
        method = function.method.method if isinstance(function.method, Batcher) else function.method
        return describer.with_response(request, method, one_item=method is not function.method)
    except Exception:  # a hint that has no schema is no reason not to serve
        log.warning("Cannot describe %s", function.name, exc_info=True)
        return Description(request_formats=function.binder.formats)


def _operation(model: str, route: str, function: Function, description: Description) -> dict[str, Any]:
    parameters, request = function.binder.parameters, description.request
    if "$ref" in request:  # a lone record
        request = {"type": "object", "properties": dict.fromkeys(parameters, request), "required": [*parameters]}
    by_name = request.get("anyOf", [request])[-1]
    files = {name: _FILE for name, found in parameters.items() if {"image/png", codecs.BYTES} <= {*found.formats}}
    files |= {name: _FILE for name, found in parameters.items() if found.kind == "bytes"}
    form = {**by_name, "properties": by_name.get("properties", {}) | files}
    is_wrapped = any(mark in repr(description.response) for mark in ("contentEncoding", "'items': {}", "uniqueItems"))
    output = {} if is_wrapped else description.response  # arrays, bytes, images and sets are not sent as hinted
    reply = {"type": "object", "properties": {"output": output, "time": {"type": "number"}} | _STAMP}
    return {
        "operationId": f"{route}_{model}_{function.name}",
        "summary": f"Call {function.name}" + ", for its bare output" * (route == "call_raw"),
        "description": _docstring(function.method) or "",
        "requestBody": {"content": {codecs.MULTIPART: {"schema": form}, codecs.JSON: {"schema": by_name}}},
        "responses": {
            "200": {
                "description": "The output",
                "content": {codecs.JSON: {"schema": reply if route == "call" else output}},
            },
            "4XX": _FAILURE,
            "5XX": _FAILURE,
        },
    }
