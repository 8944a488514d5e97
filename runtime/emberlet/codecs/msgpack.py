"""MessagePack, shaped as JSON is."""

from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from typing import Any

import msgspec

from emberlet.codecs import footprint
from emberlet.codecs.json import too_deep
from emberlet.codecs.media import MediaType
from emberlet.codecs.msgpack_scan import check_msgpack
from emberlet.codecs.values import blocks_of_lines, is_long, plain
from emberlet.core.errors import InputError
from emberlet.settings import Settings

_ARRAY, _MAP = b"\xdd", b"\xdf"  # each is followed by its length


def decode(data: bytes, media: MediaType, settings: Settings) -> Any:
    is_large = not footprint.surely_fits(data, settings)
    if is_large:
        check_msgpack(data, settings)
    try:
        with footprint.gc_paused() if is_large else nullcontext():
            value = msgspec.msgpack.decode(data)
    except RecursionError:
        raise too_deep(settings.max_nesting_levels) from None
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"invalid MessagePack: {error}") from None
    _check_nesting(value, settings.max_nesting_levels)
    return value


def _check_nesting(value: Any, limit: int) -> None:
    containers: list[Any] = [[value]]
    for _ in range(limit + 1):
        members = [container.values() if type(container) is dict else container for container in containers]
        if {list, dict}.isdisjoint(map(type, chain.from_iterable(members))):
            return
        containers = [item for items in members for item in items if type(item) is list or type(item) is dict]
    raise too_deep(limit)


def encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(plain(value))


def encode_long(value: Any) -> bytes:
    """As `encode`, for the answers to very many rows. It takes little more memory than its result."""

    def write(value: Any) -> None:
        if type(value) is dict:
            output.write(_MAP + len(value).to_bytes(4))
            for key, item in value.items():
                output.write(encode(key))
                write(item)
        elif is_long(value):
            output.write(_ARRAY + len(value).to_bytes(4))
            for block in blocks_of_lines(value):
                output.writelines(map(msgspec.msgpack.encode, plain(block)))
        else:
            output.write(encode(value))

    output = BytesIO()
    write(value)
    return output.getvalue()
