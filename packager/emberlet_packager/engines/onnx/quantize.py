"""`pack --quantize int8`: rewrites a staged model's graph, and keeps it only if its samples' answers stay close."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from statistics import median
from typing import NamedTuple

from emberlet.core.errors import EmberletError, ModelError
from emberlet.core.messages import Request
from emberlet.model.config import Sample
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing
from emberlet_packager.archive.files import sha256_of
from emberlet_packager.atomic import atomic_output
from emberlet_packager.hooks import is_onnx
from emberlet_packager.model_code import engine_file
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.comparison import Difference, largest_difference
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import Answer, run_samples

DEFAULT_TOLERANCE = 0.05

_FEWEST_SAMPLES = 16  # for convolutions, whose error differs tenfold from one picture to the next
_MOST_CALIBRATING = 16  # more gain nothing, and are of more use as judges
_MOST_AT_ONCE = 16  # or large photos would overfill the queue

# Texts to share a batch with. One of them is a little longer than any short sample, which is then padded.
_FILLER_TEXTS = [Request(b"the " * words, {"content-type": "text/plain"}) for words in range(4, 256, 12)]


class Errors(NamedTuple):
    """The largest, on the samples that did not calibrate."""

    alone: float
    in_batches: float


def quantize(staged: ModelFolder, tolerance: float, finish: Callable[[ModelFolder], None]) -> Errors:
    """`finish` makes any further change to the int8 model, so that what is judged is what will be served."""
    from emberlet_packager.engines.onnx.calibration import feeds_of
    from emberlet_packager.engines.onnx.int8 import has_large_convolutions, quantize_file

    file, samples = engine_file(staged), staged.config.samples
    if not file or not is_onnx(file):
        raise ModelError("--quantize needs an ONNX file that Emberlet itself runs, not a handler's own `predict`")
    if not samples:
        raise ModelError("--quantize measures its error on the samples, and there are none: add one with --sample FILE")
    calibrating, held_out = _split(samples) if has_large_convolutions(file) else ([], samples)
    environment = environment_for(requirements_of(staged))
    run = partial(run_samples, staged.path, staged.name, environment=environment)
    with progress.step(f"Quantizing {file.name}"):
        exact = dict(zip(samples, run(samples), strict=True))
        share = quantize_file(file, staged.path, feeds_of(staged, calibrating, environment) if calibrating else None)
    finish(staged)
    with progress.step("Measuring the error of int8"):
        answers = run(samples)
        alone = _compared(samples, answers, exact)
        fillers = _FILLER_TEXTS if staged.config.task and not staged.task.reads_images else []
        groups = ([*held_out[start : start + _MOST_AT_ONCE]] * 2 for start in range(0, len(held_out), _MOST_AT_ONCE))
        mixed = [each for group in groups for each in _compared(group, run(group, together_with=fillers), exact)]
    sizes = [difference.size for difference, sample in alone if sample in held_out]
    errors = Errors(max(sizes), max(difference.size for difference, _ in mixed))
    unseen = f" held out from the {len(calibrating)} that calibrated it" if calibrating else ""
    progress.say(
        f"int8 holds {share:.0%} of the weights. Largest error on {len(held_out)} sample(s){unseen}: "
        f"{errors.alone:.2g} alone (median {median(sizes):.2g}), {errors.in_batches:.2g} in mixed batches"
    )
    difference, sample = max(alone + mixed, key=lambda pair: pair[0])
    if not difference.size <= tolerance:
        raise EmberletError(
            f"int8 changes the answer to {sample.input.name} by more than {tolerance:g} (--quantize-tolerance): "
            f"{difference.message}"
        )
    _expect_int8(staged, answers, tolerance)
    return errors


def _split(samples: Sequence[Sample]) -> tuple[Sequence[Sample], Sequence[Sample]]:
    """Those that calibrate, from all along the list, and those that judge. A copy of a sample is neither."""
    different = list({sha256_of(sample.input): sample for sample in samples}.values())
    if len(different) < _FEWEST_SAMPLES:
        progress.warn(
            f"The convolutions stay float32. They need {_FEWEST_SAMPLES} different samples, half to calibrate and half "
            f"to judge, and the model has {len(different)}: add more with --sample FOLDER"
        )
        return [], samples
    calibrating = different[1 :: max(2, ceil(len(different) / _MOST_CALIBRATING))]
    return calibrating, [sample for sample in different if sample not in calibrating]


def _compared(
    samples: Sequence[Sample], answers: list[Answer], exact: dict[Sample, Answer]
) -> list[tuple[Difference, Sample]]:
    return [(largest_difference(answer, exact[each]), each) for each, answer in zip(samples, answers, strict=True)]


def _expect_int8(staged: ModelFolder, answers: list[Answer], tolerance: float) -> None:
    """For `build`, `check` and `deploy`. Another processor may round a value the other way."""
    with editing(staged.path) as config:
        for sample, table, answer in zip(staged.config.samples, config["samples"], answers, strict=True):
            table["tolerance"] = max(sample.tolerance, tolerance)
            if sample.expect:
                with atomic_output(sample.expect) as draft:
                    draft.write_bytes(answer.body)
