"""What the protocols' bodies share."""

import json
from base64 import b64encode
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

from emberlet import codecs
from emberlet.codecs.values import plain
from emberlet.core.errors import InputError, brief, unknown_name

LISTS_PER_BYTE = 4  # the most that a body may ask for; a picture of bytes with a few last axes of 1 still passes


def lists_in(shape: Sequence[int]) -> int:
    """A declared shape costs the caller nothing, but each row of each axis may become a list here."""
    return sum(accumulate(shape[:-1], mul))


def checked_object(document: Any, keys: Collection[str], example_key: str) -> dict[str, Any]:
    if type(document) is not dict:
        raise InputError(f'expected an object, such as {{"{example_key}": [...]}}, but got {brief(document)}')
    for key in document.keys() - keys:
        raise InputError(unknown_name("key", key, keys))
    return document


def dumps(value: Any) -> bytes:
    """As Python writes JSON, with NaN and the infinities as bare words, which the clients expect. Bytes are base64."""
    strict: bytes = codecs.codec(codecs.JSON).encode_long(value)
    if b"null" not in strict:
        return strict
    return json.dumps(plain(value), separators=(",", ":"), default=base64_text).encode()


def base64_text(data: bytes) -> str:
    return b64encode(data).decode()


def map_bytes(value: Any, convert: Callable[[bytes], Any]) -> Any:
    """Converts the bytes at any depth."""
    if type(value) is dict:
        return {key: map_bytes(item, convert) for key, item in value.items()}
    if type(value) is list and not {bytes, list, dict}.isdisjoint(map(type, value)):
        return [map_bytes(item, convert) for item in value]
    return convert(value) if type(value) is bytes else value
