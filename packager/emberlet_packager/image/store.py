"""The build cache: blobs named by their digest, and records of work already done.

Every file appears whole or not at all, and a name always means the same content, so builds need no lock.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from emberlet.core.errors import EmberletError
from emberlet.core.paths import cache_folder
from emberlet_packager.atomic import scratch_in
from emberlet_packager.caches import use
from emberlet_packager.image.oci import Descriptor, Layer, digest_of, encode

CHUNK_BYTES = 1 << 20

T = TypeVar("T")


class DigestMismatch(EmberletError):
    pass


class Store:
    def __init__(self) -> None:
        root = cache_folder("images")
        self._blobs, self._records, self._scratch = root / "blobs", root / "records", root / "scratch"
        for folder in (self._blobs, self._records, self._scratch):
            folder.mkdir(exist_ok=True)

    def scratch(self) -> AbstractContextManager[Path]:
        return scratch_in(self._scratch)

    def path(self, digest: str) -> Path:
        return use(self._blobs / digest.removeprefix("sha256:"))

    def has(self, blob: Descriptor | Layer) -> bool:
        path = self.path(blob.digest)
        return path.is_file() and path.stat().st_size == blob.size

    def put(self, chunks: Iterable[bytes], expected: str | None = None) -> Descriptor:
        hasher = hashlib.sha256()
        with self.scratch() as scratch:
            with (scratch / "blob").open("wb") as draft:
                draft.writelines(hashed(verified(chunks, expected) if expected else chunks, hasher))
                draft.flush()
                os.fsync(draft.fileno())
                blob = Descriptor(f"sha256:{hasher.hexdigest()}", draft.tell())
            os.replace(scratch / "blob", self.path(blob.digest))
        return blob

    def read(self, digest: str) -> Iterator[bytes]:
        """A blob's content. One that has gone bad is dropped, so that the next build replaces it."""
        try:
            with self.path(digest).open("rb") as file:
                yield from verified(chunks_of(file), digest)
        except DigestMismatch:
            self.path(digest).unlink(missing_ok=True)
            raise EmberletError(f"the cached copy of {digest} was damaged and is now removed; build again") from None

    def load_record(self, key: object, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._record(key).read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save_record(self, key: object, value: T) -> T:
        with self.scratch() as scratch:
            (scratch / "record").write_bytes(encode(value))
            os.replace(scratch / "record", self._record(key))
        return value

    def layer(self, key: object, make: Callable[[], Layer]) -> Layer:
        """The layer that `make` gave for `key` before, or else a new one."""
        known = self.load_record(key, Layer)
        return known if known and self.has(known) else self.save_record(key, make())

    def _record(self, key: object) -> Path:
        return use(self._records / digest_of(encode([_builder_digest(), key])).removeprefix("sha256:"))


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def hashed(chunks: Iterable[bytes], hasher: "hashlib._Hash") -> Iterator[bytes]:
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk


def verified(chunks: Iterable[bytes], expected: str) -> Iterator[bytes]:
    yield from hashed(chunks, hasher := hashlib.sha256())
    if (actual := f"sha256:{hasher.hexdigest()}") != expected:
        raise DigestMismatch(f"the content of {expected} does not match its digest (it is {actual})")


@cache
def _builder_digest() -> str:
    """Records hold only for the code that made them."""
    return digest_of(b"".join(source.read_bytes() for source in sorted(Path(__file__).parents[1].rglob("*.py"))))
