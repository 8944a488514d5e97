"""What the int8 rewrites share: replacing nodes, and dropping the weights that those used."""

from abc import ABC, abstractmethod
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

CONTRIB = "com.microsoft"
LARGEST_WEIGHT = 64  # with more, two products can overflow 16 bits on x86 processors that lack VNNI
STANDARD = ("", "ai.onnx")
_FIRST_OPSET = 11


class Rewriter(ABC):
    def __init__(self, model: onnx.ModelProto, file: Path, prefix: str) -> None:
        self._graph = model.graph
        self._folder = file.parent
        self._opset = next((each.version for each in model.opset_import if each.domain in STANDARD), 0)
        if self._opset < _FIRST_OPSET:
            raise ModelError(f"{file.name} is in opset {self._opset}: export it in {_FIRST_OPSET} or later to quantize")
        overridable = {value.name for value in model.graph.input}
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name not in overridable}
        self._changed: set[str] = set()
        self._nodes: list[onnx.NodeProto] = []
        self._names = (f"emberlet.{prefix}.{number}" for number in count())

    @abstractmethod
    def _applies_to(self, node: onnx.NodeProto, options: dict[str, Any]) -> bool: ...

    @abstractmethod
    def _replace(self, node: onnx.NodeProto, options: dict[str, Any]) -> None:
        """Adds nodes, the last of which gives this one's output."""

    def rewrite(self) -> int:
        """The number of weights that it changed."""
        for node in self._graph.node:
            if self._applies_to(node, options := options_of(node)):
                self._replace(node, options)
                self._nodes[-1].output[0] = node.output[0]
            else:
                self._nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        del self._graph.node[:]
        self._graph.node.extend(self._nodes)
        changed = sum(prod(self._weights[name].dims) for name in self._changed)
        uses = Counter(name for graph in graphs(self._graph) for node in graph.node for name in node.input)
        uses.update(value.name for graph in graphs(self._graph) for value in graph.output)
        for name in self._changed - uses.keys():
            self._graph.initializer.remove(self._weights[name])
        return changed

    def _float_shape(self, name: str) -> list[int]:
        """Empty unless it names constant float32 weights."""
        weights = self._weights.get(name)
        return list(weights.dims) if weights is not None and weights.data_type == weights.FLOAT else []

    def _take_weights(self, name: str) -> Any:
        values = read_values(self._weights[name], self._folder)
        if not np.isfinite(values).all():
            raise ModelError(f"the weights {name!r} hold NaN or infinity, which int8 cannot")
        self._changed.add(name)
        return values

    def _largest(self, sizes: str, axes: list[int]) -> str:
        """Never 0, and NaN if any size is."""
        # The sum is too small to count, but it carries a NaN through, which ReduceMax may drop.
        trace = self._add("Mul", self._reduce("ReduceSum", sizes, axes), self._constant(np.float32(1e-12)))
        return self._add("Sum", self._reduce("ReduceMax", sizes, axes), trace, self._constant(np.float32(1e-30)))

    def _reduce(self, operator: str, given: str, axes: list[int]) -> str:
        if self._opset >= (13 if operator == "ReduceSum" else 18):
            return self._add(operator, given, self._constant(np.array(axes, np.int64)))
        return self._add(operator, given, axes=axes)

    def _constant(self, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name

    def _add(self, operator: str, *inputs: str, **options: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [output := next(self._names)], output, **options))
        return output


def options_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
