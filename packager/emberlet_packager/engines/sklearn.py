"""The libraries that saved a pickle, since no other is sure to give the same answers."""

from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.version import Version

from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import saved_by
from emberlet_packager import progress
from emberlet_packager.engines.boosters import LIBRARIES, booster_requirements
from emberlet_packager.hooks import EngineHooks
from emberlet_packager.model_code import imported_modules, module_files
from emberlet_packager.pickles import Contents, modules_named, read_contents

_FIRST_FOR_NUMPY_2 = Version("1.4.2")  # some before it break on NumPy 2 without saying so in their metadata


class Hooks(EngineHooks):
    imports_code = True

    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        # Two rows have these hooks, and a handler's files are looked at only once.
        paths = dict.fromkeys([file, *(_files_for_code(model) if ".joblib" in self.row.suffixes else ())])
        found = [read_contents(path) for path in paths if path]
        lines = [line for contents in found for line in _others(contents, listed)]
        if file and file.suffix.lower() == ".skops":
            lines.append("skops")
        if "pandas" in lines and (release := saved_by(model.path, "mlflow_version")) and release < (3, 0):
            lines.append("pandas<3")  # MLflow 2 needs that, and so may leave it out of its list
        versions = list(dict.fromkeys(contents.sklearn for contents in found if contents.sklearn))
        if not versions:
            has_booster = file and not read_contents(file).packages.isdisjoint(LIBRARIES)
            return [*lines, *(["scikit-learn"] if has_booster else super().requirements(model, file, listed))]
        if versions[1:]:
            progress.warn(
                f"{model.name} has files from scikit-learn {' and '.join(map(str, versions))}; pinning the first"
            )
        return [f"scikit-learn=={versions[0]}", *(["numpy<2"] if versions[0] < _FIRST_FOR_NUMPY_2 else []), *lines]

    def side_files(self, model: ModelFolder) -> list[Path]:
        """The modules beside the pickle that it imports, directly or not."""
        pickle = model.model_file()
        search = [pickle.parent]
        beside = {entry.stem for entry in pickle.parent.iterdir() if entry.suffix == ".py" or entry.is_dir()}
        named = [file for name in modules_named(pickle, beside) for file in module_files(name, search)]
        return [*named, *(file for own in imported_modules(named, search).values() for file in own)]


def _others(contents: Contents, listed: Collection[str]) -> Iterator[str]:
    """Than scikit-learn."""
    for package in sorted(contents.packages):
        yield from (
            booster_requirements(package, contents, listed, is_pickled=True) if package in LIBRARIES else [package]
        )


def _files_for_code(model: ModelFolder) -> list[Path]:
    """Those that a handler or a script may load for itself."""
    if model.has_code and any(b"joblib" in source.read_bytes() for source in model.path.rglob("*.py")):
        return sorted(file for file in model.path.rglob("*.joblib") if file.is_file())
    return []
