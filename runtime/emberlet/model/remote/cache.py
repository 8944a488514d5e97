"""Downloads that processes share. The system releases a dead process's locks, so a kill needs no recovery.

KEY.lock       exists and is locked while one process works on a URL; all changes to KEY.* need this lock
KEY.partial/   a copy that is being written or removed; the next holder of the lock deletes it
KEY.TIME/      a complete copy that never changes. Readers share a lock on its record, whose mtime is its last use
"""

import errno
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from emberlet.core import paths
from emberlet.core.scratch import scratch_folder
from emberlet.model.remote.transfer import fingerprint
from emberlet.settings import MEBIBYTE, Settings

if sys.platform != "win32":
    import fcntl

# Given an empty folder and the cached copy's revision, fills the folder and returns its revision; or None to reuse.
Refresh = Callable[[Path, str | None], str | None]

_RECORD = "record.json"
_FILES = "files"


class _Record(NamedTuple):
    revision: str
    sizes: dict[str, int]


@contextmanager
def hold(identity: str, refresh: Refresh, settings: Settings) -> Iterator[Path]:
    """The folder that holds the current copy of `identity`. No process removes it before the block is left."""
    if sys.platform == "win32":  # it has no shared locks, so nothing is shared
        with scratch_folder() as scratch:
            refresh(scratch, None)
            yield scratch
        return

    root, key = paths.cache_folder("downloads"), fingerprint(identity)
    with ExitStack() as stack:
        stack.callback(_prune, root, settings)
        with _key_lock(root, key, wait=True) as partial:
            _prune(root, settings)
            copy = _current_copy(root, key, partial, refresh)
            record = stack.enter_context((copy / _RECORD).open("rb"))
            fcntl.flock(record, fcntl.LOCK_SH)
            stack.callback(_mark_used, record)
        yield copy / _FILES


def _current_copy(root: Path, key: str, partial: Path, refresh: Refresh) -> Path:
    newest = max(root.glob(f"{key}.[0-9]*"), default=None)
    partial.mkdir(mode=0o700)  # the source may have needed credentials that other users lack
    files = partial / _FILES
    files.mkdir()
    try:
        revision = refresh(files, _revision_if_complete(newest) if newest else None)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a failed write does not say which disk is full
            error.filename = str(root)
        raise
    if revision is None:
        assert newest is not None
        return newest
    sizes = {str(file.relative_to(files)): file.stat().st_size for file in files.rglob("*") if file.is_file()}
    (partial / _RECORD).write_text(json.dumps(_Record(revision, sizes)))
    return partial.rename(root / f"{key}.{time.time_ns():020}")


def _read_record(copy: Path) -> _Record | None:
    try:
        return _Record(*json.loads((copy / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _revision_if_complete(copy: Path) -> str | None:
    """Cleaners of temp and cache folders remove single files."""
    with suppress(OSError):
        record = _read_record(copy)
        if record and all((copy / _FILES / name).stat().st_size == size for name, size in record.sizes.items()):
            return record.revision
    return None


def _mark_used(record: IO[bytes]) -> None:
    with suppress(OSError):
        os.utime(record.fileno())


@contextmanager
def _key_lock(root: Path, key: str, *, wait: bool) -> Iterator[Path]:
    """Yields the free name KEY.partial. Without `wait`, raises BlockingIOError if another process has the lock."""
    path, partial = root / f"{key}.lock", root / f"{key}.partial"
    while True:
        with path.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not _is_same_file(lock, path):
                continue  # the last holder removed it
            try:
                shutil.rmtree(partial, ignore_errors=True)
                yield partial
            finally:
                shutil.rmtree(partial, ignore_errors=True)
                path.unlink(missing_ok=True)
            return


def _is_same_file(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _is_in_use(copy: Path) -> bool:
    try:
        with (copy / _RECORD).open("r+b") as record:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _prune(root: Path, settings: Settings) -> None:
    """Never waits and never fails: what is busy now is left for the next time."""
    for lock in root.glob("*.lock"):
        with suppress(OSError), _key_lock(root, lock.stem, wait=False):
            pass  # taking the lock cleans up after a killed process
    for copy in _evictable(root, settings.max_cache_mb * MEBIBYTE):
        with suppress(OSError), _key_lock(root, copy.stem, wait=False) as partial:
            if not _is_in_use(copy):
                copy.rename(partial)


def _evictable(root: Path, limit: float) -> Iterator[Path]:
    """Unused copies that are outdated, damaged, or the least recently used beyond `limit` bytes."""
    copies = sorted(root.glob("*.[0-9]*"))
    newest = {copy.stem: copy for copy in copies}
    idle = []
    for copy in copies:
        if _is_in_use(copy):
            continue
        if copy != newest[copy.stem] or not (record := _read_record(copy)):
            yield copy
            continue
        with suppress(OSError):
            idle.append(((copy / _RECORD).stat().st_mtime_ns, sum(record.sizes.values()), copy))
    kept = 0
    for _, size, copy in sorted(idle, reverse=True):
        if size <= limit:  # a copy that alone is over the limit evicts no others
            kept += size
        if max(size, kept) > limit:
            yield copy
