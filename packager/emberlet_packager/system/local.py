"""The system packages, installed in the cache for the samples that run on this machine."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.atomic import atomic_output
from emberlet_packager.caches import entry_for
from emberlet_packager.system.conda import LINUX_SUBDIRS, Solution, solve
from emberlet_packager.system.prefix import make_prefix

_WITH_ANY_PYTHON = re.compile(
    r"lib(?:bz2|crypt|crypto|expat|ffi|gcc_s|gomp|lzma|ncursesw?|panelw?|python[\d.]+|readline|sqlite3|ssl|stdc\+\+"
    r"|tinfow?|uuid|z|zstd)\.so"
)


def local_prefix(specs: Sequence[str]) -> Path | None:
    """None if there are none, or if only Linux has them."""
    return _local_prefix(tuple(sorted(set(specs)))) if specs else None


def solve_for_this_machine(specs: Sequence[str]) -> Solution:
    if sys.platform == "darwin":
        return solve(specs, "osx-arm64" if platform.machine() == "arm64" else "osx-64", None)
    library, version = platform.libc_ver()
    if library != "glibc" or platform.machine() not in LINUX_SUBDIRS:
        raise EmberletError("they need macOS, or Linux with glibc on x86-64 or arm64")
    major, minor = map(int, version.split(".")[:2])
    return solve(specs, LINUX_SUBDIRS[platform.machine()], (major, minor))


def local_libraries() -> dict[str, str]:
    """Those that this Python finds by itself, each with the name of the file that it leads to."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), f"{sys.base_prefix}/lib"]
    paths = [str(path) for folder in folders for path in Path(folder).glob("*.so*")]
    with suppress(OSError):
        listed = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=False).stdout
        paths += re.findall(r"=> (/.*)", listed)
    return {os.path.basename(path): os.path.basename(os.path.realpath(path)) for path in reversed(paths)}


@cache
def _local_prefix(specs: tuple[str, ...]) -> Path | None:
    try:
        solution = solve_for_this_machine(specs)
    except EmberletError as error:
        if platform.libc_ver()[0] == "glibc":
            raise
        progress.warn(f"the samples use this machine's own programs in place of the system packages: {error}")
        return None
    # The rest of this machine's will not be in the image, so the packages' own take their place.
    others = {name: file for name, file in local_libraries().items() if _WITH_ANY_PYTHON.match(name)}
    folder = entry_for("environments", ["system", solution.subdir, *solution.named, *solution.pins, str(others)])
    if not folder.exists():
        with atomic_output(folder) as draft:
            make_prefix(solution, draft, str(folder), others)
    return folder
