"""Checks a staged model against its samples."""

from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.model.config import Sample
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.hooks import is_onnx
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.comparison import first_difference
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import Answer, run_samples


def check_samples(staged: ModelFolder, before_optimising: Path | None) -> None:
    """A sample with no `expect` must still run, and get the answer that the model gave before it was optimised."""
    samples = staged.config.samples
    if not samples and staged.style == "graph" and is_onnx(staged.model_file()):
        progress.say(f"{staged.name} loads, but has no sample to try: add one with --sample FILE")
        return
    environment = environment_for(requirements_of(staged))
    with progress.step(f"Running the samples of {staged.name}" if samples else f"Loading {staged.name}"):
        answers = run_samples(staged.path, staged.name, samples, environment)
        open_ended = [sample for sample in samples if not sample.expect]
        earlier: dict[Sample, Answer] = {}
        if open_ended and before_optimising:
            originals = run_samples(before_optimising, staged.name, open_ended, environment)
            earlier = dict(zip(open_ended, originals, strict=True))

    for sample, answer in zip(samples, answers, strict=True):
        if sample.expect:
            expected, source = sample.expect.read_bytes(), sample.expect.name
        elif sample in earlier:
            expected, source = earlier[sample].body, "the answer before optimising"
        else:
            continue
        if difference := first_difference(answer, expected, sample.tolerance):
            advice = "; if the new answer is right, pack with --record" if sample.expect else ""
            raise EmberletError(
                f"the sample {sample.input.name} does not match {source}: {difference} "
                f"(tolerance {sample.tolerance:g}){advice}"
            )
    compared = sum(bool(sample.expect) or sample in earlier for sample in samples)
    summary = f"Samples run: {len(samples)}; compared and matching: {compared}"
    progress.say(summary if samples else f"{staged.name} loads, but has no sample to try: add one with --sample FILE")
