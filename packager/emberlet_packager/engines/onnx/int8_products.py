"""Turns a graph's large matrix products into int8 ones.

onnxruntime's own quantizer scales activations by the largest value in the whole batch, so an answer would depend on
who else was asking. Here each row has its own scale, which is also closer to the original.
"""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emberlet_packager.engines.onnx.int8_rewriter import CONTRIB, LARGEST_WEIGHT, STANDARD, Rewriter

FEWEST_WEIGHTS = 16_384  # in one matrix; below it, scaling the rows costs more than int8 saves


class ProductRewriter(Rewriter):
    def __init__(self, model: onnx.ModelProto, file: Path) -> None:
        super().__init__(model, file, "int8")
        self._rows: dict[str, tuple[str, str]] = {}
        self._matrices: dict[tuple[str, bool], tuple[str, str]] = {}
        self._step, self._zero = self._constant(np.float32(1 / 127)), self._constant(np.uint8(128))

    def _applies_to(self, node: onnx.NodeProto, options: dict[str, Any]) -> bool:
        if node.op_type not in ("MatMul", "Gemm") or node.domain not in STANDARD:
            return False
        shape = self._float_shape(node.input[1])
        is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1 and not options.get("transA")
        return is_plain and len(shape) == 2 and prod(shape) >= FEWEST_WEIGHTS

    def _replace(self, node: onnx.NodeProto, options: dict[str, Any]) -> None:
        given, weights, *bias = filter(None, node.input)
        rows, row_scales = self._rows[given] = self._rows.get(given) or self._quantize_rows(given)
        key = weights, bool(options.get("transB"))
        matrix, column_scales = self._matrices[key] = self._matrices.get(key) or self._quantize_matrix(*key)
        product = self._add("MatMulIntegerToFloat", rows, matrix, self._step, column_scales, self._zero, domain=CONTRIB)
        product = self._add("Mul", product, row_scales)
        if bias:
            self._add("Add", product, *bias)

    def _quantize_rows(self, given: str) -> tuple[str, str]:
        scales = self._largest(self._add("Abs", given), [-1])
        return self._add("QuantizeLinear", self._add("Div", given, scales), self._step, self._zero), scales

    def _quantize_matrix(self, name: str, transposed: bool) -> tuple[str, str]:
        values = self._take_weights(name).T if transposed else self._take_weights(name)
        scales = np.maximum(np.abs(values).max(axis=0) / LARGEST_WEIGHT, 1e-30).astype(np.float32)
        return self._constant(np.round(values / scales).astype(np.int8)), self._constant(scales)
