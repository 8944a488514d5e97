"""A set of files to put in an image, free of owners, times and umasks."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from emberlet_packager.archive.files import sha256_of
from emberlet_packager.image.oci import digest_of
from emberlet_packager.image.store import chunks_of


@dataclass(frozen=True)
class File:
    source: Path | bytes
    executable: bool = False

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644  # Lambda runs the image as a user of its own choosing

    @property
    def size(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size

    @cached_property
    def digest(self) -> str:
        """Of the content as it was when first asked for."""
        return digest_of(self.source) if isinstance(self.source, bytes) else f"sha256:{sha256_of(self.source)}"

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.source, bytes):
            yield self.source
        else:
            with self.source.open("rb") as file:
                yield from chunks_of(file)

    def read(self) -> bytes:
        return b"".join(self.chunks())


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Folder:
    """Needed only for an empty folder: the others are implied."""

    mode = 0o755


Entry = File | Link | Folder
Files = dict[str, Entry]  # by relative POSIX path


def files_under(folder: Path) -> Files:
    """All that is in `folder` but this machine's bytecode."""
    files: Files = {}
    for path in folder.rglob("*"):
        name, mode = path.relative_to(folder), path.lstat().st_mode
        if "__pycache__" in name.parts:
            continue
        if stat.S_ISLNK(mode):
            files[name.as_posix()] = Link(os.readlink(path))
        elif stat.S_ISREG(mode):
            files[name.as_posix()] = File(path, executable=bool(mode & stat.S_IXUSR))
        elif stat.S_ISDIR(mode) and not any(path.iterdir()):
            files[name.as_posix()] = Folder()
    return files


def moved_into(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": entry for name, entry in files.items()}
