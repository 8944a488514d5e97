"""What a fitted estimator learned of each of its columns."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timezone
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from emberlet.core.signature import Column, ColumnKind
from emberlet.engines.tables.boosters import LIBRARIES, BareBooster, library_of

# Where an estimator's parts differ, the later one here wins.
_KINDS = ("unused", "unknown", "number", "integer", "boolean", "datetime", "category", "text")
_WRAPPED = ("best_estimator_", "_preprocessor", "regressor_", "estimator_")  # each gets its wrapper's columns
_LIBRARIES = ("sklearn", "numpy", "pandas", *LIBRARIES)


class Learned(NamedTuple):
    kind: ColumnKind
    values: tuple[Any, ...] = ()  # as the estimator holds them
    dtype: Any = None  # of an encoder's categories
    gaps: tuple[Any, ...] = ()  # each form in which it knows a missing value
    time_zone: str | None = None
    is_passed_on: bool = False  # a number only for want of a step that says otherwise
    is_formatted: bool = False  # the user's step makes text of it, in which 1, 1.0 and True differ
    categories: tuple[Any, ...] | None = None  # of the pandas Categorical that a booster takes it as
    refuses_others: bool = False  # otherwise a value that is not among those is missing
    aliases: tuple[tuple[str, str], ...] = ()  # categories as a request spells them, and as the model does
    problem: str | None = None  # why it cannot be fed as it was in training

    def as_column(self, name: str) -> Column:
        values: Any = map(str if self.kind == "category" else _plain, self.values)
        return Column(name, self.kind, tuple(dict.fromkeys(values)), bool(self.gaps), self.time_zone)


def learned_by(step: Any, width: int, names: Sequence[str] = ()) -> list[Learned]:
    """Follows the columns into the estimator, to the first part that shows what each holds.

    `names` are the columns', for a pipeline whose first step kept no record of them.
    """
    if step == "drop":
        return [Learned("unused")] * width
    if hasattr(step, "steps"):
        return in_pipeline(steps_of(step), width, names)
    if library := library_of(step):
        columns: list[Learned] = library.describe(step)[1]
        return columns
    if hasattr(step, "build_analyzer"):
        return [Learned("text")] * width
    if step == "passthrough" or (type(step).__name__ == "FunctionTransformer" and step.func is None):
        return [Learned("number", is_passed_on=True)] * width
    if is_opaque(step):
        return [Learned("unknown" if hasattr(step, "transform") else "number")] * width
    if type(step).__name__ == "MissingIndicator":  # it takes any type
        return [Learned("unknown", gaps=(step.missing_values,) if _is_gap(step.missing_values) else ())] * width
    if hasattr(step, "transformers_"):
        return _merged(width, [(part, positions(step, chosen, width)) for _, part, chosen in step.transformers_])
    if len(categories := getattr(step, "categories_", ())) == width:
        return list(map(_from_categories, categories))
    if len(statistics := getattr(step, "statistics_", ())) == width:
        return [_from_imputer(step, value) for value in statistics]
    if (dtype := _narrow_dtype(step)) is not None:
        return [Learned("number", dtype=dtype)] * width
    parts = [part for part in parts_of(step) if getattr(part, "n_features_in_", width) == width]
    return _merged(width, [(part, list(range(width))) for part in parts]) if parts else [Learned("number")] * width


def steps_of(pipeline: Any) -> list[Any]:
    return [part for _, part in pipeline.steps if part not in (None, "passthrough")]


def final_step(estimator: Any) -> Any:
    """What makes the predictions, inside any pipelines and searches."""
    if hasattr(estimator, "steps"):
        return final_step(estimator.steps[-1][1])
    return final_step(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else estimator


def columns_of(step: Any) -> tuple[int | None, list[str] | None]:
    """How many it takes and their names, as far as it kept a record."""
    if hasattr(step, "best_estimator_"):
        return columns_of(step.best_estimator_)
    if library := library_of(first := next(iter(steps_of(step)), None) if hasattr(step, "steps") else step):
        names, columns = library.describe(first)
        return len(columns), names
    names = getattr(step, "feature_names_in_", None)
    return getattr(step, "n_features_in_", None), None if names is None else list(names)


def is_opaque(step: Any) -> bool:
    """Whether it runs the user's code, or an unknown library's."""
    if library_of(step):
        return False
    if type(step).__name__ != "FunctionTransformer":
        return not type(step).__module__.startswith("sklearn.")
    function = getattr(step.func, "func", step.func)  # inside a partial
    is_known = function is None or isinstance(function, np.ufunc) or step.validate
    return not (is_known or getattr(function, "__module__", "").startswith("sklearn."))


def runs_own_code(value: Any) -> bool:
    """Whether any step, however deep, is one that could shift or pool rows, as the libraries' own never do."""
    if isinstance(value, list | tuple | dict):
        return any(map(runs_own_code, value.values() if isinstance(value, dict) else value))
    if isinstance(value, type | BareBooster) or not (hasattr(value, "transform") or hasattr(value, "predict")):
        return False
    if type(value).__name__ == "FunctionTransformer" and not isinstance(value.func, np.ufunc | None):
        return True
    library = type(value).__module__.partition(".")[0]
    return library not in _LIBRARIES or runs_own_code(getattr(value, "__dict__", {}))


def parts_of(step: Any) -> list[Any]:
    """The estimators inside that get its columns as they are."""
    if hasattr(step, "transformer_list"):
        return [part for _, part in step.transformer_list]
    if hasattr(step, "calibrated_classifiers_"):
        return [step.calibrated_classifiers_[0].estimator]
    if hasattr(step, "estimators_features_"):  # each gets its own draw of them
        return []
    members = getattr(step, "estimators_", None)
    inner = members if isinstance(members, list) else [getattr(step, name, None) for name in _WRAPPED]
    itself = ["passthrough"] if getattr(step, "passthrough", False) else []
    return [part for part in inner if hasattr(part, "get_params")] + itself


def positions(transformer: Any, chosen: Any, width: int) -> list[int]:
    """A ColumnTransformer's columns are names, numbers, a mask or a slice."""
    places = {name: place for place, name in enumerate(getattr(transformer, "feature_names_in_", ()))}
    if isinstance(chosen, slice):
        stop = places[chosen.stop] + 1 if isinstance(chosen.stop, str) else chosen.stop  # a slice of names has its end
        return list(range(width)[places.get(chosen.start, chosen.start) : stop : chosen.step])
    keys = np.atleast_1d(chosen).tolist()
    if keys and isinstance(keys[0], bool):
        return [place for place, taken in enumerate(keys) if taken]
    return [places.get(key, key) for key in keys]


def _from_categories(categories: np.ndarray) -> Learned:
    is_dates = categories.dtype.kind == "M"
    seen = (categories.astype("datetime64[us]") if is_dates else categories).tolist()
    values = tuple(value for value in seen if not _is_gap(value))
    gaps = tuple(filter(_is_gap, seen))
    return Learned(_kind_of(values), values, categories.dtype, gaps, _zone_name(values[0]) if values else None)


def from_categorical(categories: Sequence[Any], *, refuses_others: bool) -> Learned:
    """For a booster's column that was a pandas Categorical."""
    values = tuple(categories)
    return Learned(_kind_of(values), values, gaps=(np.nan,), categories=values, refuses_others=refuses_others)


def _from_imputer(imputer: Any, statistic: Any) -> Learned:
    marker = imputer.missing_values
    gaps = (marker,) if _is_gap(marker) or marker == "" else ()
    is_evidence = imputer.strategy != "constant"  # a constant says nothing of the column that it fills
    values = [value for value in (statistic if is_evidence else None, marker) if isinstance(value, str | bool)]
    if not values:
        return Learned("number", dtype=_narrow_dtype(imputer), gaps=gaps, is_passed_on=not is_evidence)
    return Learned(_kind_of(values), tuple(values), np.dtype(object), gaps)


def _narrow_dtype(step: Any) -> Any:
    """That of a step that was fitted on floats under 64 bits. It rounds otherwise for them, and a tree may tell."""
    for name in ("_fit_dtype", "data_min_", "center_", "max_abs_", "lambdas_"):
        dtype = getattr(fitted := getattr(step, name, None), "dtype", fitted)
        if isinstance(dtype, np.dtype) and dtype in (np.float32, np.float16):
            return dtype
    return None


def _is_gap(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _kind_of(values: Any) -> ColumnKind:
    kinds: dict[ColumnKind, Any] = {"boolean": bool | np.bool_, "integer": int | np.integer, "number": Real}
    kinds["datetime"] = date
    for kind, types in kinds.items():
        if values and all(isinstance(value, types) for value in values):
            return kind
    return "category" if values else "unknown"


def _zone_name(value: Any) -> str | None:
    if not (isinstance(value, datetime) and (offset := value.utcoffset()) is not None):
        return None
    return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None) or str(timezone(offset))


def _plain(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value.isoformat() if isinstance(value, date) else value.item() if isinstance(value, np.generic) else value


def _joined(first: Learned, second: Learned) -> Learned:
    best = max(first, second, key=_weight)
    values = first.values + second.values if first.kind == second.kind else best.values
    gaps = first.gaps + tuple(gap for gap in second.gaps if all(gap is not known for known in first.gaps))
    booster = second if first.categories is None else first
    return best._replace(values=values, gaps=gaps, categories=booster.categories, refuses_others=booster.refuses_others)


def _weight(learned: Learned) -> tuple[int, bool, bool]:
    return 0 if learned.is_passed_on else _KINDS.index(learned.kind), learned.is_passed_on, learned.dtype is not None


def _followed(steps: list[Any], width: int) -> list[Learned]:
    """A column that the first step hands on under its own name may show its kind only to a later one."""
    first, columns = steps[0], learned_by(steps[0], width)
    try:
        handed_on = list(first.get_feature_names_out())
    except (AttributeError, ValueError):  # it holds a step that cannot name its outputs
        later = in_pipeline(steps[1:], getattr(steps[1], "n_features_in_", width))
        if all(learned.kind in ("number", "unused") for learned in later):
            return columns
        return [Learned("unknown", gaps=learned.gaps) if learned.is_passed_on else learned for learned in columns]
    later = in_pipeline(steps[1:], len(handed_on))
    names = getattr(first, "feature_names_in_", map("x{}".format, range(width)))
    places = {name: place for place, name in zip(range(width), names, strict=False)}
    for name, learned in zip(handed_on, later, strict=False):
        place = places.get(name, places.get(name.partition("__")[2]))
        if place is not None and not _is_encoded(columns[place]):
            columns[place] = _joined(columns[place], learned)
    return columns


def _is_encoded(learned: Learned) -> bool:
    """Later steps then see its codes. An imputer's column has objects, or no dtype."""
    return bool(learned.values) and learned.dtype is not None and learned.dtype.kind != "O"


def in_pipeline(steps: list[Any], width: int, names: Sequence[str] = ()) -> list[Learned]:
    if len(steps) < 2 or hasattr(steps[0], "build_analyzer"):
        return learned_by(steps[0] if steps else "passthrough", width)
    if hasattr(steps[0], "steps") or not (is_opaque(steps[0]) or type(steps[0]).__name__ == "FunctionTransformer"):
        return _followed(steps, width)
    # The user's own step may read any column. One that it hands on under the same name is taken to keep its type.
    unknown = Learned("unknown" if is_opaque(steps[0]) else "number")
    names = list(getattr(steps[0], "feature_names_in_", names))
    later_names = columns_of(steps[1])[1]
    later = in_pipeline(steps[1:], columns_of(steps[1])[0] or width)
    # It is the step that makes any Categoricals, or narrows any floats.
    later = [each._replace(categories=None, problem=None, dtype=each.dtype if each.values else None) for each in later]
    if names and later_names:
        by_name = dict(zip(later_names, later, strict=True))
        later = [by_name.get(name, unknown) for name in names]
    if len(later) != width:
        return [unknown] * width
    return [unknown if learned.kind == "unused" else learned for learned in later]


def _merged(width: int, parts: list[tuple[Any, list[int]]]) -> list[Learned]:
    columns = [Learned("unused")] * width
    for part, places in parts:
        for place, learned in zip(places, learned_by(part, len(places)), strict=True):
            columns[place] = _joined(columns[place], learned)
    return columns
