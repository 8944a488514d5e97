"""The one extractor, for ZIP and tar archives alike. It trusts nothing that an archive says about itself."""

import hashlib
import os
import stat
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from emberlet.core.errors import ModelError, brief
from emberlet.model.tar import BoundedTar
from emberlet.settings import MEBIBYTE, Settings

_MOST_DEPTH = 64  # removing a folder takes a level of Python's stack for each of its own
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile inflates the others into memory, with no bound


class _Entry(NamedTuple):
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    open: Callable[[], IO[bytes] | None]
    size: int
    mode: int
    link: str = ""


def unpack(archive: Path, folder: Path, settings: Settings) -> dict[Path, str]:
    """Fills the empty `folder` and returns each file's SHA-256. On failure the caller removes the folder."""
    extraction = _Extraction(folder, settings)
    try:
        with archive.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        for entry in _zip_entries(archive) if is_zip else _tar_entries(archive):
            extraction.add(entry)
        extraction.make_symlinks()
    except ModelError as error:
        raise ModelError(f"{archive} is refused: {error}") from None
    except OSError as error:
        place = f" into {folder.parent}" if error.errno else ""  # gzip reports damage with no number
        raise ModelError(f"{archive} cannot be unpacked{place}: {error}") from None
    except Exception as error:  # each reader and each decompressor has its own kinds
        cause = "" if "\n" in str(error) else f": {error}"  # tarfile lists every format that it tried
        raise ModelError(f"{archive} is not a whole ZIP or tar archive{cause}") from None
    return extraction.checksums


def _zip_entries(archive: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive) as reader:
        for info in reader.infolist():
            if info.compress_type not in _ZIP_METHODS:
                raise ModelError(f"{brief(info.filename)} is neither stored nor deflated: zip it again")
            mode = info.external_attr >> 16
            entry = _Entry(info.filename, "file", partial(reader.open, info), info.file_size, mode)
            if info.is_dir():
                entry = entry._replace(kind="folder")
            elif stat.S_ISLNK(mode):
                with reader.open(info) as target:
                    entry = entry._replace(kind="symlink", link=target.read(4096).decode())
            yield entry


def _tar_entries(archive: Path) -> Iterator[_Entry]:
    with BoundedTar.open(archive) as reader:
        for info in reader:
            entry = _Entry(info.name, "file", partial(reader.extractfile, info), info.size, info.mode, info.linkname)
            if info.isdir():
                entry = entry._replace(kind="folder")
            elif info.issym() or info.islnk():
                entry = entry._replace(kind="symlink" if info.issym() else "hardlink")
            elif not info.isfile():
                entry = entry._replace(kind="special")
            yield entry
        # tarfile stops at a damaged header as at the end marker, and gzip checks its CRC only at the stream's end.
        rest = reader.fileobj.read(MEBIBYTE) if reader.fileobj else b""
        if len(rest) == MEBIBYTE or any(rest[:512]):
            raise ModelError("other data follows its last entry")


class _Extraction:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings
        self._entries = 0
        self._bytes = 0
        self._folders = {folder}
        self._symlinks: list[_Entry] = []
        self.checksums: dict[Path, str] = {}

    def add(self, entry: _Entry) -> None:
        path = self._path_of(entry.name)
        # Folders count even if the archive only implies them.
        implied = set(takewhile(lambda parent: parent not in self._folders, (path / "_").parents)) - {path}
        self._folders |= implied | ({path} if entry.kind == "folder" else set())
        self._count(entries=1 + len(implied))
        if entry.kind == "special":
            raise ModelError(f"{entry.name!r} is a device or a pipe")
        if entry.kind == "folder":
            path.mkdir(parents=True, exist_ok=True)
        elif entry.kind == "symlink":
            self._symlinks.append(entry)
        elif entry.kind == "hardlink":
            if (original := self._path_of(entry.link)) not in self.checksums:
                raise ModelError(f"the link {entry.name!r} points to no file in the archive")
            self._write(entry._replace(open=lambda: original.open("rb"), size=original.stat().st_size), path)
        else:
            self._write(entry, path)

    def make_symlinks(self) -> None:
        """Links come last and never sit under one another, so nothing is ever written through one."""
        root = self._folder.resolve()
        for entry in self._symlinks:
            path = self._path_of(entry.name)
            if path.parent.resolve() != root / path.parent.relative_to(self._folder):
                raise ModelError(f"the link {entry.name!r} lies inside another link")
            self._prepare_path(entry, path)
            path.symlink_to(entry.link)
        for entry in self._symlinks:
            if os.path.isabs(entry.link) or not self._path_of(entry.name).resolve().is_relative_to(root):
                raise ModelError(f"the link {entry.name!r} leaves the model's folder")
        for entry in self._symlinks:
            self._count_through(self._path_of(entry.name), ())

    def _count_through(self, path: Path, above: tuple[Path, ...]) -> None:
        """Links are followed when a model is packed or copied, so a few of them can stand for any amount."""
        if path.is_file():
            self._count(size=path.stat().st_size)
        elif path.is_dir() and (real := path.resolve()) not in above:
            if len(above) > _MOST_DEPTH:
                raise ModelError(f"its links lead more than {_MOST_DEPTH} folders deep")
            for child in real.iterdir():
                self._count(entries=1)
                self._count_through(child, (*above, real))

    def _count(self, *, entries: int = 0, size: int = 0) -> None:
        self._entries += entries
        self._bytes += size
        if self._entries > self._settings.max_archive_files:
            raise ModelError(f"it has more than {self._settings.max_archive_files:,} entries (--max-archive-files)")
        if self._bytes > self._settings.max_archive_mb * MEBIBYTE:
            raise ModelError(f"it unpacks to more than {self._settings.max_archive_mb:g} MiB (--max-archive-mb)")

    def _path_of(self, name: str) -> Path:
        path = PurePosixPath(name.replace("\\", "/"))
        # On Windows, ./C:/x names a drive too.
        if path.is_absolute() or ".." in path.parts or str(path)[1:2] == ":":
            raise ModelError(f"the entry {name!r} leaves the model's folder")
        if len(path.parts) > _MOST_DEPTH:
            raise ModelError(f"the entry {brief(name)} lies more than {_MOST_DEPTH} folders deep")
        return self._folder / path

    def _prepare_path(self, entry: _Entry, path: Path) -> None:
        if os.path.lexists(path):
            raise ModelError(f"it holds {entry.name!r} twice")
        path.parent.mkdir(parents=True, exist_ok=True)

    def _write(self, entry: _Entry, path: Path) -> None:
        self._count(size=entry.size)  # both readers stop at the declared size
        self._prepare_path(entry, path)
        source = entry.open()
        assert source is not None
        digest = hashlib.sha256()
        with source, path.open("xb") as target:
            while chunk := source.read(MEBIBYTE):
                digest.update(chunk)
                target.write(chunk)
        path.chmod(0o755 if entry.mode & 0o100 else 0o644)
        self.checksums[path] = digest.hexdigest()
