"""What a Multi Model Server handler needs beside its own files. Its archive has no list of packages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberlet.compat.mms.layout import KEPT_MANIFEST_FILE, entry_point_of, manifest_file, read_archive
from emberlet.model.folder import ModelFolder
from emberlet.model.script import CONTAINER_PACKAGES
from emberlet_packager import progress
from emberlet_packager.hooks import StyleHooks
from emberlet_packager.model_code import outside_modules

_PACKAGES = CONTAINER_PACKAGES | {"future": "future", "past": "future"}  # the server itself needed `future`


class Hooks(StyleHooks):
    def requirements(self, model: ModelFolder) -> list[str]:
        if not (file := (entry := entry_point_of(model)).file):
            return []
        modules = outside_modules(file, list(entry.search)) - {"mxnet"}  # its engine knows its other builds
        return [package for module, package in _PACKAGES.items() if module in modules]

    def added_files(self, model: ModelFolder) -> dict[str, Path]:
        """The manifest that `pack` would write over, since the handler reads it as `context.manifest`."""
        entry = entry_point_of(model)
        if not entry._replace(search=tuple(path for path in entry.search if path.is_relative_to(model.path))).file:
            progress.warn(f"the handler {model.config.handler} is not in {model.name}, so it is not packed with it")
        file = manifest_file(model.path)
        return {KEPT_MANIFEST_FILE: file} if file and file.parent != model.path else {}

    def manifest(self, model: ModelFolder) -> Mapping[str, Any] | None:
        return super().manifest(model) or read_archive(model.path).document

    def format_name(self, manifest: Mapping[str, Any]) -> str:
        if manifest and "emberlet" not in manifest:
            return f"Multi Model Server {'0.4' if 'Model' in manifest else '1.0'}"
        return super().format_name(manifest)
