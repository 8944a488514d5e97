"""Writes a staged folder in each format. The bytes depend on the files' paths, contents and execute bits alone."""

import gzip
import shutil
import tarfile
import zipfile
from pathlib import Path

from emberlet.model.manifest import MANIFEST_FILE
from emberlet_packager.archive.files import files_in, mode_of
from emberlet_packager.progress import Advance

FORMATS = {"mar": "{name}.mar", "sagemaker": "model.tar.gz", "tgz": "{name}.tar.gz", "dir": "{name}-packed"}

_CHUNK = 1 << 20
_LARGE = 32 << 20
_UNIX = 3


def write_archive(folder: Path, name: str, archive_format: str, target: Path, advance: Advance) -> None:
    files = dict(sorted(files_in(folder).items(), key=lambda item: item[0] != MANIFEST_FILE))
    if archive_format == "mar":
        _write_zip(files, target, advance)
    elif archive_format == "dir":
        _write_folder(files, target, advance)
    else:
        top = f"{name}/" if archive_format == "tgz" else ""
        _write_tar({top + path: file for path, file in files.items()}, target, advance)


def _write_zip(files: dict[str, Path], target: Path, advance: Advance) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for path, file in files.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr = _UNIX, (0o100000 | mode_of(file)) << 16
            entry.file_size = file.stat().st_size
            # Weights barely shrink, and inflating them would slow every start.
            entry.compress_type = zipfile.ZIP_STORED if path.endswith(".onnx.data") else zipfile.ZIP_DEFLATED
            with file.open("rb") as source, archive.open(entry, "w") as packed:
                while chunk := source.read(_CHUNK):
                    advance(packed.write(chunk))


def _write_tar(files: dict[str, Path], target: Path, advance: Advance) -> None:
    level = 1 if sum(file.stat().st_size for file in files.values()) > _LARGE else 6
    with (
        target.open("wb") as raw,
        gzip.GzipFile("", "wb", level, raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for path, file in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = file.stat().st_size, mode_of(file)
            with file.open("rb") as source:
                archive.addfile(entry, source)
            advance(entry.size)


def _write_folder(files: dict[str, Path], target: Path, advance: Advance) -> None:
    for path, file in files.items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / path)
        (target / path).chmod(mode_of(file))
        advance(file.stat().st_size)
    for folder in (target, *(entry for entry in target.rglob("*") if entry.is_dir())):
        folder.chmod(0o755)
