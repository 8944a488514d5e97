"""The step of the Dockerfiles that writes what `emberlet build` would put in layers.

It runs inside the base, on the base's Python, so it can also install packages from source.
"""

import argparse
import ctypes
import os
import platform
import shutil
import sys
from pathlib import Path

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder
from emberlet_packager import progress
from emberlet_packager.image import wheels
from emberlet_packager.image.bytecode import bytecode_for
from emberlet_packager.image.files import File, Files, Folder, Link
from emberlet_packager.image.gcc_libraries import lacking, supply
from emberlet_packager.image.interpreter import this_interpreter
from emberlet_packager.image.layout import HOME, Python, model_files, runtime_files
from emberlet_packager.image.libraries import bundled_libraries, check_java
from emberlet_packager.image.requirements import image_requirements
from emberlet_packager.image.system import brings_java, system_files, system_packages_of
from emberlet_packager.image.trimming import trim, uses_of
from emberlet_packager.requirements import refuse_credentials
from emberlet_packager.samples.conditions import Conditions, samples_under
from emberlet_packager.stage import stage_models
from emberlet_packager.system.local import local_libraries, solve_for_this_machine


def main() -> None:
    parser = argparse.ArgumentParser(prog="Dockerfile")
    parser.add_argument("models", nargs="*", metavar="[NAME=]MODEL")
    parser.add_argument("--no-verify", dest="verify", action="store_false")
    parser.add_argument("--gpu", action="store_true")
    add_model_options(parser)
    args = parser.parse_intermixed_args()
    overrides = overrides_from(args)
    search_path = tuple(filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    python = Python(os.path.realpath(sys.executable), sys.version_info[:3], search_path)

    with scratch_folder() as scratch, samples_under(Conditions(in_base=True)):
        models = stage_models(args.models, scratch, overrides, verify=args.verify, compile=args.verify)
        for model in models:
            refuse_credentials(model.requirements)
        requirements = image_requirements(models, overrides.requirements, gpu=args.gpu)
        specs = [*overrides.system_packages, *system_packages_of(models)]
        system = solve_for_this_machine(specs) if specs else None
        if not brings_java(system):
            check_java(requirements, os.environ, os.path.isfile, ["java"])  # only warns: a later stage may add Java
        with progress.step("Installing packages"):
            locked = wheels.lock(requirements)
            files = wheels.install(locked, python, scratch)
        uses = uses_of(models, overrides.requirements, [name for name in ("cc", "gcc") if shutil.which(name)], system)
        files = trim(files, python, uses) | runtime_files(python)
        files |= supply(lacking(wheels.pins_in(locked), platform.machine(), _loads), files, python, scratch)
        others = {name: name for name in bundled_libraries(files)} | local_libraries()
        for model in models:
            weights, code = model_files(model.name, model.folder)
            files |= weights | code
        with progress.step("Compiling"):
            files |= bytecode_for(files, HOME, this_interpreter())
        _write(files | (system_files(system, others, scratch) if system else {}), Path(HOME))


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _write(files: Files, folder: Path) -> None:
    os.umask(0o022)
    for name, entry in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        match entry:
            case File():
                with path.open("wb") as file:
                    file.writelines(entry.chunks())
                path.chmod(entry.mode)
            case Folder():
                path.mkdir(exist_ok=True)
            case Link():
                path.symlink_to(entry.target)


if __name__ == "__main__":
    try:
        main()
    except EmberletError as error:
        sys.exit(f"error: {error}")
