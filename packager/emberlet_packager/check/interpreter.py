"""A virtual environment like an image's: the runtime and the model's requirements, as bytecode, and nothing else.

It is made of links into the samples' environment. Unlike an import hook, that holds for worker processes too.
"""

import compileall
import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import emberlet
from emberlet.core.paths import cache_folder
from emberlet_packager import progress
from emberlet_packager.caches import use
from emberlet_packager.samples.environment import Environment, environment_for


class Interpreter(NamedTuple):
    python: Path
    site_packages: Path
    folders: list[Path]  # all that it reads
    environment: Environment  # that it was made from


def make_interpreter(folder: Path, requirements: Sequence[str]) -> Interpreter:
    environment = environment_for(requirements)
    entries = environment.entries or sorted(_site_packages(environment.python.parents[1]).iterdir())
    sources = sorted({entry.parent for entry in entries})
    runtime = Path(emberlet.__file__).parent
    _compile_once(entries)
    compileall.compile_dir(runtime, quiet=2)

    venv.EnvBuilder(symlinks=True).create(folder)
    site_packages = _site_packages(folder)
    for name, entry in {entry.name: entry for entry in (sources[0] / "__pycache__", *entries, runtime)}.items():
        (site_packages / name).symlink_to(entry)
    python = folder / "bin/python"
    prefix = [] if environment.entries else [environment.python.parents[1]]  # some wheels keep libraries under it
    base = [Path(sys.base_prefix), Path(sys.base_exec_prefix), *_links_from(python)]
    return Interpreter(python, site_packages, [folder, *prefix, runtime, *sources, *base], environment)


def run_at_start(site_packages: Path, script: Path, arguments: tuple[object, ...]) -> None:
    """Each process, workers too, will call the script's `install`."""
    module = f"_emberlet_{script.stem}"
    files = {"py": script.read_text(encoding="utf-8"), "pth": f"import {module}; {module}.install(*{arguments!a})\n"}
    for suffix, text in files.items():
        (file := site_packages / f"{module}.{suffix}").unlink(missing_ok=True)  # in an image it could be a link
        file.write_text(text, encoding="utf-8")
        file.chmod(0o644)


def _site_packages(prefix: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))


def _links_from(file: Path) -> list[Path]:
    folders = []
    while file.is_symlink():
        file = Path(os.path.normpath(file.parent / file.readlink()))
        folders.append(file.parent)
    return folders


def _compile_once(entries: list[Path]) -> None:
    """An image has bytecode and a sandbox cannot save any, so without this, start-up would measure the compiler."""
    code = [entry for entry in entries if entry.suffix == ".py" or (entry.is_dir() and entry.name != "__pycache__")]
    installs = (f"{entry} {entry.stat().st_mtime_ns}" for entry in entries if entry.suffix == ".dist-info")
    done = cache_folder("environments") / f"{hashlib.sha256(' '.join(installs).encode()).hexdigest()[:24]}.compiled"
    if not use(done).exists():
        with progress.step("Compiling the packages"):
            command = [sys.executable, "-I", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0", *map(str, code)]
            subprocess.run(command, stdin=subprocess.DEVNULL, check=False)  # some packages hold files that are not code
        done.touch()
