"""Routes, their ASGI endpoints, and their error replies."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple, Protocol, cast

from emberlet.api.exchange import Asgi, Exchange, Receive, Scope, Send
from emberlet.core import registry
from emberlet.core.errors import EmberletError, Unavailable
from emberlet.core.messages import Reply, Request
from emberlet.serving.service import STOPPED, Service

Answer = Callable[[Service, Exchange], Awaitable[Reply]]


class Endpoint:
    """An ASGI app for one route. Whoever matched the path leaves its parameters in the scope."""

    takes: Callable[[Scope], bool] | None = None  # if false for a request, the route does not match it

    def __init__(self, answer: Answer, service: Service) -> None:
        self._answer = answer
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            reply = await self._answer(self._service, exchange)
        except asyncio.CancelledError:  # the drain timed out; raising would have uvicorn send a bare 500
            reply = Reply.of_error(Unavailable(STOPPED))
        await exchange.respond(reply)


class Route(NamedTuple):
    methods: tuple[str, ...]
    path: str
    endpoint: Endpoint
    summary: str | None = None  # for the OpenAPI document; routes that it types for each model have none
    query: tuple[str, ...] = ()


class Dialect(Protocol):
    """A module that gives the server-wide routes, such as / and /ping, an old server's form.

    It may also have `refusal(status) -> Reply`, for a path or method that matches nothing.
    """

    def routes(self, service: Service, usual: list[Route], *, management: bool) -> list[Route]:
        """All the routes of one listener. The first that matches wins."""

    def wrap(self, app: Asgi, service: Service, *, management: bool) -> Asgi:
        """The outermost middleware, outside even the API key check."""


def dialect_of(service: Service) -> Dialect | None:
    row = registry.DIALECTS.get(service.settings.dialect)
    return cast(Dialect, registry.load(row.module)) if row else None


def logged(action: str, answer: Answer) -> Answer:
    """Wraps a route to turn its exceptions into replies and to log it. `Service.predict` does both itself."""

    async def answer_and_log(service: Service, exchange: Exchange) -> Reply:
        started = monotonic()
        try:
            reply = await answer(service, exchange)
        except Exception as error:
            reply = error_reply(error)
        service.log_reply(action, exchange.request, reply, monotonic() - started)
        return reply

    return answer_and_log


def error_reply(error: Exception) -> Reply:
    """Call it while handling `error`. The details of an unexpected one go only to the log."""
    if not isinstance(error, EmberletError):
        error = EmberletError("internal error; the log has the details").with_details(traceback.format_exc())
    return Reply.of_error(error)


def reject(service: Service, action: str, request: Request, error: EmberletError) -> Reply:
    """Logs the error, and returns its reply."""
    reply = Reply.of_error(error)
    service.log_reply(action, request, reply, 0)
    return reply


def shares_listener(service: Service) -> bool:
    """Whether the management API is on, and at the inference address."""
    settings, address = service.settings, service.settings.management_address
    if address is None or address.host.startswith("unix:"):
        return address is not None and address.host == settings.host
    hosts = {host.replace("localhost", "127.0.0.1") for host in (address.host, settings.host)}
    return len(hosts) == 1 and address.port == settings.port != 0
