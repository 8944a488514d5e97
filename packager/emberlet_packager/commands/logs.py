"""`emberlet logs`: a deployment's log, without its metrics."""

import argparse
import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta

from emberlet.core.errors import EmberletError, UsageError, brief
from emberlet_packager import progress
from emberlet_packager.commands.account_options import add_deployment_options, named_deployment

HELP = "Print a deployment's log"

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_deployment_options(parser)
    add = parser.add_argument
    add("--since", default="10m", metavar="TIME", help="an age such as 30s, 10m, 2h or 7d, or an ISO 8601 time (10m)")
    add("-f", "--follow", action="store_true", help="go on printing new lines")


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.deploy.logs import read_log

    since, line = _start(args.since), None
    with named_deployment(args) as deployment:
        stack = deployment.stack
        # A stack has no outputs while it is being made, which is when its log may be needed most.
        if not (group := stack.outputs.get("LogGroupName") or stack.resources("AWS::Logs::LogGroup").get("LogGroup")):
            raise EmberletError(f"the stack {stack.name} is {stack.status}, and has no log")
        try:
            for line in read_log(deployment.account, group, since, follow=args.follow):
                text = json.dumps(line.as_json()) if args.json else f"{line.at.astimezone():%F %T}  {line.text}"
                print(text, flush=True)
        except BrokenPipeError:  # as with `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if line is None:
        progress.say(f"Nothing was logged since {since.astimezone():%F %T}. --since goes further back.")
    return 0


def _start(text: str) -> datetime:
    try:
        if age := re.fullmatch(r"([0-9]+) ?([smhd])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since takes an age such as 30s, 10m, 2h or 7d, or a time such as 2027-01-31T09:00, not {brief(text)}"
        ) from None
