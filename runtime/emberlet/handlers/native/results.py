"""Encodes whatever a handler returned."""

from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.media import negotiate, parse_media_type
from emberlet.codecs.values import is_from, lines_of
from emberlet.core.errors import PredictionError
from emberlet.handlers.base import Call

DATA_FORMATS = (codecs.JSON, codecs.JSON_LINES, codecs.CSV, codecs.MSGPACK)
IMAGE_FORMATS = ("image/png", "image/jpeg", "image/webp")

BINARY = bytes | bytearray | memoryview


def encode_result(call: Call, result: Any) -> tuple[bytes, str]:
    data, media_type = _encode_as_asked(call, result)
    return call.body.line_for_line(data, media_type), media_type


def _encode_as_asked(call: Call, result: Any) -> tuple[bytes, str]:
    if chosen := call.headers.pop("content-type", None):
        return _encode(result, parse_media_type(chosen).name, as_given=True), str.__str__(chosen)
    if isinstance(result, BINARY):
        return bytes(result), codecs.BYTES  # only the handler could know of a better type
    media_type = negotiate(call.request.headers.get("accept", ""), _offers(call, result))
    if call.body.part and codecs.format_of(media_type) in (codecs.CSV, codecs.JSON_LINES):
        result = call.body.part.by_record(lines_of(result))
    return _encode(result, media_type), "text/plain; charset=utf-8" if media_type == codecs.TEXT else media_type


def _offers(call: Call, result: Any) -> tuple[str, ...]:
    offers = (call.body.reply_type(), *DATA_FORMATS)
    if isinstance(result, str):
        return (*offers, codecs.TEXT)
    if isinstance(result, np.ndarray | list):
        return (*offers, codecs.NPY)
    return (*IMAGE_FORMATS, codecs.JSON) if type(result) is not dict and is_from(result, "PIL") else offers


def _encode(result: Any, media_type: str, *, as_given: bool = False) -> bytes:
    reply_format = codecs.format_of(media_type)
    if isinstance(result, BINARY):
        return bytes(result)
    if isinstance(result, str) and (as_given or reply_format == codecs.TEXT):
        return result.encode()
    if reply_format in IMAGE_FORMATS and is_from(result, "PIL"):
        from emberlet.codecs.image import encode_image

        return encode_image(result, reply_format)
    if reply_format not in (*DATA_FORMATS, codecs.NPY):
        raise PredictionError(f"a {type(result).__name__} cannot be sent as {media_type}: return bytes or a string")
    encoded: bytes = codecs.codec(reply_format).encode(result)
    return encoded
