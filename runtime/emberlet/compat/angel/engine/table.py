"""Weights by feature, in memory that follows how many are stored and not how many there could be."""

from collections.abc import Sequence

import numpy as np

from emberlet.compat.angel.engine.matrix import Entries

_MAX_CELLS_PER_WEIGHT = 3  # a weight kept apart costs about that much, with its key


class _Block:
    """Rows that share one sorted list of features. A last vector of zeros stands for every other feature."""

    def __init__(self, rows: Sequence[Entries], features: np.ndarray) -> None:
        self.vectors = np.zeros((len(features) + 1, len(rows)), rows[0].values.dtype)
        for number, row in enumerate(rows):
            self.vectors[features.searchsorted(row.columns), number] = row.values
        self._count = len(features)
        has_gaps = self._count and features[-1] != self._count - 1
        self._features = np.append(features, -1) if has_gaps else None

    def look_up(self, indices: np.ndarray) -> np.ndarray:
        if self._features is None:
            places = np.minimum(indices, self._count)
        else:
            places = self._features[:-1].searchsorted(indices)
            places[self._features[places] != indices] = self._count
        vectors: np.ndarray = self.vectors[places]
        return vectors

    def multiply(self, matrix: np.ndarray) -> np.ndarray:
        stored = matrix[:, : self._count] if self._features is None else matrix[:, self._features[:-1]]
        product: np.ndarray = np.matmul(stored, self.vectors[:-1], dtype=np.float64)
        return product


class Table:
    """For each feature, a vector that has one weight from each row of a matrix."""

    def __init__(self, rows: Sequence[Entries]) -> None:
        features = _features_of(rows)
        if len(features) * len(rows) <= _MAX_CELLS_PER_WEIGHT * sum(len(row.columns) for row in rows):
            self._blocks = [_Block(rows, features)]
        else:  # many classes, each with features of its own
            self._blocks = [_Block([row], _features_of([row])) for row in rows]

    def look_up(self, indices: np.ndarray) -> np.ndarray:
        return np.concatenate([block.look_up(indices) for block in self._blocks], axis=1, dtype=np.float64)

    def multiply(self, matrix: np.ndarray) -> np.ndarray:
        return np.concatenate([block.multiply(matrix) for block in self._blocks], axis=1)


def _features_of(rows: Sequence[Entries]) -> np.ndarray:
    first, *others = (row.columns for row in rows)
    listed = np.sort(np.concatenate([first, *(columns for columns in others if not np.array_equal(columns, first))]))
    features: np.ndarray = listed[np.diff(listed, prepend=-1) > 0]
    return features
