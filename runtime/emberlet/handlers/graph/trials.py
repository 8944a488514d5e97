"""The trials of a graph with no task: whether its rows are independent, and whether it ignores padding."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np

from emberlet.core.errors import InputError, PredictionError
from emberlet.engines import Engine
from emberlet.handlers.base import Call
from emberlet.handlers.graph.batching import Feeds, RowBatcher, check_rows
from emberlet.handlers.graph.independence import Answer, are_independent, run_for

_SMALL_ROW = 256  # values; larger rows take long to run, so a trial has fewer


def try_rows(engine: Engine, calls: Sequence[Call], names: Collection[str], size: int = 0) -> bool | None:
    """`names` are the inputs that have rows. Any others keep the values that the first call gave them.

    `size` is the most rows that will share a run.
    """

    def run(rows: Sequence[Feeds]) -> list[Answer]:
        joined = {name: np.concatenate([row[name] for row in rows]) for name in names}
        outputs = run_for(calls, partial(engine.run, calls[0].value | joined))
        check_rows(outputs, len(rows))
        return [[output[index] for output in outputs.values()] for index in range(len(rows))]

    rows = _some_rows([call.value for call in calls], names)
    size = 0 if engine.keeps_rows_apart(calls[0].value, names) else size
    # Where a value can set the amount of work, a large one could take all the memory.
    return are_independent(run, rows, _outliers(rows[0], 1000 if engine.cost_follows_size() else 4), size)


def try_padding(engine: Engine, calls: Sequence[Call], batcher: RowBatcher) -> bool | None:
    def run(rows: Sequence[Feeds]) -> list[Answer]:
        joined = batcher.join(rows, fill=False)
        results = batcher.split(run_for(calls, partial(engine.run, joined)), joined, rows)
        return [list(result.values()) for result in results]

    rows = _some_rows([call.value for call in calls], calls[0].value.keys())
    longer = {  # each free axis is twice as long, so that the others are padded beside it
        port.name: np.tile(rows[0][port.name], [1, *(1 if type(n) is int else 2 for n in (port.shape or ())[1:])])
        for port in engine.signature.inputs
    }
    try:
        run([longer])
    except (InputError, PredictionError):  # without it, nothing would be padded
        return None
    return are_independent(run, [*rows, longer])


def _some_rows(requests: Sequence[Feeds], names: Collection[str]) -> list[Feeds]:
    """A few real rows of the first request's shape, and more that differ from them however alike those are.

    They start from real ones, since only those are sure to have values that the model takes.
    """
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


def _outliers(row: Feeds, gain: int) -> list[Feeds]:
    """Rows that would move any sum, extreme or scale that is taken over a batch."""
    rows = []
    for kind in _kinds(row):
        extremes = {name: _extremes(array, gain) for name, array in row.items() if array.dtype.kind == kind}
        rows += [row | dict(zip(extremes, arrays, strict=True)) for arrays in zip(*extremes.values(), strict=True)]
    return rows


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
