"""LightGBM."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from emberlet.core.errors import ModelError
from emberlet.core.text import decode_text
from emberlet.engines import Resources
from emberlet.engines.tables.boosters import BareBooster
from emberlet.engines.tables.columns import Learned, from_categorical
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.table import first_line

_AMBIGUOUS = (
    "it does not say which columns its lists of categories are for, as when a category is ordered. Train it with "
    "all of them in `categorical_feature`, or encode them in a pipeline or in handler.py"
)


class Booster(BareBooster):
    def __init__(self, model: Any, threads: int = 1) -> None:
        self.model, self._threads = getattr(model, "booster_", model), threads
        self.objective = header_of(self.model).get("objective", "custom").split()
        if model is not self.model:
            self.classes_ = getattr(model, "classes_", None)
        elif self.objective[0] in ("binary", "multiclass", "multiclassova"):
            self.classes_ = np.arange(max(2, self.model.num_model_per_iteration()))
        if self.classes_ is not None and self.objective == ["custom"]:
            raise ModelError(
                "a LightGBM classifier with its own objective gives only raw scores: serve it from handler.py"
            )

    def answer(self, table: Any) -> tuple[np.ndarray, Any]:
        scores = self.model.predict(table, num_threads=self._threads)
        return (scores, None) if self.classes_ is None else self.classified(scores)


def load(file: Path, resources: Resources) -> LibraryEngine:
    try:
        text = decode_text(file.read_bytes()).replace("\r\n", "\n")
        if "\nend of trees" not in text or ("\nparameters:" in text and "\nend of parameters" not in text):
            raise ValueError("it is cut short, or not a model")
        # Given the trees' sizes, it reads them on other threads, where an error ends the process.
        booster = lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text, count=1))
    except (ValueError, lightgbm.basic.LightGBMError) as error:
        raise ModelError(f"LightGBM {lightgbm.__version__} cannot load {file.name}: {first_line(error)}") from None
    return LibraryEngine(Booster(booster, resources.threads), file.name)


def adopt(model: Any, threads: int) -> Booster:
    return Booster(model if isinstance(model, lightgbm.Booster) else model.set_params(n_jobs=threads), threads)


def booster_of(model: Any) -> Booster:
    return model if isinstance(model, Booster) else Booster(model)


def header_of(booster: Any) -> dict[str, str]:
    lines = booster.model_to_string(num_iteration=1).partition("\n\n")[0].splitlines()
    return dict(line.partition("=")[::2] for line in lines)


def describe(model: Any) -> tuple[list[str] | None, list[Learned]]:
    booster = booster_of(model).model
    names = booster.feature_name()
    columns = [Learned("number")] * len(names)
    if lists := booster.pandas_categorical:
        places = _categorical_places(booster, lists)
        if places is None:
            columns = [Learned("number", problem=_AMBIGUOUS)] * len(names)
        for place, categories in zip(places or (), lists, strict=False):
            columns[place] = from_categorical(categories, refuses_others=False)
    return None if names == [f"Column_{place}" for place in range(len(names))] else names, columns


def _categorical_places(booster: Any, lists: list[list[Any]]) -> tuple[int, ...] | None:
    """It keeps the categories of pandas' columns in order, but not their places. The codes that it saw show those.

    An ordered category is a number to it, and a column that was declared categorical may have had no list.
    """
    listed = re.search(r"\[categorical_feature: ([\d,]*)\]", booster.model_to_string(num_iteration=1))
    declared = set(map(int, filter(None, listed[1].split(",")))) if listed else set()
    # A number's range is "[0:8]", a category's codes "-1:2:0:1", and a constant column's "none".
    ranges = header_of(booster)["feature_infos"].split()
    seen = [[float(end) for end in text.strip("[]").split(":") if end != "none"] for text in ranges]
    declared |= {place for place, text in enumerate(ranges) if text[0] not in "[n"}

    def fits_declared(place: int, values: list[Any]) -> bool:
        return max(seen[place], default=-1) < len(values)

    has_one_each = len(declared) == len(lists) and all(map(fits_declared, sorted(declared), lists))

    def fits(place: int, values: list[Any]) -> bool:
        if place in declared:
            return fits_declared(place, values)
        if not values:
            return not (has_one_each or seen[place])
        # Text in the wrong column is refused by each request, but numbers there would go unnoticed.
        is_text, has_all_codes = isinstance(values[0], str), seen[place] == [0, len(values) - 1]
        if has_one_each:
            return has_all_codes and values != (sorted(values, key=str) if is_text else list(range(len(values))))
        return has_all_codes if is_text else bool(seen[place]) and set(seen[place]) <= set(range(len(values)))

    @cache
    def ways(index: int, first: int) -> tuple[tuple[int, ...], ...]:
        """Up to two, for the lists from `index` on."""
        if index == len(lists):
            return ((),)
        places = (place for place in range(first, len(seen)) if fits(place, lists[index]))
        return tuple([(place, *rest) for place in places for rest in ways(index + 1, place + 1)][:2])

    return found[0] if len(found := ways(0, 0)) == 1 else None
