"""Plugins: plain classes that add or replace a route. docs/migration/mms-plugins.md has the interface."""

import asyncio
import inspect
from functools import partial
from traceback import format_exc
from typing import Any
from urllib.parse import parse_qs

from emberlet import codecs
from emberlet.api.control import json_reply, read_body, refuse_other_sites
from emberlet.api.endpoints import Endpoint, Route, logged, shares_listener
from emberlet.api.exchange import Exchange
from emberlet.compat.mms.failures import refusal
from emberlet.compat.mms.plugins.context import Context, Request, Response
from emberlet.compat.mms.plugins.finding import METHODS, Plugin, find_plugins
from emberlet.compat.mms.routes import METHODS as ALL_METHODS
from emberlet.core.errors import DeadlineExceeded, EmberletError, InputError
from emberlet.core.messages import Reply
from emberlet.core.threads import in_background
from emberlet.handlers.base import safe_headers
from emberlet.serving.service import Service


def routes(service: Service, *, management: bool) -> list[Route]:
    """Each plugin has its path and all below it, for every method. The longest path is first."""
    apis = ["management"] if management else ["inference", *(["management"] if shares_listener(service) else [])]
    plugins = find_plugins(service.settings.compat.get("mms_properties", {}).get("plugins_path", ""))
    return [
        Route(ALL_METHODS, path, Endpoint(logged(f"plugin {plugin.path}", partial(_answer, plugin)), service))
        for plugin in sorted(plugins, key=lambda plugin: -len(plugin.path))
        if plugin.api in apis
        for path in (plugin.path, plugin.path + "/{rest:path}")
    ]


async def _answer(plugin: Plugin, service: Service, exchange: Exchange) -> Reply:
    scope, headers = exchange.scope, exchange.request.headers
    if plugin.api == "management":
        refuse_other_sites(headers)
    name = "get" if scope["method"] == "HEAD" else scope["method"].lower()
    if not (method := name in METHODS and getattr(plugin.instance, name, None)):
        return refusal(405)
    body = await read_body(exchange, service, service.settings.max_request_bytes)
    query = parse_qs(exchange.request.query.decode("latin-1"), keep_blank_values=True)
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    request = Request(scope["method"], path, query, headers, body, service.settings)
    seconds = service.settings.timeout_or_default
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(in_background(partial(_call, method, request, Context(service))))
    except TimeoutError:
        raise DeadlineExceeded(f"the plugin did not answer within {seconds:g} s") from None


def _call(method: Any, request: Request, context: Context) -> Reply:
    try:
        result = method(request, context)
        return _reply(asyncio.run(result) if inspect.iscoroutine(result) else result, context.response)
    except InputError:
        raise
    except BaseException as error:  # a plugin's sys.exit() must not end the server
        failure = EmberletError(f"the plugin raised {type(error).__name__}; the log has the details")
        raise failure.with_details(format_exc()) from None


def _reply(result: Any, response: Response) -> Reply:
    if not (isinstance(response.status, int) and 200 <= response.status <= 599):
        raise ValueError(f"a response's status must be a whole number from 200 to 599, not {response.status!r}")
    if result is None:
        reply = Reply()
    elif isinstance(result, str):
        reply = Reply(result.encode(), f"{codecs.TEXT}; charset=utf-8")
    elif isinstance(result, bytes | bytearray):
        reply = Reply(bytes(result), codecs.BYTES)
    else:
        reply = json_reply(result)
    headers = {name.lower(): value for name, value in response.headers.items()}
    reply.status, reply.content_type = int(response.status), headers.pop("content-type", reply.content_type)
    reply.headers = safe_headers(headers, reply.content_type)
    return reply
