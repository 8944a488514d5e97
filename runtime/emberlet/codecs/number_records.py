"""A large body of records that hold only numbers, read into one matrix with no dict for each."""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from emberlet import codecs
from emberlet.codecs import footprint, numeric
from emberlet.settings import MEBIBYTE, Settings

_VALUE_BYTES = 12  # here, and again as the float32 that most graphs take
_START = re.compile(numeric.BEFORE_LIST + rb"(\[)\s*+\{")
_RECORD_END = re.compile(rb"\}\s*+,")
_LINE_END = re.compile(rb"[\r\n]")


class Fields(NamedTuple):
    """What each record has: a number under each name or, with a `length`, a list under its one name."""

    names: tuple[str, ...]
    length: int = 0


def forms(names: Sequence[str], input_name: str, length: int) -> list[Fields]:
    """Those that a model takes: by its columns' names, if it has any, and by its sole input's, if that has a length."""
    return [Fields(tuple(names))] * bool(names) + [Fields((input_name,), length)] * bool(length)


def read(data: bytes, body_format: str, fields: Fields, settings: Settings) -> tuple[Any, str | None]:
    """The float64 matrix, with NaN for null, and the key of an object whose one member the records are.

    The matrix is None for any other body, valid or not.
    """
    most, width = footprint.count_bytes(data, b"{"), fields.length or len(fields.names)
    if most * width * _VALUE_BYTES > settings.max_queue_mb * MEBIBYTE or settings.max_nesting_levels < 4:
        return None, None
    try:
        one, several = _decoders(fields)
        if body_format == codecs.JSON_LINES:
            key, pieces = None, numeric.pieces_of(data, 0, len(data), _LINE_END)
            blocks = (list(map(one, filter(bytes.strip, piece.splitlines()))) for piece in pieces if piece.strip())
        elif found := numeric.find_list(data, _START):
            key, start, end, _ = found
            blocks = (several(b"[%s]" % piece) for piece in numeric.pieces_of(data, start, end, _RECORD_END))
        else:
            return None, None
        matrix, filled, pack = np.empty((most, width)), 0, struct.Struct(f"{width}d").pack
        for records in blocks:
            rows = list(map(attrgetter("field_0") if fields.length else msgspec.structs.astuple, records))
            try:
                block = np.frombuffer(b"".join(starmap(pack, rows)))
            except struct.error:  # a null
                block = np.array(rows, np.float64)
            matrix[filled : filled + len(rows)] = block.reshape(len(rows), -1)  # fails after a trailing comma
            filled += len(rows)
    except (msgspec.DecodeError, ValueError):
        return None, None
    return matrix[:filled] if filled else None, key


@lru_cache(64)
def _decoders(fields: Fields) -> tuple[Any, Any]:
    """For one record, and for a list of them."""
    keys = {f"field_{number}": name for number, name in enumerate(fields.names)}
    kind: Any = float | None
    if fields.length:
        kind = Annotated[tuple[kind, ...], msgspec.Meta(min_length=fields.length, max_length=fields.length)]
    typed = [(field, kind) for field in keys]
    record: Any = msgspec.defstruct("Record", typed, rename=keys, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record).decode, msgspec.json.Decoder(list[record]).decode
