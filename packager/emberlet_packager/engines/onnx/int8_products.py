"""Turns a graph's large matrix products into int8 ones.

onnxruntime's own quantizer scales activations by the largest value in the whole batch, so an answer would depend on
who else was asking. Here each row has its own scale, which is also closer to the original.
"""

from collections import Counter
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from emberlet.core.errors import ModelError
from emberlet_packager.engines.onnx.weights import graphs, read_values

FEWEST_WEIGHTS = 16_384  # in one matrix; below it, scaling the rows costs more than int8 saves
_LARGEST_WEIGHT = 64  # with more, two products can overflow 16 bits on x86 processors that lack VNNI
_FIRST_OPSET = 11
CONTRIB = "com.microsoft"


class ProductRewriter:
    def __init__(self, model: onnx.ModelProto, file: Path) -> None:
        self._graph = model.graph
        self._folder = file.parent
        self._opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
        if self._opset < _FIRST_OPSET:
            raise ModelError(f"{file.name} is in opset {self._opset}: export it in {_FIRST_OPSET} or later to quantize")
        overridable = {value.name for value in model.graph.input}
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name not in overridable}
        self._nodes: list[onnx.NodeProto] = []
        self._names = (f"emberlet.int8.{number}" for number in count())
        self._rows: dict[str, tuple[str, str]] = {}
        self._matrices: dict[tuple[str, bool], tuple[str, str]] = {}
        self._step, self._zero = self._constant(np.float32(1 / 127)), self._constant(np.uint8(128))

    def rewrite(self) -> int:
        """The number of weights that it changed."""
        for node in self._graph.node:
            options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            if self._is_large_product(node, options):
                self._multiply(node, transposed=bool(options.get("transB")))
            else:
                self._nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        del self._graph.node[:]
        self._graph.node.extend(self._nodes)
        changed = {name: prod(self._weights[name].dims) for name, _ in self._matrices}
        uses = Counter(name for graph in graphs(self._graph) for node in graph.node for name in node.input)
        uses.update(value.name for graph in graphs(self._graph) for value in graph.output)
        for name in changed.keys() - uses.keys():
            self._graph.initializer.remove(self._weights[name])
        return sum(changed.values())

    def _is_large_product(self, node: onnx.NodeProto, options: dict[str, Any]) -> bool:
        if node.op_type not in ("MatMul", "Gemm") or node.domain not in ("", "ai.onnx"):
            return False
        weights = self._weights.get(node.input[1])
        is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1 and not options.get("transA")
        is_matrix = weights is not None and weights.data_type == weights.FLOAT and len(weights.dims) == 2
        return is_plain and is_matrix and prod(self._weights[node.input[1]].dims) >= FEWEST_WEIGHTS

    def _multiply(self, node: onnx.NodeProto, *, transposed: bool) -> None:
        given, weights, *bias = filter(None, node.input)
        rows, row_scales = self._rows[given] = self._rows.get(given) or self._quantize_rows(given)
        key = weights, transposed
        matrix, column_scales = self._matrices[key] = self._matrices.get(key) or self._quantize_matrix(*key)
        product = self._add("MatMulIntegerToFloat", rows, matrix, self._step, column_scales, self._zero, domain=CONTRIB)
        product = self._add("Mul", product, row_scales)
        if bias:
            self._add("Add", product, *bias)
        self._nodes[-1].output[0] = node.output[0]

    def _quantize_rows(self, given: str) -> tuple[str, str]:
        sizes = self._add("Abs", given)
        # The sum is too small to count, but it carries a NaN through, which ReduceMax may drop.
        trace = self._add("Mul", self._reduce("ReduceSum", sizes, 13), self._constant(np.float32(1e-12)))
        scales = self._add("Sum", self._reduce("ReduceMax", sizes, 18), trace, self._constant(np.float32(1e-30)))
        return self._add("QuantizeLinear", self._add("Div", given, scales), self._step, self._zero), scales

    def _reduce(self, operator: str, given: str, opset_with_axes_input: int) -> str:
        if self._opset >= opset_with_axes_input:
            return self._add(operator, given, self._constant(np.array([-1], np.int64)))
        return self._add(operator, given, axes=[-1])

    def _quantize_matrix(self, name: str, transposed: bool) -> tuple[str, str]:
        values = read_values(self._weights[name], self._folder)
        if not np.isfinite(values).all():
            raise ModelError(f"the weights {name!r} hold NaN or infinity, which int8 cannot")
        values = values.T if transposed else values
        scales = np.maximum(np.abs(values).max(axis=0) / _LARGEST_WEIGHT, 1e-30).astype(np.float32)
        return self._constant(np.round(values / scales).astype(np.int8)), self._constant(scales)

    def _constant(self, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name

    def _add(self, operator: str, *inputs: str, **options: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [output := next(self._names)], output, **options))
        return output
