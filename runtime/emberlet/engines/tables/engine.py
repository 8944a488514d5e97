"""Runs a table model through its own library: scikit-learn, or a booster that has an estimator's methods."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel
from emberlet.engines.tables.boosters import BareBooster
from emberlet.engines.tables.outputs import PROBABILITIES, by_class
from emberlet.engines.tables.table import EstimatorTable


class LibraryEngine(Engine):
    def __init__(
        self, estimator: Any, shown_as: str, limit_threads: Callable[[], AbstractContextManager[Any]] = nullcontext
    ) -> None:
        self.estimator = estimator
        self._limit_threads = limit_threads
        self.table = EstimatorTable(estimator, shown_as)
        role = _role_of(estimator)
        # A classifier of several targets has a list of classes for each, and no one set of probabilities.
        has_classes = role == "classifier" and not isinstance(estimator.classes_, list)
        has_chances = has_classes and getattr(estimator, "has_probabilities", hasattr(estimator, "predict_proba"))
        self._classes = list(map(str, estimator.classes_)) if has_chances else []
        self.signature = Signature(self.table.ports, self._outputs(role))

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        with self._limit_threads():
            answer: dict[str, Any] = self.table.run(self._answer, inputs)
        return answer

    def _answer(self, table: Any) -> dict[str, Any]:
        if isinstance(self.estimator, BareBooster):
            predicted, chances = self.estimator.answer(table)
        else:  # a step with copy=False changes what it is given
            chances = self.estimator.predict_proba(table.copy()) if self._classes else None
            predicted = np.asarray(self.estimator.predict(table))
            if self._classes and predicted.shape[1:] == (1,):  # CatBoost's labels
                predicted = predicted[:, 0]
        outputs = {self.signature.outputs[0].name: predicted.astype(_type_of(predicted))}
        return outputs | {PROBABILITIES.name: by_class(self._classes, chances)} if self._classes else outputs

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        return not self.table.runs_own_code

    def may_return_input_text(self) -> bool:
        return False

    def cost_follows_size(self) -> bool:
        return True

    def _outputs(self, role: str) -> tuple[Port, ...]:
        if role != "classifier":
            return (Port("prediction", "float64" if role == "regressor" else "int64", None),)
        classes = self.estimator.classes_
        kind = _type_of(classes[0] if isinstance(classes, list) else classes)
        label = Port("label", "string" if kind == "object" else kind, None)
        return (label, PROBABILITIES) if self._classes else (label,)


def _role_of(estimator: Any) -> str:
    if isinstance(estimator, BareBooster):
        return "regressor" if estimator.classes_ is None else "classifier"
    from sklearn.base import is_classifier, is_regressor

    if is_classifier(estimator):
        return "classifier"
    return "regressor" if is_regressor(estimator) or type(estimator).__name__.endswith("Ranker") else "other"


def _type_of(values: Any) -> str:
    kinds = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
    return kinds.get(np.asarray(values).dtype.kind, "object")
