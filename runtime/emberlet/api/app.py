"""The FastAPI app: every route, the OpenAPI document, and the replies for paths that match nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import orjson
from fastapi import FastAPI, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.routing import Route as StarletteRoute

from emberlet import __version__
from emberlet.api.endpoints import Endpoint, Route, dialect_of, logged
from emberlet.api.exchange import Asgi, Exchange, Receive, Scope, Send
from emberlet.api.openapi import describe_api
from emberlet.core.errors import MethodNotAllowed, NotFound, brief, nearest
from emberlet.core.messages import Reply
from emberlet.serving.keys import check_any_key
from emberlet.serving.service import Service

# Other servers' routes, with names that a user may well give to routes of their own. Theirs then win.
_COMMON_PATHS = ("/embed", "/health", "/info", "/predict", "/rerank", "/similarity", "/v1/rerank", "/v2/rerank")


class _App(FastAPI):
    service: Service
    own_routes: list[Route]

    def openapi(self) -> dict[str, Any]:
        """Emberlet's routes, typed for the models loaded now, and any that the user has added to the app."""
        added = get_openapi(title=self.title, version=self.version, description=self.description, routes=self.routes)
        paths, schemas = describe_api(self.own_routes, self.service.manager.servables())
        components = added.get("components", {})
        components["schemas"] = schemas | components.get("schemas", {})
        return added | {"paths": paths | added.get("paths", {}), "components": components}


class _Route(StarletteRoute):
    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        takes = getattr(self.endpoint, "takes", None)
        if match == Match.NONE or (takes and not takes({**scope, **found})):
            return Match.NONE, {}
        gives_way = self.path in _COMMON_PATHS or (self.path, scope["method"]) == ("/", "POST")
        return (Match.NONE, {}) if gives_way and _user_has_route(scope) else (match, found)


def _user_has_route(scope: Scope) -> bool:
    added = (route for route in scope["app"].router.routes if not isinstance(route, _Route))
    return any(route.matches(scope)[0] == Match.FULL for route in added)


class _IgnoreTrailingSlash:
    """A redirect would lose a POST's body in many clients, and its stage behind a gateway."""

    def __init__(self, app: Asgi, routes: list[Route]) -> None:
        self._app = app
        self._prefixes = tuple({route.path.partition("{")[0] for route in routes} - {"/", *_COMMON_PATHS})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.endswith("/") and path.removeprefix(scope.get("root_path", "")).startswith(self._prefixes):
            scope["path"] = path.rstrip("/")
        await self._app(scope, receive, send)


def build_app(service: Service, routes: list[Route]) -> FastAPI:
    @asynccontextmanager
    async def flush_on_shutdown(_: FastAPI) -> AsyncIterator[None]:
        yield  # models load outside the lifespan, which Mangum would run on every invocation
        service.recorder.flush()

    app = _App(
        title="Emberlet", version=__version__, openapi_url=None, redirect_slashes=False, lifespan=flush_on_shutdown
    )
    app.service, app.own_routes = service, routes

    async def openapi(service: Service, exchange: Exchange) -> Reply:
        check_any_key(exchange.request, service.manager)
        service.recorder.count("APIDescriptionTotal")
        document = await asyncio.to_thread(app.openapi)
        return Reply(
            orjson.dumps(document | {"servers": [{"url": exchange.scope.get("root_path") or "/"}]}), "application/json"
        )

    routes = [*routes, Route(("GET", "HEAD"), "/openapi.json", Endpoint(logged("describe the API", openapi), service))]
    for route in routes:
        app.router.routes.append(_Route(route.path, route.endpoint, methods=route.methods, include_in_schema=False))
    routes = [route for route in routes if route.endpoint.takes is None]  # those that a 404 or 405 may suggest
    dialect_reply = getattr(dialect_of(service), "refusal", None)

    async def refuse(request: Request, error: Any) -> Any:
        target = brief(f"{request.method} {request.scope['path']}", 200)
        if error.status_code == 405:
            allowed = _allowed_methods(routes, request.scope.get("endpoint"), (error.headers or {}).get("Allow", ""))
            reply = Reply.of_error(MethodNotAllowed(f"{target} is not served; use {allowed}"))
            reply.headers["allow"] = allowed
        elif error.status_code == 404 and "endpoint" not in request.scope:
            path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
            reply = Reply.of_error(NotFound(f"no route for {target}; {_suggestion(routes, path)}"))
        else:
            return await http_exception_handler(request, error)  # from a route of the user's own
        if dialect_reply:
            headers, reply = reply.headers, dialect_reply(reply.status)
            reply.headers |= headers

        async def answer(service: Service, exchange: Exchange) -> Reply:
            service.log_reply("route", exchange.request, reply, 0)
            return reply

        return Endpoint(answer, service)

    app.add_exception_handler(HTTPException, refuse)
    app.add_middleware(_IgnoreTrailingSlash, routes=routes)
    return app


def _allowed_methods(routes: list[Route], endpoint: object, named_by_starlette: str) -> str:
    """Starlette names the methods of only the first route that has this path."""
    methods = set(named_by_starlette.split(", "))
    same = (route for route in routes if route.endpoint is endpoint)
    paths = {route.path for route in same if methods == set(route.methods) | (methods & {"HEAD"})}
    return ", ".join(sorted(methods.union(*(route.methods for route in routes if route.path in paths))))


def _suggestion(routes: list[Route], path: str) -> str:
    if meant := nearest(path[:100], (route.path for route in routes)):
        return f"did you mean {meant}?"
    return "/openapi.json describes the API"
