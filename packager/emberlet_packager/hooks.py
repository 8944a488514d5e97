"""What packing asks of an engine or a handler style. A row's `packager` names a subclass, where these do not do.

No hook runs the model's code or imports its framework in this process.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from emberlet.core import registry
from emberlet.core.registry import EXTRAS
from emberlet.model.engine_files import side_files
from emberlet.model.folder import ModelFolder


class CannotCompile(Exception):
    """Its message names the step that stood in the way."""


class EngineHooks:
    imports_code = False  # loading its file may import the modules beside it

    def __init__(self, row: registry.EngineRow) -> None:
        self.row = row

    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        """Asked of every engine. `file` is given to the one that will run it. `listed` names the model's own."""
        if file and self.row.check:
            registry.load(self.row.check)(file)
        return list(EXTRAS[self.row.extra]) if file and self.row.extra else []

    def side_files(self, model: ModelFolder) -> list[Path]:
        """Those that are packed with the model file, if they exist."""
        return side_files(model.model_file())

    def convert_to_onnx(self, model: ModelFolder) -> bool:
        """False if the model has no file that it converts."""
        return False


class StyleHooks:
    provided: tuple[str, ...] = ()  # the packages that the runtime stands in for
    config_files: tuple[str, ...] = ()  # as globs

    def requirements(self, model: ModelFolder) -> list[str]:
        """Those that its code needs without listing them."""
        return []

    def code_folder(self, model: ModelFolder) -> Path:
        """It may have a requirements.txt of its own."""
        return model.path

    def added_files(self, model: ModelFolder) -> dict[str, Path]:
        """By their paths in the archive."""
        return {}

    def manifest(self, model: ModelFolder) -> Mapping[str, Any] | None:
        return model.manifest.document if model.manifest else None

    def format_name(self, manifest: Mapping[str, Any]) -> str:
        ours = manifest.get("emberlet")
        return f"archive version {ours['formatVersion']}" if ours and ours["files"] else "not packed"


def engine_hooks(row: registry.EngineRow) -> EngineHooks:
    kind: type[EngineHooks] = registry.load_from_packager(row.packager) if row.packager else EngineHooks
    return kind(row)


def style_hooks(style: str | None) -> StyleHooks:
    reference = style and registry.STYLES[style].packager
    kind: type[StyleHooks] = registry.load_from_packager(reference) if reference else StyleHooks
    return kind()


def describe_engine(name: str, compiled_from: str | None) -> str:
    return f"a graph that was compiled from {compiled_from}, with no library" if compiled_from else name


def is_onnx(file: Path) -> bool:
    """Packing optimises, quantises and loads only these: other files can hold code, and need their framework."""
    return file.suffix.lower() == ".onnx"
