"""Keeps the packager's caches, together, within `max_cache_mb`.

An entry's time is that of its last use, and each run holds a folder whose time is that of its start. As a run ends, it
removes the least recently used entries, but none that was used since the oldest live run began.
"""

import atexit
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from emberlet.core.paths import cache_folder
from emberlet.core.scratch import lock
from emberlet.settings import MEBIBYTE, read_settings
from emberlet_packager.atomic import PARTIAL_PREFIX, remove_abandoned, scratch_in

_FOLDERS = ("copies", "environments", "exports", "graphs", "images/blobs", "images/records", "pythons")
_SIZE_FILE = ".emberlet-size"  # in an idle entry, so that an environment's many files are counted once
_BLOCK_BYTES = 4096


def use(entry: Path) -> Path:
    """Call it before looking for a file or folder in a cache, or making it. It then stays while this process lives."""
    runs = cache_folder("runs")
    _begin_run(runs)
    with _cache_lock(runs, shared=True):
        with suppress(OSError):
            (entry / _SIZE_FILE).unlink()
        with suppress(OSError):
            os.utime(entry)
    return entry


def entry_for(folder: str, key: Iterable[str]) -> Path:
    """The entry of that cache for `key`, in use. It may not exist yet."""
    return use(cache_folder(folder) / hashlib.sha256("\n".join(key).encode()).hexdigest()[:24])


@cache
def _begin_run(runs: Path) -> None:
    bytes_left = read_settings().max_cache_mb * MEBIBYTE
    run = ExitStack()
    run.callback(_prune, runs, run.enter_context(scratch_in(runs)), bytes_left)
    atexit.register(run.close)


@contextmanager
def _cache_lock(runs: Path, *, shared: bool) -> Iterator[None]:
    with (runs / "lock").open("a+b") as file:
        lock(file, shared=shared, wait=True)
        yield


def _prune(runs: Path, trash: Path, bytes_left: float) -> None:
    """Never fails: what is left is for the next run. An entry is renamed away, so none is ever seen half removed."""
    folders = [runs.parent / name for name in _FOLDERS]
    for folder in (runs, runs.parent / "images/scratch", *folders):
        remove_abandoned(folder)
    with suppress(OSError), _cache_lock(runs, shared=False):
        in_use_since = min(_times(runs, f"{PARTIAL_PREFIX}*").values(), default=0)
        times = {entry: time for folder in folders for entry, time in _times(folder, "[!.]*").items()}
        for number, entry in enumerate(sorted(times, key=times.__getitem__, reverse=True)):
            with suppress(OSError):
                is_idle = times[entry] < in_use_since
                if bytes_left >= 0:
                    bytes_left -= _size(entry, remember=is_idle)
                if bytes_left < 0 and is_idle:
                    entry.rename(trash / str(number))


def _times(folder: Path, pattern: str) -> dict[Path, int]:
    times = {}
    for entry in folder.glob(pattern):
        with suppress(OSError):
            times[entry] = (entry.stat() if entry.exists() else entry.lstat()).st_mtime_ns
    return times


def _size(entry: Path, *, remember: bool) -> int:
    status = entry.lstat()
    if entry.is_symlink() or not entry.is_dir():
        return max(status.st_size, _BLOCK_BYTES)
    with suppress(OSError, ValueError):
        return int((entry / _SIZE_FILE).read_bytes())
    files = (os.path.join(parent, name) for parent, _, names in os.walk(entry) for name in names)
    size = sum(max(os.lstat(file).st_size, _BLOCK_BYTES) for file in files)
    if remember:
        with suppress(OSError):
            (entry / _SIZE_FILE).write_text(str(size))
        os.utime(entry, ns=(status.st_atime_ns, status.st_mtime_ns))
    return size
