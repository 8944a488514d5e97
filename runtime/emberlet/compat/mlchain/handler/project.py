"""Runs a project's entry file, and finds what it serves."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.compat.mlchain import shim
from emberlet.compat.mlchain.handler import conversion
from emberlet.compat.mlchain.project import (
    DEFAULT_ENTRY_FILE,
    api_keys_of,
    choose_mode,
    find_project_file,
    launch_of,
    read_project,
    refuse_stray_keys,
)
from emberlet.compat.mlchain.shim.config import mlconfig
from emberlet.compat.mlchain.shim.serve_model import ServeModel, servers
from emberlet.core.errors import ModelError
from emberlet.handlers.importing import import_file
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings


class Project(NamedTuple):
    serve_model: ServeModel
    folder: Path
    settings: Mapping[str, Any]  # as mlconfig.yaml has them
    api_keys: list[str]

    @property
    def version(self) -> str:
        return str(self.settings.get("version", "0.0"))


_shared: dict[Path, Project] = {}  # by entry file
_came_from: list[str] = []  # the working folder before each open worker of this process


@contextmanager
def in_folder(model: ModelFolder, settings: Settings) -> Iterator[None]:
    """Projects open their files by relative paths. The last worker to close goes back."""
    _came_from.append(os.getcwd())
    try:
        os.chdir(launch_of(settings).folder or model.path)
        yield
    finally:
        before = _came_from.pop()
        if not _came_from:
            with suppress(OSError):
                os.chdir(before)


def open_project(model: ModelFolder, settings: Settings) -> Project:
    launch, entry = launch_of(settings), model.path / (model.config.handler or DEFAULT_ENTRY_FILE)
    if launch.share_object and entry in _shared:
        return _shared[entry]
    folder = launch.folder or model.path
    given = read_project(find_project_file(folder)) if launch.project is None else launch.project
    mode = choose_mode(given) if launch.project is None else given["mode"]["default"]
    mlconfig.clear()
    mlconfig.update(
        {
            "MLCHAIN_SERVER_NAME": given.get("name", "mlchain-server"),
            "MLCHAIN_SERVER_VERSION": given.get("version", "0.0.1"),
            "MLCHAIN_DEFAULT_MODE": mode,
        }
    )
    mlconfig.load_config(given, mode)
    mlconfig.update(launch.values)
    serve_model, own_settings = _run(entry, folder)
    chosen = {**given, **own_settings}
    if "api_format" in chosen:
        raise ModelError("api_format is not supported: return a JsonResponse to shape a reply")
    project = Project(serve_model, folder, chosen, api_keys_of(chosen))
    if not (project.api_keys or settings.api_keys):
        refuse_stray_keys(chosen, launch.values)
    if launch.share_object:
        _shared[entry] = project
    return project


def _run(entry: Path, folder: Path) -> tuple[ServeModel, Mapping[str, Any]]:
    shim.install()
    for registered in (servers, conversion.for_values, conversion.for_files):
        registered.clear()
    try:
        module = import_file(folder if entry.is_relative_to(folder) else entry.parent, entry)
    except ImportError as error:
        if (error.name or "").partition(".")[0] == "mlchain":
            raise ModelError(f"{entry.name} needs a part of ML-Chain that Emberlet does not have: {error}") from None
        raise
    if servers:
        return servers[0].model, servers[0].settings
    for value in vars(module).values():
        if isinstance(value, ServeModel):
            return value, {}
    raise ModelError(
        f"{entry.name} has no ServeModel: add `serve_model = ServeModel(model)`, outside any function or `if`"
    )
