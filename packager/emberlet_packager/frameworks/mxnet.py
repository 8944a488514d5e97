"""MXNet, for a checkpoint or for code that imports it."""

import re

from emberlet.core.extras import EXTRAS
from emberlet.engines.mxnet.code import file_importing_mxnet
from emberlet.model.folder import ModelFolder
from emberlet_packager.frameworks import engine_file

_OTHER_BUILD = re.compile(r"^\s*mxnet[-_](cu\d+|mkl|native)", re.IGNORECASE | re.MULTILINE)


def requirements(model: ModelFolder) -> list[str]:
    file = engine_file(model)
    if not ((file and file.suffix.lower() == ".params") or file_importing_mxnet(model)):
        return []
    lists = [] if model.is_bare_file else (model.path / name for name in ("requirements.txt", "code/requirements.txt"))
    listed = [*model.config.requirements, *(file.read_text("utf-8-sig", "replace") for file in lists if file.is_file())]
    return [] if any(map(_OTHER_BUILD.search, listed)) else list(EXTRAS["mxnet"])  # they install the same module
