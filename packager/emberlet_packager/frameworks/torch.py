"""torch, for a TorchScript file that Emberlet itself will run."""

from emberlet.core.extras import EXTRAS
from emberlet.engines.torchscript.file import check
from emberlet.model.folder import ModelFolder
from emberlet_packager.frameworks import engine_file


def requirements(model: ModelFolder) -> list[str]:
    file = engine_file(model)
    if not file or file.suffix.lower() != ".pt":
        return []
    check(file)
    return list(EXTRAS["torch"])
