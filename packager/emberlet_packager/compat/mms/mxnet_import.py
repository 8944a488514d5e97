"""Writes an ONNX graph as a checkpoint, and compares the two. It runs in the samples' environment."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emberlet.core.errors import ModelError
from emberlet.core.signature import Port
from emberlet.engines import Resources, load_engine
from emberlet.engines.mxnet.engine import cause_of, mx

_TOLERANCE = 1e-3  # of an output's largest value
_FREE_SIZE = 32


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    graph = Path(job["from"])
    engine = load_engine(graph, Resources())
    ports, random = engine.signature.inputs, np.random.default_rng(0)
    declared: list[list[int]] = [*job["shapes"], *[[]] * len(ports)]
    shapes = {port.name: _shape(port, old) for port, old in zip(ports, declared, strict=False)}
    inputs = {}
    for port in ports:
        sizes = [size or (_FREE_SIZE if axis else 1) for axis, size in enumerate(shapes[port.name])]
        inputs[port.name] = random.uniform(0, 2, sizes).astype(port.dtype)
    expected = engine.run(inputs, lambda stop: None)
    try:
        symbol, weights, statistics = mx.contrib.onnx.import_model(str(_spelled_out(graph, folder)))
        arrays = {name: mx.nd.array(value) for name, value in inputs.items()}
        executor = symbol.bind(mx.cpu(), weights | arrays, grad_req="null", aux_states=statistics)
        actual = [output.asnumpy() for output in executor.forward()]
    except Exception as error:  # it fails in every way, often by assertion
        raise ModelError(f"MXNet cannot import {graph.name}: {cause_of(error) or repr(error)}") from None

    worst = 0.0
    for (name, wanted), found in zip(expected.items(), actual, strict=True):
        gap = np.abs(found - wanted).max() / (np.abs(wanted).max() or 1) if found.shape == wanted.shape else np.inf
        if not gap <= _TOLERANCE:
            raise ModelError(f"{graph.name} is not converted, since MXNet would give another answer for {name!r}")
        worst = max(worst, float(gap))
    symbol.save(job["symbol"])
    named = {f"arg:{name}": value for name, value in weights.items()}
    mx.nd.save(job["parameters"], named | {f"aux:{name}": value for name, value in statistics.items()})
    return {"inputs": [{"data_name": name, "data_shape": shape} for name, shape in shapes.items()], "difference": worst}


def _spelled_out(graph: Path, folder: Path) -> Path:
    """A copy for MXNet, which finds weights only among the inputs, and has its own epsilon."""
    model = onnx.load(graph)
    listed = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if tensor.name not in listed:
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    for node in model.graph.node:
        if node.op_type == "BatchNormalization" and not any(each.name == "epsilon" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("epsilon", 1e-5))
    onnx.save(model, copy := folder / "spelled_out.onnx")
    return copy


def _shape(port: Port, declared: list[int]) -> list[int]:
    """A size that the graph leaves free stays as the signature had it. 0 is any size."""
    sizes = port.shape or [None] * len(declared)
    fallback = declared if len(declared) == len(sizes) else [0] * len(sizes)
    return [size if type(size) is int else old for size, old in zip(sizes, fallback, strict=True)]
