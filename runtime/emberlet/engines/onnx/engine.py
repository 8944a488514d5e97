"""ONNX graphs, on onnxruntime."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from emberlet.core.errors import InputError, ModelError, OutOfMemory, PredictionError
from emberlet.core.logs import log
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources, fall_back_to_cpu
from emberlet.engines.onnx import file as onnx_file
from emberlet.engines.onnx.threads import SessionsByLoad, can_load_twice
from emberlet.engines.onnx.unpadded import SOURCE_KEY, TOKENS_READ, source_mark, unpadded_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from emberlet.engines.onnx.cuda import CUDA, open_on_gpu

QUANTIZED_KEY = "emberlet.quantized"  # in a graph's metadata
CONTRACT_KEY = "emberlet.contract"  # likewise, if it was compiled from a .pt2 file

_CONFINES_DATA_FROM = [1, 32]  # older releases of onnxruntime read some or all external data from wherever it says
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4  # failures arrive as exceptions; its own log would repeat them, and not as JSON
_NUMPY_NAMES = {"float": "float32", "double": "float64", "seq": "sequence"}
_USUAL_TYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int64)": "int64",
}  # spared the patterns
_NO_MEMORY = "bad_alloc|Failed to allocate memory"
_CAUSED_BY_INPUT = (
    "Unknown Category|broadcast|mismatch|must match|cannot be reshaped|out of (data )?bounds|Out of range"
)
_TENSOR = r"bool|string|float(16|32|64)|u?int(8|16|32|64)"
_INPUT_TYPE = rf"{_TENSOR}|sequence<({_TENSOR})>|map<(string|int64),({_TENSOR})>"


def session_options(resources: Resources, *, spin: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = resources.threads
    options.enable_cpu_mem_arena = not resources.frugal
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # Threads that spin between runs double the CPU bill of spaced-out calls. Within a run that has the cores to itself,
    # spinning costs no more than sleeping and waking at each operator, and is a third quicker.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.prepack.enable_parallel", "1")
    return options


def open_session(file: Path, options: Any, providers: Sequence[Any] = ()) -> Any:
    if list(map(int, onnxruntime.__version__.split(".")[:2])) < _CONFINES_DATA_FROM:
        onnx_file.check_data_stays_in_folder(file)
    try:
        return onnxruntime.InferenceSession(str(file), options, [*providers, _CPU], enable_fallback=False)
    except Exception as error:
        kind = OutOfMemory if isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)) else ModelError
        raise kind(f"onnxruntime {onnxruntime.__version__} cannot load {file.name}: {_cause(error)}") from None


def has_cuda() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def _open_on_device(file: Path, resources: Resources) -> Any:
    if resources.gpu is not None:
        try:
            return open_on_gpu(partial(open_session, file), session_options(resources), resources.gpu)
        except ModelError as error:
            fall_back_to_cpu(file, resources, str(error))
    elif resources.has_the_machine and resources.threads > 1 and can_load_twice(file):
        return SessionsByLoad(
            file,
            resources.threads,
            lambda threads: open_session(file, session_options(Resources(threads), spin=True)),
        )
    return open_session(file, session_options(resources))


def _open_unpadded(file: Path, resources: Resources) -> Any:
    """None if there is none to use. A GPU keeps the original, since the second graph attends to one text at a time."""
    if not (resources.ignores_padding and resources.gpu is None and (second := unpadded_path(file)).is_file()):
        return None
    with suppress(ModelError, OSError):
        session = _open_on_device(second, resources)
        if session.get_modelmeta().custom_metadata_map.get(SOURCE_KEY) == source_mark(file):
            return session
    log.warning("%s is not used, since it does not load or is of another graph: pack the model again", second.name)
    return None


class OnnxEngine(Engine):
    def __init__(self, file: Path, resources: Resources) -> None:
        self._file, self._changed_at = file, _changed_at(file)
        unpadded = _open_unpadded(file, resources)
        self._session = unpadded or _open_on_device(file, resources)
        self.skips_padding = unpadded is not None
        self.on_gpu = CUDA in self._session.get_providers()
        self._has_arena = not resources.frugal
        self._found: dict[Hashable, bool] = {}
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        # onnxruntime reports a scalar and a tensor of unknown rank alike.
        unclear = any(not node.shape and node.type.startswith("tensor") for node in (*inputs, *outputs))
        scalars = onnx_file.scalar_names(file) if unclear else set()
        self.signature = Signature(*(tuple(port_of(node, scalars) for node in side) for side in (inputs, outputs)))
        self._contract = None
        if text := self._session.get_modelmeta().custom_metadata_map.get(CONTRACT_KEY):
            from emberlet.engines.torch_export.contract import read_contract

            self._contract = read_contract(text)
            self.signature = self._contract.signature
        self._output_names = [port.name for port in self.signature.outputs]
        for port in self.signature.inputs:
            if port.dtype not in _USUAL_TYPES.values() and not re.fullmatch(_INPUT_TYPE, port.dtype):
                raise ModelError(f"input {port.name!r} is {port.dtype}, which only a handler's own `predict` can feed")

    def run_large(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        return self.run(inputs, on_cancel, shrink=self._has_arena)

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel, *, shrink: bool = False) -> dict[str, Any]:
        options = onnxruntime.RunOptions()
        if shrink:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        if self._contract:
            self._contract.check(inputs)
        on_cancel(partial(setattr, options, "terminate", True))
        try:
            outputs = self._session.run(self._output_names, inputs, options)
        except (failures.InvalidArgument, failures.Fail, failures.RuntimeException) as error:
            if re.search(_NO_MEMORY, str(error)):
                raise OutOfMemory(f"the model ran out of memory: {_cause(error)}") from None
            if isinstance(error, failures.InvalidArgument) or re.search(_CAUSED_BY_INPUT, str(error)):
                if self._contract:
                    raise self._contract.refusal(inputs, _cause(error)) from None
                given = ", ".join(f"{name!r} {list(getattr(value, 'shape', ()))}" for name, value in inputs.items())
                raise InputError(f"the model refused the input ({given}): {_cause(error)}") from None
            raise PredictionError(f"the model failed: {_cause(error)}") from None
        return dict(zip(self._output_names, outputs))  # noqa: B905  strict= would double its time

    def for_first_token(self) -> Mapping[str, Any]:
        is_taken = any(node.name == TOKENS_READ for node in self._session.get_overridable_initializers())
        return {TOKENS_READ: np.ones(1, np.int64)} if is_taken else {}

    def cost_follows_size(self) -> bool:
        return not self._file_has(onnx_file.has_value_driven_operators)

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        from emberlet.engines.onnx.row_axis import keeps_rows_apart

        ranks = {name: getattr(value, "ndim", None) for name, value in inputs.items()}
        key = frozenset(ranks.items()), frozenset(with_rows)
        return not self._file_has(lambda file: not keeps_rows_apart(file, ranks, with_rows), key)

    def may_hide_nan(self) -> bool:
        if self._contract:
            return not self._contract.handles_nan
        return not self._file_has(onnx_file.has_operators_for_nan)

    def may_return_input_text(self) -> bool:
        return super().may_return_input_text() and self._file_has(onnx_file.passes_text_on)

    def _file_has(self, test: Callable[[Path], bool], key: Hashable = None) -> bool:
        """In doubt, as when the file has been replaced since the load, the answer is yes."""
        if (key := key or test) not in self._found:
            try:
                self._found[key] = test(self._file) or _changed_at(self._file) != self._changed_at
            except ModelError:
                self._found[key] = True
        return self._found[key]


load = OnnxEngine


def save_optimised(file: Path, target: Path) -> None:
    """Higher levels fuse into the operators and layouts of one provider or processor, so they wait for the load."""
    options = session_options(Resources())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", f"{target.name}.data")
    open_session(file, options)


def _changed_at(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_ctime_ns
    return None


def port_of(node: Any, scalars: Collection[str] = ()) -> Port:
    if not (dtype := _USUAL_TYPES.get(node.type)):
        dtype = re.sub(r"tensor\((\w+)\)", r"\1", node.type).replace("(", "<").replace(")", ">").replace(" ", "")
        dtype = re.sub(r"\w+", lambda word: _NUMPY_NAMES.get(word[0], word[0]), dtype)
    known_rank = "<" not in dtype and (node.shape or node.name in scalars)
    return Port(node.name, dtype, tuple(node.shape) if known_rank else None)


def _cause(error: Exception) -> str:
    """onnxruntime's message without its error codes and the C++ locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\(.*?\)(?: const)?(?: \[with [^\]]*\])? )?", "", text)
    return " ".join(text.split())
