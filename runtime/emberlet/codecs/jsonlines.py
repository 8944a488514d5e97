"""JSON Lines: one value a line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain
from typing import Any

import orjson

from emberlet.codecs import footprint, json, json_scan
from emberlet.codecs.json_rows import joined_blocks
from emberlet.codecs.media import MediaType
from emberlet.core.errors import InputError
from emberlet.settings import Settings

_BLOCK = re.compile(rb"(?s).{1,65536}[^\r\n]*+(?:\r\n?|\n)?")


def decode(data: bytes, media: MediaType, settings: Settings) -> list[Any]:
    data = json.as_utf8(data, media, settings)
    load = None
    if footprint.json_surely_fits(data, settings):
        with suppress(orjson.JSONDecodeError):  # it is placed below, or is only NaN
            if values := list(map(orjson.loads, filter(bytes.strip, _lines(data)))):
                json.check_nesting(data, settings.max_nesting_levels)
                return values
    else:
        json_scan.check_json(data, settings, shares_floats=True, lines=max(data.count(b"\n"), data.count(b"\r")))
        load = json.frugal_loader()
    values = [json.parse(line, settings, number, load) for number, line in enumerate(_lines(data), 1) if line.strip()]
    if not values:
        raise InputError("the request has no body")
    return values


def _lines(data: bytes) -> Iterator[bytes]:
    return chain.from_iterable(block[0].splitlines() for block in _BLOCK.finditer(data))


def encode(value: Any) -> bytes:
    output = BytesIO()
    for block in joined_blocks(value, b"\n", json.encode):
        output.writelines((block, b"\n"))
    return output.getvalue()
