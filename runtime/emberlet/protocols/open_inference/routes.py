"""/v2: the REST routes of the Open Inference Protocol, which KServe, Triton and MLServer speak."""

from typing import Any

from emberlet import __version__
from emberlet.api.endpoints import Answer, Route, logged
from emberlet.api.exchange import Exchange
from emberlet.core.errors import EmberletError, NotFound, Unavailable, brief
from emberlet.core.messages import Reply
from emberlet.core.signature import Port
from emberlet.model.folder import ModelFolder
from emberlet.protocols.hints import UNKNOWN, signature_of
from emberlet.protocols.routing import as_json, endpoint, find
from emberlet.serving.service import Service


def routes(service: Service) -> list[Route]:
    table: list[tuple[str, str, Answer]] = [
        ("GET", "/v2", _server),
        ("GET", "/v2/health/live", _live),
        ("GET", "/v2/health/ready", _ready),
    ]
    for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        table += [
            ("GET", model, logged("describe a model", _metadata)),
            ("GET", f"{model}/ready", _model_ready),
            ("POST", f"{model}/infer", _infer),
        ]
    served = [Route((method,), path, endpoint(answer, service)) for method, path, answer in table]
    return [*served, Route(("GET", "POST"), "/v2/{rest:path}", endpoint(logged("route", _unserved), service))]


async def _server(service: Service, exchange: Exchange) -> Reply:
    return as_json({"name": "emberlet", "version": __version__, "extensions": ["binary_tensor_data"]})


async def _live(service: Service, exchange: Exchange) -> Reply:
    live = not service.loader.runner.is_stuck()
    return as_json({"live": live}, 200 if live else 503)


async def _ready(service: Service, exchange: Exchange) -> Reply:
    """The specification calls this key `live` too, while KServe's client reads `ready`."""
    try:
        service.check_health()
    except Unavailable as error:
        return as_json({"live": False, "ready": False, "error": str(error)}, 503)
    return as_json({"live": True, "ready": True})


async def _model_ready(service: Service, exchange: Exchange) -> Reply:
    named = exchange.scope["path_params"]
    try:
        await find(service, exchange.options, named["model"], named.get("version"))
    except EmberletError as error:
        return as_json({"name": named["model"], "ready": False, "error": str(error)}, error.status)
    return as_json({"name": named["model"], "ready": True})


async def _metadata(service: Service, exchange: Exchange) -> Reply:
    named = exchange.scope["path_params"]
    servable, description, versions = await find(service, exchange.options, named["model"], named.get("version"))
    inputs, outputs = ([_tensor(port) for port in side] for side in signature_of(description))
    platform = form.platform if (form := description.metadata.get("row_form")) else _platform(servable.model)
    head = {"name": named["model"], "versions": [str(version) for version in reversed(versions)], "platform": platform}
    return as_json(head | {"inputs": inputs, "outputs": outputs})


async def _infer(service: Service, exchange: Exchange) -> Reply:
    named, request = exchange.scope["path_params"], exchange.request
    request.protocol = "open_inference"
    return await service.predict(request, named["model"], named.get("version"), exchange, exchange.options)


async def _unserved(service: Service, exchange: Exchange) -> Reply:
    asked = brief(f"{exchange.scope['method']} {exchange.request.path}", 200)
    raise NotFound(
        f"no route for {asked}; /v2 has GET /health/live, /health/ready, /models/NAME and /models/NAME/ready, "
        "and POST /models/NAME/infer"
    )


def _platform(model: ModelFolder) -> str:
    if model.style == "graph":
        return model.saved_for.platform
    return f"emberlet_{model.config.task or model.style}"


def _tensor(port: Port) -> dict[str, Any]:
    """The protocol has no word for an unknown type or rank, nor for a container."""
    from emberlet.protocols.open_inference.tensors import DATATYPES

    if port.dtype.startswith("sequence<map<"):
        return {"name": port.name, "datatype": "FP64", "shape": [-1, -1]}
    shape = [-1] if port.shape is None else [size if type(size) is int else -1 for size in port.shape]
    datatype = DATATYPES.get(port.dtype, "FP64" if port.dtype == UNKNOWN else "BYTES")
    return {"name": port.name, "datatype": datatype, "shape": shape}
