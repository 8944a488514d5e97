"""Multi Model Server's four prediction routes. OPTIONS describes the model, and every other method predicts."""

import asyncio
from time import monotonic
from urllib.parse import parse_qsl

from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import Exchange, Scope
from emberlet.compat.mms.failures import translate
from emberlet.core.errors import EmberletError, Unavailable
from emberlet.core.messages import Reply
from emberlet.serving.managed import ManagedModel
from emberlet.serving.service import Service

METHODS = ("POST", "PUT", "GET", "HEAD", "PATCH", "DELETE", "OPTIONS")
PATHS = ("/predictions/{model}", "/invocations", "/models/{model}/invoke", "/predictions/{model}/{rest:path}")

_OLD_PATH = "/{model}/predict"
_LOOK_AGAIN_SECONDS = 0.02


def routes(service: Service) -> list[Route]:
    """Those that follow all others. Under another dialect they exist only for the models that have an MMS handler."""
    endpoint = Endpoint(_answer_as_0_4 if service.settings.dialect == "mms-0.4" else answer, service)
    if service.settings.dialect in ("mms", "mms-0.4"):
        return [Route(METHODS, _OLD_PATH, endpoint)]
    endpoint.takes = lambda scope: bool((model := _known(service, _model_name(scope))) and model.style == "mms")
    return [Route(METHODS, path, endpoint) for path in (*PATHS, _OLD_PATH)]


async def answer(service: Service, exchange: Exchange) -> Reply:
    if exchange.scope["method"] == "OPTIONS":
        return await logged("describe a model", _describe_model)(service, exchange)
    name, version = _model_name(exchange.scope), exchange.scope["path_params"].get("rest")
    if model := _known(service, name):
        await _first_worker(service, model)
        if model.style == "mms" and not model.source.is_numbered:
            version = None  # `curl -T FILE .../predictions/NAME/` adds the file's name
    reply = await service.predict(exchange.request, name, version, exchange, exchange.options)
    if reply.failure and service.manager.style_of(exchange.request.model) in ("mms", None):
        return translate(service, name, reply)
    return reply


async def _answer_as_0_4(service: Service, exchange: Exchange) -> Reply:
    exchange.request.parameters = {"mms_api": "0.4"}  # the handler's adapter reads the form, and wraps the result
    return await answer(service, exchange)


async def _describe_model(service: Service, exchange: Exchange) -> Reply:
    from emberlet.api.control import json_reply
    from emberlet.compat.mms.description import model_document

    name = _model_name(exchange.scope)
    try:
        return json_reply(model_document(service.manager.resolve(name)[0]))
    except EmberletError as error:
        return translate(service, name, Reply.of_error(error))


def _model_name(scope: Scope) -> str | None:
    named: str | None = scope["path_params"].get("model")
    if named or not scope["query_string"]:
        return named
    given = parse_qsl(scope["query_string"].decode("latin-1"))
    return next((value for name, value in given if name == "model_name"), None)  # of several, the first


def _known(service: Service, name: str | None) -> ManagedModel | None:
    try:
        return service.manager.model(service.manager.resolve(name)[0])
    except EmberletError:
        return None


async def _first_worker(service: Service, model: ManagedModel) -> None:
    """Scaling is not synchronous by default, so clients predict at once and count on being kept waiting."""
    if model.servables or model.origin == "on demand":
        return
    deadline = monotonic() + model.settings.timeout_or_default
    try:
        ticket = service.manager.admission.admit(model.name)
    except Unavailable:  # the queue is full, as the prediction will find too
        return
    try:
        while model.wanted_workers and not (model.servables or model.retired) and monotonic() < deadline:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
    finally:
        ticket.release()
