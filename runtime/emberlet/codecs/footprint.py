"""The memory that a body would take as Python objects, and the check of it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from emberlet.core.errors import RequestTooLarge
from emberlet.settings import MEBIBYTE, Settings

# CPython's sizes. A dict has room for five members; any other value also takes a pointer in its container.
POINTER_BYTES, NUMBER_BYTES, STRING_BYTES, LIST_BYTES, DICT_BYTES, MEMBER_BYTES = 8, 32, 56, 64, 192, 40

SHARED_FLOATS = 1 << 15

EMPTY_BYTES = 32  # more for an empty list or dict: its readers' own lists of them would outgrow the estimate
_WORST_GROWTH = 240  # a byte of MessagePack can be a dict
_WORST_FLAT_GROWTH = 48  # of JSON's short, distinct keys, with the parser's own tree
_TEXT_GROWTH = 16  # of long strings, at four bytes a character, with that tree
_WORST_MEMBER_BYTES = 320
_SHORT_BYTES, _BLOCK_BYTES = 1 << 13, 1 << 18
_BRACKET_BYTES = 2 * DICT_BYTES


def surely_fits(data: bytes, settings: Settings) -> bool:
    return len(data) * _WORST_GROWTH <= settings.max_queue_mb * MEBIBYTE


def json_surely_fits(data: bytes, settings: Settings) -> bool:
    """JSON grows by its brackets and its members, so counting those lets a longer body go to the quicker parser."""
    if surely_fits(data, settings):
        return True
    if (room := settings.max_queue_mb * MEBIBYTE - len(data) * _TEXT_GROWTH) < 0:
        return False
    members = min(count_bytes(data, b",") * _WORST_MEMBER_BYTES, len(data) * (_WORST_FLAT_GROWTH - _TEXT_GROWTH))
    return members + count_bytes(data, b"[{") * _BRACKET_BYTES <= room


def count_bytes(data: bytes, wanted: bytes) -> int:
    """How many are among `wanted`. NumPy is slow to begin, and then counts several times as quickly."""
    if len(data) < _SHORT_BYTES:
        return sum(map(data.count, wanted))
    array = np.frombuffer(data, np.uint8)
    blocks = (array[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == byte)) for block in blocks for byte in wanted)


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
