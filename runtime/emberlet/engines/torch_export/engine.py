"""Runs a .pt2 file on torch."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from emberlet.core.errors import ModelError
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources
from emberlet.engines.torch_export.contract import Axis, Contract
from emberlet.engines.torch_shared import (
    USE_A_HANDLER,
    device_for,
    fault_in_input,
    has_cuda,
    name_of,
    to_array,
    use_threads,
)

__all__ = ["ExportedEngine", "has_cuda", "load"]


class ExportedEngine(Engine):
    def __init__(self, file: Path, resources: Resources) -> None:
        self._device, self._threads = device_for(file, resources), resources.threads
        self.on_gpu = self._device != "cpu"
        self.program = program = _read_program(file, self._device)
        _check_stateless(program, file)
        self._module = program.module()
        # An argument that was no tensor has its example's value for good.
        self._arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        self.contract = _contract(program, self._arguments)
        self.signature = self.contract.signature

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        self.contract.check(inputs)
        use_threads(self._threads)
        flat = [each.value if _is_constant(each) else self._argument(inputs[each.name]) for each in self._arguments]
        positional, named = pytree.tree_unflatten(flat, self.program.call_spec.in_spec)
        try:
            with torch.no_grad():
                result = self._module(*positional, **named)
        except (RuntimeError, IndexError, AssertionError) as error:
            raise self.contract.refusal(inputs, fault_in_input(error)) from None
        values = (value for value in pytree.tree_leaves(result) if value is not None)
        return {port.name: to_array(value) for port, value in zip(self.signature.outputs, values, strict=True)}

    def may_hide_nan(self) -> bool:
        return not self.contract.handles_nan

    def _argument(self, value: Any) -> Any:
        return torch.tensor(value, device=self._device)  # a copy, since the program may write into it


load = ExportedEngine


def _read_program(file: Path, device: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return move_to_device_pass(torch.export.load(file), device)
    except Exception as error:
        cause = str(error.__cause__ or error).strip()[:500]
        advice = "export it again on the CPU, from a module that takes and returns tensors, tuples and dicts"
        raise ModelError(f"torch {torch.__version__} cannot load {file.name} ({cause}): {advice}") from None


def _is_constant(argument: Any) -> bool:
    return type(argument).__name__ == "ConstantArgument"


def _operators(program: Any) -> Iterator[Any]:
    """Those in branches and loops too."""
    graphs = (module.graph for module in program.graph_module.modules() if hasattr(module, "graph"))
    return (node for graph in graphs for node in graph.nodes if hasattr(node.target, "_schema"))


def _check_stateless(program: Any, file: Path) -> None:
    """An answer must depend on its own request alone, and `eval` cannot be called after an export."""
    signature = program.graph_signature
    state = {spec.arg.name for spec in signature.input_specs if spec.kind.name != "USER_INPUT"}
    writes = bool(signature.buffers_to_mutate)
    for node in _operators(program):
        declared = node.target._schema.arguments
        given = {argument.name: value for argument, value in zip(declared, node.args, strict=False)} | node.kwargs
        is_training = given.get("train") is True or given.get("training") is True
        if given.get("dropout_p") or (is_training and given.get("p", given.get("dropout", 1))):
            raise ModelError(f"{file.name} was exported in training mode: call model.eval(), and export it again")
        written = (given.get(each.name) for each in declared if each.alias_info and each.alias_info.is_write)
        writes = writes or any(_root_of(value) in state for value in written)
    if writes:
        raise ModelError(f"{file.name} changes its own buffers as it runs, {USE_A_HANDLER}")


def _root_of(value: Any) -> str | None:
    """The name of the tensor that it is a view of."""
    while (schema := getattr(getattr(value, "target", None), "_schema", None)) and schema.returns:
        if not schema.returns[0].alias_info:
            break
        value = value.args[0]
    return getattr(value, "name", None)


def _contract(program: Any, arguments: list[Any]) -> Contract:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    symbols: dict[str, str] = {}

    def port(name: str, argument: Any) -> Port:
        if not isinstance(value := values.get(argument.name), torch.Tensor):
            raise ModelError(f"the model's {name!r} is no tensor, {USE_A_HANDLER}")
        sizes = (
            size if type(size) is int else symbols.setdefault(str(size), f"d{len(symbols)}") for size in value.shape
        )
        return Port(name, name_of(value.dtype), tuple(sizes))

    inputs = tuple(port(each.name, each) for each in arguments if not _is_constant(each))
    returned = [spec.arg for spec in program.graph_signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    named = zip(_output_names(program.call_spec.out_spec), returned, strict=True)
    outputs = tuple(port(name, each) for name, each in named if not (_is_constant(each) and each.value is None))
    if not (inputs and outputs):
        raise ModelError(f"the model takes or returns no tensor, {USE_A_HANDLER}")
    axes = (
        _axis(program, each.name, index, size) for each in inputs for index, size in enumerate(values[each.name].shape)
    )
    handles_nan = any(
        node.target._schema.name.startswith(("aten::isnan", "aten::isfinite", "aten::nan"))
        for node in _operators(program)
    )
    return Contract(Signature(inputs, outputs), tuple(filter(None, axes)), handles_nan)


def _output_names(structure: Any) -> list[str]:
    paths = pytree.tree_flatten_with_path(pytree.tree_unflatten([0] * structure.num_leaves, structure))[0]
    names = []
    for path, _ in paths:
        steps = [getattr(step, "key", getattr(step, "name", getattr(step, "idx", ""))) for step in path]
        names.append("_".join(map(str, steps if steps and isinstance(steps[0], str) else ["output", *steps])))
    return names


def _axis(program: Any, name: str, index: int, size: Any) -> Axis | None:
    """None for a fixed size, and for a rule that only torch can check."""
    if type(size) is int or len((formula := size.node.expr).free_symbols) != 1:
        return None
    [symbol] = formula.free_symbols
    step, offset, bounds = formula.coeff(symbol), formula.subs(symbol, 0), program.range_constraints.get(symbol)
    if bounds is None or not (step.is_Integer and step > 0 and formula == step * symbol + offset):
        return None
    low = int(bounds.lower) if bounds.lower > 2 else 1  # torch writes 2 where it means no limit
    high = int(bounds.upper) if bounds.upper < 2**62 else None
    return Axis(name, index, str(symbol), int(step), int(offset), low, high)
