"""Finds or fetches a Python of the base's version, since only such a one can write its bytecode."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from emberlet.core.paths import cache_folder
from emberlet_packager import progress
from emberlet_packager.caches import use
from emberlet_packager.dependencies import UvError, run_uv

_IDENTIFY = "import sys; print(sys.implementation.cache_tag, sys.version_info.releaselevel, sys.version)"


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: tuple[int, int]
    build: str  # sys.version, as two builds of one version may compile differently


def this_interpreter() -> Interpreter:
    return Interpreter(sys.executable, sys.version_info[:2], sys.version)


def find_interpreter(version: tuple[int, int]) -> Interpreter | None:
    if sys.implementation.name == "cpython" and sys.version_info[:2] == version:
        return this_interpreter()
    short_version = "{}.{}".format(*version)
    fetched = cache_folder("pythons")
    for entry in fetched.glob(f"*-{short_version}[.-]*"):
        use(entry)
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin")), *sorted(fetched.glob("*/bin"))]
    if found := _first_of(version, (folder / f"python{short_version}" for folder in folders)):
        return found
    with suppress(UvError):
        managed = run_uv(["python", "find", "--no-project", "--managed-python", "--no-python-downloads", short_version])
        if found := _first_of(version, [Path(managed.strip())]):
            return found
    try:
        with progress.step(f"Fetching Python {short_version} to compile bytecode"):
            run_uv(["python", "install", "--no-bin", "--no-registry", "--install-dir", str(fetched), short_version])
    except UvError as error:
        progress.say(str(error))
    new = sorted(fetched.glob(f"*/bin/python{short_version}"))
    return _first_of(version, (use(python.parents[1]) / "bin" / python.name for python in new))


def _first_of(version: tuple[int, int], candidates: Iterable[Path]) -> Interpreter | None:
    expected = "cpython-{}{} final ".format(*version)
    for candidate in candidates:
        with suppress(OSError):  # most do not exist, and a version manager's shim may lead nowhere
            answer = subprocess.run([candidate, "-ISc", _IDENTIFY], capture_output=True, text=True, check=False).stdout
            if answer.startswith(expected):
                return Interpreter(str(candidate), version, answer.removeprefix(expected).strip())
    return None
