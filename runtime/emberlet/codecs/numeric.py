"""A large body that holds only rows of numbers, read into one array. As lists it would take ten times the memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from emberlet.codecs.footprint import check_footprint
from emberlet.settings import Settings

BEFORE_LIST = rb'[ \t\r\n]*+(?:\{[ \t\r\n]*+"([^"\\\0-\x1f\x80-\xff]*+)"[ \t\r\n]*+:[ \t\r\n]*+)?'

_FEED_BYTES = 4  # of a value again, as the float32 that most graphs take
_PIECE_BYTES = 1 << 16
_LONGEST_PIECE = 1 << 22  # an image as one row may be long, but a parser's own memory grows with the piece
_LARGEST_EXACT_FLOAT = 2**53
_NUMERIC = b"0123456789+-.eE[], \t\r\n"
_START = re.compile(BEFORE_LIST + rb"((?:\[\s*+){1,8})[-\d]")
# A MessagePack array of arrays: its header, and its first row's.
_PACKED_START = re.compile(rb"(?s)(\xdc..|\xdd....)([\x91-\x9f]|\xdc..)")
_PACKED_NUMBER = rb"(?:[\0-\x7f\xe0-\xff]|[\xcb\xcf\xd3].{8}|[\xca\xce\xd2].{4}|[\xcc\xd0].|[\xcd\xd1]..)"


def read_json(data: bytes, settings: Settings) -> Any:
    """The array, or an object whose one member it is. None for any other JSON, valid or not."""
    if not (found := find_list(data, _START)):
        return None
    key, start, end, depth = found
    row_end = re.compile(rb"\]\s*+" * (depth - 1) + b",")
    pieces = (_parse(b"[%s]" % piece, orjson.loads) for piece in pieces_of(data, start, end, row_end))
    array = _stack(pieces, data.count(b",") + 1, settings)
    return array if array is None or key is None else {key: array}


def find_list(data: bytes, beginning: re.Pattern[bytes]) -> tuple[str | None, int, int, int] | None:
    """Its key, if it is an object's one member; where its items start and end; and how many lists open there."""
    if not (match := beginning.match(data)):
        return None
    key, end = None if match[1] is None else match[1].decode(), data.rfind(b"]")
    if data[end + 1 :].strip(b" \t\r\n") != (b"" if key is None else b"}"):
        return None
    return key, match.start(2) + 1, end, match[2].count(b"[")


def read_json_lines(data: bytes, settings: Settings) -> np.ndarray | None:
    def load_lines(piece: bytes) -> list[Any]:
        return list(map(orjson.loads, filter(bytes.strip, piece.splitlines())))

    pieces = (_parse(piece, load_lines) for piece in pieces_of(data, 0, len(data), re.compile(b"\n")) if piece.strip())
    return _stack(pieces, data.count(b",") + data.count(b"\n") + 1, settings)


def read_msgpack(data: bytes, settings: Settings) -> np.ndarray | None:
    if not (match := _PACKED_START.match(data)):
        return None
    from msgspec.msgpack import decode

    count, width = int.from_bytes(match[1][1:]), int.from_bytes(match[2][1:]) or match[2][0] & 15
    row = rb"%s%s{%d}+" % (re.escape(match[2]), _PACKED_NUMBER, width)

    def pieces() -> Iterator[Any]:
        position, step = match.start(2), max(1, _PIECE_BYTES // 4 // width)
        for start in range(0, count, step):
            size = min(step, count - start)
            rows = re.compile(rb"(?s)(?:%s){%d}+" % (row, size)).match(data, position)
            yield rows and decode(b"\xdd" + size.to_bytes(4) + rows[0])
            position = rows.end() if rows else position
        if position < len(data):
            yield None

    return _stack(pieces(), count * width, settings) if count * width <= len(data) else None


def pieces_of(data: bytes, start: int, end: int, row_end: re.Pattern[bytes]) -> Iterator[bytes]:
    while cut := row_end.search(data, start + _PIECE_BYTES, end):
        yield data[start : cut.end() - 1]
        start = cut.end()
    yield data[start:end]


def _parse(piece: bytes, load: Callable[[bytes], Any]) -> Any:
    is_sparse = piece.count(b"[") * 3 <= len(piece) + 8  # or it is mostly brackets
    if len(piece) <= _LONGEST_PIECE and is_sparse and not piece.translate(None, _NUMERIC):
        with suppress(ValueError):
            return load(piece)
    return None


def _stack(pieces: Iterable[Any], most_values: int, settings: Settings) -> np.ndarray | None:
    """Each piece is a list of rows, or None if the body is of another kind after all."""
    values, filled, row_shape = np.empty(most_values, np.uint8), 0, None  # pages count only once they are written
    for rows in pieces:
        try:
            array = np.array(rows or ())
        except ValueError:  # ragged
            return None
        fits = row_shape in (None, array.shape[1:]) and 0 < array.size <= most_values - filled
        if not fits or array.ndim >= settings.max_nesting_levels or array.dtype.kind not in "if":
            return None
        low, high = np.fmin.reduce(array, None), np.fmax.reduce(array, None)
        if low <= -_LARGEST_EXACT_FLOAT or high >= _LARGEST_EXACT_FLOAT:
            return None
        if not (array.dtype.kind == "i" and low >= 0 and high < 256) and values.dtype not in (array.dtype, np.float64):
            narrow, values = values, np.empty(most_values, array.dtype)
            check_footprint(filled * (values.itemsize + _FEED_BYTES), settings)
            values[:filled] = narrow[:filled]
            del narrow
        check_footprint((filled + array.size) * (values.itemsize + _FEED_BYTES), settings)
        values[filled : filled + array.size] = array.ravel()
        filled, row_shape = filled + array.size, array.shape[1:]
    return None if row_shape is None else values[:filled].reshape(-1, *row_shape)
