"""`pack --quantize int8`: rewrites a staged model's graph, and keeps it only if its samples' answers stay close."""

from typing import NamedTuple

from emberlet.core.errors import EmberletError, ModelError
from emberlet.core.messages import Request
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing
from emberlet_packager.atomic import atomic_output
from emberlet_packager.hooks import is_onnx
from emberlet_packager.model_code import engine_file
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.comparison import Difference, largest_difference
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import Answer, run_samples

DEFAULT_TOLERANCE = 0.05

# Texts to share a batch with. One of them is a little longer than any short sample, which is then padded.
_FILLER_TEXTS = [Request(b"the " * words, {"content-type": "text/plain"}) for words in range(4, 256, 12)]


class Errors(NamedTuple):
    alone: float
    in_batches: float


def quantize(staged: ModelFolder, tolerance: float) -> Errors:
    from emberlet_packager.engines.onnx.int8 import quantize_file

    file, samples = engine_file(staged), staged.config.samples
    if not file or not is_onnx(file):
        raise ModelError("--quantize needs an ONNX file that Emberlet itself runs, not a handler's own `predict`")
    if not samples:
        raise ModelError("--quantize measures its error on the samples, and there are none: add one with --sample FILE")
    environment = environment_for(requirements_of(staged))
    with progress.step(f"Quantizing {file.name}"):
        exact = run_samples(staged.path, staged.name, samples, environment)
        share = quantize_file(file, staged.path)
        alone = run_samples(staged.path, staged.name, samples, environment)
        fillers = _FILLER_TEXTS if staged.config.task and not staged.task.reads_images else []
        mixed = run_samples(staged.path, staged.name, samples * 2, environment, together_with=fillers)
    worst = [_worst(staged, answers, exact) for answers in (alone, mixed)]
    errors = Errors(*(difference.size for difference, _ in worst))
    progress.say(
        f"int8 holds {share:.0%} of the weights. Largest error on {len(samples)} sample(s): "
        f"{errors.alone:.2g} alone, {errors.in_batches:.2g} in mixed batches"
    )
    difference, sample = max(worst)
    if not difference.size <= tolerance:
        raise EmberletError(
            f"int8 changes the answer to {sample} by more than {tolerance:g} (--quantize-tolerance): "
            f"{difference.message}"
        )
    _expect_int8(staged, alone, tolerance)
    return errors


def _worst(staged: ModelFolder, answers: list[Answer], exact: list[Answer]) -> tuple[Difference, str]:
    samples = staged.config.samples
    return max(
        (largest_difference(answer, exact[number % len(samples)]), samples[number % len(samples)].input.name)
        for number, answer in enumerate(answers)
    )


def _expect_int8(staged: ModelFolder, answers: list[Answer], tolerance: float) -> None:
    """For `build`, `check` and `deploy`. Another processor may round a value the other way."""
    with editing(staged.path) as config:
        for sample, table, answer in zip(staged.config.samples, config["samples"], answers, strict=True):
            table["tolerance"] = max(sample.tolerance, tolerance)
            if sample.expect:
                with atomic_output(sample.expect) as draft:
                    draft.write_bytes(answer.body)
