"""scikit-learn estimators, saved with `joblib.dump`."""

import re
import warnings
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.base import is_classifier, is_regressor
from threadpoolctl import ThreadpoolController

from emberlet.core.errors import ModelError
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources
from emberlet.engines.sklearn.columns import runs_own_code
from emberlet.engines.sklearn.own_modules import OwnModules, advice_on_main
from emberlet.engines.sklearn.table import EstimatorTable, catching_warnings, first_line
from emberlet.model.engine_files import OTHER_FRAMEWORKS

_SAVED_BY = re.compile(r"Trying to unpickle estimator \w+ from version (\S+) when")


class SklearnEngine(Engine):
    def __init__(self, file: Path, resources: Resources) -> None:
        self._estimator = estimator = _read_estimator(file)
        self._threads = resources.threads
        self._openmp = ThreadpoolController().select(user_api="openmp")
        self._table = EstimatorTable(estimator, file.name)
        self._classes = _class_names(estimator)
        self.signature = Signature(self._table.ports, self._outputs())

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        # An estimator keeps the n_jobs that it was trained with, which would start workers on every call.
        with joblib.parallel_backend("sequential"), self._openmp.limit(limits=self._threads):
            predicted = np.asarray(self._table.run(self._estimator.predict, inputs))
            chances = self._table.run(self._estimator.predict_proba, inputs).tolist() if self._classes else None
        outputs: dict[str, Any] = {self.signature.outputs[0].name: predicted.astype(_type_of(predicted))}
        if chances is not None:
            outputs["probabilities"] = [dict(zip(self._classes, row, strict=True)) for row in chances]
        return outputs

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        return not self._runs_own_code

    @cached_property
    def _runs_own_code(self) -> bool:
        return runs_own_code(self._estimator)

    def may_return_input_text(self) -> bool:
        return False

    def cost_follows_size(self) -> bool:
        return True

    def _outputs(self) -> tuple[Port, ...]:
        if not is_classifier(self._estimator):
            return (Port("prediction", "float64" if is_regressor(self._estimator) else "int64", None),)
        classes = self._estimator.classes_
        kind = _type_of(classes[0] if isinstance(classes, list) else classes)
        label = Port("label", "string" if kind == "object" else kind, None)
        return (label, Port("probabilities", "sequence<map<string,float64>>", None)) if self._classes else (label,)


load = SklearnEngine


def _read_estimator(file: Path) -> Any:
    failure, estimator, modules = None, None, OwnModules(file.absolute().parent)
    with catching_warnings, modules.importable(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimator = joblib.load(file)
        except MemoryError:
            raise
        except Exception as error:
            failure = error
    saved_by = next((match[1] for found in caught if (match := _SAVED_BY.match(str(found.message)))), None)
    mismatch = f"{file.name} was saved by scikit-learn {saved_by}, but this is {sklearn.__version__}"
    remedy = f"Run: pip install scikit-learn=={saved_by}"
    if failure and saved_by:
        raise ModelError(f"{mismatch}, which cannot load it ({first_line(failure)}). {remedy}")
    if failure:
        raise ModelError(f"scikit-learn {sklearn.__version__} cannot load {file.name}: {_explain(failure)}")
    if saved_by:
        warnings.warn(f"{mismatch}, so its answers may be wrong. {remedy}", stacklevel=1)
    if not (hasattr(estimator, "predict") and hasattr(estimator, "get_params")):
        kind = type(estimator).__name__
        raise ModelError(f"{file.name} holds a {kind}, not a scikit-learn estimator with `predict`. {OTHER_FRAMEWORKS}")
    return estimator


def _explain(failure: Exception) -> str:
    package = (failure.name or "").partition(".")[0] if isinstance(failure, ModuleNotFoundError) else ""
    if package and package != "sklearn":
        return (
            f"it needs {package}, which is not installed. Install it and add it to `requirements`, or if it is your "
            f"own, put {package}.py beside the file. {OTHER_FRAMEWORKS}"
        )
    if advice := advice_on_main(failure):
        return advice
    return f"{type(failure).__name__}: {failure}. It may be damaged, or saved by another version"


def _type_of(values: Any) -> str:
    kinds = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
    return kinds.get(np.asarray(values).dtype.kind, "object")


def _class_names(estimator: Any) -> list[str]:
    """Empty where there are no probabilities by class. A classifier of several targets has a list for each."""
    has_chances = is_classifier(estimator) and hasattr(estimator, "predict_proba")
    return list(map(str, estimator.classes_)) if has_chances and not isinstance(estimator.classes_, list) else []
