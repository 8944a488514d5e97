"""Builds the ONNX graph of a table model, and its last part: from scores to answers."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from emberlet.engines.tables.compiled import CLASS, INPUT, VALUES

OPSET = 18
ML_DOMAIN = "ai.onnx.ml"
_IR_VERSION = 10

Link = Literal["identity", "exp", "sigmoid", "softmax", "normalized sigmoids"]


class Head(NamedTuple):
    """How a library turns scores into its answer."""

    link: Link = "identity"
    is_classifier: bool = False
    factor: float = 1  # of the scores
    # Which class wins where the scores differ but the probabilities round alike, and where the scores tie.
    rounds_to: Any = None
    ties_go_last: bool = False


class Graph:
    def __init__(self, slots: int, *, is_flat: bool) -> None:
        self._is_flat = is_flat  # a row's answer is one number, and not a list of them
        self._slots = self.widest = slots  # the most numbers that any tensor holds for a row
        self.block_cells = 1 << 18  # of that tensor in one run, so that it stays in the processor's cache
        self.values = 1  # in a row's answer
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._outputs: dict[str, int] = {}

    def add(self, operator: str, *inputs: Any, output: str = "", domain: str = "", **attributes: Any) -> str:
        """An input is a tensor's name, or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        for name, value in attributes.items():
            attributes[name] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        output = output or f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, places: Iterable[int]) -> str:
        return self.add("Gather", INPUT, np.array(list(places), np.int64), axis=1)

    def extend(self, nodes: Iterable[NodeProto], constants: Iterable[TensorProto]) -> None:
        self._nodes += nodes
        self._constants += constants

    def finish(self, scores: str, count: int, head: Head) -> None:
        """From a float64 matrix with `count` columns."""
        scores = scores if head.factor == 1 else self.add("Mul", scores, np.float64(head.factor))
        is_binary = head.is_classifier and count == 1
        self.values = count + is_binary
        values = self._linked(scores, "sigmoid" if is_binary and head.link != "identity" else head.link)
        if head.rounds_to == np.float32:
            values = self.cast(self.cast(values, np.float32), np.float64)
        if is_binary:
            values = self.add("Concat", self.add("Sub", np.float64(1), values), values, axis=1)
            scores = self.add("Concat", self.add("Neg", scores), scores, axis=1)
        if head.is_classifier:
            ranked = values if head.rounds_to else scores
            self.add("ArgMax", ranked, output=CLASS, axis=1, keepdims=0, select_last_index=int(head.ties_go_last))
            self._outputs[CLASS] = TensorProto.INT64
        self.add(
            "Reshape",
            values,
            np.array([-1] if self._is_flat and self.values == 1 else [-1, self.values]),
            output=VALUES,
        )
        self._outputs[VALUES] = TensorProto.DOUBLE

    def save(self, file: Path, metadata: Mapping[str, str]) -> None:
        needed, nodes = set(self._outputs), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "table",
            [helper.make_tensor_value_info(INPUT, TensorProto.DOUBLE, ["rows", self._slots])],
            [helper.make_tensor_value_info(name, kind, None) for name, kind in self._outputs.items()],
            [constant for constant in self._constants if constant.name in needed],
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, 5)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="emberlet")
        helper.set_model_props(model, dict(metadata))
        file.write_bytes(model.SerializeToString())

    def _linked(self, scores: str, link: Link) -> str:
        if link == "identity":
            return scores
        if link != "normalized sigmoids":
            return self.add("Softmax", scores, axis=1) if link == "softmax" else self.add(link.title(), scores)
        # Sigmoid rounds small results to 0, which would not do for a ratio of them.
        chances = self.add("Reciprocal", self.add("Add", self.add("Exp", self.add("Neg", scores)), np.float64(1)))
        return self.add("Div", chances, self.add("ReduceSum", chances, np.array([1])))

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self._constants)}"))
        return self._constants[-1].name
