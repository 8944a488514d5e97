"""The input: a file or a pipe, which can be read in pieces and, until that is settled on, still be had whole."""

import os
import stat
import sys
from pathlib import Path
from typing import Self

from emberlet.codecs.compression import GZIP_MAGIC
from emberlet.core.errors import EmberletError
from emberlet.settings import MEBIBYTE

_SMALL_BYTES = MEBIBYTE // 4
_LARGE_BYTES = 32 * MEBIBYTE
_USUAL_COMPRESSION = 4


class Source:
    def __init__(self, name: str) -> None:
        self.name = "standard input" if name == "-" else name
        try:
            self.file = sys.stdin.buffer if name == "-" else open(name, "rb")  # noqa: SIM115
        except OSError as error:
            raise EmberletError(f"cannot read {name}: {error.strerror}") from None
        self._status = os.fstat(self.file.fileno())
        self.size = self._status.st_size if stat.S_ISREG(self._status.st_mode) else None
        # What has been read from the start. Only reading tells how large a pipe is.
        self._seen = bytearray(self.file.read(_SMALL_BYTES if self.size else _LARGE_BYTES + 1))
        self._remembers = True
        self.position = 0
        self.is_gzip = self._seen.startswith(GZIP_MAGIC)
        self.note_unpacked_size((self.size or len(self._seen)) * (_USUAL_COMPRESSION if self.is_gzip else 1))

    def note_unpacked_size(self, size: float) -> None:
        self.is_small, self.is_large = size <= _SMALL_BYTES, size > _LARGE_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def is_file(self, path: Path) -> bool:
        return os.path.samestat(self._status, path.stat())

    def starts_with(self, marks: tuple[bytes, ...]) -> bool:
        return self._seen.startswith(marks)

    def read(self, size: int) -> bytes:
        if self._remembers:
            self._read_up_to(self.position + size)
            data = bytes(self._seen[self.position : self.position + size])
        else:
            data = bytes(self._seen[:size]) + self.file.read(max(0, size - len(self._seen)))
            del self._seen[:size]
        self.position += len(data)
        return data

    def whole(self, most: int) -> bytes:
        """Of a larger file, only enough to show that it is."""
        assert self._remembers
        self._read_up_to(most + 1)
        return bytes(self._seen[: most + 1])

    def forget(self) -> None:
        """It will not be asked for whole."""
        del self._seen[: self.position * self._remembers]
        self._remembers = False

    def _read_up_to(self, size: int) -> None:
        while len(self._seen) < size and (data := self.file.read(min(size - len(self._seen), _LARGE_BYTES))):
            self._seen += data
