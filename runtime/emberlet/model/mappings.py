"""Moves the files that a handler has mapped, as safetensors and `numpy.load` do, onto private copies. Linux only.

A write to a mapped file would change the weights of the live model, and a truncation would end the process.
"""

import os
import sys
from pathlib import Path

from emberlet.core.logs import log

_MAP_FIXED = 0x10


def detach_mappings(folder: Path) -> None:
    """Those of code, and those that the handler writes through, stay as they are."""
    prefix = os.fsencode(folder.resolve()) + b"/"
    for line in Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else ():
        span, access, *_, name = line.split(maxsplit=5)
        if name.startswith(prefix) and access in (b"r--p", b"r--s", b"rw-p") and b".so" not in os.path.basename(name):
            start, end = (int(address, 16) for address in span.split(b"-"))
            try:
                _remap(start, end - start, writable=access == b"rw-p")
            except OSError as error:
                log.warning("%s stays mapped, so do not write to it: %s", os.fsdecode(name), error)


def _remap(address: int, size: int, *, writable: bool) -> None:
    import ctypes
    import mmap
    import shutil
    import tempfile

    if size > shutil.disk_usage(tempfile.gettempdir()).free * 0.9:
        raise OSError("the temp folder has no room for a copy")
    map_file = ctypes.CDLL(None, use_errno=True).mmap
    map_file.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    map_file.restype = ctypes.c_void_p
    with tempfile.TemporaryFile() as copy:
        copy.write((ctypes.c_char * size).from_address(address))
        copy.flush()
        access = mmap.PROT_READ | mmap.PROT_WRITE * writable
        if map_file(address, size, access, mmap.MAP_PRIVATE | _MAP_FIXED, copy.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
