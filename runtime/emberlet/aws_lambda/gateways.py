"""HTTP events, which Mangum carries to the same ASGI app that a server has."""

from typing import Any

from mangum import Mangum
from mangum.handlers import HTTPGateway

from emberlet import codecs
from emberlet.api.endpoints import reject
from emberlet.api.exchange import OPTIONS_KEY, REQUEST_ID_KEY, Receive, Scope, Send, error_body
from emberlet.api.router import asgi_app
from emberlet.aws_lambda.events import Gateway, is_unsigned_url
from emberlet.aws_lambda.invocation import TEXT_TYPES, Invocation, InvocationOptions
from emberlet.core.errors import EmberletError, Forbidden, InputError
from emberlet.core.messages import Request, new_request_id
from emberlet.serving.service import Service


class _HttpGateway(HTTPGateway):
    """Mangum's own builds the scope again for the reply."""

    _scope: Scope | None = None

    @property
    def scope(self) -> Scope:
        self._scope = self._scope or super().scope
        return self._scope


class Gateways:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._router = asgi_app(service)
        self._mangum = Mangum(self._app, lifespan="off", custom_handlers=[_HttpGateway], text_mime_types=TEXT_TYPES)
        self._scope_extras: dict[str, Any] = {}  # for the current event: Lambda sends one at a time
        self._reached_app = False

    def answer(self, event: dict[str, Any], context: Any, gateway: Gateway, invocation: Invocation) -> dict[str, Any]:
        if self._service.settings.iam_only and is_unsigned_url(event):
            return self._refuse(event, gateway, Forbidden("sign the request with AWS credentials"), invocation)
        self._reached_app = False
        try:
            self._scope_extras = {
                "root_path": _path_prefix(event, gateway),
                OPTIONS_KEY: InvocationOptions(invocation, gateway),
                REQUEST_ID_KEY: invocation.id,
            }
            return self._mangum(_with_defaults(event, gateway), context)
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            if self._reached_app:
                raise
            # A caller can cause this, with a Host such as `a:b`.
            unreadable = InputError(f"the HTTP event cannot be read: {str(error)[:200]}")
            return self._refuse(event, gateway, unreadable, invocation)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._reached_app = True
        scope.update(self._scope_extras)
        await self._router(scope, receive, send)

    def _refuse(
        self, event: dict[str, Any], gateway: Gateway, error: EmberletError, invocation: Invocation
    ) -> dict[str, Any]:
        """An exception would make the gateway answer 502."""
        request_id = invocation.id or new_request_id()
        reply = reject(self._service, "read the event", Request(b"", {}, id=request_id), error)
        headers = {"content-type": codecs.JSON, "x-request-id": request_id}
        answer = {"statusCode": reply.status, "body": error_body(reply).decode(), "isBase64Encoded": False}
        if gateway == "alb" and event.get("multiValueHeaders") is not None:
            return answer | {"multiValueHeaders": {name: [value] for name, value in headers.items()}}
        return answer | {"headers": headers}


def _path_prefix(event: dict[str, Any], gateway: Gateway) -> str:
    """What the gateway has left before the route: an HTTP API's named stage, or a REST API's custom base path."""
    context = event["requestContext"]
    path: str = context["http"]["path"] if "http" in context else event["path"] or "/"
    if gateway == "rest":
        route = str(event["resource"])
        for name, value in (event.get("pathParameters") or {}).items():
            route = route.replace(f"{{{name}+}}", value).replace(f"{{{name}}}", value)
        path, suffix = path.rstrip("/"), route.rstrip("/")
        return path.removesuffix(suffix) if route != "/" and path.endswith(suffix) else ""
    stage = context.get("stage") if gateway == "http" else None
    return f"/{stage}" if stage and f"{path}/".startswith(f"/{stage}/") else ""


def _with_defaults(event: dict[str, Any], gateway: Gateway) -> dict[str, Any]:
    """Consoles and hand-written events leave out parts that Mangum requires."""
    event = event | {"headers": event.get("headers") or {}}
    if event.get("version") == "2.0":
        context = event["requestContext"]
        event["requestContext"] = context | {"http": {"sourceIp": ""} | context["http"]}
    elif gateway == "alb" and event.get("multiValueHeaders") is None:
        event.pop("multiValueHeaders", None)
    return event
