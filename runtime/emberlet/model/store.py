"""A folder of models, each known by its folder's name or its file's stem."""

from pathlib import Path

from emberlet.core.errors import UsageError
from emberlet.core.registry import ENGINE_BY_SUFFIX
from emberlet.model.config import is_name
from emberlet.model.folder import ARCHIVE_SUFFIXES, default_name, visible_entries
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import local_path


class ModelStore:
    def __init__(self, location: str) -> None:
        self.folder = local_path(location)
        if not self.folder.is_dir():
            raise UsageError(f"--model-store must be a folder on this machine, and {location} is not")

    def find(self, name: str) -> ModelSpec | None:
        """`name` is untrusted, so only a plain name can match."""
        if not is_name(name):
            return None
        files = (self.folder / (name + suffix) for suffix in (*ARCHIVE_SUFFIXES, *ENGINE_BY_SUFFIX))
        found = self.folder / name if (self.folder / name).is_dir() else next(filter(Path.is_file, files), None)
        return ModelSpec(str(found), name) if found else None

    def specs(self) -> list[ModelSpec]:
        names = (entry.name if entry.is_dir() else default_name(entry.name) for entry in visible_entries(self.folder))
        return [spec for spec in map(self.find, dict.fromkeys(names)) if spec]
