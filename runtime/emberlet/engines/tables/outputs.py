"""The outputs that every table model has, whichever engine runs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emberlet.codecs.values import MANY_ROWS, Records
from emberlet.core.signature import Port

PROBABILITIES = Port("probabilities", "sequence<map<string,float64>>", None)


def by_class(classes: Sequence[str], chances: np.ndarray) -> Any:
    if len(chances) > MANY_ROWS:
        return Records(dict(zip(classes, chances.astype(float, copy=False).T, strict=True)))
    return [dict(zip(classes, row, strict=True)) for row in chances.tolist()]
