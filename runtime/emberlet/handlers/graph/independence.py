"""Finds by trial whether a model's answer for one row depends on the rows that run beside it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, product
from typing import Any, TypeVar

import numpy as np

from emberlet.codecs.values import Records
from emberlet.core.errors import CallerLeft, EmberletError, InputError, PredictionError
from emberlet.core.logs import log
from emberlet.engines import OnCancel
from emberlet.handlers.base import Call, on_all_cancelled
from emberlet.handlers.batching import warming_up

_Row = TypeVar("_Row")
_Result = TypeVar("_Result")
Answer = Sequence[Any]  # one row's part of each output
_Run = Callable[[Sequence[_Row]], list[Answer]]

MIXES_ROWS = "a trial did not show that this model's rows are independent, so they do not share runs"
READS_PADDING = "a trial did not show that this model ignores padding, so only rows of equal length share a run"

# As shares of the largest value. Kernels round differently at another batch size, but hardly at all at the same one.
OTHER_SIZE_ERROR = 1e-4
_SAME_SIZE_ERROR = 1e-6


class Proof:
    """The verdict of a trial, which runs when it is first needed. `warning` is logged once, if it does not pass."""

    def __init__(self, warning: str) -> None:
        self._warning = warning
        self._verdict: bool | None = None
        self._asked = 0
        self._lock = threading.Lock()

    def holds(self, trial: Callable[[], bool | None], *, insist: bool = False) -> bool:
        """A trial gives None if it cannot tell. It is then repeated ever more rarely, or at once with `insist`."""
        if self._verdict is None and not warming_up.get():
            with self._lock:
                self._asked += 1
                if self._verdict is None and (insist or self._asked.bit_count() == 1):
                    self._try(trial)
        return bool(self._verdict)

    def _try(self, trial: Callable[[], bool | None]) -> None:
        cause = ""
        try:
            self._verdict = trial()
        except CallerLeft:
            return
        except Exception as error:  # made-up rows may break a model in any way, and that is no caller's fault
            cause = f" (the trial raised {type(error).__name__})"
        if self._warning and not self._verdict:
            log.warning("%s%s", self._warning, cause)
            self._warning = ""


def run_for(calls: Sequence[Call], run: Callable[[OnCancel], _Result]) -> _Result:
    """One of many runs on behalf of `calls`. Raises CallerLeft, not the engine's error, once all are cancelled."""
    cancellations = [call.request.cancellation for call in calls]
    try:
        if not all(each.cancelled for each in cancellations):
            return run(partial(on_all_cancelled, calls))
    except EmberletError:
        if not all(each.cancelled for each in cancellations):
            raise
    raise CallerLeft("the request was cancelled")


def are_independent(run: _Run[_Row], rows: Sequence[_Row], outliers: Sequence[_Row] = (), size: int = 0) -> bool | None:
    """Runs `rows` alone, together, and with every other one replaced by an outlier; then in a batch of `size`.

    Rows that the model refuses are left out. None if all the rest get one answer, which would hide any mixing.
    """
    accepted, alone = [], []
    for row in rows:
        with suppress(InputError, PredictionError):
            alone += run([row])
            accepted.append(row)
    if len(accepted) < 2:
        return None
    every_other = zip(outliers, cycle((slice(0, None, 2), slice(1, None, 2))))
    if not (seen := _answers_if_unmoved(run, accepted, alone, every_other)):
        return False
    if size > len(accepted):
        # The order is random, since a cycle would hide a lag of its length.
        order = np.random.default_rng(0).integers(len(accepted), size=size).tolist()
        # A dependence at any distance crosses the middle, so each half is replaced in turn.
        halves = product(outliers, (slice(size // 2), slice(size // 2, None)))
        if not _answers_if_unmoved(run, [accepted[n] for n in order], [alone[n] for n in order], halves):
            return False
    return None if all(agree(seen[:1], [answer]) for answer in seen[1:]) else True


def _answers_if_unmoved(
    run: _Run[_Row], batch: list[_Row], alone: list[Answer], changes: Iterable[tuple[_Row, slice]]
) -> list[Answer] | None:
    """All that the runs gave, or None if other rows moved an answer. A change is an outlier and the rows it spares."""
    try:
        together = run(batch)
    except (InputError, PredictionError):
        return None
    if not agree(alone, together, OTHER_SIZE_ERROR):
        return None
    seen = list(together)
    for outlier, kept in changes:
        disturbed = [outlier] * len(batch)
        disturbed[kept] = batch[kept]
        with suppress(InputError, PredictionError):
            answers = run(disturbed)
            if not agree(together[kept], answers[kept]):
                return None
            seen += answers
    return seen


def agree(expected: Sequence[Answer], actual: Sequence[Answer], error: float = _SAME_SIZE_ERROR) -> bool:
    """Whether the answers are the same, to within `error` of each output's largest value."""
    for wanted, given in zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True):
        if list(map(_form, wanted)) != list(map(_form, given)):
            return False
        first, second = values_of(list(wanted)), values_of(list(given))
        if first.dtype.kind == second.dtype.kind == "f":
            largest = float(np.abs(first[np.isfinite(first)]).max(initial=0))
            slack = largest * max(error, 4 * float(np.finfo(first.dtype).eps))
            with np.errstate(all="ignore"):
                same = np.allclose(first, second, rtol=0, atol=slack, equal_nan=True)
        else:
            same = np.array_equal(first, second)
        if not same:
            return False
    return True


def values_of(value: Any) -> np.ndarray:
    """All that a tensor, sparse rows, a map or a sequence holds, flat."""
    if type(value) is Records:
        return np.stack(list(value.columns.values()), axis=1).ravel()
    if type(value) is dict:
        return np.array(list(value.values()))
    if type(value) is list and value:
        return np.concatenate([values_of(item) for item in value])
    return np.ravel(getattr(value, "values", value))


def _form(value: Any) -> Any:
    if type(value) is list:
        return list(map(_form, value))
    return list(value) if type(value) is dict else np.shape(value)
