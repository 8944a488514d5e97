"""The flags that every command with a MODEL takes, for models that have no config file."""

import argparse

from emberlet.core.registry import TASKS
from emberlet.model.config import Overrides, check_system_packages


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, metavar="TASK", help="a built-in task: " + ", ".join(TASKS))
    parser.add_argument("--requirement", action="append", metavar="PACKAGE", help="a package that the model needs")
    parser.add_argument("--system-package", action="append", metavar="PACKAGE", help="one from conda-forge, as ffmpeg")
    parser.add_argument("--sample", action="append", metavar="FILE", help="a file that holds a sample request")


def overrides_from(args: argparse.Namespace) -> Overrides:
    system_packages = check_system_packages(args.system_package or ())
    return Overrides(tuple(args.requirement or ()), tuple(args.sample or ()), None, args.task, system_packages)
