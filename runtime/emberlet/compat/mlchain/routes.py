"""/call, /call_raw and /api. Under /models/NAME, which a client's address can hold, they serve that model."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import orjson

from emberlet import codecs
from emberlet.api.endpoints import Endpoint, Route, reject
from emberlet.api.exchange import Exchange
from emberlet.compat.mlchain.calls import call_function, choose_model, take_error
from emberlet.compat.mlchain.wire import SERIALIZERS, Metadata, stamp
from emberlet.core.errors import EmberletError, NotFound, Unauthorized
from emberlet.core.messages import Reply, Request
from emberlet.serving.keys import check_latest_key
from emberlet.serving.service import Service

# Each takes the reply to /api/description, and the function in the path.
_Tell = Callable[[Mapping[str, Any], str], Any]
_DESCRIPTIONS: dict[str, _Tell] = {
    "ping": lambda known, name: "pong",
    "description": lambda known, name: known,
    "list_all_function": lambda known, name: list(known["all_func_des"]),
    "list_all_function_and_description": lambda known, name: known["all_func_des"],
    "get_params/{function}": lambda known, name: known["all_func_params"].get(
        name, "No parameters for unknown function"
    ),
    "des_func/{function}": lambda known, name: known["all_func_des"].get(name, "No description for unknown function"),
}


def routes(service: Service) -> list[Route]:
    calling, calling_raw = (Endpoint(partial(_call, raw), service) for raw in (False, True))
    own = [
        Route(("POST", "GET"), "/call/{function}", calling),
        Route(("POST", "GET"), "/call_raw/{function}", calling_raw),
        Route(("POST", "GET"), "/call", calling),
        *(
            Route(("GET",), f"/api/{path}", Endpoint(partial(_tell, tell), service))
            for path, tell in _DESCRIPTIONS.items()
        ),
    ]
    return [*own, *(route._replace(path="/models/{model}" + route.path) for route in own if route.path != "/call")]


async def _call(raw: bool, service: Service, exchange: Exchange) -> Reply:
    named, request = exchange.scope["path_params"], exchange.request
    request.parameters = {"function": named.get("function", "")} | ({"raw": "yes"} if raw else {})
    try:
        model, metadata = choose_model(service, named.get("model"))
    except EmberletError as error:
        return _refused(service, exchange, error)
    reply = await call_function(service, request, model, metadata, exchange, exchange.options)
    return _stamped(reply, exchange, metadata)


async def _tell(tell: _Tell, service: Service, exchange: Exchange) -> Reply:
    named, request = exchange.scope["path_params"], exchange.request
    serializer = request.headers.get("content-type", "").removeprefix("application/")
    serializer = serializer if serializer in SERIALIZERS else "json"

    def encoded(envelope: dict[str, Any]) -> Reply:
        from emberlet.compat.mlchain.handler.serializers import encode

        return Reply(encode(serializer, envelope), f"application/{serializer}")

    try:
        model, metadata = choose_model(service, named.get("model"))
        if not metadata.description:
            raise NotFound(f"{model} is not a loaded ServeModel")
        description = metadata.description if _has_key(request, service, model) else metadata.keyless_description
        output = tell(description, named.get("function", ""))
        reply = await asyncio.to_thread(encoded, {"output": output, "time": 0.0} | stamp(request, metadata.version))
    except EmberletError as error:
        return _refused(service, exchange, error)
    service.log_reply("describe a ServeModel", request, reply, 0)
    return reply


def _has_key(request: Request, service: Service, model: str) -> bool:
    try:
        check_latest_key(request, service.manager, model)
    except Unauthorized:
        return False
    return True


def _refused(service: Service, exchange: Exchange, error: EmberletError) -> Reply:
    return _stamped(reject(service, "find a ServeModel", exchange.request, error), exchange, Metadata())


def _stamped(reply: Reply, exchange: Exchange, metadata: Metadata) -> Reply:
    """A failure is JSON, whatever the serializer."""
    ending = stamp(exchange.request, metadata.version)
    if error := take_error(reply):
        reply.body, reply.content_type, reply.failure = orjson.dumps(error | ending), codecs.JSON, None
        reply.headers |= {"retry-after": "1"} if reply.status in (429, 503) else {}
    reply.headers |= {name: value.strip() for name, value in ending.items() if value.isascii() and value.isprintable()}
    return reply
