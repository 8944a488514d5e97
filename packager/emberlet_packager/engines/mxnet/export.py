"""Writes a checkpoint's ONNX graph, and MXNet's answers to random inputs. It runs in the samples' environment."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emberlet.core.errors import EmberletError, ModelError
from emberlet.core.signature import Port
from emberlet.engines import Resources
from emberlet.engines.mxnet.engine import TRIAL_SIZES, MxnetEngine, cause_of, mx
from emberlet.engines.mxnet.symbol import vocabulary_sizes

_OPSET, _IR_VERSION = 13, 7  # the newest that the exporter was written for
_TRIALS = ((1, TRIAL_SIZES[0], 0), (2, TRIAL_SIZES[0], -1), (5, TRIAL_SIZES[1], 0))  # rows, free sizes, lowest value


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    checkpoint = Path(job["from"])
    engine = MxnetEngine(checkpoint, Resources())
    trials = []
    for number, inputs in enumerate(_random_inputs(engine)):
        try:
            outputs = engine.run(inputs, lambda stop: None)
        except EmberletError as error:
            raise ModelError(f"{error}. Converting needs each size that is not free in signature.json") from None
        trials.append(f"trial-{number}.npz")
        np.savez(folder / trials[-1], *inputs.values(), *outputs.values())
    try:
        graph = _export(engine)
    except Exception as error:  # it fails in every way, often by assertion
        raise ModelError(f"MXNet cannot export {checkpoint.name}: {cause_of(error) or repr(error)}") from None
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    onnx.save(onnx.helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets), job["to"])
    return {"trials": trials}


def _random_inputs(engine: MxnetEngine) -> Iterator[dict[str, np.ndarray]]:
    vocabularies, random = vocabulary_sizes(json.loads(engine.symbol.tojson())), np.random.default_rng(0)
    for rows, free, lowest in _TRIALS:
        inputs = {}
        for port in engine.signature.inputs:
            shape = _sized(port, rows, free)
            if port.name in vocabularies or "int" in port.dtype:
                inputs[port.name] = random.integers(vocabularies.get(port.name, 2), size=shape).astype(port.dtype)
            else:
                inputs[port.name] = random.uniform(lowest, 1, shape).astype(port.dtype)
        yield inputs


def _sized(port: Port, rows: int, free: int) -> tuple[int, ...]:
    return tuple(size if type(size) is int else rows if size else free for size in port.shape or ())


def _export(engine: MxnetEngine) -> Any:
    heads = [f"emberlet_output{number}_" for number in range(len(engine.signature.outputs))]
    symbol = mx.sym.Group([mx.sym.identity(end, name=head) for end, head in zip(_tidied(engine), heads, strict=True)])
    by_name = {port.name: port for port in engine.signature.inputs}
    ports = [by_name[name] for name in symbol.list_inputs() if name in by_name]
    onnx.checker.DEFAULT_CONTEXT.opset_imports = {"": _OPSET}
    graph = mx.onnx.mx2onnx._export_onnx.MXNetGraph().create_onnx_graph_proto(
        symbol,
        engine.weights,
        in_shapes=[_sized(port, 1, TRIAL_SIZES[0]) for port in ports],
        in_types=[_onnx_type(port) for port in ports],
        opset_version=_OPSET,
    )
    for head, port in zip(heads, engine.signature.outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [head], [port.name]))
    # The exporter also lists the weights as inputs, which would keep onnxruntime from folding them.
    for declared, side in ((graph.input, engine.signature.inputs), (graph.output, engine.signature.outputs)):
        del declared[:]
        declared.extend(onnx.helper.make_tensor_value_info(port.name, _onnx_type(port), port.shape) for port in side)
    return graph


def _tidied(engine: MxnetEngine) -> Any:
    """Steers the graph around the exporter's faults. The comparison shows if a change here alters an answer."""
    graph = json.loads(engine.symbol.tojson())
    for number, node in enumerate(graph["nodes"]):
        operator, attributes = node["op"], node.setdefault("attrs", {})
        if operator != "null":  # it finds tensors by a name plus a digit, and Gluon repeats names
            node["name"] = f"{operator}_{number}_"
        if operator == "FullyConnected":  # it has this default wrong
            attributes.setdefault("flatten", "True")
        elif operator in ("SoftmaxOutput", "SoftmaxActivation"):
            by_channel = attributes.get("multi_output") in ("1", "True") or attributes.get("mode") == "channel"
            node.update(op="softmax", attrs={"axis": "1" if by_channel else "-1"}, inputs=node["inputs"][:1])
        elif operator == "Reshape" and engine.row_by_row and "shape" in attributes:  # 0 keeps the batch's size
            attributes["shape"] = re.sub(r"^([(\[]\s*)1L?\s*,", r"\g<1>0,", attributes["shape"])
    return mx.sym.load_json(json.dumps(graph))


def _onnx_type(port: Port) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype)))
