"""JSON as Angel read it. Its parser handed numbers to Java, which also takes `1.`, `-.5`, `+1` and `007`."""

import re
from collections.abc import Callable
from io import BytesIO
from typing import Any

from emberlet.codecs import json
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError
from emberlet.settings import Settings

# A string is matched only so that what it holds is left alone.
_STRING_OR_NUMBER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?'
    rb"|(?<![\w.+-])(?P<sign>[+-]?)(?=\.?\d)(?P<whole>\d*+)(?P<fraction>\.\d*+)?+(?P<power>[eE][+-]?\d++)?+(?![\w.+-])",
    re.DOTALL,
)


def decode(body: Body, settings: Settings) -> Any:
    try:
        return body.decode()
    except InputError:
        data = json.as_utf8(body.data, body.media, settings)
    try:
        return json.parse(_with_numbers(data, _strict), settings)
    except InputError:
        # With each number at its written length, the error has the caller's own line and column.
        json.parse(_with_numbers(data, lambda number: b"0".ljust(len(number[0]))), settings)
        raise


def _with_numbers(data: bytes, write: Callable[[re.Match[bytes]], bytes]) -> bytes:
    """Unlike `re.sub`, it keeps no list of the pieces."""
    output, done = BytesIO(), 0
    for match in _STRING_OR_NUMBER.finditer(data):
        if match["sign"] is not None:
            output.write(data[done : match.start()] + write(match))
            done = match.end()
    output.write(data[done:])
    return output.getvalue()


def _strict(number: re.Match[bytes]) -> bytes:
    sign, whole, fraction, power = number.groups(b"")
    return sign.lstrip(b"+") + (whole.lstrip(b"0") or b"0") + (b".0" if fraction == b"." else fraction) + power
