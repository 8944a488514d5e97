"""TorchScript files, from `torch.jit.script` or `torch.jit.trace`."""

import re
import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.jit._serialization import load as load_module  # from torch 2.16, torch.jit no longer exports it

from emberlet.core.errors import InputError, ModelError, PredictionError
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources, RowForm
from emberlet.engines.torch_shared import (
    USE_A_HANDLER,
    device_for,
    fault_in_input,
    has_cuda,
    name_of,
    to_array,
    use_threads,
)
from emberlet.engines.torchscript.libsvm import Entries, parse_lines

__all__ = ["has_cuda", "load"]

_SCALARS = {"int": "int64", "float": "float64", "bool": "bool", "str": "string"}
# Operators whose output has their first argument's dtype.
_KEEPS_DTYPE = re.compile(
    r"aten::(?:clone|contiguous|detach|expand|expand_as|flatten|narrow|permute|repeat|reshape|select|slice|squeeze"
    r"|t|transpose|unsqueeze|view|bitwise_not)|prim::unchecked_cast"
)
# The dtype that an operator requires, by the argument's position.
_REQUIRED_DTYPES = {
    ("aten::embedding", 1): "int64",
    ("aten::embedding_bag", 1): "int64",
    ("aten::embedding_bag", 2): "int64",
    ("aten::gather", 2): "int64",
    ("aten::index_select", 2): "int64",
    ("aten::one_hot", 0): "int64",
    ("aten::masked_fill", 1): "bool",
    ("aten::masked_select", 1): "bool",
    ("aten::where", 0): "bool",
}
_LIBSVM_ARGUMENTS = ["batch_size", "index", "feats", "values", "fields"]
# None of these can move the first axis or index along it. A trial sees one that reduces along it.
_ROW_WISE = {
    *("Constant", "GetAttr", "ListConstruct", "TupleConstruct", "add", "div", "mean", "mul", "sub", "sum"),
    *("_convolution", "adaptive_avg_pool2d", "avg_pool2d", "conv1d", "conv2d", "max_pool2d"),
    *("batch_norm", "dropout", "embedding", "flatten", "layer_norm", "linear"),
    *("gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "tanh"),
}


def load(file: Path, resources: Resources) -> Engine:
    device = device_for(file, resources)
    module = _read_module(file, device)
    kind = LibsvmEngine if _takes_libsvm(module) else TorchScriptEngine
    return kind(file, module, device, resources.threads)


class TorchScriptEngine(Engine):
    def __init__(self, file: Path, module: Any, device: str, threads: int, least_inputs: int = 1) -> None:
        self._module, self._device, self._threads = module, device, threads
        self.on_gpu = device != "cpu"
        forward = module.forward
        graph = forward.inlined_graph
        weights = (weight.dtype for weight in self._module.parameters() if weight.is_floating_point())
        default_dtype = name_of(next(weights, torch.float32))
        arguments = list(zip(forward.schema.arguments, graph.inputs(), strict=True))[1:]  # the first is the module
        # An argument with a default is not an input, unless it is among the first `least_inputs`.
        taken = [pair for at, pair in enumerate(arguments) if at < least_inputs or not pair[0].has_default_value()]
        if not taken:
            raise ModelError(f"the `forward` of {file.name} takes no input")
        self._tensors = {argument.name for argument, _ in taken if _is_tensor(argument.type)}
        self.signature = Signature(
            tuple(_input(argument, value, default_dtype) for argument, value in taken),
            tuple(_outputs(forward.schema.returns[0].type, next(graph.outputs()), default_dtype, file)),
        )

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        use_threads(self._threads)
        try:
            with torch.no_grad():
                result = self._module.forward(**{name: self._argument(name, value) for name, value in inputs.items()})
        except (RuntimeError, torch.jit.Error) as error:
            given = ", ".join(f"{name!r} {list(value.shape)}" for name, value in inputs.items())
            raise InputError(f"the model refused the input ({given}): {fault_in_input(error)}") from None
        names = [port.name for port in self.signature.outputs]
        if isinstance(result, dict) and result.keys() == set(names):
            result = [result[name] for name in names]
        values = result if isinstance(result, list | tuple) else [result]
        if len(values) != len(names) or isinstance(result, dict):
            raise PredictionError(f"the outputs of `forward` vary from call to call, {USE_A_HANDLER}")
        return dict(zip(names, map(to_array, values), strict=True))

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        kinds = (node.kind().partition("::")[2].rstrip("_") for node in self._module.forward.inlined_graph.nodes())
        return _ROW_WISE.issuperset(kinds)

    def _argument(self, name: str, value: Any) -> Any:
        return torch.tensor(value, device=self._device) if name in self._tensors else value.tolist()


class LibsvmEngine(Engine):
    """A module for sparse rows: `forward(batch_size, index, feats, values)`, and `fields` if it is field-aware."""

    signature = Signature((Port("lines", "string", ("n",)),), (Port("pred", "float32", None),))

    def __init__(self, file: Path, module: Any, device: str, threads: int) -> None:
        # Modules that can be built either way give `fields` a default, and their type says whether they read it.
        reads_fields = hasattr(module, "get_type") and str(module.get_type()).endswith("_FIELD")
        self._engine = TorchScriptEngine(file, module, device, threads, len(_LIBSVM_ARGUMENTS) if reads_fields else 1)
        self.on_gpu = self._engine.on_gpu
        if len(self._engine.signature.outputs) != 1:
            raise ModelError(f"the `forward` of {file.name} takes LIBSVM entries, so it must return one tensor")
        self._arguments = [port.name for port in self._engine.signature.inputs]
        self._has_fields = len(self._arguments) == len(_LIBSVM_ARGUMENTS)
        self._features, self._entries = (_size(module, name) for name in ("input_dim", "n_fields"))
        entries = (f"{f'{number}:' * self._has_fields}{number + 1}:1" for number in range(self._entries or 1))
        self.row_form = RowForm("libsvm", "torch", example=" ".join(["0", *entries]))

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        lines = inputs["lines"].tolist()
        entries = parse_lines(lines, has_fields=self._has_fields, most_features=self._features)
        counts = np.bincount(entries.rows, minlength=len(lines))
        # Such modules reshape all the entries to [lines, fields], so a long line beside a short one would mix them.
        groups = [np.flatnonzero(counts == count) for count in np.unique(counts)]
        parts = [self._score(entries, group, counts, on_cancel) for group in groups]
        scores = np.concatenate(parts)[np.concatenate(groups).argsort()]
        return {"pred": scores[:, 0] if scores.shape[1] == 1 else scores}

    def _score(self, entries: Entries, group: np.ndarray, counts: np.ndarray, on_cancel: OnCancel) -> np.ndarray:
        count = counts[group[0]]
        chosen = (entries.rows.searchsorted(group)[:, None] + np.arange(count)).reshape(-1)
        tensors = np.array(len(group)), np.arange(len(group)).repeat(count), *(part[chosen] for part in entries[1:])
        try:
            [output] = self._engine.run(dict(zip(self._arguments, tensors, strict=False)), on_cancel).values()
        except InputError as error:
            if self._entries in (None, count):
                raise
            given = f"instance {group[0]} has {count} features"
            raise InputError(f"{given}, but the model takes {self._entries}, one for each field") from error
        if output.shape[:1] != (len(group),) and not (len(group) == 1 and output.size):
            raise PredictionError(f"`forward` returned shape {list(output.shape)} for {len(group)} lines")
        scores: np.ndarray = output.reshape(len(group), -1)
        return scores


def _takes_libsvm(module: Any) -> bool:
    arguments = [argument for argument in module.forward.schema.arguments[1:] if not argument.has_default_value()]
    if len(arguments) not in (4, 5) or arguments[0].type.annotation_str != "int":
        return False
    is_marked = hasattr(module, "get_type") or [each.name for each in arguments] == _LIBSVM_ARGUMENTS[: len(arguments)]
    return is_marked and all(_is_tensor(argument.type) for argument in arguments[1:])


def _size(module: Any, name: str) -> int | None:
    size = getattr(module, name, None)
    return size if type(size) is int and size > 0 else None


def _read_module(file: Path, device: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated, and that a script has no trace
            module = load_module(file, map_location=device, _restore_shapes=True)
    except RuntimeError as error:
        raise ModelError(f"torch {torch.__version__} cannot load {file.name}: {str(error).strip()[:500]}") from None
    if not hasattr(module.forward, "schema"):
        raise ModelError(f"{file.name} has no `forward`, {USE_A_HANDLER}")
    return module.eval()


def _is_tensor(kind: Any) -> bool:
    return kind.annotation_str in ("Tensor", "Optional[Tensor]")


def _input(argument: Any, value: Any, default_dtype: str) -> Port:
    kind = argument.type.annotation_str
    if _is_tensor(argument.type):
        # Only a trace records its example's type and rank. Which of the sizes may vary, it cannot know.
        if isinstance(traced := value.type(), torch.TensorType) and traced.scalarType():
            return Port(argument.name, name_of(traced.dtype()), (None,) * traced.dim())
        return Port(argument.name, _required_dtype(value) or default_dtype, None)
    if kind in _SCALARS:
        return Port(argument.name, _SCALARS[kind], ())
    if (item := kind.removeprefix("List[").removesuffix("]")) in _SCALARS:
        return Port(argument.name, _SCALARS[item], (None,))
    raise ModelError(f"`forward` takes {argument.name!r} as {kind}, {USE_A_HANDLER}")


def _required_dtype(value: Any) -> str | None:
    for use in value.uses():
        operator = use.user.kind()
        if required := _REQUIRED_DTYPES.get((operator, use.offset)):
            return required
        if use.offset == 0 and _KEEPS_DTYPE.fullmatch(operator) and (required := _required_dtype(use.user.output())):
            return required
    return None


def _outputs(kind: Any, value: Any, default_dtype: str, file: Path) -> list[Port]:
    """TorchScript does not declare a tensor's type, so each is described as the weights' type, and sent as it is."""
    maker = value.node().kind()
    parts = list(value.node().inputs())
    if isinstance(kind, torch.TupleType):
        named = list(zip(_field_names(kind, file) or _numbered(kind.elements()), kind.elements(), strict=True))
    elif maker == "prim::ListConstruct" and not value.uses()[1:]:
        named = list(zip(_numbered(parts), (part.type() for part in parts), strict=True))
    elif maker == "prim::DictConstruct" and all(isinstance(key.toIValue(), str) for key in parts[::2]):
        named = [(key.toIValue(), part.type()) for key, part in zip(parts[::2], parts[1::2], strict=True)]
    else:
        named = [("output", kind)]
    if not named or not all(part.annotation_str in ("Tensor", "int", "float", "bool") for _, part in named):
        raise ModelError(f"`forward` returns {kind.annotation_str}, {USE_A_HANDLER}")
    return [Port(name, _SCALARS.get(part.annotation_str, default_dtype), None) for name, part in named]


def _field_names(kind: Any, file: Path) -> list[str]:
    """Those of a named tuple, which only the source in the archive gives before a run."""
    module, _, name = kind.annotation_str.rpartition(".")
    with zipfile.ZipFile(file) as archive:
        members = (path for path in archive.namelist() if path.endswith(f"/code/{module.replace('.', '/')}.py"))
        source = "".join(archive.read(member).decode() for member in members)
    body = re.search(rf"^class {re.escape(name)}\(NamedTuple\):\n((?: .*\n)+)", source, re.MULTILINE)
    return re.findall(r"^ +(\w+) ?:", body[1], re.MULTILINE) if body else []


def _numbered(items: list[Any]) -> list[str]:
    return [f"output_{number}" for number in range(len(items))]
