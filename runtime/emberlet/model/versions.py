"""Folders of numbered versions, on disk or remote."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from emberlet.core.errors import ModelError
from emberlet.core.paths import SCRATCH_PREFIX
from emberlet.core.registry import ENGINE_BY_SUFFIX
from emberlet.model import remote
from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import marks_a_model
from emberlet.settings import Settings

_OWN_FILES = (CONFIG_FILE, "handler.py", "MAR-INF")  # beside these, a numbered folder is only data
_TOOLS = ("__pycache__", ".git", ".ipynb_checkpoints")
_LOGS = (".log", "/nohup.out")


class Version(NamedTuple):
    location: str
    fingerprint: str  # changes whenever the files do


def list_versions(location: str, settings: Settings) -> dict[int, Version]:
    """Empty for anything that is not a folder of versions."""
    if remote.is_remote(location):
        return {number: Version(*found) for number, found in remote.list_versions(location, settings).items()}
    folder = local_path(location)
    try:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
    except OSError as error:
        raise ModelError(f"{location} cannot be listed: {error.strerror}") from None
    if any(name in _OWN_FILES or marks_a_model(name) for name in names):
        return {}
    versions: dict[int, Version] = {}
    for path in (folder / name for name in names if name.isascii() and name.isdecimal() and (folder / name).is_dir()):
        if other := versions.get(number := int(path.name)):
            raise ModelError(f"{other.location} and {path} are both version {number}")
        versions[number] = Version(str(path), fingerprint(path))
    return versions


def seconds_since_change(versions: Iterable[Version]) -> float:
    """For local versions only."""
    changes = (file.st_ctime for version in versions for file in files_in(Path(version.location)).values())
    return time.time() - max(changes, default=0)


def local_path(location: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(location)))


def files_in(path: Path) -> dict[str, os.stat_result]:
    """Every file at or under `path`. One that vanishes meanwhile is left out."""
    files, found = [str(path)] * path.is_file(), {}
    for top, folders, names in os.walk(path, followlinks=True):
        folders[:] = set(folders) - set(ignored_folders(top, folders))
        files += (os.path.join(top, name) for name in names)
    for file in files:
        with suppress(OSError):
            found[file] = os.stat(file)
    return found


def ignored_folders(parent: str, names: list[str]) -> list[str]:
    """The subfolders to skip: caches, virtualenvs and symlink loops, which may be huge or change by themselves."""

    def is_ignored(name: str) -> bool:
        path = os.path.join(parent, name)
        is_loop = os.path.islink(path) and Path(parent).resolve().is_relative_to(os.path.realpath(path))
        return is_loop or name in _TOOLS or name.startswith(SCRATCH_PREFIX) or os.path.exists(f"{path}/pyvenv.cfg")

    return list(filter(is_ignored, names))


def fingerprint(path: Path) -> str:
    """Logs do not count, since the server's own may be written beside the model."""
    files = ((file, s) for file, s in files_in(path).items() if not file.endswith(_LOGS))
    metadata = sorted((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for file, s in files)
    return str(hash(tuple(metadata)))  # compared within one process only


def is_part_of(version: Version, other: Version) -> bool:
    """Whether a local version has only some of another's files, as a copy of it that has stalled would."""

    def contents(location: str) -> set[str]:
        files = (Path(file).relative_to(location) for file in files_in(Path(location)) if not file.endswith(_LOGS))
        # A model file may be renamed between versions, so only its suffix is compared.
        return {file.suffix if file.suffix in ENGINE_BY_SUFFIX else str(file) for file in files}

    return contents(version.location) < contents(other.location)
