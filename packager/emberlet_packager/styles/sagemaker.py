"""The packages that a SageMaker script imports without listing them, because AWS's container had them."""

import pickle
import re
from pathlib import Path

from emberlet.core.text import decode_lossy
from emberlet.model.folder import ModelFolder
from emberlet.model.script import CONTAINER_PACKAGES, libraries_of
from emberlet_packager.engines.boosters import booster_requirements
from emberlet_packager.hooks import StyleHooks
from emberlet_packager.model_code import outside_modules
from emberlet_packager.pickles import read_contents
from emberlet_packager.requirements import requirements_files

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", "")  # AWS's examples save `xgboost-model`
_BOOSTER_FILES = (*_PICKLES, ".bin", ".bst", ".json", ".model", ".ubj", ".xgb")
_PICKLED_PACKAGES = ("sklearn", "xgboost")


class Hooks(StyleHooks):
    provided = ("sagemaker-containers", "sagemaker-inference", "sagemaker-training", "sagemaker-xgboost-container")

    def requirements(self, model: ModelFolder) -> list[str]:
        if not (script := model.entry_file()):
            return []
        modules = outside_modules(script, [script.parent, *libraries_of(model.path, script), model.path])
        for file in sorted(model.path.iterdir()):  # loading a model imports what the script itself never names
            if file.suffix in (".pt", ".pth") and b"model_fn" not in script.read_bytes():
                modules.add("torch")
            elif file.suffix in _PICKLES and file.is_file():
                with file.open("rb") as stream:
                    start = stream.read(4096)
                if file.suffix or start.startswith(pickle.PROTO):
                    modules.update(name for name in _PICKLED_PACKAGES if f"{name}.".encode() in start)
        if "sagemaker_xgboost_container" in modules:
            modules.add("xgboost")
        modules.discard("mxnet")  # its engine knows its other builds
        found = [package for module, package in CONTAINER_PACKAGES.items() if module in modules]
        return found + (_xgboost_that_saved(model, found) if "xgboost" in modules else [])

    def code_folder(self, model: ModelFolder) -> Path:
        return script.parent if (script := model.entry_file()) else model.path


def _xgboost_that_saved(model: ModelFolder, beside: list[str]) -> list[str]:
    """The latest release reads neither the pickles nor the binary files that AWS's containers wrote."""
    files = (file for file in sorted(model.path.glob("[!.]*")) if file.is_file() and file.suffix in _BOOSTER_FILES)
    if not (contents := next((each for each in map(read_contents, files) if each.xgboost), None)):
        return []
    lines = booster_requirements(
        "xgboost", contents._replace(packages=frozenset(beside)), _listed(model), is_pickled=True
    )
    return [line for line in lines if re.split("[<=]", line)[0] in ("numpy", *beside)]


def _listed(model: ModelFolder) -> set[str]:
    texts = [*model.config.requirements, *(decode_lossy(file.read_bytes()) for file in requirements_files(model))]
    return {name.lower().replace("_", "-") for text in texts for name in re.findall(r"(?m)^\s*([\w.-]+)", text)}
