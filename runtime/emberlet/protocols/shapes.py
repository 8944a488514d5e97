"""A declared shape costs the caller nothing, but each row of each axis may become a list here."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

_LISTS_PER_BYTE = 4  # a picture of bytes with a few last axes of 1 still passes


def lists_in(shape: Sequence[int]) -> int:
    return sum(accumulate(shape[:-1], mul))


def most_lists(body_bytes: int) -> int:
    return _LISTS_PER_BYTE * body_bytes
