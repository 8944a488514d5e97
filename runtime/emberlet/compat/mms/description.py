"""OpenAPI documents with Multi Model Server's titles and operation ids, which generated clients are named after."""

import re

from emberlet import codecs
from emberlet.api.endpoints import shares_listener
from emberlet.api.openapi import ERROR, FAILURE, Json
from emberlet.serving.servable import Servable
from emberlet.serving.service import Service

_TEXT, _NUMBER, _SWITCH = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_FILE = {"type": "string", "format": "binary"}
_OBJECT = {"type": "object"}


def document(service: Service, management: bool = False) -> Json:
    """What one listener serves."""
    is_0_4 = service.settings.dialect == "mms-0.4" and not management
    paths: Json = {"/": {"options": _operation("apiDescription", "Describe the API", _json(_OBJECT))}}
    if not management:
        paths |= _inference_paths(service, is_0_4=is_0_4)
    if management or shares_listener(service):
        paths |= _management_paths()
    return _document("Model Server APIs", paths)


def model_document(name: str) -> Json:
    return _document(f"RESTful API for: {name}", {f"/predictions/{name}": {"post": _prediction(name)}})


def _document(title: str, paths: Json) -> Json:
    for path, operations in paths.items():
        for operation in operations.values():
            in_path = [{"name": name, "in": "path", "required": True} for name in re.findall(r"{(\w+)}", path)]
            operation["parameters"][:0] = [parameter | {"schema": _TEXT} for parameter in in_path]
    return {
        "openapi": "3.0.1",
        "info": {"title": title, "version": "1.0.0"},
        "paths": paths,
        "components": {"schemas": {"Error": ERROR}},
    }


def _inference_paths(service: Service, *, is_0_4: bool) -> Json:
    health = _json(_record(**{"health" if is_0_4 else "status": _TEXT}))
    paths = {
        "/api-description": {"get": _operation("getApiDescription", "Describe the API", _json(_OBJECT))},
        "/ping": {"get": _operation("ping", "Check the workers' health", health)},
        "/predictions/{model_name}": {
            "post": _prediction("predictions"),
            "options": _operation("predictionsApi", "Describe a model's API", _json(_OBJECT)),
        },
        "/invocations": {"post": _prediction("invocations", model_name=_TEXT)},
        "/models/{model_name}/invoke": {"post": _prediction("invoke", as_json=True)},
    }
    if not is_0_4:
        return paths | {"/{model_name}/predict": {"post": _prediction("predict") | {"deprecated": True}}}
    servables = service.manager.servables()
    return paths | {f"/{each.model.name}/predict": {"post": _prediction_in_0_4(each)} for each in servables}


def _management_paths() -> Json:
    status = _json(_record(status=_TEXT))
    later = {"202": {"description": "Begun, if not synchronous", "content": status}}
    listed = _record(models={"type": "array", "items": _record(modelName=_TEXT, modelUrl=_TEXT)})
    listed["properties"]["nextPageToken"] = _TEXT
    worker = _record(id=_TEXT, startTime=_TEXT, status=_TEXT, gpu=_SWITCH, memoryUsage=_NUMBER)
    described = _record(
        **dict.fromkeys(("modelName", "modelUrl", "runtime"), _TEXT),
        **dict.fromkeys(("minWorkers", "maxWorkers", "batchSize", "maxBatchDelay"), _NUMBER),
        loadedAtStartup=_SWITCH,
        workers={"type": "array", "items": worker},
    )
    described["properties"] |= dict.fromkeys(("modelVersion", "engine", "error"), _TEXT)

    register = _operation(
        "registerModel",
        "Register a model",
        status,
        **dict.fromkeys(("url", "model_name", "handler", "runtime"), _TEXT),
        **dict.fromkeys(("batch_size", "max_batch_delay", "response_timeout", "initial_workers"), _NUMBER),
        synchronous=_SWITCH,
    )
    register["parameters"][0]["required"] = True
    scale = _operation(
        "setAutoScale", "Scale a model", status, min_worker=_NUMBER, max_worker=_NUMBER, synchronous=_SWITCH
    )
    for operation in (register, scale):
        operation["responses"] |= later
    return {
        "/models": {
            "get": _operation("listModels", "List the models", _json(listed), limit=_NUMBER, next_page_token=_TEXT),
            "post": register,
        },
        "/models/{model_name}": {
            "get": _operation("describeModel", "Describe a model", _json(described)),
            "put": scale,
            "delete": _operation("unregisterModel", "Unregister a model", status),
        },
    }


def _prediction(identifier: str, *, as_json: bool = False, **query: Json) -> Json:
    """Every route takes any body, but generators need named types, and some send everything as JSON if it is one."""
    bodies = {codecs.JSON: _OBJECT} if as_json else {codecs.BYTES: _FILE, codecs.MULTIPART: _record(data=_FILE)}
    body = {"content": {name: {"schema": schema} for name, schema in bodies.items()}}
    return _operation(identifier, "Predict", {codecs.BYTES: {"schema": _FILE}}, **query) | {"requestBody": body}


def _prediction_in_0_4(servable: Servable) -> Json:
    """One form field for each input in signature.json."""
    fields = {"data": _FILE}  # a 1.x handler has no signature
    if signature := servable.pool.describe().metadata.get("mms_signature"):
        kind = _TEXT if signature.get("input_type") == codecs.JSON else _FILE
        fields = {each["data_name"]: kind for each in signature["inputs"]}
    name = servable.model.name
    body = {"required": True, "content": {codecs.MULTIPART: {"schema": _record(**fields)}}}
    return _operation(f"{name}_predict", f"Predict with {name}", _json(_record(prediction={}))) | {"requestBody": body}


def _operation(identifier: str, summary: str, content: Json, /, **query: Json) -> Json:
    return {
        "operationId": identifier,
        "summary": summary,
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()],
        "responses": {"200": {"description": "Done", "content": content}, "default": FAILURE},
    }


def _json(schema: Json) -> Json:
    return {codecs.JSON: {"schema": schema}}


def _record(**properties: Json) -> Json:
    return {"type": "object", "required": list(properties), "properties": properties}
