"""CatBoost."""

from pathlib import Path
from typing import Any

import catboost
import numpy as np

from emberlet.core.errors import ModelError
from emberlet.engines import Resources
from emberlet.engines.tables.boosters import BareBooster
from emberlet.engines.tables.columns import Learned
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.table import first_line

_CLASSIFIERS = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTILABEL = ("MultiLogloss", "MultiCrossEntropy")
# What CatBoostRegressor.predict gives, where that is not the raw sum.
_PREDICTED = {"Poisson": "Exponent", "Tweedie": "Exponent", "RMSEWithUncertainty": "RMSEWithUncertainty"}


class Booster(BareBooster):
    takes_codes = False

    def __init__(self, model: Any, threads: int) -> None:
        self.model, self._threads = model, threads
        self.loss = str(model.get_all_params().get("loss_function", "")).partition(":")[0]
        self.has_probabilities = self.loss in _CLASSIFIERS
        if self.has_probabilities or self.loss in _MULTILABEL:
            self.classes_ = np.asarray(model.classes_ if self.has_probabilities and len(model.classes_) else [0, 1])

    def answer(self, table: Any) -> tuple[np.ndarray, Any]:
        def predict(kind: str) -> Any:
            return catboost.CatBoost.predict(self.model, table, prediction_type=kind, thread_count=self._threads)

        if self.classes_ is None:
            return predict(_PREDICTED.get(self.loss, "RawFormulaVal")), None
        labels = np.asarray(predict("Class"))
        if not self.has_probabilities:
            return labels, None
        return labels.ravel().astype(self.classes_.dtype), predict("Probability")


def load(file: Path, resources: Resources) -> LibraryEngine:
    try:
        model = catboost.CatBoost().load_model(str(file))
    except catboost.CatBoostError as error:
        raise ModelError(f"CatBoost {catboost.__version__} cannot load {file.name}: {first_line(error)}") from None
    return LibraryEngine(Booster(model, resources.threads), file.name)


adopt = Booster


def booster_of(model: Any) -> Booster:
    return model if isinstance(model, Booster) else Booster(model, 1)


def describe(model: Any) -> tuple[list[str] | None, list[Learned]]:
    """It keeps only the hashes of its categories, and takes any other as one that it has not seen."""
    model = booster_of(model).model
    names = list(model.feature_names_)
    columns = [Learned("number")] * len(names)
    for place in model.get_cat_feature_indices():
        columns[place] = Learned("category")
    for place in model.get_text_feature_indices():
        columns[place] = Learned("text")
    for place in model.get_embedding_feature_indices():
        columns[place] = Learned("number", problem=f"{names[place]!r} holds vectors: feed it from handler.py")
    return None if names == list(map(str, range(len(names)))) else names, columns
