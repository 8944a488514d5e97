"""The memory that MessagePack would take, found without parsing it."""

import re
from collections import Counter

from emberlet.codecs.footprint import (
    DICT_BYTES,
    EMPTY_BYTES,
    LIST_BYTES,
    MEMBER_BYTES,
    NUMBER_BYTES,
    POINTER_BYTES,
    STRING_BYTES,
    check_footprint,
)
from emberlet.settings import Settings


def _msgpack_short_values() -> bytes:
    """A pattern for a container's header or a short value, other than a one-byte positive integer."""
    payloads = {0xA0 + size: size for size in range(32)} | {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
    payloads |= dict(zip(range(0xCA, 0xD9), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17), strict=True))
    sized = (b"\\x%02x.{%d}" % (tag, size) for tag, size in payloads.items())
    return b"|".join([rb"[\x80-\x9f\xc0-\xc3\xe0-\xff]", *sized])


_FLOAT = rb"\xcb.{8}|\xca.{4}"
_MSGPACK_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xC7: 1, 0xC8: 2, 0xC9: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}


def check_msgpack(data: bytes, settings: Settings) -> None:
    short = _msgpack_short_values()
    tokens = re.compile(b"%s|(%s)" % (_FLOAT, short), re.DOTALL)  # a float gives b"", so that all are counted as one
    run = re.compile(rb"(?:%s|[\0-\x7f]{1,16}+|%s){1,16384}+" % (_FLOAT, short), re.DOTALL)
    size, position = len(data), 0
    while position < len(data):
        if match := run.match(data, position):
            size += _msgpack_size(Counter(tokens.findall(data, position, match.end())), len(data))
            position = match.end()
        elif width := _MSGPACK_LENGTH_BYTES.get(tag := data[position]):
            length = int.from_bytes(data[position + 1 : position + 1 + width])
            size += STRING_BYTES + 2 * MEMBER_BYTES + min(length, len(data))
            position += 1 + width + length + (0xC7 <= tag <= 0xC9)  # an extension also has a type
        else:
            return  # it is cut short, which the parser will say
        check_footprint(size, settings)


def _msgpack_size(tokens: Counter[bytes], most_items: int) -> int:
    size, strings, members = tokens.pop(b"", 0) * NUMBER_BYTES, 0, 0
    for token, count in tokens.items():
        tag = token[0]
        items = tag & 15 if tag < 0xA0 else min(int.from_bytes(token[1:]), most_items)
        if not items and (tag < 0xA0 or 0xDC <= tag <= 0xDF):
            size += count * EMPTY_BYTES
        if tag < 0x90 or tag in (0xDE, 0xDF):
            size += count * (DICT_BYTES + max(0, items - 5) * MEMBER_BYTES)
            members += count * items
        elif tag < 0xA0 or tag in (0xDC, 0xDD):
            size += count * (LIST_BYTES + items * POINTER_BYTES)
        elif tag < 0xC0:
            size += STRING_BYTES + count * len(token)
            strings += count - 1
        elif tag > 0xC3 and tag != 0xCC and tag < 0xFB:
            size += count * (NUMBER_BYTES if tag < 0xD4 or tag >= 0xE0 else 2 * STRING_BYTES)
    return size + max(0, strings - members) * STRING_BYTES  # repeated keys are shared
