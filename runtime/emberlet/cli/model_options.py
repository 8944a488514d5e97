"""The flags that every command with a MODEL takes, for models that have no config file."""

import argparse

from emberlet.core.registry import TASKS
from emberlet.model.config import Overrides


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, metavar="TASK", help="a built-in task: " + ", ".join(TASKS))
    parser.add_argument("--requirement", action="append", metavar="PACKAGE", help="a package that the model needs")
    parser.add_argument("--sample", action="append", metavar="FILE", help="a file that holds a sample request")


def overrides_from(args: argparse.Namespace) -> Overrides:
    return Overrides(tuple(args.requirement or ()), tuple(args.sample or ()), task=args.task)
