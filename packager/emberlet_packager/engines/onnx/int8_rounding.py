"""Rounds a convolution's weights to int8 so that their errors cancel.

Neighbouring pixels are alike, and so are many channels. As in GPTQ, each weight's rounding error is made up for by the
weights that are not yet rounded. The inputs' covariance is taken as that of the taps times that of the channels, which
a few pictures are enough to estimate.
"""

from typing import Any, NamedTuple

import numpy as np

from emberlet_packager.engines.onnx.int8_rewriter import LARGEST_WEIGHT

_NEIGHBOUR_CORRELATION = 0.8
_DAMPING = 0.15


class Moments(NamedTuple):
    """Of a convolution's input on the calibration samples."""

    products: Any  # [channels, channels], summed over the pixels
    pixels: int


def channel_gains(weights: Any) -> Any:
    """What to multiply each input channel by, and divide its weights by, so that fewer of those stand out."""
    sizes = np.abs(weights).astype(np.float64)
    sizes /= np.maximum(sizes.mean(axis=(1, 2, 3), keepdims=True), 1e-30)
    peaks = (sizes**6).mean(axis=(0, 2, 3)) ** (1 / 6) + 1e-30
    return (np.clip(peaks / np.median(peaks), 0.3, 10) ** 0.6).astype(np.float32)


def round_weights(weights: Any, gains: Any, moments: Moments | None) -> tuple[Any, Any]:
    """From [outputs, channels, height, width], an int8 [height * width * channels, outputs] and a scale an output."""
    outputs, channels, height, width = weights.shape
    exact = (weights / gains[:, None, None]).reshape(outputs, channels, -1).T
    scales = np.maximum(np.abs(exact).max(axis=(0, 1)) / LARGEST_WEIGHT, 1e-30).astype(np.float32)
    covariance = _covariance(gains, moments)
    order = np.argsort(-np.diag(covariance), kind="stable")  # the strongest first, while most others can still help
    to_channels = _feedback(covariance[np.ix_(order, order)])
    to_taps = _feedback(np.kron(_along_a_side(height), _along_a_side(width)))

    wanted = np.ascontiguousarray(exact[:, order] / scales, np.float32)
    rounded, errors = np.empty(wanted.shape, np.int8), np.empty_like(wanted[0])
    for tap in range(len(wanted)):
        for channel in range(channels):
            values = wanted[tap, channel] - to_channels[channel, :channel] @ errors[:channel]
            rounded[tap, channel] = np.rint(values).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
            errors[channel] = values - rounded[tap, channel]
        wanted[tap + 1 :] -= to_taps[tap + 1 :, tap, None, None] * (wanted[tap] - rounded[tap])
    return rounded[:, np.argsort(order)].reshape(-1, outputs), scales


def _covariance(gains: Any, moments: Moments | None) -> Any:
    if moments is None or not 0 < np.trace(moments.products) < np.inf:
        return np.eye(len(gains))
    measured = moments.products * np.outer(gains, gains)
    damping = _DAMPING * (1 + len(gains) / moments.pixels)  # the fewer the pixels, the less they are trusted
    return measured / np.diag(measured).mean() + damping * np.eye(len(gains))


def _along_a_side(taps: int) -> Any:
    return _NEIGHBOUR_CORRELATION ** np.abs(np.subtract.outer(range(taps), range(taps)))


def _feedback(covariance: Any) -> Any:
    """Row i has the share of each earlier error that weight i takes on."""
    factor = np.linalg.cholesky(np.linalg.inv(covariance))
    return (factor / np.diag(factor)).astype(np.float32)
