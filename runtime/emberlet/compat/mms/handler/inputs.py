"""A request as a handler's `data` and headers, and the limits for the `mms` modules that decode one themselves."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Field, Form, parse_fields
from emberlet.codecs.literal import NotALiteral, parse_literal
from emberlet.codecs.media import MediaType, parse_media_type
from emberlet.core.errors import InputError
from emberlet.handlers.base import Call
from emberlet.settings import Settings

_TAKES_QUERY = re.compile(r"(?!.*/predictions/).*/(invocations|invoke|predict)/?")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19
_ALSO_READ_BY_OPENCV = ("JPEG2000", "PPM", "SUN")

# Set on the worker's thread. A thread that the handler starts has the default limits.
limits_in_force: ContextVar[Settings] = ContextVar("mms_limits")


class RequestHeaders(dict[str, Any]):
    """Header names arrive in lower case, and handlers spell them as their clients do."""

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (isinstance(name, str) and super().__contains__(name.lower()))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def fields_of(call: Call, settings: Settings) -> dict[str, Field]:
    """Of a repeated name, the last. Each has the type that it is decoded by."""
    request, body = call.request, call.body
    form = parse_fields(request.query, settings) if request.query and _TAKES_QUERY.fullmatch(request.path) else Form()
    if body.media.name in (codecs.FORM, codecs.MULTIPART):
        parts: Form = codecs.codec(body.media.name).decode(_whole_fields(body), body.media, settings)
        for name, repeated in parts.items():
            form[name] = [part if part.filename is not None else Field(part.data) for part in repeated]
    else:
        # A handler that is given bytes has always had to undo a Content-Encoding itself.
        data = body.data if _is_decoded(request.headers.get("content-type", "")) else request.body
        # Only over HTTP does JSON need its label: standard input and a queue's message have none.
        assumed = codecs.JSON if body.format == codecs.JSON and not request.path else ""
        form["body"] = [Field(data, request.headers.get("content-type") or assumed)]
    return {name: repeated[-1] for name, repeated in form.items()}


def headers_of(call: Call, fields: Mapping[str, Field]) -> RequestHeaders:
    types = {name: {"content-type": field.content_type.partition(";")[0].strip()} for name, field in fields.items()}
    return RequestHeaders(types | call.request.headers)


def value_of(field: Field, settings: Settings, *, decode: bool) -> Any:
    if not (decode and _is_decoded(field.content_type)):
        return bytearray(field.data)
    media = parse_media_type(field.content_type)
    if media.name == codecs.JSON:
        return _parse_json(field.data, media, settings)
    try:
        return field.data.decode()
    except UnicodeDecodeError:
        return codecs.codec(codecs.TEXT).decode(field.data, media, settings)


def by_signature(fields: Mapping[str, Field], signature: Mapping[str, Any], settings: Settings) -> list[Any]:
    """For the 0.4 route: one value for each input, from the field of its name."""
    values = []
    for name in (each["data_name"] for each in signature["inputs"]):
        if not (field := fields.get(name)):
            raise InputError(f"the request has no form field {name!r}")
        is_json = signature.get("input_type") == codecs.JSON
        values.append(_as_list(name, field, settings) if is_json else _as_image(name, field))
    return values


def _whole_fields(body: Body) -> bytes:
    """MMS dropped a form's last name if it had no `=`, as in `curl -d word`."""
    before, _, last = body.data.rpartition(b"&") if body.media.name == codecs.FORM else (b"", b"", b"=")
    return body.data if b"=" in last else before


def _is_decoded(content_type: str) -> bool:
    """As in MMS, a type with capitals stays bytes."""
    return content_type.partition(";")[0].strip() == codecs.JSON or content_type.startswith("text")


def _parse_json(data: bytes, media: MediaType, settings: Settings) -> Any:
    """As the standard library does. The codec refuses 1e999 and half a surrogate pair, and rounds long numbers."""
    from emberlet.codecs.json import as_utf8, check_limits, parse

    data = as_utf8(data, media, settings)
    try:
        value = parse(data, settings)
    except InputError:
        check_limits(data, settings)
        with suppress(ValueError, RecursionError):
            return json.loads(data.decode())
        raise
    if _LONG_NUMBER not in data.translate(_DIGITS_AS_ZEROS):
        return value
    del value
    return json.loads(data)


def json_or_literal(data: bytes, settings: Settings) -> Any:
    """0.4 read a Python literal where its signature said JSON."""
    from emberlet.codecs.json import check_limits

    check_limits(data, settings)
    with suppress(InputError):
        return _parse_json(data, parse_media_type(codecs.JSON), settings)
    try:
        return parse_literal(data.decode(), settings)
    except UnicodeDecodeError:
        raise NotALiteral("the input is not UTF-8") from None


def _as_list(name: str, field: Field, settings: Settings) -> list[Any]:
    value = None
    with suppress(NotALiteral):
        value = json_or_literal(field.data, settings)
    if not isinstance(value, list):
        raise InputError(f"the field {name!r} must hold a list, such as [1, 2]")
    return value


def _as_image(name: str, field: Field) -> bytes:
    if field.filename is not None:
        return field.data
    try:
        return base64.b64decode(b"".join(field.data.replace(b" ", b"+").split()), validate=True)
    except ValueError:
        raise InputError(f"the field {name!r} must be an image file, or one in base64") from None


def limits() -> Settings:
    return limits_in_force.get(None) or Settings()


def check_pixels(file: bytes | bytearray) -> None:
    """By the header alone. A file that Pillow cannot open is left for MXNet to judge."""
    from emberlet.codecs.image import opening

    with suppress(InputError), opening(bytes(file), limits(), _ALSO_READ_BY_OPENCV):
        pass
