"""The route tables. The router and the FastAPI app both serve these same endpoint objects."""

import asyncio
from collections.abc import Awaitable

from emberlet.api.endpoints import Answer, Endpoint, Route, dialect_of, logged, reject, shares_listener
from emberlet.api.exchange import Exchange
from emberlet.core import registry
from emberlet.core.errors import EmberletError, UsageError
from emberlet.core.messages import Reply
from emberlet.model.specs import is_multi_model_endpoint
from emberlet.serving.keys import check_any_key
from emberlet.serving.service import Service


def inference_routes(service: Service) -> list[Route]:
    predicting = Endpoint(predict, service)
    routes = [
        Route(("GET", "HEAD", "POST"), "/ping", Endpoint(ping, service)),
        Route(("POST",), "/invocations", predicting),
        Route(("POST",), "/predictions/{model}", predicting),
        Route(("POST",), "/predictions/{model}/{version}", predicting),
        Route(("POST",), "/models/{model}/invoke", predicting),
        Route(("POST",), "/endpoints/{name}/invocations", predicting),  # what boto3 calls, when it is pointed here
        Route(("GET",), "/metrics", Endpoint(logged("metrics", metrics), service), "Metrics, as Prometheus text"),
        *_protocol_posts(service),
        Route(("GET",), "/execution-parameters", _lazy("api.batch_transform:execution_parameters", service)),
        Route(("GET", "HEAD"), "/", _lazy("api.playground:page", service)),
        Route(("GET",), "/playground/models", _lazy("api.playground:models", service)),
        Route(("GET",), "/playground/models/{model}/samples/{number}", _lazy("api.playground:sample", service)),
    ]
    if is_multi_model_endpoint():
        from emberlet.api import multi_model

        if shares_listener(service):
            raise UsageError("SageMaker's multi-model routes use /models, so --management-address needs its own port")
        routes += multi_model.routes(service)
    elif shares_listener(service):
        from emberlet.api import management

        routes += management.routes(service)
    return dialect.routes(service, routes, management=False) if (dialect := dialect_of(service)) else routes


def protocol_routes(service: Service) -> list[Route]:
    """They follow the inference routes."""
    tables = (protocol.routes for protocol in registry.PROTOCOLS.values() if protocol.routes)
    return [route for table in tables for route in registry.load(table)(service)]


def management_routes(service: Service) -> list[Route]:
    """For a listener of its own."""
    from emberlet.api import management

    routes = [
        Route(("GET", "HEAD", "POST"), "/ping", Endpoint(ping, service)),
        Route(("POST",), "/models/{model}/invoke", Endpoint(predict, service), "Predict with a model"),
        *management.routes(service),
    ]
    return dialect.routes(service, routes, management=True) if (dialect := dialect_of(service)) else routes


def _protocol_posts(service: Service) -> list[Route]:
    dialect = registry.DIALECTS.get(service.settings.dialect)
    return [
        Route(("POST",), path, _lazy(answer, service), summary)
        for protocol in registry.PROTOCOLS.values()
        for path, answer, summary in protocol.posts
        if path != "/" or not dialect or dialect.playground == "/"  # otherwise / is the old server's
    ]


def _lazy(reference: str, service: Service) -> Endpoint:
    """An endpoint whose module is imported by its first request."""

    def answer(service: Service, exchange: Exchange) -> Awaitable[Reply]:
        found: Answer = registry.load(reference)
        return found(service, exchange)

    return Endpoint(answer, service)


async def ping(service: Service, exchange: Exchange) -> Reply:
    service.recorder.count("PingTotal")
    try:
        service.check_health()
    except EmberletError as error:
        return reject(service, "ping", exchange.request, error)
    return Reply()


async def predict(service: Service, exchange: Exchange) -> Reply:
    named = exchange.scope["path_params"]
    model = named.get("model") or exchange.query("model_name")
    reply = await service.predict(exchange.request, model, named.get("version"), exchange, exchange.options, tasks=())
    style = reply.failure and service.manager.style_of(exchange.request.model)
    if style and (translate := registry.STYLES[style].failures):
        reply = registry.load(translate)(service, model, reply)
    return reply


async def metrics(service: Service, exchange: Exchange) -> Reply:
    check_any_key(exchange.request, service.manager)
    return Reply(await asyncio.to_thread(service.recorder.prometheus_text), "text/plain; version=0.0.4; charset=utf-8")
