"""Replaces a graph's file with its int8 form."""

import tempfile
from collections.abc import Iterable
from math import prod
from pathlib import Path

import onnx
from onnx import helper

from emberlet.core.errors import ModelError
from emberlet.engines.onnx.engine import QUANTIZED_KEY
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.engines.onnx.calibration import Feeds, measure
from emberlet_packager.engines.onnx.int8_convolutions import ConvolutionRewriter
from emberlet_packager.engines.onnx.int8_products import FEWEST_WEIGHTS, ProductRewriter
from emberlet_packager.engines.onnx.int8_rewriter import CONTRIB
from emberlet_packager.engines.onnx.weights import data_files, read_graph, write_with_external_data

_MOSTLY = 0.5


def has_large_convolutions(file: Path) -> bool:
    return bool(ConvolutionRewriter(read_graph(file), file).inputs())


def quantize_file(file: Path, model_folder: Path, calibration: Iterable[Feeds] | None = None) -> float:
    """Replaces the file and its weights files. Returns the share of the weights that became int8.

    Without `calibration`, convolutions stay as they are.
    """
    model = read_graph(file)
    if any(entry.key == QUANTIZED_KEY for entry in model.metadata_props):
        raise ModelError(f"{file.name} is already quantized")
    before, old_files = _count_weights(model), data_files(model, file.parent)
    changed = 0
    if calibration is not None:
        convolutions = ConvolutionRewriter(model, file)
        convolutions.moments = measure(file, convolutions.inputs(), calibration)
        changed = convolutions.rewrite()
    if changed < before * _MOSTLY:  # or else the products are a small classifier, where int8 only adds error
        changed += ProductRewriter(model, file).rewrite()
    if not changed:
        raise ModelError(
            f"{file.name} has nothing to quantize: no MatMul or Gemm with {FEWEST_WEIGHTS:,} float32 weights or more, "
            "and no convolution that int8 would speed up and that the samples can calibrate"
        )
    if CONTRIB not in {opset.domain for opset in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
    model.metadata_props.add(key=QUANTIZED_KEY, value="int8")
    file.unlink()  # it may be a hard link to the user's
    still_needed = {data for each in model_folder.rglob("*.onnx") for data in data_files(read_graph(each), each.parent)}
    with tempfile.TemporaryDirectory(dir=model_folder.parent) as aside:  # which frees the old files' names
        for old in old_files:
            (moved := Path(aside, old.relative_to(file.parent))).parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(old, moved)
            if old not in still_needed:
                old.unlink()
        write_with_external_data(model, Path(aside), file)
    return min(1, changed / before)


def _count_weights(model: onnx.ModelProto) -> int:
    return sum(prod(tensor.dims) for tensor in model.graph.initializer)
