"""The defaults of AWS's XGBoost container: a body becomes a DMatrix, and a Booster predicts from that."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import getsource, isfunction
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.header import Header
from emberlet.codecs.part import Part
from emberlet.core.errors import EmberletError, InputError, ModelError
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.sagemaker.toolkit import content_types, decoder, xgboost_encoder
from emberlet.handlers.sagemaker.toolkit.xgboost_content_types import LIBSVM, X_LIBSVM
from emberlet.settings import Settings

REQUEST_FORMATS = (codecs.CSV, LIBSVM, codecs.JSON, codecs.JSON_LINES, codecs.NPY, content_types.NPZ)

_TAKES_ARRAYS = {"DMatrix", "inplace_predict"}
_TESTS_FOR_DMATRIX = re.compile(r"\bisinstance\([^)]*\bDMatrix\b")


class BoosterInput:
    def __init__(self, model: Any, names: Sequence[str], settings: Settings) -> None:
        self._width, self._names = features_of(model)
        self._header = Header(names, cells="numbers")
        if self._names and tuple(names) != self._names and set(names) == set(self._names):
            raise ModelError("`features` must be in the order that the booster was trained with")
        self._settings = settings

    def read(self, body: Body) -> Any:
        matrix = self._read(body, self._width)
        self._check_width(matrix)
        if self._names:  # a script's own predict_fn has XGBoost compare them
            matrix.feature_names = list(self._names)
        return matrix

    def check(self, data: Any, body: Body) -> None:
        """For what a script's own input_fn gave. Raises if that has the wrong width because the body has."""
        if not (self._width and isinstance(data, sys.modules["xgboost"].DMatrix)) or data.num_col() == self._width:
            return
        if body.format in (LIBSVM, X_LIBSVM) and data.num_col() < self._width:
            return  # the last features are missing in every row
        try:
            as_sent = self._read(Body(body.data, body.format, self._settings), None)
        except EmberletError:
            return  # a form that only the script knows
        if as_sent.num_col() == data.num_col():
            self._check_width(data)

    def _check_width(self, matrix: Any) -> None:
        """XGBoost would take a short row's last features for missing, whichever of them was left out."""
        if self._width and matrix.num_col() != self._width:
            raise InputError(f"the model expects rows of {self._width} values, but got {matrix.num_col()}")

    def _read(self, body: Body, width: int | None) -> Any:
        body.expect_table()
        if body.format in (LIBSVM, X_LIBSVM):
            lines = xgboost_encoder.libsvm_lines(body.text())
            if self._settings.batch_transform:
                body.part = Part(body.text(), codecs.CSV)
                body.part.keep(list(lines))
            return xgboost_encoder.libsvm_matrix(lines, width)
        if body.format == codecs.CSV:
            return xgboost_encoder.dense_matrix(xgboost_encoder.csv_rows(body.decode(), width, self._header))
        if body.format == content_types.NPZ:
            sparse = decoder.decode_body(body.data, body.media).tocsr()
            if sparse.dtype.kind not in "biuf" or sparse.ndim != 2 or not 0 < sparse.shape[1] < 2**31:
                raise InputError("expected a matrix of numbers")
            xgboost_encoder.check_range(sparse.data)
            return sys.modules["xgboost"].DMatrix(sparse.astype(np.float32))
        if body.format not in REQUEST_FORMATS:
            raise body.unsupported(REQUEST_FORMATS)
        value, _, others = unwrap(body.decode())
        try:
            rows = np.array(value, np.float64, ndmin=2)
        except (ValueError, TypeError, OverflowError):
            rows = np.empty(0)
        if others or rows.ndim != 2 or not rows.size:
            raise InputError("expected rows of numbers, all of one length")
        return xgboost_encoder.dense_matrix(rows)


def is_booster(model: Any) -> bool:
    return isinstance(model, getattr(sys.modules.get("xgboost"), "Booster", ()))


def _boosters_in(model: Any) -> list[Any]:
    members = model.values() if isinstance(model, Mapping) else model if isinstance(model, list | tuple) else [model]
    return list(filter(is_booster, members))


def features_of(model: Any) -> tuple[int | None, tuple[str, ...]]:
    """Their number and any names. Where its boosters disagree, only the script knows."""
    learned = {(each.num_features(), tuple(each.feature_names or ())) for each in _boosters_in(model)}
    return learned.pop() if len(learned) == 1 else (None, ())


def wants_dmatrix(model: Any, predict_fn: Callable[..., Any] | None) -> bool:
    """A predict_fn that always makes its own was written for another container, which gave it an array."""
    if not _boosters_in(model):
        return False
    return _TAKES_ARRAYS.isdisjoint(_names_used(predict_fn)) or _takes_either(predict_fn)


def _takes_either(predict_fn: Any) -> bool:
    with suppress(OSError):  # its source is gone
        return bool(_TESTS_FOR_DMATRIX.search(getsource(predict_fn)))
    return False


def _names_used(function: Callable[..., Any] | None) -> set[str]:
    """By it, and by the script's functions that it calls."""
    if not isfunction(function):
        return set()
    names: set[str] = set()
    waiting = [function.__code__]
    while waiting:
        code = waiting.pop()
        called = (function.__globals__.get(name) for name in set(code.co_names) - names)
        waiting += [each.__code__ for each in called if isfunction(each) and each.__module__ == function.__module__]
        waiting += [constant for constant in code.co_consts if type(constant) is type(code)]
        names.update(code.co_names)
    return names
