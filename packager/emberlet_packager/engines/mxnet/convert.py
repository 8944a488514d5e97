"""An MXNet checkpoint to an ONNX graph with the same signature, kept only if it gives the same answers."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from packaging.requirements import Requirement

from emberlet.core.errors import EmberletError, ModelError
from emberlet.core.text import decode_text
from emberlet.engines import Resources, load_engine
from emberlet.engines.mxnet.code import file_importing_mxnet
from emberlet.engines.mxnet.signature import SIGNATURE_FILE
from emberlet.engines.mxnet.symbol import symbol_file
from emberlet.model.config import CONFIG_FILE, DEFAULT_TOLERANCE, read_config
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing, unused_path
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.atomic import atomic_output
from emberlet_packager.model_code import engine_file
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.comparison import first_difference
from emberlet_packager.samples.environment import Environment, environment_for
from emberlet_packager.samples.running import run_samples, run_script

MXNETS_ONNX = "onnx==1.17.0"  # MXNet's converters import a module that later releases dropped
_MXNET_LINE = re.compile(r"\s*mxnet([-_](cu\d+|mkl|native)\w*)?\s*($|[\[<>=!~;@#\\])", re.IGNORECASE)


def convert(model: ModelFolder) -> None:
    checkpoint = _checkpoint_of(model)
    others = (line for line in requirements_of(model) if Requirement(line).name.lower() != "onnx")
    environment = environment_for([*others, MXNETS_ONNX])
    graph = unused_path(checkpoint.with_name("model.onnx"))
    with tempfile.TemporaryDirectory(prefix="emberlet-convert-", dir=model.path.parent) as scratch:
        original = Path(scratch, "original")
        shutil.copytree(model.path, original, copy_function=link_or_copy)
        with progress.step(f"Converting {checkpoint.name}"):
            script, job = Path(__file__).with_name("export.py"), {"from": str(checkpoint), "to": str(graph)}
            trials = run_script(script, job, Path(scratch), environment, "MXNet crashed while exporting")["trials"]
        _remove_mxnet(model, checkpoint, graph)
        try:
            with progress.step("Comparing ONNX with MXNet"):
                tolerance = max((sample.tolerance for sample in model.config.samples), default=DEFAULT_TOLERANCE)
                worst = _compare_trials(graph, Path(scratch), trials, max(tolerance, DEFAULT_TOLERANCE))
                _compare_samples(model, original, environment)
        except EmberletError as error:
            raise ModelError(f"{checkpoint.name} is not converted, since ONNX would differ: {error}") from None
    samples = f" and {count} sample{'s' * (count > 1)}" if (count := len(model.config.samples)) else ""
    progress.say(f"ONNX matches MXNet on {len(trials)} random batches (largest difference {worst:.1g}){samples}")


def _checkpoint_of(model: ModelFolder) -> Path:
    if source := file_importing_mxnet(model):
        raise ModelError(
            f"{source.relative_to(model.path).as_posix()} imports MXNet, and only a checkpoint can be converted, not "
            "code. Rewrite `preprocess` and `postprocess` with NumPy or Pillow and remove `predict`, or leave out "
            "--to onnx and keep MXNet"
        )
    file = engine_file(model)
    if file is None:
        raise ModelError(
            f"the code of {model.name} may do its own predicting, and would not use the ONNX file. Conversion needs "
            "no code, or a plain handler class with no `predict`"
        )
    if file.suffix.lower() != ".params":
        raise ModelError(
            f'{model.name} runs {file.name}: to convert its checkpoint, set model = "FILE" in {CONFIG_FILE}'
        )
    return file


def _remove_mxnet(model: ModelFolder, checkpoint: Path, graph: Path) -> None:
    symbol = symbol_file(checkpoint)
    for file in list(checkpoint.parent.iterdir()):
        if file.suffix.lower() in (".params", ".states") and symbol_file(file) == symbol:  # every epoch
            file.unlink()
    symbol.unlink()
    if not model.has_code:  # a handler may read it
        checkpoint.with_name(SIGNATURE_FILE).unlink()
    with editing(model.path) as config:
        if "model" in config or graph.name != "model.onnx":
            config["model"] = graph.relative_to(model.path).as_posix()
        if any(map(_MXNET_LINE.match, config.get("requirements", ()))):
            config["requirements"] = [line for line in config["requirements"] if not _MXNET_LINE.match(line)]
    for file in list(model.path.rglob("*requirements*.txt")):
        lines = re.sub(r"\\\r?\n", " ", decode_text(file.read_bytes())).splitlines()
        if any(map(_MXNET_LINE.match, lines)):
            with atomic_output(file) as draft:
                draft.write_text("".join(f"{line}\n" for line in lines if not _MXNET_LINE.match(line)), "utf-8")
    converted = model._replace(config=read_config(model.path))
    if left := next(filter(_MXNET_LINE.match, requirements_of(converted)), None):
        raise ModelError(f"a file that requirements.txt includes asks for {left}: remove that line")


def _compare_trials(graph: Path, folder: Path, trials: list[str], tolerance: float) -> float:
    """Gives the largest difference, as a share of its output's largest value."""
    engine = load_engine(graph, Resources(threads=os.cpu_count() or 1))
    worst = 0.0
    for trial in trials:
        with np.load(folder / trial) as saved:
            arrays = iter([saved[f"arr_{number}"] for number in range(len(saved))])
        inputs = {port.name: next(arrays) for port in engine.signature.inputs}
        where = f"on a random batch of {len(next(iter(inputs.values())))}"
        try:
            outputs = engine.run(inputs, lambda stop: None)
        except EmberletError as error:
            raise ModelError(f"{where}, {error}") from None
        for (name, actual), expected in zip(outputs.items(), arrays, strict=True):
            if actual.shape != expected.shape:
                raise ModelError(f"{where}, {name!r} has the shape {list(actual.shape)}, not {list(expected.shape)}")
            worst = max(worst, difference := _relative_difference(actual, expected))
            if difference > tolerance:
                raise ModelError(f"{where}, {name!r} is off by {difference:.2g} of its range (tolerance {tolerance:g})")
    return worst


def _relative_difference(actual: Any, expected: Any) -> float:
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return float("inf")
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))


def _compare_samples(model: ModelFolder, original: Path, environment: Environment) -> None:
    if samples := model.config.samples:
        before = run_samples(original, model.name, samples, environment)
        after = run_samples(model.path, model.name, samples, environment)
        for sample, expected, actual in zip(samples, before, after, strict=True):
            if difference := first_difference(actual, expected.body, sample.tolerance):
                raise ModelError(f"on the sample {sample.input.name}, {difference} (tolerance {sample.tolerance:g})")
