"""The server-wide routes and headers of Multi Model Server 1.x and 0.4."""

import asyncio
import logging
import socket
import time
from collections.abc import MutableMapping
from functools import partial
from typing import Any

from emberlet.api.control import json_reply
from emberlet.api.endpoints import Answer, Endpoint, Route, logged
from emberlet.api.exchange import Asgi, Exchange, Receive, Scope, Send
from emberlet.compat.mms import plugins
from emberlet.compat.mms.failures import refusal
from emberlet.compat.mms.routes import METHODS, PATHS, answer
from emberlet.core.errors import Unavailable
from emberlet.core.messages import Reply
from emberlet.serving.service import Service

__all__ = ["refusal", "routes", "wrap"]

_NO_CACHING = {
    "pragma": "no-cache",
    "cache-control": "no-cache; no-store, must-revalidate, private",
    "expires": "Thu, 01 Jan 1970 00:00:00 UTC",
}
_ALWAYS_OURS = {name.encode() for name in _NO_CACHING}
_access_log = logging.getLogger("mms.access")
_metrics_log = logging.getLogger("mms.host_metrics")


def routes(service: Service, usual: list[Route], *, management: bool) -> list[Route]:
    def route(path: str, answer: Answer, methods: tuple[str, ...] = METHODS) -> Route:
        return Route(methods, path, Endpoint(answer, service))

    is_0_4 = service.settings.dialect == "mms-0.4" and not management
    describe = partial(_describe, management=management)
    own = [
        route("/", logged("describe the API", describe), ("OPTIONS",)),
        route("/api-description", logged("describe the API", partial(describe, wrapped=is_0_4))),
    ]
    if not management:
        own += [route("/ping", _ping), *(route(path, answer) for path in PATHS), route("/ping/{rest:path}", _ping)]
        own += [route("/", _ping, ("GET", "HEAD"))] if is_0_4 else []
        own += [each._replace(path="/playground") for each in usual if each.path == "/"]
    # MMS had no /execution-parameters but a plugin's, and an answer would change how a batch transform job calls.
    replaced = ("/", "/ping", *PATHS, "/predictions/{model}/{version}", "/execution-parameters")
    kept = [each for each in usual if each.path not in replaced]
    return [*plugins.routes(service, management=management), *own, *kept]


def wrap(app: Asgi, service: Service, *, management: bool) -> Asgi:
    settings = service.settings
    origins = settings.cors_allowed_origins
    defaults = _NO_CACHING | {
        # A header holds one origin. Of several, the core's CORS has already named the caller's.
        "access-control-allow-origin": origins[0] if len(origins) == 1 else "",
        "access-control-allow-methods": ", ".join(settings.cors_allowed_methods),
        "access-control-allow-headers": ", ".join(settings.cors_allowed_headers),
    }
    standing = [(name.encode(), value.encode()) for name, value in defaults.items() if value]
    logs_requests = settings.compat.get("mms_request_lines")
    host = socket.gethostname()

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def send_with_headers(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                headers = [header for header in message.get("headers", ()) if header[0] not in _ALWAYS_OURS]
                given = {name for name, _ in headers}
                message["headers"] = headers + [header for header in standing if header[0] not in given]
                if logs_requests:
                    _log_request(scope, message["status"], time.monotonic() - started, host)
            await send(message)

        await app(scope, receive, send_with_headers)

    return with_headers


def _log_request(scope: Scope, status: int, seconds: float, host: str) -> None:
    client = "/{}:{}".format(*scope["client"]) if scope.get("client") else "0.0.0.0"  # the second is a Unix socket's
    path, query = scope.get("raw_path") or scope["path"].encode(), scope["query_string"]
    target = (path + b"?" + query if query else path).decode("ascii", "backslashreplace")
    target = target.replace('"', "%22").replace(" ", "%20")  # either would end the field
    version = scope.get("http_version", "1.1")
    _access_log.info('%s "%s %s HTTP/%s" %d %d', client, scope["method"], target, version, status, seconds * 1000)
    kind = status // 100 if status >= 400 else 2
    _metrics_log.info("Requests%dXX.Count:1|#Level:Host|#hostname:%s,timestamp:%d", kind, host, time.time())


async def _describe(service: Service, exchange: Exchange, *, management: bool, wrapped: bool = False) -> Reply:
    from emberlet.compat.mms.description import document

    service.recorder.count("APIDescriptionTotal")
    described = await asyncio.to_thread(document, service, management)
    return json_reply({"description": described} if wrapped else described)


async def _ping(service: Service, exchange: Exchange) -> Reply:
    status, health = _health(service)
    if service.settings.dialect == "mms-0.4":
        return json_reply({"health": "unhealthy!" if health == "Unhealthy" else "healthy!"}, status)
    return json_reply({"status": health}, status)


def _health(service: Service) -> tuple[int, str]:
    """503 only when the old server would not have answered at all, so that a platform keeps traffic away."""
    service.recorder.count("PingTotal")
    try:
        service.check_health()
    except Unavailable:
        return 503, "Unhealthy"
    wanted = running = 0
    for model in service.manager.models():
        workers = [worker for servable in model.servables.values() for worker in servable.pool.statuses()]
        wanted += model.worker_range[0] if model.worker_range else len(workers)
        running += sum(worker.state == "READY" for worker in workers)
    return 200, "Healthy" if running >= wanted else "Partial Healthy" if running else "Unhealthy"
