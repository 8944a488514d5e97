"""Unpacks an image's layers. Every link is resolved inside the folder, so no entry can reach a file of this machine."""

import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.model.tar import BoundedTar
from emberlet_packager import progress
from emberlet_packager.image.layer_entries import DAMAGE, MAX_DEPTH, MAX_LINKS, OPAQUE, WHITEOUT, entries, place_of
from emberlet_packager.image.oci import Layer
from emberlet_packager.image.store import CHUNK_BYTES, Store


def unpacked_bytes(layers: Sequence[Layer], store: Store) -> int:
    """What `RootFolder.unpack` gives, with nothing written."""
    return sum(member.size for _, member, _ in _members(layers, store))


def _members(layers: Sequence[Layer], store: Store) -> Iterator[tuple[int, tarfile.TarInfo, tarfile.TarFile]]:
    with progress.step("Reading the image", sum(layer.size for layer in layers)) as advance:
        for number, layer in enumerate(layers):
            try:
                with BoundedTar.open(store.path(layer.digest), "r:gz", encoding="utf-8") as tar:
                    yield from ((number, member, tar) for member in entries(tar))
            except DAMAGE as error:
                raise EmberletError(f"the layer {layer.digest} is not a whole tar file: {error}") from None
            advance(layer.size)


class RootFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fresh: set[Path] = set()  # what the layer in hand has made, which its own whiteouts spare
        self._last = "/", self.make_folder("/")  # most entries share their folder with the one before

    def unpack(self, layers: Sequence[Layer], store: Store) -> int:
        """Gives the size of all the layers' files. Devices, pipes, owners and set-id bits are left out."""
        total, current = 0, 0
        for number, member, tar in _members(layers, store):
            if number != current:
                self._fresh, current = set(), number
            total += member.size
            try:
                self._add(member, tar)
            except (OSError, *DAMAGE) as error:
                raise EmberletError(f"the image's file {member.name!r} cannot be unpacked: {error}") from None
        return total

    def find(self, inside: str) -> Path:
        """Where a container's path lies on this machine. No part of the answer is a link."""
        place, ahead, links = self.path, inside.split("/")[::-1], 0
        while ahead:
            name = ahead.pop()
            if name == "..":
                place = place if place == self.path else place.parent
            elif not os.path.islink(step := place / name):
                place = step
            elif (links := links + 1) > MAX_LINKS:
                raise EmberletError(f"the image has a loop of links at {inside}")
            else:
                target = os.readlink(step)
                ahead += target.split("/")[::-1]
                place = self.path if target.startswith("/") else place
        return place

    def make_folder(self, inside: str) -> Path:
        folder = self.find(inside)
        if len(folder.parts) - len(self.path.parts) > MAX_DEPTH:
            raise EmberletError(f"the image's links lead more than {MAX_DEPTH} folders deep")
        self._make(folder)
        return folder

    def mount_point(self, inside: str) -> str:
        """Makes it, and gives its path with no links, which bubblewrap would follow on this machine's terms."""
        return f"/{self.make_folder(inside).relative_to(self.path)}"

    def copy_in(self, source: Path, inside: str) -> None:
        folder, name = posixpath.split(inside)
        _remove(target := self.make_folder(folder) / name)
        shutil.copyfile(source, target)
        target.chmod(0o644)

    def disown(self) -> None:
        """The sandbox's user owns every file, so the owner is left only the rights that a stranger has."""
        for parent, folders, files in os.walk(self.path, topdown=False):
            for path in (os.path.join(parent, name) for name in (*files, *folders)):
                if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                    os.chmod(path, (mode & 0o7) * 0o111)

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            _remove(folder)
            folder.mkdir()
            folder.chmod(0o755)

    def _add(self, member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
        folder, name = place_of(member)
        if not name:
            return
        if folder != self._last[0]:
            self._last = folder, self.make_folder(folder)
        parent = self._last[1]
        if parent not in self._fresh:
            self._fresh |= {parent, *parent.parents}
        if name.startswith(WHITEOUT):
            for hidden in os.listdir(parent):  # never a name from the tar, which could be ".."
                if name in (OPAQUE, WHITEOUT + hidden):
                    self._hide(parent / hidden)
            return

        path = parent / name
        self._fresh.add(path)
        if not (member.isdir() and _is_folder(path)):
            _remove(path)
        if member.isdir():
            path.mkdir(exist_ok=True)
            path.chmod(member.mode & 0o777 | 0o700)
        elif member.issym():
            path.symlink_to(member.linkname)
        elif member.islnk():
            os.link(self.find(member.linkname), path)
        elif member.isreg() and (content := tar.extractfile(member)):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
            path.chmod(member.mode & 0o777 | 0o600)
            os.utime(path, (member.mtime, member.mtime))  # bytecode may be tied to its source's time

    def _hide(self, path: Path) -> None:
        if path not in self._fresh:
            _remove(path)
        elif _is_folder(path):
            for child in list(path.iterdir()):
                self._hide(child)


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
