"""JSON Lines: one value a line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

import orjson

from emberlet.codecs import footprint, json, json_scan
from emberlet.codecs.media import MediaType
from emberlet.codecs.values import blocks_of_lines
from emberlet.core.errors import InputError
from emberlet.settings import Settings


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
    for block in re.finditer(rb"(?s).{1,65536}[^\r\n]*+(?:\r\n?|\n)?", data):
        yield from block[0].splitlines()


def encode(value: Any) -> bytes:
    output = BytesIO()
    for block in blocks_of_lines(value):
        output.writelines(json.encode(item) + b"\n" for item in block)
    return output.getvalue()
