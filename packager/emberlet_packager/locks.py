"""File locks, which the system releases when their process dies."""

import sys
from typing import IO

if sys.platform == "win32":

    def lock(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> bool:
        return False

else:
    import fcntl

    def lock(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> bool:
        """Holds until the file is closed. False if another process has it, or the file system has no locks."""
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            return False
        return True
