"""Turns a graph's large convolutions into int8 matrix products of patches.

onnxruntime's own quantizer and QLinearConv fix the range of every input and output beforehand. A picture that is
unlike the samples then gets clipped, and its answer can be far off. Here each picture has its own scale, and the
outputs stay float32.
"""

from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emberlet_packager.engines.onnx.int8_rewriter import CONTRIB, STANDARD, Rewriter, options_of
from emberlet_packager.engines.onnx.int8_rounding import Moments, channel_gains, round_weights

# Weights for each channel, in or out. Below it, scaling and copying the pixels cost most of what int8 saves. It leaves
# out a network's first layers, which are also those that int8 harms most.
_LEAST_WORK = 300
_KEEP_SIGN = ("MaxPool", "AveragePool", "Concat")
_TO_THE_END = 2**63 - 1


class ConvolutionRewriter(Rewriter):
    def __init__(self, model: onnx.ModelProto, file: Path) -> None:
        super().__init__(model, file, "conv8")
        self.moments: Mapping[str, Moments] = {}  # of its inputs, by name
        self._never_negative: set[str] = set()
        for node in model.graph.node:
            if node.op_type == "Relu" or (node.op_type in _KEEP_SIGN and self._never_negative.issuperset(node.input)):
                self._never_negative.add(node.output[0])

    def inputs(self) -> list[str]:
        """Those of the convolutions that it would rewrite."""
        return sorted({node.input[0] for node in self._graph.node if self._applies_to(node, options_of(node))})

    def _applies_to(self, node: onnx.NodeProto, options: dict[str, Any]) -> bool:
        if node.op_type != "Conv" or node.domain not in STANDARD or len(shape := self._float_shape(node.input[1])) != 4:
            return False
        is_plain = options.get("group", 1) == 1 and options.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        return is_plain and prod(shape) >= _LEAST_WORK * (shape[0] + shape[1])

    def _replace(self, node: onnx.NodeProto, options: dict[str, Any]) -> None:
        given, name, *bias = filter(None, node.input)
        weights = self._take_weights(name)
        gains = channel_gains(weights)
        matrix, scales = map(self._constant, round_weights(weights, gains, self.moments.get(given)))
        steps, zero = (255, 0) if given in self._never_negative else (127, 128)
        step, zero_point = self._constant(np.float32(1 / steps)), self._constant(np.uint8(zero))

        # onnxruntime cancels the transposes between one convolution and the next.
        pixels = self._add("Mul", self._add("Transpose", given, perm=[0, 2, 3, 1]), self._constant(gains))
        largest = self._largest(self._add("Abs", pixels) if zero else pixels, [1, 2, 3])
        pixels = self._add("Mul", pixels, self._add("Reciprocal", largest))
        pixels = self._add("QuantizeLinear", pixels, step, zero_point)
        patches = self._patches(pixels, zero_point, weights.shape[2:], options)
        result = self._add("MatMulIntegerToFloat", patches, matrix, step, scales, zero_point, domain=CONTRIB)
        result = self._add("Mul", result, largest)
        self._add("Transpose", self._add("Add", result, *bias) if bias else result, perm=[0, 3, 1, 2])

    def _patches(self, pixels: str, zero_point: str, kernel: list[int], options: dict[str, Any]) -> str:
        """Puts what each output pixel reads along the last axis. It needs no size, so a picture may have any."""
        top, left, bottom, right = pads = options.get("pads", [0] * 4)
        if any(pads):
            pixels = self._add("Pad", pixels, self._integers(0, top, left, 0, 0, bottom, right, 0), zero_point)
        for side in (1, 0):
            stride, dilation = (options.get(key, [1, 1])[side] for key in ("strides", "dilations"))
            if kernel[side] > 1 or stride > 1:
                starts = range(0, kernel[side] * dilation, dilation)
                cuts = ((start, start - starts[-1] or _TO_THE_END, side + 1, stride) for start in starts)
                pixels = self._add(
                    "Concat", *(self._add("Slice", pixels, *map(self._integers, c)) for c in cuts), axis=3
                )
        return pixels

    def _integers(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))
