"""Takes an estimator apart into the steps that treat each column by itself, those that mix them, and the last."""

from typing import Any

import numpy as np

from emberlet.engines.tables.boosters import BareBooster
from emberlet_packager.hooks import CannotCompile

# Each output follows one input, and never falls as a number in it rises.
_BY_COLUMN = {
    *("SimpleImputer", "MissingIndicator", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder", "Binarizer"),
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "PowerTransformer", "QuantileTransformer"),
    *("VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe"),
    *("GenericUnivariateSelect", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"),
}
CURVES = {np.log1p: "Log1p", np.log: "Log", np.sqrt: "Sqrt"}


def split(estimator: Any) -> tuple[list[Any], list[Any], Any]:
    *steps, final = _flat(estimator)
    _check_bins(steps)
    count = next((place for place, step in enumerate(steps) if _mixing_part(step)), len(steps))
    for step in steps[count:]:
        if _parts(step) is not None or not _is_own(step):
            part = _mixing_part(step)
            place = "" if part is step or not _is_own(part) else f" inside a {name_of(step)}"
            raise CannotCompile(f"{name_of(part or steps[count])}{place} has no exact graph")
    return steps[:count], steps[count:], final


def encoded_values(steps: list[Any]) -> list[list[Any]]:
    """The texts and numbers that any encoder in them learned, for each of its columns."""
    found = []
    for step in steps:
        found += encoded_values(_parts(step) or [])
        for categories in getattr(step, "categories_", ()):
            found.append(
                [value for value in categories.tolist() if isinstance(value, str | int | float) and value == value]
            )
    return found


def name_of(step: Any) -> str:
    step = step.model if isinstance(step, BareBooster) else step
    function = getattr(getattr(step, "func", None), "__name__", None)
    return type(step).__name__ + (f"({function})" if function else "")


def is_from_sklearn(step: Any) -> bool:
    return type(step).__module__.startswith("sklearn.")


def _check_bins(steps: list[Any]) -> None:
    """A bin's one-hot feature rises and then falls, so no one input stands for a threshold on it."""
    for place, step in enumerate(steps):
        is_chain = hasattr(step, "steps")
        for parts in [_parts(step) or []] if is_chain else ([part] for part in _parts(step) or ()):
            _check_bins(parts)
        if _makes_bins(step) and encoded_values(steps[place + 1 :]):
            raise CannotCompile("bins that are then encoded have no exact graph")


def _makes_bins(step: Any) -> bool:
    return type(step).__name__ in ("KBinsDiscretizer", "Binarizer") or any(map(_makes_bins, _parts(step) or ()))


def _is_own(step: Any) -> bool:
    """Whether it runs only scikit-learn's code."""
    return is_from_sklearn(step) and (type(step).__name__ != "FunctionTransformer" or not _mixing_part(step))


def _flat(step: Any) -> list[Any]:
    if is_from_sklearn(step) and hasattr(step, "steps"):
        return [inner for _, part in step.steps if part not in (None, "passthrough") for inner in _flat(part)]
    return _flat(step.best_estimator_) if is_from_sklearn(step) and hasattr(step, "best_estimator_") else [step]


def _parts(step: Any) -> list[Any] | None:
    for name in ("steps", "transformers_", "transformer_list") if is_from_sklearn(step) else ():
        if hasattr(step, name):
            if any(weight < 0 for weight in (getattr(step, "transformer_weights", None) or {}).values()):
                return None
            # A transformer that was given no columns is never fitted or run.
            return [part for _, part, *chosen in getattr(step, name) if not chosen or np.size(chosen[0])]
    return None


def _mixing_part(step: Any) -> Any:
    """The first step in it that does not treat each column by itself, or None."""
    if step is None or isinstance(step, str):
        return None
    if (parts := _parts(step)) is not None:
        return next((part for part in map(_mixing_part, parts) if part is not None), None)
    name = type(step).__name__ if is_from_sklearn(step) else ""
    if name == "FunctionTransformer":
        return None if step.func is None or step.func in CURVES else step
    if name == "KBinsDiscretizer":
        return None if step.encode == "ordinal" else step
    marker = getattr(step, "missing_values", None)
    if name in _BY_COLUMN and isinstance(marker, int | float | np.number) and marker == marker:
        raise CannotCompile(f"{name} takes the number {marker} for a gap")
    return None if name in _BY_COLUMN else step
