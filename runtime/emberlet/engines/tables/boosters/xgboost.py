"""XGBoost."""

import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.core.text import decode_text
from emberlet.engines import Resources
from emberlet.engines.tables.boosters import BareBooster
from emberlet.engines.tables.boosters.files import is_xgboost
from emberlet.engines.tables.columns import Learned, from_categorical
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.table import first_line

_CLASSIFIERS = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")
_VERSION = re.compile(rb'(?s)"version"\s*:\s*\[\s*(\d+),\s*(\d+)|version\[#L\0{7}\x03i(.)i(.)')  # JSON, or UBJSON
_KEEPS_CATEGORIES, _KEEPS_ACCENTS = (3, 1), (3, 4)
_INSTALLED = tuple(map(int, xgboost.__version__.split(".")[:2]))
_NO_CATEGORIES = (
    "it has only codes for the categories of {!r}, as XGBoost saved them before 3.1. Train it with a later version, "
    "or encode that column in a pipeline or in handler.py"
)
_PRIVATE_USE = 0xF0000


class Booster(BareBooster):
    def __init__(self, model: Any, saved_by: tuple[int, ...] | None = None) -> None:
        self.model = model if isinstance(model, xgboost.Booster) else model.get_booster()
        self.saved_by = saved_by or _INSTALLED
        # A pickle may be older than the library, which then shows no categories for it.
        is_declared = model is not self.model and getattr(model, "feature_types", None) is not None
        self.was_given_codes = is_declared or bool(saved_by and saved_by >= _KEEPS_CATEGORIES)
        self.missing = np.nan if getattr(model, "missing", None) is None else model.missing
        learner = json.loads(self.model.save_config())["learner"]
        self.objective, self.kind = learner["objective"]["name"], learner["gradient_booster"]["name"]
        # Booster.predict would go on past the best round, where the library's estimators stop.
        best = self.model.attr("best_iteration")
        self.rounds = int(best) + 1 if best is not None else 0
        role = json.loads(self.model.attr("scikit_learn") or "{}").get("_estimator_type")
        role = role if model is self.model else "classifier" if hasattr(model, "classes_") else "regressor"
        if role == "classifier" if role else self.objective in _CLASSIFIERS:
            sizes = learner["learner_model_param"]
            self.classes_ = np.asarray(getattr(model, "classes_", np.arange(max(2, int(sizes["num_class"])))))
            self.has_probabilities = int(sizes.get("num_target", 1)) == 1

    def answer(self, table: Any) -> tuple[np.ndarray, Any]:
        is_raw = self.classes_ is not None and self.objective == "multi:softmax"
        if self.kind == "gblinear":
            matrix = xgboost.DMatrix(table, missing=self.missing)
            scores = self.model.predict(matrix, output_margin=is_raw, validate_features=False)
        else:
            options = {"predict_type": "margin" if is_raw else "value", "missing": self.missing}
            scores = self.model.inplace_predict(table, iteration_range=(0, self.rounds), **options)
        if self.classes_ is None:
            return scores, None
        if is_raw:
            from scipy.special import softmax

            scores = softmax(scores, axis=1)
        return self.classified(scores) if self.has_probabilities else ((scores > 0.5).astype(int), None)


def load(file: Path, resources: Resources) -> LibraryEngine:
    data = file.read_bytes()
    try:
        if is_xgboost(file):  # its parser takes neither a byte order mark nor space after the first brace
            data = re.sub(r"^\s*\{\s*", "{", decode_text(data)).encode()
        if not data:
            raise ValueError("it is empty")
        booster = xgboost.Booster({"nthread": resources.threads}, model_file=bytearray(data))
    except ValueError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+ ", "", first_line(error))
        raise ModelError(f"XGBoost {xgboost.__version__} cannot load {file.name}: {cause}") from None
    return LibraryEngine(Booster(booster, _version_in(data)), file.name)


def adopt(model: Any, threads: int) -> Booster:
    device = {"device": "cpu"} if _INSTALLED >= (2, 0) else {}
    if isinstance(model, xgboost.Booster):
        model.set_param({"nthread": threads} | device)
    else:
        model.n_jobs = threads
        model.get_booster().set_param({"nthread": threads} | device)
    return Booster(model)


def booster_of(model: Any) -> Booster:
    return model if isinstance(model, Booster) else Booster(model)


def describe(model: Any) -> tuple[list[str] | None, list[Learned]]:
    booster = booster_of(model)
    names, types = booster.model.feature_names, booster.model.feature_types or ()
    columns = [Learned("number")] * booster.model.num_features()
    if names and "c" in types:
        saved = json.loads(booster.model.save_raw("json"))["learner"]["gradient_booster"]
        stored = saved.get("gbtree", saved)["model"].get("cats", {}).get("enc")
        for place in (place for place, kind in enumerate(types) if kind == "c"):
            if stored:
                columns[place] = _column(names[place], stored[place], booster.saved_by)
            elif not booster.was_given_codes:
                columns[place] = Learned("number", problem=_NO_CATEGORIES.format(names[place]))
    return names, columns


def _version_in(data: bytes) -> tuple[int, ...] | None:
    if match := _VERSION.search(data[-256:]):
        return (int(match[1]), int(match[2])) if match[1] else (match[3][0], match[4][0])
    return None


def _column(name: str, stored: dict[str, Any], saved_by: tuple[int, ...]) -> Learned:
    if "offsets" not in stored:
        return from_categorical(stored["values"], refuses_others=True)
    data, spans = np.array(stored["values"]).astype(np.uint8).tobytes(), list(pairwise(stored["offsets"]))
    if data.isascii() or saved_by >= _KEEPS_ACCENTS:
        return from_categorical([data[start:stop].decode() for start, stop in spans], refuses_others=True)
    # Earlier releases count characters, and then keep only that many bytes.
    text = data.decode(errors="ignore")
    whole = [text[start:stop] for start, stop in spans if stop <= len(text)]
    lost = [
        text[start:stop].ljust(stop - start, chr(_PRIVATE_USE + start % 0xFFFF)) for start, stop in spans[len(whole) :]
    ]
    _warn_of_lost(name, len(lost))
    return from_categorical(whole, refuses_others=True)._replace(categories=(*whole, *lost))


@cache
def _warn_of_lost(name: str, count: int) -> None:
    log.warning(
        "XGBoost lost the last %d of the categories of %r as it saved them, since some are not ASCII. Rows that have "
        "those are refused: train it with XGBoost 3.4 or later, or with ASCII names",
        *(count, name),
    )
