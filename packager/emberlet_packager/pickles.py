"""What a .joblib file needs, found by searching its bytes: unpickling would run whatever it holds."""

import bz2
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from emberlet.core.errors import ModelError
from emberlet_packager import progress

_CHUNK_BYTES = 1 << 16  # small, since a chunk may grow a thousandfold
_OVERLAP_BYTES = 128
_LZ4 = b"\x04\x22\x4d\x18"
# The key, the opcode that memoises it, perhaps a new frame, and a string's opcode and length.
_VERSION = re.compile(rb"_sklearn_version(?:\x94|q.|r.{4})(?:\x95.{8})?(?:\x8c(.)|X(.)\0\0\0)", re.DOTALL)
# A module's name: as a string that is then memoised, or after the GLOBAL opcode of the older protocols.
_MODULE = re.compile(rb"\x8c.([A-Za-z_]\w{0,60})(?=[.\x94])|c([A-Za-z_]\w{0,60})(?=[.\n])", re.DOTALL)
_NEEDS_PANDAS = (b"feature_names_in_", b"pandas")


class Contents(NamedTuple):
    version: Version | None  # of scikit-learn
    packages: tuple[str, ...]  # what else reading it takes


def read_contents(file: Path) -> Contents:
    status = file.stat()
    return _read_once(file, status.st_size, status.st_mtime_ns)


@cache
def _read_once(file: Path, *stamp: int) -> Contents:
    with file.open("rb") as opened:
        start = opened.read(8)
    if start.startswith(_LZ4):
        progress.warn(
            f"{file.name} is compressed with lz4, which hides the version that saved it: "
            "list scikit-learn==VERSION in `requirements`, or save it with compress=3"
        )
        return Contents(None, ("lz4", "pandas"))
    version, pandas, text = None, False, b""
    try:
        for chunk in _chunks(file, _decompressor(start)):
            text = text[-_OVERLAP_BYTES:] + chunk
            version = version or _version_in(text)
            pandas = pandas or any(mark in text for mark in _NEEDS_PANDAS)
            if version and pandas:
                break
    except (zlib.error, lzma.LZMAError, OSError, EOFError) as error:
        raise ModelError(f"{file.name} cannot be read: {error}") from None
    return Contents(version, ("pandas",) if pandas else ())


def modules_named(file: Path, candidates: set[str]) -> set[str]:
    """Those of the top-level modules that it may import."""
    with file.open("rb") as opened:
        decompressor = _decompressor(opened.read(8))
    found, text = set(), b""
    with suppress(zlib.error, lzma.LZMAError, OSError, EOFError):  # `read_contents` reports it
        for chunk in _chunks(file, decompressor) if candidates else ():
            text = text[-_OVERLAP_BYTES:] + chunk
            found.update(candidates.intersection((new or old).decode() for new, old in _MODULE.findall(text)))
    return found


def _version_in(text: bytes) -> Version | None:
    if match := _VERSION.search(text):
        length = ord(match[1] or match[2])
        if len(spelled := text[match.end() : match.end() + length]) == length:
            with suppress(InvalidVersion):
                return Version(spelled.decode("ascii", "replace"))
    return None


def _decompressor(start: bytes) -> Any:
    if start.startswith((b"\x78", b"\x1f\x8b")):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib or gzip
    if start.startswith((b"\xfd7zXZ", b"\x5d\x00")):
        return lzma.LZMADecompressor()
    return bz2.BZ2Decompressor() if start.startswith(b"BZh") else None


def _chunks(file: Path, decompressor: Any) -> Iterator[bytes]:
    with file.open("rb") as opened:
        while chunk := opened.read(_CHUNK_BYTES):
            yield decompressor.decompress(chunk) if decompressor else chunk
