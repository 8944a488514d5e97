"""The packages that a SageMaker script imports without listing them, because AWS's container had them."""

from pathlib import Path

from emberlet.model.folder import ModelFolder
from emberlet.model.script import CONTAINER_PACKAGES, libraries_of
from emberlet_packager.hooks import StyleHooks
from emberlet_packager.model_code import outside_modules

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_PICKLED_PACKAGES = ("sklearn", "xgboost")


class Hooks(StyleHooks):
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
                modules.update(name for name in _PICKLED_PACKAGES if f"{name}.".encode() in start)
        modules.discard("mxnet")  # its engine knows its other builds
        return [package for module, package in CONTAINER_PACKAGES.items() if module in modules]

    def code_folder(self, model: ModelFolder) -> Path:
        return script.parent if (script := model.entry_file()) else model.path
