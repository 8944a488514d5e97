"""JSON. Requests may hold NaN and Infinity, as Python writes them; replies are strict and send those as null."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import orjson

from emberlet.codecs import footprint
from emberlet.codecs.media import MediaType
from emberlet.codecs.text import decode as decode_text
from emberlet.codecs.values import is_long, plain, simplify
from emberlet.core.errors import InputError, PredictionError, brief
from emberlet.core.text import is_plain_utf8
from emberlet.settings import Settings

_SHORT_BYTES = 4096
# orjson reads a dataclass from its __dict__, which can lack the defaults.
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS


def decode(data: bytes, media: MediaType, settings: Settings) -> Any:
    levels = settings.max_nesting_levels
    is_short = len(data) < _SHORT_BYTES and footprint.surely_fits(data, settings)
    if is_short and not media.parameters and data.count(b"[") + data.count(b"{") <= levels:
        try:  # plain, and within every limit
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return parse(as_utf8(data, media, settings), settings)


def as_utf8(data: bytes, media: MediaType, settings: Settings) -> bytes:
    if is_plain_utf8(data, media.parameters.get("charset")):
        return data
    return decode_text(data, media, settings).encode()


def parse(data: bytes, settings: Settings, line: int = 1, load: Callable[[bytes], Any] | None = None) -> Any:
    """`line` is where `data` starts in the body, and `load` the loader that its lines share."""
    is_small = check_limits(data, settings, shares_floats=True)
    try:
        if load or is_small:
            return (load or _loads)(data)
        with footprint.gc_paused():
            return frugal_loader()(data)
    except json.JSONDecodeError as error:
        if not data.strip():
            raise InputError("the request has no body") from None
        advice = "; send one value a line as application/jsonlines" if error.lineno > 1 and "after" in error.msg else ""
        place = f"line {error.lineno + line - 1}, column {error.colno}"
        raise InputError(f"invalid JSON at {place}: {error.msg}{advice}") from None
    except ValueError as error:
        raise InputError(f"invalid JSON: {error}") from None


def _loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        if b"NaN" not in data and b"Infinity" not in data:
            raise
    orjson.loads(_without_nan(data))  # the rest is held to the same rules
    return json.loads(data.decode())


def frugal_loader() -> Callable[[bytes], Any]:
    """For a large body. orjson first builds a tree of its own, of up to ten times the size, and shares no numbers."""
    import msgspec

    shared_float = lru_cache(footprint.SHARED_FLOATS)(_finite_float)
    decoder = msgspec.json.Decoder(float_hook=shared_float)

    def load(data: bytes) -> Any:
        with suppress(msgspec.DecodeError):
            return decoder.decode(data)
        try:
            msgspec.json.decode(_without_nan(data), type=msgspec.Raw)
        except msgspec.DecodeError as error:
            raise _located(str(error), data) from None
        return json.loads(data.decode(), parse_float=shared_float)

    return load


def _without_nan(data: bytes) -> bytes:
    return data.replace(b"NaN", b"1.0").replace(b"Infinity", b"1.000000")


def _finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{brief(text)} is out of range")
    return number


def _located(message: str, data: bytes) -> json.JSONDecodeError:
    cause, _, place = message.removeprefix("JSON is malformed: ").partition(" (byte ")
    before = data[: int(place[:-1]) - 1 if place else len(data)].decode(errors="replace")
    return json.JSONDecodeError(cause.replace("trailing characters", "content after the document"), before, len(before))


def check_limits(data: bytes, settings: Settings, *, shares_floats: bool = False) -> bool:
    """For JSON that is about to be parsed. True if any parser's result would fit."""
    check_nesting(data, settings.max_nesting_levels)
    if not (is_small := footprint.json_surely_fits(data, settings)):
        from emberlet.codecs.json_scan import check_json

        check_json(data, settings, shares_floats=shares_floats)
    return is_small


def check_nesting(data: bytes, limit: int) -> None:
    if footprint.count_bytes(data, b"[{") > limit:
        from emberlet.codecs.json_scan import json_depth

        if json_depth(data) > limit:
            raise too_deep(limit)


def too_deep(limit: int) -> InputError:
    return InputError(f"the body nests deeper than {limit} levels (--max-nesting-levels)")


def encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _default, _OPTIONS)
    except TypeError:
        simple = plain(value)  # mends keys such as NumPy integers, or names the type at fault
    try:
        return orjson.dumps(simple, _default, _OPTIONS)
    except TypeError as error:
        raise PredictionError(f"the result cannot be sent as JSON: {error}") from None


def encode_long(value: Any) -> bytes:
    """As `encode`, for the answers to very many rows. It takes little more memory than its result."""

    def write(value: Any) -> None:
        if type(value) is dict and any(type(item) is dict or is_long(item) for item in value.values()):
            for number, (key, item) in enumerate(value.items()):
                output.write(b"%s%s:" % (b"," if number else b"{", orjson.dumps(str(key))))
                write(item)
            output.write(b"}")
        elif is_long(value):
            from emberlet.codecs.json_rows import joined_blocks

            for number, block in enumerate(joined_blocks(value, b",", encode)):
                output.writelines((b"," if number else b"[", block))
            output.write(b"]")
        else:
            output.write(encode(value))

    output = BytesIO()
    write(value)
    return output.getvalue()


def _default(value: Any) -> Any:
    if isinstance(value, bytes):
        from base64 import b64encode

        return b64encode(value).decode()
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return value.copy()  # stays float32, whose digits are fewer
    return simplify(value)
