"""The outputs that every table model has, whichever engine runs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emberlet.core.signature import Port

PROBABILITIES = Port("probabilities", "sequence<map<string,float64>>", None)


def by_class(classes: Sequence[str], chances: np.ndarray) -> Any:
    return [dict(zip(classes, row, strict=True)) for row in chances.tolist()]
