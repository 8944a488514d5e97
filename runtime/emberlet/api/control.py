"""What the two APIs that load models share: their parameters, their replies, and who may call them."""

import asyncio
import ipaddress
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import orjson

from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import Exchange
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import Forbidden, InputError, RequestTimeout
from emberlet.core.messages import Reply
from emberlet.core.threads import in_background
from emberlet.serving.service import Service

Parameters = dict[str, str]
Action = Callable[[Parameters], Reply]  # may block; the path's parameters are among the others

_LARGEST_BODY = 1 << 16
_JSON_STYLE = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


def control_route(service: Service, method: str, path: str, action: Action, summary: str, *query: str) -> Route:
    async def answer(service: Service, exchange: Exchange) -> Reply:
        refuse_other_sites(exchange.request.headers)
        parameters = await _parameters(exchange, service) | exchange.scope["path_params"]
        return await asyncio.wrap_future(in_background(lambda: action(parameters)))

    return Route((method,), path, Endpoint(logged(summary.lower(), answer), service), summary, query)


def json_reply(value: Any, status: int = 200) -> Reply:
    return Reply(orjson.dumps(value, option=_JSON_STYLE), "application/json", status)


async def read_body(exchange: Exchange, service: Service, most_bytes: int) -> bytes:
    try:
        async with asyncio.timeout(service.settings.timeout_or_default):
            return await exchange.read_small_body(most_bytes)
    except TimeoutError:
        raise RequestTimeout("the body did not come in time") from None


def refuse_other_sites(headers: dict[str, str]) -> None:
    """CSRF protection: any web page can post to a port on its user's machine, but cannot forge these headers."""
    origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
    if site not in ("none", "same-origin") or (origin is not None and not _is_own(origin, headers.get("host"))):
        raise Forbidden("this API does not take requests from other sites' pages")


def _is_own(origin: str, host: str | None) -> bool:
    try:
        parts = urlsplit(origin)
        # Any other name could point at this machine through DNS rebinding.
        name = parts.hostname or ""
        return parts.netloc == host and (name == "localhost" or bool(ipaddress.ip_address(name)))
    except ValueError:
        return False


async def _parameters(exchange: Exchange, service: Service) -> Parameters:
    query = _fields(exchange.request.query)
    body = await read_body(exchange, service, _LARGEST_BODY)
    is_json = parse_media_type(exchange.request.headers.get("content-type", "")).name == "application/json"
    if not body.strip():
        return query
    if not is_json and not body.lstrip().startswith(b"{"):
        return query | _fields(body)
    return query | {key: _as_text(value) for key, value in _lenient_object(body).items() if value is not None}


def _fields(text: bytes) -> Parameters:
    """If a name is repeated, the first value wins."""
    return dict(reversed(parse_qsl(text.decode("latin-1"))))


def _as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)  # some clients write 2 as 2.0


def _lenient_object(body: bytes) -> dict[Any, Any]:
    """Some clients send single quotes too."""
    for text in (body, body.replace(b"'", b'"')):
        try:
            if isinstance(value := orjson.loads(text), dict):
                return value
        except ValueError:
            continue
    raise InputError("the body must be a JSON object")
