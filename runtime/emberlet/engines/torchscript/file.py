"""Tells TorchScript from other .pt files."""

from contextlib import suppress
from pathlib import Path

from emberlet.core.errors import ModelError


def check(file: Path) -> None:
    """Other .pt files are pickles. The check needs no torch, so nobody installs it for a file that is refused."""
    import zipfile

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist()):
            return
    raise ModelError(
        f"{file.name} is not TorchScript. It may be a state dict or a pickled module from torch.save, which Emberlet "
        "does not unpickle. Save the model with torch.jit.script(model).save(FILE), or load it in handler.py"
    )
