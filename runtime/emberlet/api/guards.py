"""The middleware before every route, the user's own included: CORS, then the API key."""

from emberlet.api.endpoints import Endpoint, reject
from emberlet.api.exchange import Asgi, Exchange, Receive, Scope, Send
from emberlet.core import registry
from emberlet.core.errors import Unauthorized
from emberlet.serving.keys import has_key
from emberlet.serving.service import Service

# Health checks and the static page need no key. Other methods on these paths may be other routes, which do.
_READING = ("GET", "HEAD")
_OPEN_ROUTES = {"/ping": (*_READING, "POST"), "/v2/health/live": _READING, "/v2/health/ready": _READING, "": _READING}


def guarded(app: Asgi, service: Service, *, cors: bool = True) -> Asgi:
    settings = service.settings
    if settings.api_keys:
        app = _KeyCheck(app, service)
    if cors and settings.cors_allowed_origins:
        from starlette.middleware.cors import CORSMiddleware

        app = CORSMiddleware(
            app,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_allowed_origins],
            allow_methods=settings.cors_allowed_methods or ("GET", "POST"),
            allow_headers=settings.cors_allowed_headers or ("*",),
            expose_headers=("x-request-id", "x-model-version", "retry-after", "x-token-count", "x-truncated-count"),
        )
    return app


class _KeyCheck:
    def __init__(self, app: Asgi, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or has_key(scope["headers"], self._service.settings.api_keys):
            await self._app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close", "code": 1008})
        elif _is_open(scope):
            await self._app(scope, receive, send)
        elif scope["method"] in _READING and _path(scope) == "/health":  # never the user's own route of that name
            await Endpoint(registry.load("protocols.tei.routes:health"), self._service)(scope, receive, send)
        else:
            exchange = Exchange(scope, receive, send)
            error = Unauthorized("send a valid API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`")
            reply = reject(self._service, "check the key", exchange.request, error)
            reply.headers["www-authenticate"] = "Bearer"
            await exchange.respond(reply)


def _is_open(scope: Scope) -> bool:
    return scope["method"] in _OPEN_ROUTES.get(_path(scope), ())


def _path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "")).rstrip("/")
