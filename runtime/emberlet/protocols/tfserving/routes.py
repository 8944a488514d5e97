"""/v1/models: the REST routes of TensorFlow Serving."""

import re
from typing import Any, NamedTuple

from emberlet.api.endpoints import Route, logged
from emberlet.api.exchange import Exchange
from emberlet.core.errors import InputError, brief
from emberlet.core.messages import Description, Reply
from emberlet.core.signature import Port
from emberlet.protocols.hints import UNKNOWN, signature_of
from emberlet.protocols.routing import as_json, endpoint, find
from emberlet.protocols.tfserving import variant
from emberlet.serving.service import Service

_SPEC = r"(?P<model>[^/:]+)(?:/versions/(?P<version>[0-9]+)|/labels/(?P<label>(?![0-9]+(?:[/:]|$))[^/:]+))?"
_PATHS = {
    "GET": re.compile(rf"{_SPEC}(?:/(?P<verb>metadata))?/?", re.IGNORECASE),
    "POST": re.compile(rf"{_SPEC}:(?P<verb>predict|classify|regress)/?", re.IGNORECASE),
}
_FORMS = {"GET": "[/metadata]", "POST": ":predict"}
_DTYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "string": "STRING", "bool": "BOOL"} | {
    f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


class _Target(NamedTuple):
    model: str
    version: str | None  # a number or a label
    verb: str


def routes(service: Service) -> list[Route]:
    answering = endpoint(_answer, service)
    return [Route(("POST",), "/v1/models", answering), Route(("GET", "POST"), "/v1/models/{rest:path}", answering)]


async def _answer(service: Service, exchange: Exchange) -> Reply:
    target = _parse(exchange)
    if target is None or exchange.scope["method"] != "POST":
        reply = await logged("describe a model", _describe)(service, exchange)
    else:
        request = exchange.request
        request.protocol, request.parameters = "tfserving", {"verb": target.verb}
        reply = await service.predict(request, target.model, target.version, exchange, exchange.options)
    is_label = target and target.version and not target.version.isdecimal()
    if reply.status == 404 and is_label and any(target and target.model == m.name for m in service.manager.models()):
        reply.status = 400  # as TensorFlow Serving answers for an unknown label
    return reply


def _parse(exchange: Exchange) -> _Target | None:
    path = _PATHS["POST" if exchange.scope["method"] == "POST" else "GET"]
    match = path.fullmatch(exchange.scope["path_params"].get("rest", ""))
    return match and _Target(match["model"], match["version"] or match["label"], (match["verb"] or "status").lower())


async def _describe(service: Service, exchange: Exchange) -> Reply:
    if not (target := _parse(exchange)):
        method = exchange.scope["method"]
        form = f"/v1/models/NAME[/versions/NUMBER or /labels/LABEL]{_FORMS.get(method, '')}"
        raise InputError(f"malformed request {brief(exchange.request.path, 200)}; expected {method} {form}")
    servable, description, versions = await find(service, exchange.options, target.model, target.version)
    if target.verb == "status":
        return as_json(_status([servable.version] if target.version else versions, description))
    inputs, outputs = ({port.name: _tensor(port) for port in side} for side in signature_of(description))
    signatures = {
        "serving_default": {"inputs": inputs, "outputs": outputs, "method_name": "tensorflow/serving/predict"}
    }
    spec = {"name": target.model, "signature_name": "", "version": str(servable.version)}
    return as_json({"model_spec": spec, "metadata": {"signature_def": {"signature_def": signatures}}})


def _status(versions: list[int], description: Description) -> Any:
    if "row_form" in description.metadata and (other := variant()):
        return other.status(versions, description.metadata)
    fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"model_version_status": [{"version": str(version)} | fine for version in versions]}


def _tensor(port: Port) -> dict[str, Any]:
    dims = [{"size": str(size if type(size) is int else -1), "name": ""} for size in port.shape or ()]
    dtype = _DTYPES.get(port.dtype, "INVALID" if port.dtype == UNKNOWN else "VARIANT")
    return {
        "dtype": f"DT_{dtype}",
        "tensor_shape": {"dim": dims, "unknown_rank": port.shape is None},
        "name": port.name,
    }
