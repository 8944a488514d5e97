"""The flags that the commands for AWS share."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from emberlet_packager.targets import TARGETS

if TYPE_CHECKING:
    from emberlet_packager.deploy.lookup import Deployment


def add_account_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--region", help="default: that of your AWS settings")
    add("--profile", help="a profile of your AWS settings")
    add("--json", action="store_true", help="report as JSON")


def add_deployment_options(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs=nargs, help="the deployment's name, as in the stack emberlet-NAME-TARGET")
    add("--target", choices=TARGETS, help="needed only if NAME is on several")
    add_account_options(parser)


def add_change_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="show what would change, and stop")


def add_limits_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ignore-limits", action="store_true", help="do not check the account's limits first")


@contextmanager
def named_deployment(args: argparse.Namespace) -> Iterator["Deployment"]:
    from emberlet_packager.deploy.account import Account, explaining_aws
    from emberlet_packager.deploy.lookup import find_deployment

    with explaining_aws():
        yield find_deployment(Account(args.profile, args.region), args.name, args.target)
