"""Finds a SageMaker script-mode program in a model's folder, without running it."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from emberlet.core import paths
from emberlet.core.errors import ModelError
from emberlet.core.text import decode_lossy
from emberlet.settings.sagemaker import warn_once

CODE_FOLDER = "code"
LIBRARY_FOLDER = "lib"  # in that, where the SageMaker SDK puts a script's dependencies
DEFAULT_PROGRAM = "inference.py"

# What AWS's framework containers had installed, so that scripts import it without listing it. By module name.
CONTAINER_PACKAGES = {
    "cv2": "opencv-python-headless",
    "flask": "flask",
    "joblib": "joblib",
    "matplotlib": "matplotlib",
    "mxnet": "mxnet==1.9.1",
    "pandas": "pandas",
    "psutil": "psutil",
    "pyarrow": "pyarrow",
    "requests": "requests",
    "scipy": "scipy",
    "six": "six",
    "sklearn": "scikit-learn",
    "torch": "torch",
    "torchaudio": "torchaudio",
    "torchvision": "torchvision",
    "transformers": "transformers[torch]",
    "xgboost": "xgboost",
    "yaml": "pyyaml",
}

_FUNCTIONS = r"(?:(?:model|input|predict|output|transform)_fn|(?:input|output)_handler)\b"
_DEFINES_ONE = r"(?m)^(?:def +|from [^\n]+ import [^\n]*\b)?" + _FUNCTIONS
_WRONG_PLACES = ("*.py", f"{CODE_FOLDER}/*.py", f"*/{DEFAULT_PROGRAM}", f"*/*/{DEFAULT_PROGRAM}")


def find_script(folder: Path) -> Path | None:
    """Raises for code that is named but absent, or present but would not be run."""
    named = os.environ.get("SAGEMAKER_PROGRAM", "").strip()
    submitted = os.environ.get("SAGEMAKER_SUBMIT_DIRECTORY", "").strip()
    program = _inside(folder, named.removesuffix(".py") + ".py" if named else DEFAULT_PROGRAM)
    if program is None:
        raise ModelError(f"SAGEMAKER_PROGRAM must name a file inside the model, not {named!r}")
    directory = _inside(folder, submitted) if submitted else None
    places = [*([directory] if directory else []), PurePosixPath(CODE_FOLDER), *([PurePosixPath()] if named else [])]
    candidates = list(dict.fromkeys(place / program for place in places))
    for candidate in candidates:
        if (folder / candidate).is_file():
            if submitted and not (directory and candidate.is_relative_to(directory)):
                warn_once(f"SAGEMAKER_SUBMIT_DIRECTORY ({submitted}) has no effect: the model's {candidate} runs")
            return folder / candidate
    if submitted and not directory and (named or submitted.endswith(".gz")):
        raise ModelError(
            f"SAGEMAKER_SUBMIT_DIRECTORY ({submitted}) is outside the model, and no code is fetched: "
            f"put what it holds in the model's {CODE_FOLDER}/ folder"
        )
    if named:
        raise ModelError(
            f"SAGEMAKER_PROGRAM is {named!r}, but the model has no {' and no '.join(map(str, candidates))}"
        )
    _refuse_misplaced(folder)
    return None


def libraries_of(folder: Path, script: Path) -> list[Path]:
    """The folders of dependencies that go on the script's path."""
    places = dict.fromkeys([script.parent / LIBRARY_FOLDER, folder / CODE_FOLDER / LIBRARY_FOLDER])
    return [place for place in places if place.is_dir()]


def is_code_folder(folder: Path) -> bool:
    """Whether it is a script's `code/`, whose model is the folder above, even with nothing else in that."""
    if folder.name != CODE_FOLDER or any((folder / own).exists() for own in (CODE_FOLDER, "handler.py", "MAR-INF")):
        return False
    return (folder / DEFAULT_PROGRAM).is_file() or any(map(is_script, folder.glob("*.py")))


def _inside(folder: Path, location: str) -> PurePosixPath | None:
    """A path in the model, which SageMaker would have put at /opt/ml/model. None for one that is elsewhere."""
    path = PurePosixPath(location.removeprefix("file://"))
    for root in ("/opt/ml/model", paths.sagemaker_base() / "model", folder.absolute()):
        if path.is_relative_to(root):
            path = path.relative_to(root)
    return None if path.is_absolute() or ".." in path.parts or ":" in str(path) else path


def _refuse_misplaced(folder: Path) -> None:
    if (folder / "sourcedir.tar.gz").is_file():
        raise ModelError(f"the code in sourcedir.tar.gz would not be run: unpack it into {CODE_FOLDER}/")
    for file in (file for pattern in _WRONG_PLACES for file in sorted(folder.glob(pattern))):
        relative = file.relative_to(folder)
        if not any(part.startswith(".") for part in relative.parts) and is_script(file):
            program = relative.as_posix().removeprefix(f"{CODE_FOLDER}/")
            raise ModelError(
                f"{relative.as_posix()} is a SageMaker script that would not be run: "
                f"move it to {CODE_FOLDER}/{DEFAULT_PROGRAM}, set SAGEMAKER_PROGRAM={program}, or remove it"
            )


def is_script(file: Path) -> bool:
    return file.is_file() and re.search(_DEFINES_ONE, decode_lossy(file.read_bytes())) is not None


def script_of(model: Any) -> Path | None:
    return find_script(model.path)
