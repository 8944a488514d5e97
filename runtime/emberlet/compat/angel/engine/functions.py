"""Activations, and the losses that turn a network's scores into predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Activation = Callable[[np.ndarray], np.ndarray]

_ODDS = 1e-6, float(np.finfo(np.float32).max)


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    chances: np.ndarray = 1 / (1 + np.exp(-scores))
    return chances


def _softmax(scores: np.ndarray) -> np.ndarray:
    powers: np.ndarray = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


# One with Dropout in its name is scaled by the share that it kept in training.
ACTIVATIONS: dict[str, Activation] = {
    "Identity": lambda scores: scores,
    "Sigmoid": _sigmoid,
    "Relu": lambda scores: np.maximum(scores, 0),
    "Tanh": np.tanh,
    "Softmax": _softmax,
    "Dropout": lambda scores: scores,
    "SigmoidWithDropout": _sigmoid,
    "TanhWithDropout": np.tanh,
}


class Loss(NamedTuple):
    outputs: tuple[str, ...]
    predict: Callable[[np.ndarray], tuple[np.ndarray, ...]]
    takes_classes: bool = False  # otherwise one score a row


def _label(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores), np.nan, labels)  # a comparison with NaN would pass for an answer


def _margin(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    score = scores[:, 0]
    return score, _sigmoid(score), _label(np.where(score > 0, 1, -1), score)


def _regression(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    return scores[:, 0], scores[:, 0]


def _best_class(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    chances, best = _softmax(scores), scores.max(axis=1)
    return best, chances.max(axis=1), _label(scores.argmax(axis=1), best), chances[:, 0]


def _probability(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    chance = scores[:, 0]
    return np.log(np.clip(chance / (1 - chance), *_ODDS)), chance, _label(np.where(chance >= 0.5, 1, -1), chance)


LOSSES = {
    "LogLoss": Loss(("pred", "proba", "predLabel"), _margin),
    "HingeLoss": Loss(("pred", "proba", "predLabel"), _margin),
    "L2Loss": Loss(("pred", "predLabel"), _regression),
    "HuberLoss": Loss(("pred", "predLabel"), _regression),
    "SoftmaxLoss": Loss(("pred", "proba", "predLabel", "attached"), _best_class, takes_classes=True),
    "CrossEntropyLoss": Loss(("pred", "proba", "predLabel"), _probability),
}
