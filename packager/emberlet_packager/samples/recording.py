"""`pack --record`: writes down what to expect of each sample."""

import shutil
from pathlib import Path

from emberlet import codecs
from emberlet.core.errors import ModelError
from emberlet.core.registry import ENGINE_BY_SUFFIX
from emberlet.model.config import CONFIG_FILE, read_config
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing, unused_path
from emberlet_packager.atomic import atomic_output
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.conditions import refuse_stand_ins
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import run_samples


def record_samples(model: ModelFolder, source: Path) -> None:
    """Writes each sample's answer into the model's folder, and names new files in its config.

    A new name is also free in `source`, where a file that was left out may have it.
    """
    samples = model.config.samples
    if not samples:
        return
    inputs = {sample.input for sample in samples}
    for file in (sample.expect for sample in samples if sample.expect):
        if file in inputs or file.name == CONFIG_FILE or file.suffix.lower() in (".py", *ENGINE_BY_SUFFIX):
            raise ModelError(f"--record would write an answer over {file.name}: give `expect` a file of its own")
    environment = environment_for(requirements_of(model))
    with progress.step(f"Recording the samples of {model.name}"):
        answers = run_samples(model.path, model.name, samples, environment)
    for sample, answer in zip(samples, answers, strict=True):
        refuse_stand_ins(answer.body, sample.input.name)
    with editing(model.path) as config:
        for sample, answer, table in zip(samples, answers, config["samples"], strict=True):
            suffix = codecs.suffix_of(answer.content_type)
            also_in = source / sample.input.parent.relative_to(model.path)
            file = sample.expect or unused_path(sample.input.with_suffix(f".out{suffix}"), also_in)
            with atomic_output(file) as draft:
                draft.write_bytes(answer.body + b"\n" * (suffix == ".json"))
            if not sample.expect:
                table["expect"] = file.relative_to(model.path).as_posix()
            progress.say(f"Recorded {file.relative_to(model.path).as_posix()}")


def keep_recordings(recorded: ModelFolder, source: ModelFolder) -> None:
    """Copies the answers to the folder's own samples back into it. Those of `--sample` live in the archive alone."""
    if not read_config(source.path).samples:  # an MLflow folder's example is in no config
        return
    with editing(source.path) as config:
        for sample, table in zip(recorded.config.samples, config["samples"], strict=False):
            assert sample.expect is not None
            relative = sample.expect.relative_to(recorded.path).as_posix()
            with atomic_output(source.path / relative) as draft:
                shutil.copyfile(sample.expect, draft)
            if "expect" not in table:
                table["expect"] = relative
