"""Writes a text model's unpadded graph beside its own, if trials show that the two give the same answers."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

from emberlet.core.errors import ModelError
from emberlet.core.signature import Port
from emberlet.engines import Resources
from emberlet.engines.onnx.engine import QUANTIZED_KEY, open_session, port_of, session_options
from emberlet.engines.onnx.unpadded import SOURCE_KEY, source_mark, unpadded_path
from emberlet.handlers.graph.independence import OTHER_SIZE_ERROR, agree
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile
from emberlet.tasks.text_inputs import ports_by_role
from emberlet_packager import progress
from emberlet_packager.engines.onnx.int8_rewriter import STANDARD
from emberlet_packager.engines.onnx.unpadding import OPSET, Attention, Unpadder, Unsuited
from emberlet_packager.engines.onnx.weights import read_graph

_LONGEST_TRIAL = 2048  # tokens; the original's attention takes memory by their square
_INT8_ERROR = 0.05  # noise moves some values to the next of 255 steps, as another processor would


def write_unpadded(model: ModelFolder) -> None:
    file = model.model_file()
    target, mark = unpadded_path(file), source_mark(file)
    with suppress(ModelError):  # it is absent, or damaged
        if any((each.key, each.value) == (SOURCE_KEY, mark) for each in read_graph(target).metadata_props):
            return
    target.unlink(missing_ok=True)  # it may be a hard link to the user's
    try:
        with progress.step(f"Taking the padding out of {file.name}"):
            graph = _Trials(model, target).proved_graph()
    except Exception as reason:  # a graph may hold anything, and the model works without this
        target.unlink(missing_ok=True)
        progress.say(f"{file.name} keeps its padding: {reason}")
    else:
        graph.metadata_props.add(key=SOURCE_KEY, value=mark)
        target.write_bytes(graph.SerializeToString(deterministic=True))


class _Trials:
    """Each graph is tried from `draft`, which is beside the weights."""

    def __init__(self, model: ModelFolder, draft: Path) -> None:
        self._draft = draft
        self._original = read_graph(model.model_file())
        config = SideFile(model, "config.json")
        self._ids = range(4, min(config.get("vocab_size", int) or 8, 2000))  # the first few are special
        self._longest = (config.get("max_position_embeddings", int) or 0) - 2  # some number their positions from 2
        if not 0 < self._longest <= _LONGEST_TRIAL:
            raise Unsuited(f"config.json gives no max_position_embeddings of up to {_LONGEST_TRIAL:,} to try it at")
        self._ports: dict[str, Port] = {}

    def proved_graph(self) -> onnx.ModelProto:
        model = _in_opset(self._original)
        names = [name for node in model.graph.node for name in node.output if name]
        session = self._open(model, names)
        self._ports = ports_by_role([port_of(node) for node in session.get_inputs()])
        if "mask" not in self._ports:
            raise Unsuited("it takes no attention mask")
        mask = self._ports["mask"].name
        feeds = self._feeds([min(7, self._longest), 2, 5])
        shapes = {name: np.shape(value) for name, value in (feeds | _run(session, feeds)).items()}
        unpadder = Unpadder(model.graph, mask, shapes)

        known = {name for node in self._original.graph.node for name in node.output}
        exposed = [name for name in unpadder.rewrite(model) if name in known]  # a newer opset adds some

        taken = [name for attention in unpadder.attentions.values() for name in attention[:3]]
        session = self._open(self._original, [*taken, *unpadder.attentions, *exposed])
        trials = [(each, _run(session, each)) for each in (feeds, self._feeds([self._longest, 3]))]
        for feeds, tensors in trials:
            for result, attention in unpadder.attentions.items():
                _check_attention(attention, tensors, tensors[result], feeds[mask].sum(axis=1).astype(int))

        session = self._open(model, exposed)  # an output alone may hide a change, as a score near 1 does
        is_int8 = any(entry.key == QUANTIZED_KEY for entry in model.metadata_props)
        for feeds, expected in trials:
            _check_outputs(
                _run(session, feeds), expected, feeds[mask] != 0, _INT8_ERROR if is_int8 else OTHER_SIZE_ERROR
            )
        return model

    def _open(self, model: onnx.ModelProto, more_outputs: Iterable[str] = ()) -> Any:
        model, outputs = deepcopy(model), {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in more_outputs if name not in outputs)
        self._draft.write_bytes(model.SerializeToString())
        return open_session(self._draft, session_options(Resources(threads=0)))

    def _feeds(self, lengths: list[int]) -> dict[str, np.ndarray]:
        """As a task makes them. A graph that takes one text at a time gets only the first."""
        rows, width = (size if type(size) is int else 0 for size in self._ports["ids"].shape or (0, 0))
        positions = np.arange(width or max(lengths))
        mask = positions < np.resize(lengths, (rows or len(lengths), 1))
        ids = np.random.default_rng(0).choice(self._ids, mask.shape)
        arrays = {"ids": ids, "mask": mask, "types": np.zeros_like(ids), "positions": positions * mask}
        return {port.name: arrays[role].astype(port.dtype) for role, port in self._ports.items()}


def _in_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if next((each.version for each in model.opset_import if each.domain in STANDARD), 0) >= OPSET:
        return deepcopy(model)
    try:
        converted = onnx.version_converter.convert_version(model, OPSET)
    except Exception as error:  # it raises no narrower kind
        raise Unsuited(f"it cannot be brought to opset {OPSET}: {str(error)[:200]}") from None
    external = {tensor.name: tensor for tensor in model.graph.initializer if tensor.external_data}
    for tensor in converted.graph.initializer:
        if tensor.name in external:  # onnx 1.17 forgets where they are
            tensor.CopyFrom(external[tensor.name])
    for node in [
        node for node in converted.graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t")
    ]:
        (tensor := converted.graph.initializer.add()).CopyFrom(node.attribute[0].t)
        tensor.name = node.output[0]
        converted.graph.node.remove(node)
    converted.ir_version = max(converted.ir_version, 8)
    return converted


def _run(session: Any, feeds: dict[str, np.ndarray]) -> dict[str, Any]:
    try:
        return dict(zip((node.name for node in session.get_outputs()), session.run(None, feeds), strict=True))
    except Exception as error:  # onnxruntime's errors have no common base
        raise Unsuited(f"a trial failed: {str(error)[:200]}") from None


def _check_attention(attention: Attention, tensors: dict[str, Any], result: np.ndarray, lengths: np.ndarray) -> None:
    """Each layer is held to the formula, since a model's last output may be one number that hardly moves."""
    for row, length in enumerate(lengths):
        query, key, value = (
            tensors[name][row, :length].reshape(length, attention.heads, -1).swapaxes(0, 1) for name in attention[:3]
        )
        if query.shape == key.shape == value.shape:
            scores = query @ key.swapaxes(1, 2) / key.shape[-1] ** 0.5
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            plain = (weights @ value / weights.sum(axis=-1, keepdims=True)).swapaxes(0, 1).reshape(length, -1)
            if agree([[result[row, :length]]], [[plain]], OTHER_SIZE_ERROR):
                continue
        raise Unsuited("its attention has a bias, a window or a scale of its own")


def _check_outputs(given: dict[str, Any], expected: dict[str, Any], is_real: np.ndarray, error: float) -> None:
    for name, values in given.items():
        pair = [each[is_real] if np.shape(each)[:2] == is_real.shape else each for each in (expected[name], values)]
        if not agree([pair[:1]], [pair[1:]], error):
            raise Unsuited(f"without it, {name!r} would change")
