"""The ASGI app that uvicorn and Mangum wrap. FastAPI takes half a second to import, so it is built on first need."""

import asyncio
import threading
from collections.abc import Callable

from emberlet.api.endpoints import Endpoint, Route, dialect_of, reject
from emberlet.api.exchange import Asgi, Exchange, Receive, Scope, Send
from emberlet.api.guards import guarded
from emberlet.api.routes import inference_routes, management_routes, protocol_routes
from emberlet.core.errors import Unavailable
from emberlet.core.messages import Reply
from emberlet.serving.service import Service

_MATCH_CACHE_SIZE = 128

_Match = tuple[Endpoint, dict[str, str]]


def asgi_app(service: Service, *, management: bool = False) -> Asgi:
    """All that one listener serves."""
    if management:
        router = Router(service, management_routes(service), list)
    else:
        router = Router(service, inference_routes(service), lambda: protocol_routes(service))
    return wrapped(router, service, management=management)


def wrapped(app: Asgi, service: Service, *, management: bool = False) -> Asgi:
    app = guarded(app, service, cors=not management)
    return dialect.wrap(app, service, management=management) if (dialect := dialect_of(service)) else app


class Router:
    """`lazy_routes` is called by the first request that matches none of the others."""

    def __init__(self, service: Service, routes: list[Route], lazy_routes: Callable[[], list[Route]]) -> None:
        self._service = service
        self._routes = routes
        self._lazy_routes: Callable[[], list[Route]] | None = lazy_routes
        self._matched: dict[tuple[str, str], _Match] = {}
        self._app: Asgi | None = None
        self._building = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = None
        if scope["type"] == "http" and not (endpoint := self._match(scope)) and self._lazy_routes:
            await asyncio.to_thread(self._add_lazy_routes)  # imports stay off the loop, so that /ping stays quick
            endpoint = self._match(scope)
        if scope["type"] == "http" and not (endpoint or self._service.manager.ready):
            endpoint = Endpoint(_still_loading, self._service)  # importing FastAPI now could break the models' imports
        app = endpoint or self._app or await asyncio.to_thread(self._build)
        await app(scope, receive, send)

    def _match(self, scope: Scope) -> Endpoint | None:
        key = scope["method"], scope["path"].removeprefix(scope.get("root_path", ""))
        if not (match := self._matched.get(key)):
            if not (match := self._search(*key)):
                return None
            if len(self._matched) >= _MATCH_CACHE_SIZE:
                self._matched.clear()
            self._matched[key] = match
        endpoint, scope["path_params"] = match
        return endpoint if endpoint.takes is None or endpoint.takes(scope) else None

    def _search(self, method: str, path: str) -> _Match | None:
        segments = path.rstrip("/").split("/")
        for route in self._routes:
            if method in route.methods and (named := _parameters(route.path, segments)) is not None:
                return route.endpoint, named
        return None

    def _add_lazy_routes(self) -> None:
        with self._building:
            if self._lazy_routes:
                self._routes, self._lazy_routes = [*self._routes, *self._lazy_routes()], None

    def _build(self) -> Asgi:
        self._add_lazy_routes()
        with self._building:
            if self._app is None:
                from emberlet.api.app import build_app

                self._app = build_app(self._service, self._routes)
            return self._app


async def _still_loading(service: Service, exchange: Exchange) -> Reply:
    return reject(service, "find the route", exchange.request, Unavailable("the models are still loading"))


def _parameters(path: str, segments: list[str]) -> dict[str, str] | None:
    """As Starlette matches. `{name}` is one whole segment, and a last `{name:path}` is all the rest."""
    pattern, named = path.rstrip("/").split("/"), {}
    if pattern[-1].endswith(":path}") and len(segments) >= len(pattern):
        name = pattern.pop()[1:-6]
        named[name] = "/".join(segments[len(pattern) :])
        segments = segments[: len(pattern)]
    if len(pattern) != len(segments):
        return None
    for wanted, segment in zip(pattern, segments, strict=True):
        if wanted.startswith("{") and segment:
            named[wanted[1:-1]] = segment
        elif wanted != segment:
            return None
    return named
