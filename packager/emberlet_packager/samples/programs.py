"""Gives a model on this machine the programs that its image will have, and no others."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from emberlet_packager.samples.environment import Environment
from emberlet_packager.system.local import local_prefix
from emberlet_packager.system.prefix import DEFAULT_PATH, search_paths

_IN_ANY_BASE = (
    "[ arch awk base64 basename bash cat chmod cksum comm cp cut date dd df dirname du echo env expr false getconf "
    "grep head id kill ldconfig ldd ln ls md5sum mkdir mkfifo mktemp mv nice nohup nproc od paste printenv printf pwd "
    "readlink realpath rm rmdir sed seq sh sha1sum sha256sum sleep sort split stat sync tac tail tee test timeout "
    "touch tr true uname uniq wc whoami yes"
)
USUAL_PROGRAMS = frozenset(_IN_ANY_BASE.split())
_ASKED_ON_MACOS = ("sysctl", "sw_vers") * (sys.platform == "darwin")  # by libraries, in place of reading /proc


class Programs(NamedTuple):
    variables: dict[str, str]
    watch: tuple[list[str], list[str], bool] | None  # the arguments of `program_watch.install`
    prefix: Path | None  # of the system packages


def programs_for(
    system_packages: Sequence[str],
    in_base: Collection[str] | None,
    environment: Environment,
    variables: Mapping[str, str],
    scratch: Path,
) -> Programs:
    """`variables` have this machine's search paths. While the base is unknown, nothing is hidden."""
    prefix, path = local_prefix(system_packages), variables.get("PATH", DEFAULT_PATH)
    if os.name == "nt" or (system_packages and not prefix):
        return Programs({"PATH": path}, None, None)
    known = sorted({*(USUAL_PROGRAMS if in_base is None else in_base), *environment.programs, *_ASKED_ON_MACOS})
    folders = [folder.rstrip("/") for folder in f"{path}:{DEFAULT_PATH}".split(":") if folder]
    if in_base is not None:
        path = str(_link_programs(known, path, environment.python, scratch / "programs"))
    # The scripts of wheels are in an image too. Among this Python's own there may be anything.
    scripts = "" if environment.entries else str(environment.python.parent)
    found = {"PATH": ":".join(filter(None, (scripts, path)))}
    if prefix:
        loader = "DYLD_FALLBACK_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
        found = search_paths(str(prefix), scripts, path, variables.get(loader, ""))
        found[loader] = found.pop("LD_LIBRARY_PATH")
    return Programs(found, (known, folders, in_base is not None), prefix)


def _link_programs(names: Collection[str], path: str, python: Path, folder: Path) -> Path:
    folder.mkdir()
    for name in names:
        if not name.startswith("python") and (program := shutil.which(name, path=path)):
            (folder / name).symlink_to(os.path.abspath(program))
    for launcher in (folder / "python", folder / "python3"):  # through a link it would lose its environment
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
        launcher.chmod(0o755)
    return folder
