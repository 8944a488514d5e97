"""Rows for a trial of a graph. They start from real ones, since only those are sure to have values that it takes."""

from collections.abc import Collection, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from emberlet.core.signature import Signature

Feeds = dict[str, Any]

_SMALL_ROW = 256  # values; larger rows take long to run, so a trial has fewer


def some_rows(requests: Sequence[Feeds], names: Collection[str]) -> list[Feeds]:
    """A few real rows of the first request's shape, and more that differ from them however alike those are."""
    first = requests[0]
    count = 10 if sum(first[name][:1].size for name in names) <= _SMALL_ROW else 4
    alike = (feeds for feeds in requests if all(feeds[name].shape[1:] == first[name].shape[1:] for name in names))
    real = [
        {name: feeds[name][index : index + 1] for name in names}
        for feeds in alike
        for index in {0, len(feeds[next(iter(names))]) - 1}
    ][: count // 3]
    random = np.random.default_rng(0)
    # One kind of input at a time, as a model that refuses an unknown category may still take other numbers.
    kinds = cycle(_kinds(real[0]))
    varied = []
    for row, kind in islice(zip(cycle(real), kinds), count - len(real)):
        changing = {name: array for name, array in row.items() if array.dtype.kind == kind}
        if kind in "iu":  # beside ids, zeros and ones are a mask, which means nothing if it is scrambled
            changing = {name: array for name, array in changing.items() if array.max(initial=0) > 1} or changing
        varied.append(row | {name: _varied(array, random) for name, array in changing.items()})
    return real + varied


def outliers(row: Feeds, gain: int) -> list[Feeds]:
    """Rows that would move any sum, extreme or scale that is taken over a batch."""
    rows = []
    for kind in _kinds(row):
        extremes = {name: _extremes(array, gain) for name, array in row.items() if array.dtype.kind == kind}
        rows += [row | dict(zip(extremes, arrays, strict=True)) for arrays in zip(*extremes.values(), strict=True)]
    return rows


def lengthened(row: Feeds, signature: Signature) -> Feeds:
    """The row with each free axis twice as long, so that others are padded beside it."""
    return {
        port.name: np.tile(row[port.name], [1, *(1 if type(axis) is int else 2 for axis in (port.shape or ())[1:])])
        for port in signature.inputs
    }


def _kinds(row: Feeds) -> list[str]:
    return sorted({array.dtype.kind for array in row.values()})


def _varied(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    kind = array.dtype.kind
    if kind == "f":
        factors, shifts = random.uniform(-2, 2, (2, *array.shape))
        with np.errstate(over="ignore"):
            varied = np.nan_to_num(array, posinf=1, neginf=-1) * (factors + random.uniform(-2, 2)) + shifts
            return np.asarray(varied, array.dtype)
    if kind in "iub":
        return random.integers(array.min(initial=0), array.max(initial=1), array.shape, array.dtype, endpoint=True)
    return _ending(array, str(random.integers(100)))


def _extremes(array: np.ndarray, gain: int) -> list[np.ndarray]:
    kind = array.dtype.kind
    if kind == "f":
        largest = float(np.abs(array[np.isfinite(array)]).max(initial=1))
        high = min(largest * gain, float(np.finfo(array.dtype).max))
        levels = np.linspace(high / 2, high, array.size).reshape(array.shape).astype(array.dtype)
        return [levels, -levels, np.full_like(array, np.nan)]
    if kind in "iu":
        limits, top = np.iinfo(array.dtype), int(array.max(initial=0)) + 1
        return [np.full_like(array, min(max(level, limits.min), limits.max)) for level in (0, top, top * gain, -top)]
    if kind == "b":
        return [np.zeros_like(array), np.ones_like(array)]
    return [np.full_like(array, ""), _ending(array, "000")]


def _ending(texts: np.ndarray, ending: str) -> np.ndarray:
    return np.array([f"{text}{ending}" for text in texts.flat], object).reshape(texts.shape)
