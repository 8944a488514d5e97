"""`--stand-in`: a value for a secret while a model runs on this machine."""

import argparse
import os
import re

from emberlet.core.errors import UsageError


def add_stand_in_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stand-in",
        action="append",
        metavar="NAME[=VALUE]",
        help="a value for a secret while the model runs here, never stored; by default your own variable's",
    )


def stand_ins_from(args: argparse.Namespace) -> dict[str, str]:
    """No message quotes a value, which may be a real secret."""
    stand_ins = {}
    for text in args.stand_in or ():
        name, is_given, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError("--stand-in takes NAME=VALUE or NAME, with a name of letters, digits and '_'")
        if not is_given and name not in os.environ:
            raise UsageError("--stand-in NAME takes the value of your variable of that name, which is not set")
        stand_ins[name] = value if is_given else os.environ[name]
    return stand_ins
