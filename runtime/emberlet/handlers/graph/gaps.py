"""Tells a model that handles a request's missing values from one whose answer they destroy."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, PredictionError
from emberlet.engines import Engine
from emberlet.engines.sparse import SparseRows
from emberlet.handlers.base import Call
from emberlet.handlers.graph.batching import Feeds, inputs_with_rows
from emberlet.handlers.graph.independence import agree, run_for, values_of
from emberlet.handlers.graph.layout import OutputArranger

_FILLERS = (1, 0, 1000, -1)  # several, since a model may give NaN for some numbers too
_MOST_TRIED = 4  # rows, and gaps in each
_VARIATIONS = 12


class GapChecker:
    def __init__(self, engine: Engine, features: Sequence[str]) -> None:
        self._engine = engine
        self._features = features
        self._names = [port.name for port in engine.signature.inputs if "float" in port.dtype]

    def error(self, call: Call, result: dict[str, Any] | InputError) -> InputError | None:
        """For a call whose inputs hold NaN. `result` is what the model made of them."""
        feeds: Feeds = call.value
        if isinstance(sparse := feeds[self._names[0]], SparseRows):  # their engine only adds and multiplies
            entry = int(np.isnan(sparse.values).argmax())
            return _refusal(f"index {sparse.indices[entry]} of row {sparse.starts.searchsorted(entry, 'right') - 1}")
        rows = OutputArranger(self._engine.signature).count_rows(feeds)
        by_row = len(inputs_with_rows(self._engine.signature, feeds, rows)) == len(feeds)
        rows = rows if by_row else 1
        gaps = np.hstack([np.isnan(values_of(feeds[name])).reshape(rows, -1) for name in self._names])
        spoiled = np.ones(rows, bool) if isinstance(result, InputError) else _rows_with_nan(result, rows)
        checks = [(spoiled, _Row.gap_that_spoils)]
        if not isinstance(result, InputError) and self._engine.may_hide_nan():
            checks.append((~spoiled, _Row.gap_that_is_hidden))
        for chosen, check in checks:
            for index in islice(_unlike_rows(gaps, chosen), _MOST_TRIED):
                own = {name: array[index : index + 1] for name, array in feeds.items()} if by_row else feeds
                if (column := check(_Row(self._engine, call, own, self._names))) is not None:
                    return _refusal(self._describe(own, index, column), has_answer=not isinstance(result, InputError))
        return None

    def _describe(self, feeds: Feeds, row: int, column: int) -> str:
        """`column` counts through the values of all the float inputs."""
        before = 0  # columns of earlier inputs, of any type
        for port in self._engine.signature.inputs:
            value = feeds[port.name]
            size = values_of(value).size
            if port.name in self._names:
                if column < size:
                    break
                column -= size
            before += size
        if type(value) is dict:
            return f"key {list(value)[column]!r} of input {port.name!r}"
        if type(value) is list:
            return f"value {column} of input {port.name!r}"
        position = list(map(int, np.unravel_index(column, value.shape)))
        if not position:
            return f"input {port.name!r}"
        position[0] += row
        place = f"input {port.name!r} at {position}"
        if sum(np.size(array) for array in feeds.values()) == len(self._features):
            return f"feature {self._features[before + column]!r} ({place})"
        return place


class _Row:
    """One row, or a whole request that has none, as a flat array of its floats that can be run with changes."""

    def __init__(self, engine: Engine, call: Call, feeds: Feeds, names: Sequence[str]) -> None:
        self._engine = engine
        self._call = call
        self._feeds = feeds
        self._names = names
        self._values = np.concatenate([values_of(feeds[name]) for name in names])
        self._gaps = np.flatnonzero(np.isnan(self._values))

    def gap_that_spoils(self) -> int | None:
        """The first whose absence gives NaN or an error. The model may well handle those before it."""
        worst = self._damage(0, len(self._gaps))
        for filler in _FILLERS:
            if (least := self._damage(filler, 0)) < worst:
                break
        else:
            return None
        counts = range(1, len(self._gaps))
        return int(self._gaps[bisect_left(counts, True, key=lambda count: self._damage(filler, count) > least)])

    def gap_that_is_hidden(self) -> int | None:
        """ArgMax or Relu can turn NaN into a number. The sign is an output that no other value can move any more."""
        for gap in self._gaps[:_MOST_TRIED].tolist():
            with suppress(InputError, PredictionError):
                if (frozen := self._frozen_outputs(gap, np.nan)) and frozen - self._frozen_outputs(gap, 0):
                    return int(gap)
        return None

    def _damage(self, filler: float, gaps_left: int) -> float:
        values = self._values.copy()
        values[self._gaps[gaps_left:]] = filler
        try:
            return sum(int(_is_missing(values_of(output)).sum()) for output in self._run(values).values())
        except (InputError, PredictionError):
            return inf

    def _frozen_outputs(self, gap: int, filler: float) -> set[str]:
        random = np.random.default_rng(0)
        values = np.nan_to_num(self._values, posinf=0, neginf=0)
        values[gap] = filler
        first = self._run(values)
        frozen = set(first)
        for number in range(_VARIATIONS):
            varied = values + random.normal(0, 10 ** (number % 4), values.size)
            varied[gap] = filler
            outputs = self._run(varied)
            if not (frozen := {name for name in frozen if agree([[first[name]]], [[outputs[name]]])}):
                break
        return frozen

    def _run(self, values: np.ndarray) -> dict[str, Any]:
        feeds = dict(self._feeds)
        for name in self._names:
            feeds[name], values = _refilled(feeds[name], values)
        return run_for([self._call], partial(self._engine.run, feeds))


def _refusal(place: str, *, has_answer: bool = True) -> InputError:
    advice = "fill it, or set allow_missing = true in emberlet.toml" if has_answer else "fill it"
    return InputError(f"{place} is missing (null or NaN), and the model has no answer without it; {advice}")


def _refilled(value: Any, flat: np.ndarray) -> tuple[Any, np.ndarray]:
    """A tensor, map or sequence like `value` that holds the first of `flat`, and the rest of `flat`."""
    if type(value) is dict:
        return dict(zip(value, flat[: len(value)].tolist(), strict=True)), flat[len(value) :]
    if type(value) is list:
        items = []
        for item in value:
            item, flat = _refilled(item, flat)
            items.append(item)
        return items, flat
    return flat[: value.size].astype(value.dtype).reshape(value.shape), flat[value.size :]


def _unlike_rows(gaps: np.ndarray, chosen: np.ndarray) -> Iterator[int]:
    """The first of the chosen rows, and then each that has a gap where none before it had."""
    unseen = np.ones(gaps.shape[1], bool)
    while (fresh := chosen & gaps[:, unseen].any(axis=1)).any():
        yield (index := int(fresh.argmax()))
        unseen &= ~gaps[index]


def _rows_with_nan(outputs: dict[str, Any], rows: int) -> np.ndarray:
    found = np.zeros(rows, bool)
    for output in outputs.values():
        missing = _is_missing(values_of(output))
        has_rows = getattr(output, "ndim", 1) and len(output) == rows and missing.size % rows == 0
        found |= missing.reshape(rows, -1).any(axis=1) if has_rows else missing.any()
    return found


def _is_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        return np.array([value is None or value != value for value in values], bool)
    return np.asarray(values != values)
