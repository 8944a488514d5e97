"""The scikit-learn that saved a .joblib file, since no other is sure to give the same answers."""

from collections.abc import Collection
from pathlib import Path

from packaging.version import Version

from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.hooks import EngineHooks
from emberlet_packager.model_code import imported_modules, module_files
from emberlet_packager.pickles import modules_named, read_contents

_FIRST_FOR_NUMPY_2 = Version("1.4.2")  # some before it break on NumPy 2 without saying so in their metadata


class Hooks(EngineHooks):
    imports_code = True

    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        found = [read_contents(path) for path in dict.fromkeys([file, *_files_for_code(model)]) if path]
        lines = [package for contents in found for package in contents.packages]
        versions = list(dict.fromkeys(contents.version for contents in found if contents.version))
        if not versions:
            return [*lines, *super().requirements(model, file, listed)]
        if versions[1:]:
            saved_by = " and ".join(map(str, versions))
            progress.warn(f"{model.name} has files from scikit-learn {saved_by}; pinning the first")
        return [f"scikit-learn=={versions[0]}", *(["numpy<2"] if versions[0] < _FIRST_FOR_NUMPY_2 else []), *lines]

    def side_files(self, model: ModelFolder) -> list[Path]:
        """The modules beside the pickle that it imports, directly or not."""
        pickle = model.model_file()
        search = [pickle.parent]
        beside = {entry.stem for entry in pickle.parent.iterdir() if entry.suffix == ".py" or entry.is_dir()}
        named = [file for name in modules_named(pickle, beside) for file in module_files(name, search)]
        return [*named, *(file for own in imported_modules(named, search).values() for file in own)]


def _files_for_code(model: ModelFolder) -> list[Path]:
    """Those that a handler or a script may load for itself."""
    if model.has_code and any(b"joblib" in source.read_bytes() for source in model.path.rglob("*.py")):
        return sorted(file for file in model.path.rglob("*.joblib") if file.is_file())
    return []
