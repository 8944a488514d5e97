"""Outputs that appear whole or not at all."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.core.scratch import owner_has_died, owning

PARTIAL_PREFIX = ".emberlet-partial-"
_LOCK, _WORK = "lock", "work"
_ABANDONED_AFTER_SECONDS = 24 * 60 * 60
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well


@contextmanager
def atomic_output(target: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder. It becomes `target` only if the block succeeds."""
    with reporting_full_disk(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_in(target.parent) as scratch:
            yield (draft := scratch / "draft")
            _replace(target, draft)


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A folder that goes when the block is left, or, if the process is killed, with the next one in the same place."""
    remove_abandoned(parent)
    with reporting_full_disk(parent):
        root = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=parent))
        try:
            with owning(root / _LOCK):
                (root / _WORK).mkdir()
                yield root / _WORK
        finally:
            _remove(root)


def remove_abandoned(parent: Path) -> None:
    for root in parent.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if not root.is_symlink() and _is_abandoned(root):
                _remove(root)


@contextmanager
def reporting_full_disk(place: Path) -> Iterator[None]:
    """A failed write does not say which of the output's, the cache's and the temp folder's disks is full."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        raise EmberletError(f"there is no room to write in {place.absolute()}: {error.strerror}") from None


def _is_abandoned(root: Path) -> bool:
    try:
        return owner_has_died(root / _LOCK)
    except FileNotFoundError:  # its owner could take no lock
        return root.lstat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS


def _remove(root: Path) -> None:
    shutil.rmtree(root / _WORK, ignore_errors=True)  # before the lock, so that the next run can finish the job
    shutil.rmtree(root, ignore_errors=True)


def _replace(target: Path, draft: Path) -> None:
    if draft.is_file():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    if draft.is_file() or not target.is_dir():
        os.replace(draft, target)
    elif not _exchange(draft, target):
        # Beside the target, where nothing removes it if the process is killed between the two steps.
        previous = target.rename(target.with_name(f"{target.name}.previous-{os.urandom(4).hex()}"))
        try:
            os.replace(draft, target)
        finally:
            previous.rename(draft if target.exists() else target)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step. False where that cannot be done, as on Windows and NFS."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, _RENAME_EXCHANGE)
