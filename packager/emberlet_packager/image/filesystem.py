"""A base's files as a container would see them.

The tree lives in memory and its links resolve inside it, so no entry can reach a file of this machine.
"""

import gzip
import hashlib
import tarfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import IO, cast

from emberlet.model.tar import BoundedTar
from emberlet_packager import progress
from emberlet_packager.image.files import Link
from emberlet_packager.image.layer_entries import DAMAGE, MAX_LINKS, OPAQUE, WHITEOUT, entries, place_of
from emberlet_packager.image.oci import BaseError, Layer
from emberlet_packager.image.store import CHUNK_BYTES, Store

_MAX_PADDING_BYTES = 64 << 20
_MAX_READ_BYTES = 512 << 20


@dataclass(frozen=True)
class StoredFile:
    layer: int
    offset: int
    size: int
    mtime: int


@dataclass(frozen=True)
class _Folder:
    children: dict[str, "_Node"] = field(default_factory=dict)


_Node = StoredFile | Link | _Folder


class Filesystem:
    """Reads the layers on first use."""

    def __init__(self, layers: Sequence[Layer], store: Store) -> None:
        self._layers, self._store = layers, store

    def real_path(self, path: str) -> str:
        return _resolve(self._root, path)[0]

    def file(self, path: str) -> StoredFile | None:
        node = _resolve(self._root, path)[1]
        return node if isinstance(node, StoredFile) else None

    def is_folder(self, path: str) -> bool:
        return isinstance(_resolve(self._root, path)[1], _Folder)

    def names(self, folder: str) -> list[str]:
        node = _resolve(self._root, folder)[1]
        return sorted(node.children) if isinstance(node, _Folder) else []

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The content of those `paths` that are files. Each call costs a pass over the layers that hold them."""
        files = {path: file for path in paths if (file := self.file(path))}
        wanted = sorted(set(files.values()), key=lambda file: (file.layer, file.offset))
        if sum(file.size for file in wanted) > _MAX_READ_BYTES:
            raise BaseError(f"the base's Python and C library take more than {_MAX_READ_BYTES >> 20} MiB")
        content = {}
        for layer, group in groupby(wanted, key=lambda file: file.layer):
            with gzip.open(self._store.path(self._layers[layer].digest)) as tar:
                for file in group:
                    tar.seek(file.offset)
                    content[file] = tar.read(file.size)
        return {path: content[file] for path, file in files.items()}

    @cached_property
    def _root(self) -> _Folder:
        root = _Folder()
        with progress.step("Reading the base", sum(layer.size for layer in self._layers)) as advance:
            for number, layer in enumerate(self._layers):
                _apply(root, self._members(layer), number)
                advance(layer.size)
        return root

    def _members(self, layer: Layer) -> list[tarfile.TarInfo]:
        try:
            with gzip.open(self._store.path(layer.digest)) as file:
                stream = _HashingReader(file)
                with BoundedTar.open(fileobj=cast(IO[bytes], stream), mode="r|", encoding="utf-8") as tar:
                    members = list(entries(tar))
                while stream.read(CHUNK_BYTES):
                    if file.tell() - tar.offset > _MAX_PADDING_BYTES:
                        raise tarfile.TarError("other data follows its last entry")
        except DAMAGE as error:
            raise BaseError(f"the base's layer {layer.digest} is not a whole tar file: {error}") from None
        if f"sha256:{stream.hasher.hexdigest()}" != layer.diff_id:
            raise BaseError(f"the base's layer {layer.digest} does not match the diff id in its config")
        return members


class _HashingReader:
    def __init__(self, file: gzip.GzipFile) -> None:
        self._file, self.hasher = file, hashlib.sha256()

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        self.hasher.update(chunk)
        return chunk


def _apply(root: _Folder, members: list[tarfile.TarInfo], layer: int) -> None:
    placed = [(*place, member) for member in members if (place := place_of(member))[1]]  # all but the root
    # Whiteouts hide only what the lower layers hold, wherever they come in the tar.
    for folder, name, _ in placed:
        if name.startswith(WHITEOUT) and isinstance(parent := _resolve(root, folder)[1], _Folder):
            if name == OPAQUE:
                parent.children.clear()
            else:
                parent.children.pop(name.removeprefix(WHITEOUT), None)
    for folder, name, member in placed:
        if name.startswith(WHITEOUT):
            continue
        siblings = _make_folder(root, _resolve(root, folder)[0]).children
        if member.isdir():
            _make_folder(_Folder(siblings), name)
        elif member.issym():
            siblings[name] = Link(member.linkname)
        elif member.isreg():
            siblings[name] = StoredFile(layer, member.offset_data, member.size, int(member.mtime))
        elif member.islnk() and isinstance(original := _resolve(root, member.linkname)[1], StoredFile):
            siblings[name] = original
        else:
            siblings.pop(name, None)


def _make_folder(folder: _Folder, path: str) -> _Folder:
    for name in filter(None, path.split("/")):
        child = folder.children.get(name)
        if not isinstance(child, _Folder):
            child = folder.children[name] = _Folder()
        folder = child
    return folder


def _resolve(root: _Folder, path: str) -> tuple[str, _Node | None]:
    """The path with its links followed, and what is there. A loop of links leads to nothing."""
    trail: list[tuple[str, _Node | None]] = [("", root)]
    ahead, links = path.split("/")[::-1], 0
    while ahead:
        name, parent = ahead.pop(), trail[-1][1]
        if name == ".." and len(trail) > 1:
            trail.pop()
        elif name not in ("", ".", ".."):
            node = parent.children.get(name) if isinstance(parent, _Folder) else None
            if not isinstance(node, Link):
                trail.append((name, node))
            elif (links := links + 1) > MAX_LINKS:
                return path, None
            else:
                ahead += node.target.split("/")[::-1]
                if node.target.startswith("/"):
                    del trail[1:]
    return "/" + "/".join(name for name, _ in trail[1:]), trail[-1][1]
