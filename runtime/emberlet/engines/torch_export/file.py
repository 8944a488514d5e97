"""Tells an exported program from the other files that torch saves, with no need of torch."""

from pathlib import Path

from emberlet.core.errors import ModelError

HOW_TO_EXPORT = """Export the model, with an example of two or more rows:
  program = torch.export.export(model.eval(), (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
  torch.export.save(program, "model.pt2")"""


def members(file: Path) -> set[str]:
    """Those of a ZIP, without the top folder in which torch puts them."""
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            return {name.partition("/")[2] or name for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def is_program(file: Path) -> bool:
    return not members(file).isdisjoint(("models/model.json", "serialized_exported_program.json"))


def check(file: Path) -> None:
    if not is_program(file):
        raise ModelError(
            f"{file.name} is not from torch.export.save. It may be a state dict, or a package that AOTInductor "
            f"compiled for one machine. {HOW_TO_EXPORT}"
        )
