"""Angel Serving's server-wide parts: its metrics route and its REST timeout."""

import orjson

from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import TIME_LIMIT_KEY, Asgi, Exchange, Receive, Scope, Send
from emberlet.api.routes import metrics
from emberlet.compat.angel.summaries import METRICS_PATH, Summaries
from emberlet.core.errors import EmberletError
from emberlet.core.messages import Reply
from emberlet.serving.keys import check_any_key
from emberlet.serving.service import Service


def routes(service: Service, usual: list[Route], *, management: bool) -> list[Route]:
    if management:
        return usual
    summaries = Summaries.of(service)
    prometheus_path = service.settings.compat.get("angel_prometheus_path")

    async def summary(service: Service, exchange: Exchange) -> Reply:
        if prometheus_path == METRICS_PATH and "application/json" not in exchange.request.headers.get("accept", ""):
            return await metrics(service, exchange)
        check_any_key(exchange.request, service.manager)
        return Reply(orjson.dumps(summaries.document), "application/json")

    own = [Route(("GET",), METRICS_PATH, Endpoint(logged("metrics", summary), service), "Angel's metric summaries")]
    if prometheus_path not in (None, METRICS_PATH, "/metrics"):
        if any(route.path == prometheus_path for route in usual):
            raise EmberletError(f"the monitoring config's path {prometheus_path} is another route's")
        own += [route._replace(path=prometheus_path) for route in usual if route.path == "/metrics"]
    return usual + own


def wrap(app: Asgi, service: Service, *, management: bool) -> Asgi:
    if not (milliseconds := service.settings.compat.get("angel_rest_timeout_ms")):
        return app

    async def with_time_limit(scope: Scope, receive: Receive, send: Send) -> None:
        scope[TIME_LIMIT_KEY] = milliseconds / 1000, "--rest_api_timeout_in_ms"
        await app(scope, receive, send)

    return with_time_limit
