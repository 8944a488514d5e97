"""The flags that every command with a MODEL takes, for models that have no config file."""

import argparse
from pathlib import Path

from emberlet.core.registry import TASKS
from emberlet.model.config import Overrides, check_system_packages


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, metavar="TASK", help="a built-in task: " + ", ".join(TASKS))
    parser.add_argument("--requirement", action="append", metavar="PACKAGE", help="a package that the model needs")
    parser.add_argument("--system-package", action="append", metavar="PACKAGE", help="one from conda-forge, as ffmpeg")
    parser.add_argument("--sample", action="append", metavar="FILE", help="a sample request, or a folder of them")


def overrides_from(args: argparse.Namespace) -> Overrides:
    samples = tuple(file for given in args.sample or () for file in _files_in(Path(given)) or [given])
    system_packages = check_system_packages(args.system_package or ())
    return Overrides(tuple(args.requirement or ()), samples, None, args.task, system_packages)


def _files_in(folder: Path) -> list[str]:
    """Without those that a file manager adds."""
    files = (file for file in folder.glob("[!.]*") if file.name.lower() not in ("thumbs.db", "desktop.ini"))
    return sorted(str(file) for file in files if file.is_file())
