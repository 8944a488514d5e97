"""The files and folders that `--output` names. Only what Emberlet wrote, and nobody has edited, is replaced."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from emberlet.core.errors import UsageError, listing
from emberlet.model.manifest import MANIFEST_FILE
from emberlet.model.tar import BoundedTar
from emberlet_packager.archive.files import sha256_of
from emberlet_packager.atomic import atomic_output

FILE_TIME = 315_619_200  # 2 January 1980, since zipfile refuses files from before that year
_IMAGE_START = ["oci-layout", "index.json", "manifest.json", "blobs", "blobs/sha256"]
_MOST_MANIFEST_BYTES = 64 << 20


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Like `atomic_output`. A link stays, and its target is written."""
    with atomic_output(Path(os.path.realpath(output))) as draft:
        yield draft
        check_replaceable(output)  # again, since the work may have taken minutes


def check_replaceable(output: Path) -> None:
    path = Path(os.path.realpath(output))
    if not os.path.lexists(path):
        return
    try:
        edited = _edits_in_folder(path) if path.is_dir() else _edits_in_file(path, _stamp(path))
    except PermissionError:
        raise
    except Exception:  # each reader and each decompressor has its own kinds
        problem = "exists, and is not a whole archive or image that Emberlet packed"
    else:
        if not edited:
            return
        problem = f"was edited after Emberlet wrote it ({listing(edited, 5)})"
    raise UsageError(f"{output} {problem}, so it is left alone: remove it, or choose another --output")


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _edits_in_folder(folder: Path) -> list[str]:
    if not any(folder.iterdir()):
        return []
    with (folder / MANIFEST_FILE).open("rb") as manifest:
        listed = _listed_in(manifest)
    parents = {parent.as_posix() for path in listed for parent in Path(path).parents}
    found: dict[str, str] = {}
    waiting = list(folder.iterdir())
    for entry in waiting:
        path = entry.relative_to(folder).as_posix()
        if entry.is_symlink():
            found[path] = "a link"
        elif path in listed and entry.is_file():
            found[path] = sha256_of(entry)
        elif entry.is_dir() and (path in parents or entry.name == "__pycache__"):
            waiting += entry.iterdir()
        elif entry.name != ".DS_Store" and not entry.match("__pycache__/*.pyc"):  # left by viewing or serving it
            found[path] = "not listed"
    return _differences(listed, found)


@cache
def _edits_in_file(file: Path, stamp: tuple[int, ...]) -> list[str]:
    if not file.is_file():
        raise ValueError("not a regular file")
    with file.open("rb") as opened:
        start = opened.read(2)
    if not start:  # as mktemp leaves it
        return []
    if start == b"PK":
        return _edits_in_zip(file)
    return _edits_in_tar(file) if start == b"\x1f\x8b" else _edits_in_image(file)


def _edits_in_zip(file: Path) -> list[str]:
    with zipfile.ZipFile(file) as archive:
        listed = _listed_in(archive.open(MANIFEST_FILE))
        return _differences(listed, {entry.filename: _sha256(archive.open(entry)) for entry in archive.infolist()})


def _edits_in_tar(file: Path) -> list[str]:
    with BoundedTar.open(file) as archive:
        first = archive.next()
        if not (first and first.name.endswith(MANIFEST_FILE)):
            raise ValueError("the manifest is not first")
        top = first.name.removesuffix(MANIFEST_FILE)
        listed = _listed_in(archive.extractfile(first))
        found = {MANIFEST_FILE: listed[MANIFEST_FILE]}
        while member := archive.next():
            found[member.name.removeprefix(top)] = _sha256(archive.extractfile(member)) if member.isfile() else "other"
    return _differences(listed, found)


def _edits_in_image(file: Path) -> list[str]:
    """Its blobs are named by their checksums, and a tool that rewrites any other member gives it a new time."""
    with BoundedTar.open(file, "r:") as archive:
        members = archive.getmembers()
        start, blobs = members[: len(_IMAGE_START)], members[len(_IMAGE_START) :]
        if [(member.name, member.mtime) for member in start] != [(name, FILE_TIME) for name in _IMAGE_START]:
            raise ValueError("not the start of an image")
        return [blob.name for blob in blobs if blob.name != f"blobs/sha256/{_sha256(archive.extractfile(blob))}"]


def _listed_in(manifest: IO[bytes] | None) -> dict[str, str]:
    """The checksum that each file should have, the manifest's own among them."""
    from emberlet_packager.archive.manifest import encode_manifest

    if not manifest:
        raise ValueError("not a regular file")
    document = json.loads(manifest.read(_MOST_MANIFEST_BYTES))
    listed = {path: entry["sha256"] for path, entry in document["emberlet"]["files"].items()}
    as_written = encode_manifest(document, with_checksum="sha256" in document["emberlet"])
    return listed | {MANIFEST_FILE: hashlib.sha256(as_written).hexdigest()}


def _sha256(stream: IO[bytes] | None) -> str:
    if not stream:
        raise ValueError("not a regular file")
    return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()


def _differences(listed: dict[str, str], found: dict[str, str]) -> list[str]:
    return sorted({path for path, _ in listed.items() ^ found.items()})
