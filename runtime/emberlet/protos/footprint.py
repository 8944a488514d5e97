"""The memory that a message would take once parsed. Two bytes on the wire can be an object of hundreds."""

from contextlib import suppress
from typing import Any

from emberlet.codecs.footprint import NUMBER_BYTES, POINTER_BYTES, check_footprint
from emberlet.settings import Settings

_MESSAGE_BYTES = 256
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def check_message(descriptor: Any, data: bytes, settings: Settings) -> None:
    size, position = len(data), 0
    enclosing = [(descriptor, len(data))]  # each open message's type and end
    with suppress(IndexError, KeyError):  # it is malformed, which the parser will say
        while position < len(data):
            while position >= enclosing[-1][1]:
                enclosing.pop()
            key, position = _varint(data, position)
            size += NUMBER_BYTES + POINTER_BYTES
            if key & 7 == _VARINT:
                _, position = _varint(data, position)
            elif key & 7 != _DELIMITED:
                position += _FIXED_BYTES.get(key & 7, 0)  # a group's marks have no value
            else:
                length, position = _varint(data, position)
                field = enclosing[-1][0].fields_by_number.get(key >> 3)
                if field and field.message_type:
                    enclosing.append((field.message_type, position + length))
                    size += _MESSAGE_BYTES
                else:
                    position += length
                    size += min(length, len(data)) * _growth(field)
            check_footprint(size, settings)


def _growth(field: Any) -> int:
    """Of the bytes of a string or a packed list, in which an integer may take one."""
    if field is None or field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return 1
    return 6 if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else 16


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[position] & 127) << shift
        position += 1
        if data[position - 1] < 128:
            return value, position
    raise IndexError
