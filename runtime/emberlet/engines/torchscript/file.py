"""Tells TorchScript from other .pt files."""

from pathlib import Path

from emberlet.core.errors import ModelError
from emberlet.engines.torch_export.file import HOW_TO_EXPORT, is_program, members


def check(file: Path) -> None:
    """Other .pt files are pickles. The check needs no torch, so nobody installs it for a file that is refused."""
    if "constants.pkl" in members(file):
        return
    if is_program(file):
        raise ModelError(f"{file.name} is from torch.export.save, so name it {file.stem}.pt2")
    raise ModelError(
        f"{file.name} is not TorchScript. It may be a state dict or a pickled module from torch.save, which needs the "
        f"model's own code. {HOW_TO_EXPORT}"
    )
