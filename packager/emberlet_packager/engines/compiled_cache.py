"""Where a compiler keeps what it made of a model."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from emberlet import engines
from emberlet.model.folder import ModelFolder
from emberlet_packager.archive.files import files_in, sha256_of_each
from emberlet_packager.caches import entry_for


def compiled_entry(model: ModelFolder, requirements: Iterable[str], engine_folder: str) -> Path:
    """It changes with the model's files, and with that folder of the runtime's or the packager's engines."""
    files = files_in(model.path)
    folders = (Path(module).parent / engine_folder for module in (__file__, engines.__file__))
    sources = sorted(source for folder in folders for source in folder.rglob("*.py"))
    checksums = sha256_of_each([*files.values(), *sources]).values()
    return entry_for("graphs", [metadata.version("onnxruntime"), *requirements, *files, *checksums])
