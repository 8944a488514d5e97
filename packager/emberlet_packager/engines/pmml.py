"""A PMML file that cannot be loaded is not packed."""

from collections.abc import Collection
from pathlib import Path

from emberlet.engines.pmml.file import read_pmml
from emberlet.model.folder import ModelFolder
from emberlet_packager.hooks import EngineHooks


class Hooks(EngineHooks):
    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        if file:
            read_pmml(file)
        return super().requirements(model, file, listed)
