"""Values in and out of a handler style that reads and writes only bytes, such as a SageMaker script."""

import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import PredictionError, brief
from emberlet.handlers.base import Call, Handler, Pieces, send_stream


class EncodedHandler:
    """A `ValueHandler` around any handler."""

    def __init__(self, handler: Handler, encode: Callable[[Any], tuple[bytes, str]]) -> None:
        self._handler = handler
        self._encode = encode

    def preprocess_value(self, call: Call, value: Any) -> Any:
        set_body(call, *self._encode(value))
        return self._handler.preprocess(call)

    def postprocess_value(self, call: Call) -> Any:
        return decode_reply(call, *self._handler.postprocess(call))


def set_body(call: Call, data: bytes, media_type: str) -> None:
    request = call.request = copy(call.request)
    request.body, request.headers = data, request.headers | {"content-type": media_type}
    call.body = Body(data, media_type, call.settings)


def decode_reply(call: Call, body: bytes | Pieces, content_type: str) -> Any:
    import msgspec

    data = body if isinstance(body, bytes) else send_stream(call, body)
    if call.status >= 400:
        error = PredictionError(f"the handler answered {call.status}: {data[:1000].decode(errors='replace')}")
        error.status = call.status
        raise error
    reply_format = codecs.format_of(parse_media_type(content_type).name)
    try:
        if reply_format == codecs.MSGPACK:
            return msgspec.msgpack.decode(data)
        if reply_format == codecs.JSON:
            return json.loads(data)
    except (ValueError, msgspec.DecodeError):
        raise PredictionError(f"the handler's reply is not valid {reply_format}: {brief(data)}") from None
    if not reply_format and data.startswith((b"{", b"[")):  # some handlers give JSON with no type
        with suppress(ValueError):
            return json.loads(data)
    return text_if_utf8(data) if reply_format.startswith("text/") or not reply_format else data


def text_if_utf8(data: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data
