"""What a table model's file needs, found by searching its bytes: unpickling would run whatever it holds."""

import bz2
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from emberlet.core.errors import ModelError
from emberlet_packager import progress

_CHUNK_BYTES = 1 << 16  # small, since a chunk may grow a thousandfold
_OVERLAP_BYTES = 2048  # skops indents its JSON deeply
_LZ4 = b"\x04\x22\x4d\x18"
# The key, the opcode that memoises it, perhaps a new frame, and a string's opcode and length.
_VERSION = re.compile(rb"_sklearn_version(?:\x94|q.|r.{4})(?:\x95.{8})?(?:\x8c(.)|X(.)\0\0\0)", re.DOTALL)
_SKOPS_VERSION = re.compile(rb'"_sklearn_version": *\{[^{}]*?"content": *"\\"([\w.+]+)')
# In XGBoost's UBJSON, its JSON, and the header of its old binary form, which has no patch number.
_XGBOOST_VERSION = re.compile(
    rb'\x07version\[#L\0{7}\x03i(.)i(.)i(.)|"version": ?\[\s*(\d+),\s*(\d+),\s*(\d+)', re.DOTALL
)
_XGBOOST_HEADER = re.compile(rb"binf.{20}([\x01-\x09])\0\0\0(.)\0\0\0", re.DOTALL)
_LIGHTGBM_FORMAT = re.compile(rb"tree(?:\r?\n|\\+n)version=v(\d)")
# A module's name: as a string that is then memoised, after the GLOBAL opcode of the older protocols, or in skops' JSON.
_MODULE = re.compile(
    rb'\x8c.([A-Za-z_]\w{0,60})(?=[.\x94])|c([A-Za-z_]\w{0,60})(?=[.\n])|"(?:__module__|module_path)": *"(\w{1,60})',
    re.DOTALL,
)
# Whole module names, since a text model's vocabulary may hold any one word.
_PACKAGES = {
    b"catboost.core": "catboost",
    b"category_encoders.": "category-encoders",
    b"cloudpickle.cloudpickle": "cloudpickle",
    b"feature_engine.": "feature-engine",
    b"feature_names_in_": "pandas",
    b"imblearn.": "imbalanced-learn",
    b"lightgbm.basic": "lightgbm",
    b"pandas": "pandas",
    b"pyarrow.lib": "pyarrow",
    b"xgboost.core": "xgboost",
}
_PICKLES = (".joblib", ".pkl", ".pickle")
_DAMAGE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError, EOFError)


class Contents(NamedTuple):
    """Of a pickle, or of a booster's own file."""

    packages: frozenset[str]  # that it refers to, apart from scikit-learn
    sklearn: Version | None = None
    xgboost: str | None = None  # 3.2.0, or 1.7.* where that is all that it tells
    lightgbm_format: int | None = None


def read_contents(file: Path) -> Contents:
    status = file.stat()
    return _read_once(file, status.st_size, status.st_mtime_ns)


@cache
def _read_once(file: Path, *stamp: int) -> Contents:
    with file.open("rb") as opened:
        start = opened.read(64)
    if start.startswith(_LZ4):
        progress.warn(
            f"{file.name} is compressed with lz4, which hides the version that saved it: "
            "list scikit-learn==VERSION in `requirements`, or save it with compress=3"
        )
        return Contents(frozenset({"lz4", "pandas"}))
    header = _XGBOOST_HEADER.match(start)
    found = Contents(frozenset(), xgboost=f"{ord(header[1])}.{ord(header[2])}.*" if header else None)
    try:
        for text in _texts(file):
            found = Contents(
                found.packages | {package for mark, package in _PACKAGES.items() if mark in text},
                found.sklearn or _version_in(text),
                found.xgboost or _xgboost_in(text),
                found.lightgbm_format or (int(match[1]) if (match := _LIGHTGBM_FORMAT.search(text)) else None),
            )
    except _DAMAGE as error:
        raise ModelError(f"{file.name} cannot be read: {error}") from None
    return found


def modules_named(file: Path, candidates: set[str]) -> set[str]:
    """Those of the top-level modules that it may import."""
    found = set()
    with suppress(*_DAMAGE):  # `read_contents` reports it
        for text in _texts(file) if candidates else ():
            found.update(candidates.intersection(b"".join(forms).decode() for forms in _MODULE.findall(text)))
    return found


def _version_in(text: bytes) -> Version | None:
    spelled = b""
    if match := _VERSION.search(text):
        length = ord(match[1] or match[2])
        spelled = text[match.end() : match.end() + length] if match.end() + length <= len(text) else b""
    elif (match := _SKOPS_VERSION.search(text)) and match.end() < len(text):
        spelled = match[1]
    with suppress(InvalidVersion):
        return Version(spelled.decode("ascii", "replace"))
    return None


def _xgboost_in(text: bytes) -> str | None:
    if not (b"version" in text and (match := _XGBOOST_VERSION.search(text)) and match.end() < len(text)):
        return None
    return (
        ".".join(str(ord(part)) for part in match.groups()[:3]) if match[1] else b".".join(match.groups()[3:]).decode()
    )


def _texts(file: Path) -> Iterator[bytes]:
    """Its content, in pieces that overlap."""
    text = b""
    for chunk in _chunks(file):
        yield (text := text[-_OVERLAP_BYTES:] + chunk)


def _chunks(file: Path) -> Iterator[bytes]:
    if file.suffix.lower() == ".skops":
        with zipfile.ZipFile(file) as archive:
            for name in (name for name in archive.namelist() if not name.endswith((".npy", ".npz"))):
                with archive.open(name) as member:
                    yield from iter(partial(member.read, _CHUNK_BYTES), b"")
        return
    with file.open("rb") as opened:
        decompressor = _decompressor(opened.peek(8)) if file.suffix.lower() in _PICKLES else None
        while chunk := opened.read(_CHUNK_BYTES):
            yield decompressor.decompress(chunk) if decompressor else chunk


def _decompressor(start: bytes) -> Any:
    if start.startswith((b"\x78", b"\x1f\x8b")):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib or gzip
    if start.startswith((b"\xfd7zXZ", b"\x5d\x00")):
        return lzma.LZMADecompressor()
    return bz2.BZ2Decompressor() if start.startswith(b"BZh") else None
