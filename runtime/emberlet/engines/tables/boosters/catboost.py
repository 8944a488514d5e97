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
_UNSEEN = "no such category"
_SPELLINGS = ("", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "None", "NaN", "nan", "True", "False", "true", "false")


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


def _category(model: Any, place: int) -> Learned:
    """A spelling that could be a gap or a boolean was in training if it reaches other leaves than an unseen one."""
    row: list[Any] = [0.0] * len(model.feature_names_)
    for text in (*model.get_cat_feature_indices(), *model.get_text_feature_indices()):
        row[text] = _UNSEEN
    rows = [[*row[:place], text, *row[place + 1 :]] for text in (_UNSEEN, *_SPELLINGS)]
    kinds = {"cat_features": model.get_cat_feature_indices(), "text_features": model.get_text_feature_indices() or None}
    unseen, *leaves = model.calc_leaf_indexes(catboost.Pool(rows, **kinds), thread_count=1)
    seen = tuple(text for text, reached in zip(_SPELLINGS, leaves, strict=True) if (reached != unseen).any())
    # It hashes a column of booleans as 0 and 1.
    is_boolean = not {"True", "False", "true", "false"} & {*seen}
    aliases = [(text, str(int(text.lower() == "true"))) for text in ("True", "False", "true", "false", "TRUE", "FALSE")]
    return Learned("category", seen, aliases=tuple(aliases) if is_boolean else ())


def describe(model: Any) -> tuple[list[str] | None, list[Learned]]:
    """It keeps only the hashes of its categories, and takes any other as one that it has not seen."""
    model = booster_of(model).model
    names = list(model.feature_names_)
    columns = [Learned("number")] * len(names)
    for place in () if model.get_embedding_feature_indices() else model.get_cat_feature_indices():
        columns[place] = _category(model, place)
    for place in model.get_text_feature_indices():
        columns[place] = Learned("text")
    for place in model.get_embedding_feature_indices():
        columns[place] = Learned("number", problem=f"{names[place]!r} holds vectors: feed it from handler.py")
    return None if names == list(map(str, range(len(names)))) else names, columns
