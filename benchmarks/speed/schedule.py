"""A run has a set length. Each part gets a share of what is left, and repeats its rounds until that is spent."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from results import WARM_UP

T = TypeVar("T")

FEWEST_ROUNDS = 2  # an interval needs two


def rounds(deadline: float, *, warm_up: bool = False) -> Iterator[int]:
    if warm_up:
        yield WARM_UP
    started, count = time.monotonic(), 0
    while count < FEWEST_ROUNDS or (now := time.monotonic()) + (now - started) / count < deadline:
        yield count
        count += 1


def lineup(turn: int, close: Sequence[T], far: Sequence[T] = (), every: int = 4) -> list[T]:
    """Those far from deciding a ratio sit out most rounds. The order alternates, which cancels a steady drift."""
    players = [*close, *(far if turn < FEWEST_ROUNDS or turn % every == 0 else ())]
    return players[::-1] if turn % 2 else players


def share(deadline: float, fraction: float) -> float:
    """The deadline of something that may take this fraction of the time that is left."""
    now = time.monotonic()
    return now + (deadline - now) * fraction
