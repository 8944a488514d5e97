"""Measures what models take, and returns freed memory to the system."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache


def resident_bytes(pid: int) -> int:
    """0 where there is no /proc, or the process has gone."""
    return _memory_of(pid)[0]


def heap_bytes() -> int:
    """Resident memory, less freed memory and file-backed pages such as libraries', which all models share."""
    trim_heap()
    resident, from_files = _memory_of(os.getpid())
    return resident - from_files


def _memory_of(pid: int) -> tuple[int, int]:
    try:
        with open(f"/proc/{pid}/statm") as file:
            resident, from_files = file.read().split()[1:3]
    except OSError:
        return 0, 0
    return int(resident) * os.sysconf("SC_PAGE_SIZE"), int(from_files) * os.sysconf("SC_PAGE_SIZE")


def trim_heap() -> None:
    """glibc keeps freed memory for later, and the platform counts it as used."""
    if trim := _malloc_trim():
        trim(0)


def drop_from_page_cache(files: Iterable[str]) -> None:
    """A container is charged for the cached pages of files that it read once. Those that are mapped stay."""
    if sys.platform == "linux":
        for name in files:
            with suppress(OSError), open(name, "rb") as file:
                os.fdatasync(file)  # a page that is still to be written cannot be dropped
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    if sys.platform != "linux":
        return None
    import ctypes

    return getattr(ctypes.CDLL(None), "malloc_trim", None)
