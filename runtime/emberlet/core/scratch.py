"""Private temp folders that a killed process does not leave behind for good."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from emberlet.core.paths import SCRATCH_PREFIX

_LOCK = "emberlet.lock"  # locked by the folder's owner; the system releases it when that process dies


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that is removed on leaving. Making one also removes those of this user's killed processes."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as root, ExitStack() as stack:
        if sys.platform != "win32":  # it has no flock, so nothing is swept
            stack.enter_context(_locked(Path(root)))
            # Moved here first, so that a kill during their removal leaves them to the next sweep.
            with TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as trash:
                _move_abandoned(Path(root).parent, Path(trash))
        with TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    import fcntl

    new = root / f"{_LOCK}.new"
    with new.open("wb") as lock:
        with suppress(OSError):  # on a file system without locks, the folder is never swept
            fcntl.flock(lock, fcntl.LOCK_EX)
            new.rename(root / _LOCK)  # only now, so that no sweep finds it unlocked
        yield


def _move_abandoned(temp: Path, trash: Path) -> None:
    import fcntl

    for root in temp.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if root.lstat().st_uid == os.geteuid() and not root.is_symlink():
                with (root / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    root.rename(trash / root.name)
