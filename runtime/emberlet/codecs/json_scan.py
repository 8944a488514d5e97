"""The depth of JSON, and the memory that it would take, found without parsing it."""

import re
from collections.abc import Iterator

import numpy as np

from emberlet.codecs.footprint import (
    DICT_BYTES,
    EMPTY_BYTES,
    LIST_BYTES,
    MEMBER_BYTES,
    NUMBER_BYTES,
    POINTER_BYTES,
    SHARED_FLOATS,
    STRING_BYTES,
    check_footprint,
)
from emberlet.settings import Settings

_BLOCK_BYTES = 1 << 18  # read at a time, so that the scan is small itself and lets other threads run

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_NUMERIC = np.zeros(256, bool)
_IS_NUMERIC[list(b"0123456789+-.eE")] = True
_NUMBERS_ONLY = bytes(byte if _IS_NUMERIC[byte] else 32 for byte in range(256))


def json_depth(data: bytes) -> int:
    depth = deepest = 0
    for _, outside in _json_blocks(data, drop=_NOT_STRUCTURE):
        depths = _STEPS[outside].cumsum(dtype=np.int32)
        deepest = max(deepest, depth + int(depths.max(initial=0)))
        depth += int(depths[-1]) if len(depths) else 0
    return deepest


def check_json(data: bytes, settings: Settings, *, shares_floats: bool, lines: int = 0) -> None:
    """`shares_floats` is for a parser that keeps the last SHARED_FLOATS, and uses them again."""
    size, float_bytes = len(data) + lines * POINTER_BYTES, 0
    seen: set[bytes] | None = set() if shares_floats else None  # the floats, while they are few enough to be shared
    for block, outside in _json_blocks(data):
        counts = np.bincount(outside, minlength=256).tolist()
        commas, lists, dicts, members, quotes = (counts[byte] for byte in b',[{:"')
        keys = set(re.findall(rb'"([^"]*+)"\s*+:', block)) if members else ()  # a parser keeps each once
        size += len(block) - len(outside) + (quotes - members) * STRING_BYTES
        size += len(keys) * (STRING_BYTES + 2 * MEMBER_BYTES)
        size += lists * (LIST_BYTES + POINTER_BYTES) + (commas - members + dicts) * POINTER_BYTES
        size += (block.count(b"[]") + block.count(b"{}")) * EMPTY_BYTES if lists + dicts else 0
        size += dicts * DICT_BYTES + max(0, members - 5 * dicts) * MEMBER_BYTES
        integers, short_floats, floats = _count_numbers(outside)
        size += (integers + short_floats * (not shares_floats)) * NUMBER_BYTES
        float_bytes += floats * NUMBER_BYTES
        if seen is not None and floats:
            seen.update(number for number in set(outside.tobytes().translate(_NUMBERS_ONLY).split()) if b"." in number)
            seen = seen if len(seen) < SHARED_FLOATS else None
        check_footprint(size + float_bytes * (seen is None), settings)


def _json_blocks(data: bytes, drop: bytes = b"") -> Iterator[tuple[bytes, np.ndarray]]:
    """Each block, and those of its bytes that are outside strings. A string leaves one quote there."""
    in_string = escaped = False
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        if escaped or b"\\" in block:
            block = (b"\\" * escaped + block).replace(b"\\\\", b"__").replace(b'\\"', b"__")
            escaped = block.endswith(b"\\")
        outside = np.frombuffer(block.translate(None, drop), np.uint8)
        if len(outside) and (in_string or b'"' in block):
            inside: np.ndarray = np.logical_xor.accumulate(outside == ord('"')) ^ in_string
            outside, in_string = outside[~inside], bool(inside[-1])
        yield block, outside


def _count_numbers(outside: np.ndarray) -> tuple[int, int, int]:
    """Integers but those to 256, which Python has already; floats of up to four characters, which are few; the rest."""
    edges = np.flatnonzero(np.diff(_IS_NUMERIC[outside], prepend=False, append=False))
    starts, lengths = edges[::2], edges[1::2] - edges[::2]
    starts, lengths = starts[lengths > 1], lengths[lengths > 1]
    first, second, last = (outside[at].astype(np.int32) - ord("0") for at in (starts, starts + 1, starts + lengths - 1))
    is_float = np.logical_or.reduceat(outside == ord("."), starts) if len(starts) else lengths < 0
    is_small = (first >= 0) & ((lengths == 2) | ((lengths == 3) & (first * 100 + second * 10 + last <= 256)))
    kinds = ~is_float & ~is_small, is_float & (lengths <= 4), is_float & (lengths > 4)
    integers, short_floats, floats = (int(kind.sum()) for kind in kinds)
    return integers, short_floats, floats
