"""MXNet checkpoints: PREFIX-symbol.json, PREFIX-NNNN.params and signature.json."""

import json
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, OutOfMemory, PredictionError, listing
from emberlet.core.signature import Port, Shape, Signature
from emberlet.engines import Engine, OnCancel, Resources, fall_back_to_cpu, mxnet_shim
from emberlet.engines.mxnet.signature import SIGNATURE_FILE, Declared, read_declared
from emberlet.engines.mxnet.symbol import symbol_file, without_labels

mx = mxnet_shim.import_mxnet()

BATCH_AXIS = "batch"
TRIAL_SIZES = (224, 256)  # for free axes; large enough for an image network's strides

_Shapes = list[tuple[int, ...]]
_SHAPE_ERROR = "Error in operator"  # how the checks before a run begin their messages
_NO_MEMORY = re.compile("bad_alloc|out of memory|Failed to allocate", re.IGNORECASE)
# None of these can move the first axis or index along it. A trial sees one that reduces along it.
_ROW_WISE = {
    *("null", "_Plus", "_plus", "clip", "elemwise_add"),
    *("BatchNorm", "Convolution", "Dropout", "Embedding", "Flatten", "FullyConnected", "LRN", "Pooling"),
    *("Activation", "LeakyReLU", "SoftmaxActivation", "SoftmaxOutput", "relu", "sigmoid", "softmax", "tanh"),
}


def has_cuda() -> bool:
    return bool(mx.runtime.Features().is_enabled("CUDA"))


class MxnetEngine(Engine):
    def __init__(self, file: Path, resources: Resources) -> None:
        mx.base.check_call(mx.base._LIB.MXSetNumOMPThreads(resources.threads))  # applies to this thread only
        self._device = _device(file, resources)
        self.on_gpu = self._device != mx.cpu()
        self.symbol, self.weights = _read_checkpoint(file, self._device)
        self._arguments = self.symbol.list_inputs()
        unfilled = [name for name in self._arguments if name not in self.weights]
        self._declared = read_declared(file.parent, unfilled)
        _check_inputs(self._declared, self._arguments, unfilled, file)
        for name in self._declared.inputs:  # some trainers save the last batch with the weights
            self.weights.pop(name, None)
        self.row_by_row = False
        self.signature = self._find_signature()
        self._forward = mx.nd.CachedOp(self.symbol)  # unlike an executor, it is bound to no one shape

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        try:
            if self.row_by_row:
                rows = range(len(next(iter(inputs.values()))))
                parts = [self._run({name: array[row : row + 1] for name, array in inputs.items()}) for row in rows]
                outputs = [np.concatenate(column) for column in zip(*parts, strict=True)]
            else:
                outputs = self._run(inputs)
        except mx.MXNetError as error:
            if _NO_MEMORY.search(str(error)):
                raise OutOfMemory(f"the model ran out of memory: {cause_of(error)}") from None
            if _SHAPE_ERROR in str(error):
                given = ", ".join(f"{name!r} {list(array.shape)}" for name, array in inputs.items())
                raise InputError(f"the model refused the input ({given}): {cause_of(error)}") from None
            raise PredictionError(f"the model failed: {cause_of(error)}") from None
        return {port.name: output for port, output in zip(self.signature.outputs, outputs, strict=True)}

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        return self.row_by_row or _ROW_WISE.issuperset(node["op"] for node in json.loads(self.symbol.tojson())["nodes"])

    def _run(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        arrays = self.weights | {name: mx.nd.array(value, self._device, value.dtype) for name, value in inputs.items()}
        outputs = self._forward(*(arrays[name] for name in self._arguments))
        return [output.asnumpy() for output in (outputs if isinstance(outputs, list) else [outputs])]

    def _find_signature(self) -> Signature:
        batch, output_shapes = self._try_shapes()
        input_types, output_types = self._types()
        inputs = (
            Port(name, input_types[name], (batch, *(size or None for size in shape[1:])))
            for name, shape in self._declared.inputs.items()
        )
        names = self._declared.outputs
        if len(names) != len(output_types):  # signature.json's outputs are often wrong
            names = [name.removesuffix("_output") for name in self.symbol.list_outputs()]
        if len(set(names)) < len(names):
            names = [f"{name}_{number}" for number, name in enumerate(names)]
        return Signature(tuple(inputs), tuple(map(Port, names, output_types, output_shapes)))

    def _try_shapes(self) -> tuple[int | str, list[Shape | None]]:
        """The inputs' first axis and the outputs' shapes, found by trying sizes on the graph without running it."""
        declared = self._declared.inputs

        def attempt(rows: int, free: int) -> _Shapes | str | None:
            shapes = {name: (rows, *(size or free for size in shape[1:])) for name, shape in declared.items()}
            return self._output_shapes(shapes)

        first, other = TRIAL_SIZES
        one, two, wider = attempt(1, first), attempt(2, first), attempt(1, other)
        if isinstance(one, list) and all(shape[:1] == (1,) for shape in one):
            # Some graphs were only ever run on one row, and have that size hard-coded in a Reshape.
            self.row_by_row = two != (stacked := [(2, *shape[1:]) for shape in one])
            two = stacked
        if isinstance(one, list) and isinstance(two, list):
            return BATCH_AXIS, list(map(_general_shape, one, two, wider if isinstance(wider, list) else one))
        rows = next(iter(declared.values()))[0]
        if isinstance(fixed := attempt(rows or 1, first), list) and isinstance(attempt((rows or 1) + 1, first), str):
            return rows or 1, [(None,) * len(shape) for shape in fixed]
        if isinstance(fixed, str) and not any(0 in shape[1:] for shape in declared.values()):
            raise ModelError(f"the shapes in {SIGNATURE_FILE} do not fit the checkpoint: {fixed}")
        return BATCH_AXIS, [None] * len(self.symbol.list_outputs())

    def _output_shapes(self, inputs: Mapping[str, tuple[int, ...]]) -> _Shapes | str | None:
        """The shapes; or why the inputs do not fit; or None if only a run could tell."""
        known = {name: array.shape for name, array in self.weights.items()} | dict(inputs)
        try:
            with warnings.catch_warnings(action="ignore"), redirect_stdout(None):  # it prints each failure
                shapes: _Shapes | None = self.symbol.infer_shape(**known)[1]
        except mx.MXNetError as error:
            return cause_of(error)
        return shapes

    def _types(self) -> tuple[dict[str, str], list[str]]:
        """An input is float32, unless the graph or the weights that it meets say otherwise."""
        known = {name: array.dtype for name, array in self.weights.items()}
        implied = {}
        with suppress(mx.MXNetError), redirect_stdout(None):  # inference fails for an embedding's input
            implied = dict(zip(self.symbol.list_arguments(), self.symbol.infer_type_partial(**known)[0], strict=True))
        inputs = {name: np.dtype(implied.get(name) or "float32").name for name in self._declared.inputs}
        outputs = self.symbol.infer_type_partial(**known, **inputs)[1]
        return inputs, [np.dtype(kind or "float32").name for kind in outputs]


load = MxnetEngine


def cause_of(error: Exception) -> str:
    """MXNet's message without its C++ stack."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith(("Traceback", "  "))]
    text = re.sub(r"MXNetError: |\[[\d:]+\] |\S+\.(?:cc|h):\d+: |Stack trace:", "", " ".join(lines))
    return " ".join(text.split())


def _device(file: Path, resources: Resources) -> Any:
    if resources.gpu is None:
        return mx.cpu()
    if has_cuda() and resources.gpu < mx.context.num_gpus():
        return mx.gpu(resources.gpu)
    built_for_cpu = "this MXNet is built for the CPU; list a CUDA build such as mxnet-cu117 in `requirements`"
    fall_back_to_cpu(file, resources, "MXNet does not find it" if has_cuda() else built_for_cpu)
    return mx.cpu()


def _read_checkpoint(file: Path, device: Any) -> tuple[Any, dict[str, Any]]:
    if not (graph := symbol_file(file)).is_file():
        raise ModelError(
            f"{file.name} has no {graph.name} beside it. Save both with Gluon's `export`, or build the block and load "
            "its parameters in handler.py"
        )
    try:
        text = json.dumps(json.loads(graph.read_bytes()))  # MXNet's own parser explains nothing
        # The first load brings the files of older releases up to date.
        symbol = mx.sym.load_json(without_labels(mx.sym.load_json(text).tojson()))
    except (mx.MXNetError, ValueError) as error:
        raise ModelError(f"MXNet cannot read {graph.name}: {cause_of(error)}") from None
    try:
        saved = mx.nd.load(str(file))
    except mx.MXNetError as error:
        raise ModelError(f"MXNet cannot read {file.name}: {cause_of(error)}") from None
    if saved and not isinstance(saved, dict):
        raise ModelError(f"{file.name} holds no named weights")
    used = set(symbol.list_inputs())
    named = ((re.sub("^(arg|aux):", "", key), array) for key, array in dict(saved).items())
    return symbol, {name: array.as_in_context(device) for name, array in named if name in used}


def _check_inputs(declared: Declared, arguments: list[str], unfilled: list[str], file: Path) -> None:
    if unknown := [name for name in declared.inputs if name not in arguments]:
        raise ModelError(f"{SIGNATURE_FILE} has the input {listing(unknown)}, but the graph's are {listing(unfilled)}")
    if absent := [name for name in unfilled if name not in declared.inputs]:
        raise ModelError(f"the graph needs {listing(absent)}, which neither {file.name} nor {SIGNATURE_FILE} has")


def _general_shape(one_row: tuple[int, ...], two_rows: tuple[int, ...], wider: tuple[int, ...]) -> Shape | None:
    if not len(one_row) == len(two_rows) == len(wider):
        return None
    trials = zip(one_row, two_rows, wider, strict=True)
    return tuple(BATCH_AXIS if sizes == (1, 2, 1) else sizes[0] if len(set(sizes)) == 1 else None for sizes in trials)
