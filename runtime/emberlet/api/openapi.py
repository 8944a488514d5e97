"""The OpenAPI paths and schemas for the models that are loaded."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from emberlet import codecs
from emberlet.api.endpoints import Route
from emberlet.core.messages import Description
from emberlet.serving.servable import Servable

Json = dict[str, Any]

ERROR = {
    "type": "object",
    "properties": {"code": {"type": "integer"}, "type": {"type": "string"}, "message": {"type": "string"}},
    "required": ["code", "type", "message"],
}
FAILURE = {"description": "A failure", "content": {codecs.JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}}
_PING = {"summary": "Health check", "responses": {"200": {"description": "Ready"}, "503": FAILURE}}


def describe_api(routes: Sequence[Route], servables: Sequence[Servable]) -> tuple[Json, Json]:
    paths: Json = {"/ping": {"get": _PING | {"operationId": "ping"}, "post": _PING | {"operationId": "ping_by_post"}}}
    schemas = {"Error": ERROR}
    if any(route.path == "/invocations" for route in routes):
        descriptions = {servable.model.name: servable.pool.describe() for servable in servables}
        paths["/invocations"] = {"post": _invocations(descriptions)}
        for name, description in descriptions.items():
            operation = _operation(f"predict_{name}", f"Predict with {name}", description)
            paths[f"/predictions/{quote(name, safe='')}"] = {"post": operation}
            schemas |= description.named
            # Routes that only this model has, such as a ServeModel's functions.
            prefix = "" if len(descriptions) == 1 else f"/models/{quote(name, safe='')}"
            paths |= {prefix + path: item for path, item in description.metadata.get("openapi_paths", {}).items()}
    for route in routes:
        if route.summary:
            paths.setdefault(route.path, {})[route.methods[0].lower()] = _plain_operation(route, route.summary)
    return paths, schemas


def _invocations(descriptions: Mapping[str, Description]) -> Json:
    if len(descriptions) == 1:
        return _operation("invoke", "Predict", *descriptions.values())
    untyped = Description(request_formats=[codecs.JSON], response_formats=[codecs.JSON])
    name = {"name": "model_name", "in": "query", "required": True, "schema": {"type": "string"}}
    return _operation("invoke", "Predict with the named model", untyped) | {"parameters": [name]}


def _plain_operation(route: Route, summary: str) -> Json:
    in_path = [{"name": name, "in": "path", "required": True} for name in re.findall(r"{(\w+)}", route.path)]
    in_query = [{"name": name, "in": "query"} for name in route.query]
    return {
        "operationId": re.sub(r"\W+", "_", summary.lower()),
        "summary": summary,
        "parameters": [parameter | {"schema": {"type": "string"}} for parameter in (*in_path, *in_query)],
        "responses": {"2XX": {"description": "Done"}, "4XX": FAILURE, "5XX": FAILURE},
    }


def _operation(identifier: str, summary: str, description: Description) -> Json:
    answer = {"description": "The prediction", "content": _content(description.response, description.response_formats)}
    return {
        "operationId": identifier,
        "summary": summary,
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in description.query.items()],
        "requestBody": {"required": True, "content": _content(description.request, description.request_formats)},
        "responses": {"200": answer, "4XX": FAILURE, "5XX": FAILURE},
    }


def _content(schema: Mapping[str, Any], formats: Sequence[str]) -> Json:
    content: Json = {}
    for name in formats:
        if name in (codecs.JSON, codecs.MSGPACK):
            content[name] = {"schema": schema}
        elif name in (codecs.FORM, codecs.MULTIPART):
            forms = (form for form in schema.get("anyOf", [schema]) if "properties" in form or "$ref" in form)
            content[name] = {"schema": next(forms, {"type": "object"})}
        else:
            is_text = name in (codecs.CSV, codecs.JSON_LINES, codecs.TEXT, codecs.EVENTS)
            content[name] = {"schema": {"type": "string"} if is_text else {"type": "string", "format": "binary"}}
    return content
