"""Runs a request of many rows in slices, so that its activations take no more memory than a small one's.

No engine says what a run will allocate. But memory has to be written, so a short run cannot use much of it, and
slices are sized by the CPU time that the request's first rows take.

A trial cannot see a lag that is longer than the rows that it runs, so the model's structure must rule one out too.
Any other model runs whole, whatever memory that takes.
"""

from functools import partial
from time import thread_time
from typing import Any, NamedTuple

import numpy as np

from emberlet.codecs.values import MANY_ROWS, Records
from emberlet.core.errors import InputError, PredictionError
from emberlet.core.memory import trim_heap
from emberlet.engines import Engine
from emberlet.handlers.base import Call
from emberlet.handlers.batching import warming_up
from emberlet.handlers.graph.batching import Feeds, check_rows, inputs_with_rows
from emberlet.handlers.graph.independence import OTHER_SIZE_ERROR, Proof, agree, run_for
from emberlet.handlers.graph.layout import check_size, held_bytes
from emberlet.handlers.graph.trials import try_rows

_SECONDS_A_MEBIBYTE = 1e-5  # of the budget; at some 8 GB/s, a slice can fill about a twelfth of it
_OVERHEADS_A_SLICE = 8  # a slice's rows take at least this many times a run's fixed cost
_FEWEST_ROWS = 4
_ROWS_AT_BOUNDARY = 32


class _Measure(NamedTuple):
    rows: int  # that one run can take
    is_most: bool  # otherwise the request had too few rows to find the limit
    row_bytes: float  # of the outputs


class Slicer:
    def __init__(self, engine: Engine, independence: Proof, max_queue_mb: float) -> None:
        self._engine = engine
        self._independence = independence
        self._max_queue_mb = max_queue_mb
        self._measures: dict[tuple[int, bool], _Measure] = {}  # by a row's size to a power of two, and whether many

    def run(self, call: Call, rows: int) -> dict[str, Any]:
        feeds: Feeds = call.value
        if self._engine.row_bytes:
            check_size(self._engine.row_bytes * rows, rows, self._max_queue_mb)
            return self._engine.run(feeds, call.request.cancellation.on_cancel)
        names = inputs_with_rows(self._engine.signature, feeds, rows)
        measure = self._measure(call, names, rows) if names and not warming_up.get() else None
        if measure:
            check_size(measure.row_bytes * rows, rows, self._max_queue_mb)
        if measure and rows > 2 * measure.rows:
            # An input that has no rows may be a switch, so what was shown under one value says nothing of another.
            proof = self._independence if len(names) == len(feeds) else Proof("")
            if (
                self._engine.keeps_rows_apart(feeds, names)
                and proof.holds(partial(try_rows, self._engine, [call], names), insist=True)
                and self._agrees_across_boundary(call, names, measure.rows)
            ):
                return self._run_slices(call, names, rows, measure.rows)
            return self._engine.run_large(feeds, call.request.cancellation.on_cancel)
        return self._engine.run(feeds, call.request.cancellation.on_cancel)

    def _agrees_across_boundary(self, call: Call, names: list[str], size: int) -> bool:
        """Whether the request's own rows on both sides of the first cut get the same answers with and without it."""

        def answers(start: int, stop: int) -> list[tuple[Any, ...]]:
            outputs = self._run_rows(call, names, slice(start, stop))
            check_rows(outputs, stop - start)
            return list(zip(*outputs.values(), strict=True))

        reach = min(size // 2, _ROWS_AT_BOUNDARY)
        try:
            cut = answers(size - reach, size) + answers(size, size + reach)
            return agree(answers(size - reach, size + reach), cut, OTHER_SIZE_ERROR)
        except InputError:  # the slices will say which row it is
            return True
        except PredictionError:
            return False

    def _run_slices(self, call: Call, names: list[str], rows: int, size: int) -> dict[str, Any]:
        outputs: dict[str, Any] = {}
        held = 0
        for start in range(0, rows, size):
            span = slice(start, min(start + size, rows))
            try:
                parts = self._run_span(call, names, span)
            except InputError as error:
                if error.row:
                    before, row, after = error.row
                    raise InputError.in_row(before, start + row, after) from None
                raise InputError(f"counting from row {start:,}: {error}" if start else str(error)) from None
            check_rows(parts, span.stop - start)
            check_size(held := held + sum(map(held_bytes, parts.values())), span.stop, self._max_queue_mb)
            for name, part in parts.items():
                outputs[name] = _with_part(name, outputs.get(name), part, span, rows)
        trim_heap()
        return outputs

    def _run_rows(self, call: Call, names: list[str], span: slice) -> dict[str, Any]:
        feeds = call.value | {name: call.value[name][span] for name in names}
        return run_for([call], partial(self._engine.run, feeds))

    def _run_span(self, call: Call, names: list[str], span: slice) -> dict[str, Any]:
        outputs = self._run_rows(call, names, span)
        is_long = len(call.value[names[0]]) > MANY_ROWS
        return {name: _as_columns(output) for name, output in outputs.items()} if is_long else outputs

    def _measure(self, call: Call, names: list[str], rows: int) -> _Measure | None:
        """None for a model that fails on part of a request: the whole may still do, or else says what is wrong."""
        key = sum(call.value[name][:1].size for name in names).bit_length(), rows > MANY_ROWS
        measure = self._measures.get(key)
        if measure is None or (rows > 2 * measure.rows and not measure.is_most):
            try:
                measure = self._measures[key] = self._time_first_rows(call, names, rows)
            except (InputError, PredictionError):
                return None
        return measure

    def _time_first_rows(self, call: Call, names: list[str], rows: int) -> _Measure:
        def timed(count: int) -> tuple[float, int]:
            started = thread_time()
            outputs = self._run_span(call, names, slice(count))
            return thread_time() - started, sum(map(held_bytes, outputs.values()))

        def is_full(seconds: float) -> bool:
            overhead = one - (seconds - one) / (count - 1)
            return seconds - one > max(_SECONDS_A_MEBIBYTE * self._max_queue_mb, _OVERHEADS_A_SLICE * overhead)

        one, bytes_of_one = min(timed(1), timed(1))
        count = _FEWEST_ROWS
        while True:
            seconds, size = timed(count)
            is_most = is_full(seconds) and is_full(timed(count)[0])  # a first run also pays for its memory
            if is_most or 2 * count >= rows:
                return _Measure(count, is_most, (size - bytes_of_one) / (count - 1))
            count *= 2


def _as_columns(output: Any) -> Any:
    """A classifier's maps of scores, which take ten times the memory of their numbers."""
    if type(output) is not list or not output or type(first := output[0]) is not dict or not first:
        return output
    return Records({key: np.array([scores[key] for scores in output]) for key in first})


def _with_part(name: str, output: Any, part: Any, span: slice, rows: int) -> Any:
    """`output` is None for the first part."""
    if type(part) is Records:
        before = output.columns if output else {}
        return Records({key: _with_part(name, before.get(key), each, span, rows) for key, each in part.columns.items()})
    if type(part) is list:
        output = output or []
        output += part
        return output
    output = np.empty((rows, *part.shape[1:]), part.dtype) if output is None else output
    if part.shape[1:] != output.shape[1:]:
        raise PredictionError(f"the shape of output {name!r} varies with its rows: send fewer of them")
    output = output.astype(np.result_type(output, part), copy=False)
    output[span] = part
    return output
