"""Lists a folder's files, hashes them, and puts them in a second place without copying the large ones."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

LARGE_BYTES = 1 << 20

# By inode, because staging hands a large file on as a hard link.
_read_in_this_run: dict[tuple[int, ...], str] = {}


def files_in(folder: Path) -> dict[str, Path]:
    """By relative POSIX path, in that order."""
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in folder.rglob("*") if file.is_file()))


def mode_of(file: str | Path) -> int:
    """Only the owner's execute bit is kept."""
    return 0o755 if os.stat(file).st_mode & 0o100 else 0o644


def link_into(folder: Path, files: Mapping[str, Path]) -> None:
    folder.mkdir()
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(file, folder / path)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    if os.path.getsize(source) >= LARGE_BYTES:
        with suppress(OSError):  # another file system, or another user's file
            os.link(os.path.realpath(source), target)
            return
    shutil.copyfile(source, target)
    os.chmod(target, mode_of(source))


def sha256_of(file: Path) -> str:
    """Every run reads each file, since no time stamp proves that one is unchanged, but only once."""
    with file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        checksum = _read_in_this_run.get(identity) or hashlib.file_digest(opened, "sha256").hexdigest()
    if status.st_size >= LARGE_BYTES and status.st_ino:
        _read_in_this_run[identity] = checksum
    return checksum


def sha256_of_each(files: Iterable[Path]) -> dict[Path, str]:
    """On every core."""
    listed = list(files)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(listed, pool.map(sha256_of, listed), strict=True))
