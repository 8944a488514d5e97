"""MXNet, for a checkpoint or for code that imports it."""

import re
from collections.abc import Collection
from pathlib import Path

from emberlet.core.registry import EXTRAS
from emberlet.engines.mxnet.code import file_importing_mxnet
from emberlet.model.folder import ModelFolder
from emberlet_packager.hooks import EngineHooks

_OTHER_BUILD = re.compile(r"mxnet-(cu\d+|mkl|native)")  # they install the same module


class Hooks(EngineHooks):
    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        is_needed = (file or file_importing_mxnet(model)) and not any(map(_OTHER_BUILD.match, listed))
        return list(EXTRAS["mxnet"]) if is_needed else []

    def side_files(self, model: ModelFolder) -> list[Path]:
        return [*super().side_files(model), model.path / "synset.txt"]

    def convert_to_onnx(self, model: ModelFolder) -> bool:
        if has_checkpoint := any(model.path.glob("*.params")):
            from emberlet_packager.engines.mxnet.convert import convert  # numpy is slow to import

            convert(model)
        return has_checkpoint
