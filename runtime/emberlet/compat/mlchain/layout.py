"""Recognises an ML-Chain project, and finds its entry file without running it."""

import os
import re
from pathlib import Path

from emberlet.compat.mlchain.project import (
    DEFAULT_ENTRY_FILE,
    find_project_file,
    launch_of,
    read_project,
    unread_file_warnings,
)
from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.model.config import name_from, path_inside
from emberlet.model.engine_files import SUFFIXES
from emberlet.model.folder import DEFAULT_HANDLER_FILE, ModelFolder
from emberlet.settings import Settings

_SERVES = re.compile(rb"\b(?:ServeModel|serve_model|(?:Flask|Starlette|Quart|Grpc)Server)\b")
_FOR_THE_COMMAND = ("host", "port", "bind", "server", "wrapper", "gunicorn", "cors", "static_folder")


def adopt(model: ModelFolder, settings: Settings) -> ModelFolder:
    config = model.config
    if config.style not in (None, "mlchain") or (not config.style and (config.handler or config.task)):
        return model
    if launch_of(settings).project is not None:  # the command has found the entry file, and named the model
        return model
    file = find_project_file(model.path)
    is_native = (model.path / DEFAULT_HANDLER_FILE).is_file()
    if not (config.style or file or (_serves(model.path / DEFAULT_ENTRY_FILE) and not is_native)):
        return model

    project = read_project(file)
    declared = project.get("entry_file", DEFAULT_ENTRY_FILE)
    entry = path_inside(model.path, config.handler or declared, "the entry file")
    if not os.path.isfile(entry):
        raise ModelError(
            f"the entry file {entry} does not exist" + (f"; set entry_file in {file.name}" if file else "")
        )
    if not (_serves(entry) or (file and entry == model.path / declared)):
        raise ModelError(
            f"{entry} is not a model file ({SUFFIXES}), and makes no ServeModel. "
            "Add `serve_model = emberlet.ServeModel(model)` to it, or for a handler, name its folder"
        )
    if file and (unused := [key for key in _FOR_THE_COMMAND if key in project]):
        log.warning("Only `emberlet mlchain run` applies these settings of %s: %s", file.name, ", ".join(unused))
    for warning in unread_file_warnings(model.path):
        log.warning("%s", warning)
    is_named = config.name or model.manifest or "name" not in project
    return model._replace(
        name=model.name if is_named else name_from(str(project["name"])),
        config=config._replace(style="mlchain", handler=entry.relative_to(model.path).as_posix()),
    )


def _serves(file: Path) -> bool:
    return file.is_file() and _SERVES.search(file.read_bytes()) is not None


def entry_file(model: ModelFolder) -> Path:
    return model.path / (model.config.handler or DEFAULT_ENTRY_FILE)
