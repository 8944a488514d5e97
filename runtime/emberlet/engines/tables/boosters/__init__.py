"""XGBoost, LightGBM and CatBoost. Each has a module here, which imports that library, with these functions:

- `load(file, resources)` serves the library's own file.
- `adopt(model, threads)` readies an unpickled estimator or booster, and returns it as a `BareBooster`.
- `describe(model)` gives its columns' names, if it has any, and what it learned of each.
"""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any

import numpy as np

LIBRARIES = ("xgboost", "lightgbm", "catboost")


class BareBooster(ABC):
    """One that gets the caller's columns itself, whether it was saved in the library's own file or as an estimator."""

    model: Any
    classes_: np.ndarray | None = None  # None unless it is a classifier
    has_probabilities = True  # if it is one
    takes_codes = True  # a matrix of floats, with each category's place among those of training

    @abstractmethod
    def answer(self, table: Any) -> tuple[np.ndarray, Any]:
        """Its labels or predictions, and any probabilities."""

    def predict(self, table: Any) -> np.ndarray:
        return self.answer(table)[0]

    def classified(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A binary model gives only the chance of its second class."""
        assert self.classes_ is not None
        chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
        return self.classes_[chances.argmax(axis=1)], chances


def library_of(model: Any) -> Any:
    """The module for a booster or its estimator. None for anything else."""
    model = model.model if isinstance(model, BareBooster) else model
    name = type(model).__module__.partition(".")[0]
    return import_module(f"{__name__}.{name}") if name in LIBRARIES else None
