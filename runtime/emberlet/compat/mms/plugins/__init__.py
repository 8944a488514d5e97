"""Plugins: plain classes that add or replace a route. docs/migration/mms-plugins.md has the interface."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from traceback import format_exc
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from emberlet import codecs
from emberlet.api.control import json_reply, read_body, refuse_other_sites
from emberlet.api.endpoints import Endpoint, Route, logged, shares_listener
from emberlet.api.exchange import Exchange
from emberlet.compat.mms.failures import refusal
from emberlet.compat.mms.plugins.context import Context, Request, Response
from emberlet.compat.mms.routes import METHODS as ALL_METHODS
from emberlet.core.errors import DeadlineExceeded, EmberletError, InputError, UsageError, brief
from emberlet.core.logs import log
from emberlet.core.messages import Reply
from emberlet.core.threads import in_background
from emberlet.handlers.base import safe_headers
from emberlet.handlers.importing import run_file
from emberlet.serving.service import Service

GROUP = "emberlet.plugins"
METHODS = ("get", "post", "put", "delete", "patch")

_SHIPPED = {"ping": "ping", "execution-parameters": "execution_parameters"}
_APIS = ("inference", "management")


class Plugin(NamedTuple):
    origin: str
    api: str
    path: str
    instance: Any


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
    request = Request(scope["method"], path, query, headers, body, service.settings.max_nesting_levels)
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


@cache  # both listeners ask
def find_plugins(plugins_path: str) -> list[Plugin]:
    """A plugin that cannot be used stops the start: its route would otherwise be missing, or be the built-in one."""
    plugins: dict[tuple[str, str], Plugin] = {}
    for origin, load in _sources(plugins_path):
        try:
            found = [_checked(f"{each.__name__} in {origin}", each()) for each in _classes(origin, load())]
        except UsageError:
            raise
        except Exception as error:
            failure = UsageError(f"the plugin {origin} failed to load: {type(error).__name__}: {error}")
            raise failure.with_details(format_exc()) from None
        for plugin in found:
            if (other := plugins.setdefault((plugin.api, plugin.path), plugin)) is not plugin:
                raise UsageError(f"two plugins serve {plugin.path}: {other.origin}, and {plugin.origin}")
    return list(plugins.values())


def _sources(plugins_path: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    for point in entry_points(group=GROUP):
        yield point.value, point.load
    for item in filter(None, map(str.strip, plugins_path.split(","))):
        place = Path(item).expanduser()
        if item in _SHIPPED:
            yield item, partial(import_module, f"{__package__}.{_SHIPPED[item]}")
        elif not place.exists():
            log.warning("plugins_path names %s, which does not exist", item)
        else:
            for file in sorted(place.iterdir()) if place.is_dir() else [place]:
                if file.suffix == ".py" and not file.name.startswith(("_", ".")):
                    yield str(file), partial(_import_file, file)
                elif file.suffix == ".jar":
                    log.warning(
                        "%s is a Java plugin, so its routes are not served: write it in Python "
                        "(docs/migration/mms-plugins.md). "
                        "For Multi Model Server's own two, set plugins_path=ping,execution-parameters",
                        file,
                    )
                elif file == place:
                    raise UsageError(f"plugins_path takes folders, .py files, ping and execution-parameters: {item}")


def _import_file(file: Path) -> ModuleType:
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for its helpers, and last, so that it hides no module of the server's or a model's
    return run_file(file, f"emberlet_plugin_{file.stem}")


def _classes(origin: str, loaded: Any) -> list[type]:
    if isinstance(loaded, type):
        return [loaded]
    own = (each for each in vars(loaded).values() if isinstance(each, type) and each.__module__ == loaded.__name__)
    if not (classes := [each for each in dict.fromkeys(own) if hasattr(each, "path")]):
        raise UsageError(f"the plugin {origin} has no class with a `path`; begin a helper file's name with _")
    return classes


def _checked(origin: str, instance: Any) -> Plugin:
    path, api = getattr(instance, "path", None), getattr(instance, "api", "inference")
    if not (isinstance(path, str) and re.fullmatch(r"(/[\w.~-]+)+", path)):
        raise UsageError(f"the plugin {origin} needs a path such as '/version', not {brief(path)}")
    if api not in _APIS:
        raise UsageError(f"the plugin {origin} needs an api of 'inference' or 'management', not {brief(api)}")
    if not any(callable(getattr(instance, method, None)) for method in METHODS):
        raise UsageError(f"the plugin {origin} has none of the methods {', '.join(METHODS)}")
    return Plugin(origin, api, path, instance)
