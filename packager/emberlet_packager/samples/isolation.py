"""Gives a model's code its own copy of the folder, since staged files are packed and may be links to the user's.

Large files are copied once. A run takes each copy out of the cache, and gives it back only if it is unchanged.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from emberlet.core.paths import cache_folder
from emberlet.model.config import read_config
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.files import LARGE_BYTES, mode_of, sha256_of
from emberlet_packager.atomic import scratch_in
from emberlet_packager.caches import use
from emberlet_packager.hooks import is_onnx

_LONG_AGO = (10**9, 10**9)  # so that a write changes the time, however coarse the file system's clock

_warn_once = cache(progress.warn)


@contextmanager
def isolated(folder: Path, name: str) -> Iterator[Path]:
    model = ModelFolder(name, folder, read_config(folder))
    if not model.has_code and is_onnx(model.model_file()):  # a graph cannot write
        yield folder
        return
    copies, cached = cache_folder("copies"), {}

    def take(source: str, target: str) -> None:
        size = os.path.getsize(source)
        if size >= LARGE_BYTES:
            cached[Path(target)] = entry = use(copies / sha256_of(Path(source)))
            with suppress(FileNotFoundError):
                if entry.stat().st_size == size:
                    entry.rename(target)
        if not os.path.exists(target):
            shutil.copyfile(source, target)
        os.chmod(target, mode_of(source))
        os.utime(target, _LONG_AGO)

    with scratch_in(copies) as scratch:
        copy = shutil.copytree(folder, scratch.absolute() / "model", copy_function=take)
        before = _stamps(copy)
        try:
            yield copy
        finally:
            written = {file for file, _ in before.items() ^ _stamps(copy).items()}
            for file in sorted(written):
                path = file.relative_to(copy).as_posix()
                _warn_once(f"{name} wrote {path} in its own folder, which is read-only in an image; that is not packed")
            for file in cached.keys() - written:
                os.utime(file)
                file.replace(cached[file])


def _stamps(folder: Path) -> dict[Path, tuple[int, ...]]:
    found = {file: file.lstat() for file in folder.rglob("*") if not file.is_dir()}
    return {file: (each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for file, each in found.items()}
