"""`mms.utils.mxnet.ndarray`."""

from collections.abc import Sequence
from typing import Any


def top_probability(data: Any, labels: Sequence[Any], top: int = 5) -> list[dict[str, Any]]:
    """The first row's likeliest classes, best first. A lone row may come without its batch axis."""
    scores = data.asnumpy()
    row = scores if scores.ndim == 1 else scores[0].reshape(scores.shape[1])
    best = (-row.astype(float)).argsort(kind="stable")[:top]
    return [{"probability": float(row[place]), "class": labels[place]} for place in best.tolist()]
