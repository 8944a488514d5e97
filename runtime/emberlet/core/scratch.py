"""Private temp folders that a killed process does not leave behind for good."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from emberlet.core.paths import SCRATCH_PREFIX

_LOCK = "emberlet.lock"  # locked by the folder's owner; the system releases it when that process dies


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that is removed on leaving. Making one also removes those of this user's killed processes."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as root, ExitStack() as stack:
        if sys.platform != "win32":  # it has no flock, so nothing is swept
            stack.enter_context(owning(Path(root, _LOCK)))
            # Moved here first, so that a kill during their removal leaves them to the next sweep.
            with TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as trash:
                _move_abandoned(Path(root).parent, Path(trash))
        with TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)


def lock(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> bool:
    """Held until the file is closed or the process dies. False if it is taken, or the file system has no locks."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


@contextmanager
def owning(lock_file: Path) -> Iterator[None]:
    with (new := Path(f"{lock_file}.new")).open("wb") as owner:
        with suppress(OSError):
            if lock(owner):
                new.rename(lock_file)  # only now, so that no sweep finds it unlocked
        yield


def owner_has_died(lock_file: Path) -> bool:
    """Raises FileNotFoundError if its owner could take no lock."""
    with lock_file.open("r+b") as owner:
        return lock(owner)


def _move_abandoned(temp: Path, trash: Path) -> None:
    for root in temp.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if root.lstat().st_uid == os.geteuid() and not root.is_symlink() and owner_has_died(root / _LOCK):
                root.rename(trash / root.name)
