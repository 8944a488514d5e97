"""Keeps a large graph's optimised files and signature, so that an edit to its handler does not redo the work.

An entry is used only if the files that it was made from, and the files that it holds, still have their checksums.
"""

import hashlib
import platform
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import msgspec

from emberlet import engines
from emberlet.core.errors import ModelError
from emberlet.core.paths import cache_folder
from emberlet.core.signature import Signature
from emberlet.model.folder import ModelFolder
from emberlet_packager.archive.files import LARGE_BYTES, files_in, link_or_copy, sha256_of_each
from emberlet_packager.caches import use
from emberlet_packager.hooks import is_onnx

_NOT_WEIGHTS = (".py", ".toml", ".json", ".txt", ".md")
_RECORD = "record.json"


class _Record(msgspec.Struct):
    before: dict[str, str]  # checksums by path
    after: dict[str, str]
    signature: Signature

    @property
    def written(self) -> list[str]:
        return [path for path, checksum in self.after.items() if self.before.get(path) != checksum]


def prepare_once(model: ModelFolder, optimised: bool, prepare: Callable[[], Signature | None]) -> Signature | None:
    """Calls `prepare`, which may rewrite the graph in the model's folder, or else repeats what it did before."""
    sizes = {path: file.stat().st_size for path, file in _weights(model.path).items()}
    if not (graph := _graph_of(model)) or sum(sizes.values()) < LARGE_BYTES:
        return prepare()
    key = msgspec.json.encode([model.name, graph, sizes, optimised, _tools()], order="sorted")
    entry = use(cache_folder("graphs") / hashlib.sha256(key).hexdigest())
    if known := _restore(entry, model.path):
        return known

    before, others = _checksums(model.path), _others(model.path)
    signature = prepare()
    if signature and _others(model.path) == others:  # or the graph keeps weights under a name that is not watched
        with suppress(OSError):  # a full disk, or another build that saved it first
            _save(entry, model.path, _Record(before, _checksums(model.path), signature))
    return signature


def _restore(entry: Path, folder: Path) -> Signature | None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            record = msgspec.json.decode((entry / _RECORD).read_bytes(), type=_Record)
            copies = {path: Path(scratch, str(number)) for number, path in enumerate(record.written)}
            for copy in copies.values():
                link_or_copy(entry / copy.name, copy)
        except (OSError, msgspec.DecodeError):
            return None
        expected = {folder / path: checksum for path, checksum in record.before.items()}
        expected |= {copy: record.after[path] for path, copy in copies.items()}
        if sha256_of_each(expected) != expected:
            return None
        for path in record.before.keys() - record.after.keys():
            (folder / path).unlink()
        for path, copy in copies.items():
            copy.replace(folder / path)
    return record.signature


def _save(entry: Path, folder: Path, record: _Record) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    entry.mkdir()
    for number, path in enumerate(record.written):
        link_or_copy(folder / path, entry / str(number))
    (entry / _RECORD).write_bytes(msgspec.json.encode(record))


def _graph_of(model: ModelFolder) -> str | None:
    with suppress(ModelError):
        if is_onnx(file := model.model_file()):
            return file.relative_to(model.path).as_posix()
    return None


def _weights(folder: Path) -> dict[str, Path]:
    return {path: file for path, file in files_in(folder).items() if file.suffix not in _NOT_WEIGHTS}


def _others(folder: Path) -> set[Path]:
    return {file for file in folder.rglob("*") if file.suffix in _NOT_WEIGHTS}


def _checksums(folder: Path) -> dict[str, str]:
    files = _weights(folder)
    return dict(zip(files, sha256_of_each(files.values()).values(), strict=True))


def _tools() -> list[str]:
    """All else that decides the result."""
    sources = [file for module in (__file__, engines.__file__) for file in sorted(Path(module).parent.rglob("*.py"))]
    return [platform.machine(), *map(metadata.version, ("onnx", "onnxruntime")), *sha256_of_each(sources).values()]
