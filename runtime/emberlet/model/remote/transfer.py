"""Writes one download to disk. Every scheme uses it, so all keep the same limits."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from emberlet.model.checkpoint import Checkpoint
from emberlet.model.remote.errors import DownloadError
from emberlet.settings import MEBIBYTE, Settings

CHUNK_BYTES = 256 * 1024


@dataclass
class Transfer:
    target: Path
    settings: Settings
    checksum: str | None
    cached_revision: str | None
    check: Callable[[str], None] | None
    to_export: bool = False
    admit: Callable[[Checkpoint], None] | None = None
    revision: str = ""  # equal revisions mean equal content; empty if the source gives no way to tell
    _bytes: int = field(default=0, init=False)

    def check_size(self, size: int) -> None:
        if self._bytes + size > self.settings.max_download_mb * MEBIBYTE:
            raise DownloadError(f"it is larger than {self.settings.max_download_mb:g} MiB (--max-download-mb)")

    def place(self, name: str) -> Path:
        """Where one file of a folder goes."""
        parts = name.split("/")
        path = self.target.joinpath(*parts)
        if ".." in name.replace("\\", "/").split("/") or not path.is_relative_to(self.target):
            raise DownloadError(f"the name {name!r} leaves the model's folder")
        if "" in parts or "." in parts:
            raise DownloadError(f"the name {name!r} is not a plain path")
        return path

    def write(self, path: Path, chunks: Iterable[bytes]) -> None:
        """May be called again for the same path on a retry."""
        digest = hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for chunk in chunks:
                self.check_size(file.tell() + len(chunk))
                file.write(chunk)
                if self.checksum:
                    digest.update(chunk)
            if self.checksum and digest.hexdigest() != self.checksum:
                raise DownloadError(f"its SHA-256 is {digest.hexdigest()}, but the URL asks for {self.checksum}")
            file.flush()
            os.fsync(file.fileno())  # the cache outlives a power cut
            self._bytes += file.tell()


def fingerprint(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
