"""Does at pack time the graph optimisation that holds on any processor and any provider."""

import tempfile
from pathlib import Path

import onnx

from emberlet.core.errors import EmberletError, ModelError
from emberlet.core.scratch import scratch_folder
from emberlet.engines.onnx.engine import save_optimised
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.atomic import reporting_full_disk
from emberlet_packager.engines.onnx.weights import data_files, graphs, read_graph, write_with_external_data

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_MOST_GROWTH = 1.25  # folding constants can turn a small recipe into a large table


def optimise(plain: ModelFolder, copy: ModelFolder) -> None:
    """Replaces the model file in `copy`, and its weights files."""
    source, target = plain.model_file(), copy.model_file()
    with progress.step(f"Optimising {source.name}"):
        original = read_graph(source)
        replaced = data_files(original, source.parent)
        others = (file for file in plain.path.rglob("*.onnx") if file != source)
        still_needed = {data for file in others for data in data_files(read_graph(file), file.parent)}
        for file in {source, *replaced} - still_needed:
            (copy.path / file.relative_to(plain.path)).unlink()
        _rewrite(original, source, target, size_before=sum(file.stat().st_size for file in (source, *replaced)))


def _rewrite(original: onnx.ModelProto, source: Path, target: Path, size_before: int) -> None:
    with scratch_folder() as scratch, reporting_full_disk(temp := Path(tempfile.gettempdir())):
        draft = scratch / "model.onnx"
        try:
            save_optimised(source, draft)
        except ModelError as error:
            if "Failed to write" not in str(error):  # onnxruntime does not pass on the cause
                raise
            raise EmberletError(f"cannot write the optimised graph in {temp}: is that disk full?") from None
        optimised = read_graph(draft)
        size_after = sum(file.stat().st_size for file in scratch.iterdir())
        if _stays_portable(original, optimised) and size_after <= size_before * _MOST_GROWTH + (1 << 20):
            _keep_declarations(original, optimised)
            write_with_external_data(optimised, draft.parent, target)
        else:
            write_with_external_data(original, source.parent, target)


def _stays_portable(original: onnx.ModelProto, optimised: onnx.ModelProto) -> bool:
    # The CPU provider widens half precision, which would cost a GPU its speed.
    declared = [value.type.tensor_type.elem_type for value in (*original.graph.input, *original.graph.output)]
    weights = [tensor.data_type for tensor in original.graph.initializer]
    return not any(kind in _HALF_TYPES for kind in declared + weights) and _domains(optimised) <= _domains(original)


def _domains(model: onnx.ModelProto) -> set[str]:
    tops = (model.graph, *model.functions)
    return {"", "ai.onnx"} | {node.domain for top in tops for graph in graphs(top) for node in graph.node}


def _keep_declarations(original: onnx.ModelProto, optimised: onnx.ModelProto) -> None:
    """onnxruntime declares every operator set that it knows, at versions that an older runtime would refuse."""
    needed = _domains(optimised)
    opsets = [opset for opset in optimised.opset_import if opset.domain in needed]
    del optimised.opset_import[:]
    optimised.opset_import.extend(opsets)
    # It also writes the shapes that it inferred over the declared ones, which decide the form of a reply.
    del optimised.graph.output[:]
    optimised.graph.output.extend(original.graph.output)
