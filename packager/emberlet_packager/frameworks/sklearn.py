"""The scikit-learn that saved a .joblib file, since no other is sure to give the same answers."""

from pathlib import Path

from packaging.version import Version

from emberlet.core.extras import EXTRAS
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.frameworks import engine_file
from emberlet_packager.frameworks.sklearn_file import read_contents

_FIRST_FOR_NUMPY_2 = Version("1.4.2")  # some before it break on NumPy 2 without saying so in their metadata


def requirements(model: ModelFolder) -> list[str]:
    file = engine_file(model)
    served = [file] if file and file.suffix.lower() == ".joblib" else []
    found = [read_contents(path) for path in dict.fromkeys([*served, *_files_for_code(model)])]
    lines = [package for contents in found for package in contents.packages]
    versions = list(dict.fromkeys(contents.version for contents in found if contents.version))
    if not versions:
        return [*lines, *EXTRAS["sklearn"]] if served else lines
    if versions[1:]:
        progress.warn(f"{model.name} has files from scikit-learn {' and '.join(map(str, versions))}; pinning the first")
    return [f"scikit-learn=={versions[0]}", *(["numpy<2"] if versions[0] < _FIRST_FOR_NUMPY_2 else []), *lines]


def _files_for_code(model: ModelFolder) -> list[Path]:
    """Those that a handler or a script may load for itself."""
    if model.has_code and any(b"joblib" in source.read_bytes() for source in model.path.rglob("*.py")):
        return sorted(file for file in model.path.rglob("*.joblib") if file.is_file())
    return []
