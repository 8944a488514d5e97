"""Files to layers: the same files always give the same bytes."""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import msgspec

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.image.compress import gzip_chunks
from emberlet_packager.image.files import Entry, File, Files, Folder, Link
from emberlet_packager.image.oci import Layer, digest_of
from emberlet_packager.image.store import DigestMismatch, Store, hashed, verified
from emberlet_packager.outputs import FILE_TIME

TAR_END = bytes(2 * tarfile.BLOCKSIZE)


class Place(msgspec.Struct, frozen=True):
    """Where files go in a base. Neither path passes through a link, which a folder's entry would replace."""

    folder: str
    existing: str  # its deepest part that the base has, which gets no entry and so keeps its mode and owner


def make_layer(files: Files, place: Place, title: str, store: Store) -> Layer:
    """Compresses only if no earlier build has made a layer of the same files."""
    size = sum(file.size for file in files.values() if isinstance(file, File))
    return store.layer(("files", fingerprint(files), place), lambda: _compress(_tar(files, place), size, title, store))


def fingerprint(files: Files) -> str:
    """Equal only for the same names, modes and contents."""
    described = ((name, (e.mode, e.digest) if isinstance(e, File) else e) for name, e in sorted(files.items()))
    return digest_of(ascii(list(described)).encode())


def compressed_layer(tar: Iterable[bytes], diff_id: str, size: int, title: str, store: Store) -> Layer:
    """Reads `tar` only if no earlier build has compressed the same bytes."""
    return store.layer(("compressed", diff_id), lambda: _compress(verified(tar, diff_id), size, title, store))


def _compress(tar: Iterable[bytes], size: int, title: str, store: Store) -> Layer:
    hasher = hashlib.sha256()
    with progress.step(f"Compressing {title}", size) as advance:
        blob = store.put(gzip_chunks(counted(hashed(tar, hasher), advance)))
    return Layer(blob.digest, blob.size, f"sha256:{hasher.hexdigest()}")


def counted(chunks: Iterable[bytes], advance: progress.Advance) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk


def tar_member(name: str, entry: Entry, content: Iterable[bytes] | None = None) -> Iterator[bytes]:
    """`content` is read in place of the file."""
    header = tarfile.TarInfo(name)
    header.mtime = FILE_TIME
    match entry:
        case File():
            header.mode, header.size = entry.mode, entry.size
        case Folder():
            header.type, header.mode = tarfile.DIRTYPE, entry.mode
        case Link():
            header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, entry.target
    yield header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
    if isinstance(entry, File):
        yield from content or entry.chunks()
        yield bytes(-header.size % tarfile.BLOCKSIZE)


def _tar(files: Files, place: Place) -> Iterator[bytes]:
    entries = {PurePosixPath(place.folder, name): entry for name, entry in files.items()}
    existing = PurePosixPath(place.existing)
    for folder in {folder for path in entries for folder in path.parents} - {existing, *existing.parents}:
        entries[folder] = Folder()
    for path, entry in sorted(entries.items(), key=lambda item: item[0].parts):
        name = str(path).lstrip("/")
        # Verified, or the cache would file it under the wrong key.
        content = verified(entry.chunks(), entry.digest) if isinstance(entry, File) else None
        try:
            yield from tar_member(name, entry, content)
        except DigestMismatch:
            raise EmberletError(f"/{name} was changed while the image was being built; build again") from None
    yield TAR_END
