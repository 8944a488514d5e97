"""The folder that a script is told is its model's."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path

from emberlet.core.scratch import scratch_folder
from emberlet.model.config import CONFIG_FILE
from emberlet.model.folder import ModelFolder

_LISTS_A_FOLDER = re.compile(rb"\b(?:listdir|scandir|iterdir|i?glob)\(")


def model_dir(model: ModelFolder, script: Path, cleanup: ExitStack) -> Path:
    """Many take whichever file is there for the model. Those get links to all but the files that are Emberlet's."""
    folder = model.path.absolute()
    samples = (file.absolute() for sample in model.config.samples for file in (sample.input, sample.expect) if file)
    ours = {folder / CONFIG_FILE, folder / ".emberletignore", *samples}
    entries = set(folder.iterdir())
    if entries & ours and _LISTS_A_FOLDER.search(script.read_bytes()):
        with suppress(OSError):  # there is no temp folder, or it cannot hold links
            links = cleanup.enter_context(scratch_folder())
            for entry in entries - ours:
                (links / entry.name).symlink_to(entry)
            return links
    return folder
