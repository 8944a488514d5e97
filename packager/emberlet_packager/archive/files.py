"""Lists a folder's files, and puts files in a second place without copying the large ones."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from emberlet_packager.archive.checksums import LARGE_BYTES


def files_in(folder: Path) -> dict[str, Path]:
    """By relative POSIX path, in that order."""
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in folder.rglob("*") if file.is_file()))


def mode_of(file: str | Path) -> int:
    """Only the owner's execute bit is kept."""
    return 0o755 if os.stat(file).st_mode & 0o100 else 0o644


def link_into(folder: Path, files: Mapping[str, Path]) -> None:
    folder.mkdir()
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(file, folder / path)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    if os.path.getsize(source) >= LARGE_BYTES:
        try:
            return os.link(os.path.realpath(source), target)
        except OSError:  # another file system, or another user's file
            pass
    shutil.copyfile(source, target)
    os.chmod(target, mode_of(source))
    return None
