"""Writes an exported program as an ONNX graph that carries its contract."""

from pathlib import Path
from typing import Any

import torch
from onnxscript import opset18 as op

from emberlet.core.errors import EmberletError
from emberlet.engines import Resources, load_engine
from emberlet.engines.onnx.engine import CONTRACT_KEY
from emberlet.engines.torch_export.engine import ExportedEngine
from emberlet.model.config import read_config
from emberlet.model.folder import ModelFolder
from emberlet_packager.engines.torch_export.proof import made_up_probes, prove, sample_probes
from emberlet_packager.hooks import CannotCompile
from emberlet_packager.samples.torch_onnx import cause_of, quietly, write_graph

_NO_SUCH_INDEX = 2**31 - 1


def main(job: dict[str, Any]) -> tuple[str | None, int]:
    """What stood in the way, if anything did, and the number of inputs that were compared."""
    folder, file = Path(job["model"]), Path(job["graph"])
    model, resources = ModelFolder(job["name"], folder, read_config(folder)), Resources(torch.get_num_threads())
    samples = sample_probes(model)
    library = ExportedEngine(model.model_file(), resources)
    probes = [*samples, *made_up_probes(library.contract)]
    try:
        _write(ExportedEngine(model.model_file(), resources), file)  # the exporter may change the program
        prove(library, load_engine(file, resources), probes)
    except (CannotCompile, EmberletError) as obstacle:
        return str(obstacle), 0
    return None, len(probes)


def _write(library: ExportedEngine, file: Path) -> None:
    inputs, outputs = ([port.name for port in side] for side in library.signature)
    if shared := set(inputs) & set(outputs):
        raise CannotCompile(f"{min(shared)!r} names both an input and an output, which ONNX does not allow")
    lookups = {torch.ops.aten.embedding.default: _embedding, torch.ops.aten.index_select.default: _index_select}
    try:
        with quietly():
            options = {"input_names": inputs, "output_names": outputs, "custom_translation_table": lookups}
            write_graph(library.program, (), file, {CONTRACT_KEY: library.contract.as_text()}, **options)
    except Exception as error:
        raise CannotCompile(f"torch cannot write it as ONNX: {cause_of(error)}") from None


def _embedding(weight: Any, indices: Any, *_: Any, **__: Any) -> Any:
    return _index_select(weight, 0, indices)


def _index_select(table: Any, dim: int, index: Any) -> Any:
    """ONNX counts a negative index from the end, where torch refuses it."""
    is_negative = op.Less(index, op.CastLike(0, index))
    return op.Gather(table, op.Where(is_negative, op.CastLike(_NO_SUCH_INDEX, index), index), axis=dim)
