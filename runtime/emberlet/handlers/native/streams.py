"""Encodes what a handler yields, one item at a time."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from emberlet import codecs
from emberlet.codecs.events import encode_event
from emberlet.codecs.media import negotiate, parse_media_type
from emberlet.core.errors import PredictionError
from emberlet.handlers.base import Call
from emberlet.handlers.native.results import BINARY

STREAM_FORMATS = (codecs.JSON_LINES, codecs.EVENTS, codecs.JSON)


def encode_stream(call: Call, items: Generator[Any, None, None]) -> tuple[Generator[bytes, None, None], str]:
    """Runs the handler as far as its first item, which shows the reply's type and ends its chance to set headers."""
    first = list(islice(items, 1))
    try:
        chosen = call.headers.pop("content-type", None)
        media_type = str.__str__(chosen) if chosen else _negotiate(call, first)
    except BaseException:
        items.close()
        raise
    reply_format = codecs.format_of(parse_media_type(media_type).name)
    if reply_format == codecs.EVENTS:
        call.headers.setdefault("cache-control", "no-cache")

    def pieces() -> Generator[bytes, None, None]:
        with closing(items):
            yield from _encoded(chain(first, items), reply_format, as_given=bool(chosen))

    return pieces(), "text/plain; charset=utf-8" if media_type == codecs.TEXT else media_type


def _negotiate(call: Call, first: list[Any]) -> str:
    if first and isinstance(first[0], BINARY):
        return codecs.BYTES
    offers = (codecs.TEXT, *STREAM_FORMATS) if first and isinstance(first[0], str) else STREAM_FORMATS
    return negotiate(call.request.headers.get("accept", ""), offers)


def _encoded(items: Iterator[Any], reply_format: str, *, as_given: bool) -> Iterator[bytes]:
    as_json = codecs.codec(codecs.JSON).encode
    is_array = reply_format == codecs.JSON and not as_given
    before = b"["
    for item in items:
        if isinstance(item, BINARY) and (as_given or reply_format == codecs.BYTES):
            yield bytes(item)
        elif reply_format == codecs.EVENTS:
            yield encode_event(item.encode() if isinstance(item, str) else as_json(item))
        elif isinstance(item, str) and (as_given or reply_format == codecs.TEXT):
            yield item.encode()
        elif reply_format == codecs.JSON_LINES:
            yield as_json(item) + b"\n"
        elif is_array:
            yield before + as_json(item)
            before = b","
        else:
            raise PredictionError(f"a {type(item).__name__} cannot be part of a stream of {reply_format}")
    if is_array:
        yield b"[]" if before == b"[" else b"]"
