"""The memory that a body would take as Python objects, found without building them."""

import gc
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from emberlet.errors import RequestTooLarge
from emberlet.settings import MEBIBYTE, Settings

# CPython's sizes. A dict has room for five members; any other value also takes a pointer in its container.
POINTER_BYTES, NUMBER_BYTES, STRING_BYTES, LIST_BYTES, DICT_BYTES, MEMBER_BYTES = 8, 32, 56, 64, 192, 40

SHARED_FLOATS = 1 << 15

_EMPTY_BYTES = 32  # more for an empty list or dict: its readers' own lists of them would outgrow the estimate
_WORST_GROWTH = 240  # a byte of MessagePack can be a dict
_BLOCK_BYTES = 1 << 18  # read at a time, so that the scan is small itself and lets other threads run

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_NUMERIC = np.zeros(256, bool)
_IS_NUMERIC[list(b"0123456789+-.eE")] = True
_NUMBERS_ONLY = bytes(byte if _IS_NUMERIC[byte] else 32 for byte in range(256))


def surely_fits(data: bytes, settings: Settings) -> bool:
    return len(data) * _WORST_GROWTH <= settings.max_queue_mb * MEBIBYTE


def check_footprint(size: float, settings: Settings) -> None:
    if size > settings.max_queue_mb * MEBIBYTE:
        limit = f"{settings.max_queue_mb:g} MiB (--max-queue-mb)"
        raise RequestTooLarge(f"once read, the body would take more than {limit}; send it in smaller parts")


@contextmanager
def gc_paused() -> Iterator[None]:
    """A parser that builds millions of lists would spend most of its time in collections, and hold the GIL."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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
        size += (block.count(b"[]") + block.count(b"{}")) * _EMPTY_BYTES if lists + dicts else 0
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


def _msgpack_short_values() -> bytes:
    """A pattern for a container's header or a short value, other than a one-byte positive integer."""
    payloads = {0xA0 + size: size for size in range(32)} | {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
    payloads |= dict(zip(range(0xCA, 0xD9), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17), strict=True))
    sized = (b"\\x%02x.{%d}" % (tag, size) for tag, size in reversed(payloads.items()))
    return b"|".join([rb"[\x80-\x9f\xc0-\xc3\xe0-\xff]", *sized])


_MSGPACK_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xC7: 1, 0xC8: 2, 0xC9: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}


def check_msgpack(data: bytes, settings: Settings) -> None:
    short = _msgpack_short_values()
    tokens = re.compile(short, re.DOTALL)
    run = re.compile(rb"(?:[\0-\x7f]{1,16}+|%s){1,16384}+" % short, re.DOTALL)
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
    size = strings = members = 0
    for token, count in tokens.items():
        tag = token[0]
        items = tag & 15 if tag < 0xA0 else min(int.from_bytes(token[1:]), most_items)
        if not items and (tag < 0xA0 or 0xDC <= tag <= 0xDF):
            size += count * _EMPTY_BYTES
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
