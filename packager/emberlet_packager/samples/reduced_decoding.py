"""Measures what `reduced_decoding` under [image] does to the samples' answers."""

import shutil

from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.atomic import scratch_in
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.comparison import largest_difference
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import run_samples


def reduced_decoding_error(staged: ModelFolder) -> float | None:
    """None if the model does not use it, or no sample shows it."""
    if not staged.config.task_tables.get("image", {}).get("reduced_decoding"):
        return None
    samples, environment = staged.config.samples, environment_for(requirements_of(staged))
    error = 0.0
    if samples:
        with scratch_in(staged.path.parent) as scratch:
            in_full = shutil.copytree(staged.path, scratch / "model", copy_function=link_or_copy)
            with editing(in_full) as config:
                config["image"]["reduced_decoding"] = False
            answers = (run_samples(folder, staged.name, samples, environment) for folder in (staged.path, in_full))
            error = max(map(largest_difference, *answers)).size
    if error:
        progress.say(f"Reduced decoding changes the samples' answers by at most {error:.2g}")
    else:
        progress.say("Reduced decoding changes no sample's answer: to measure it, add a large JPEG with --sample FILE")
    return error or None
