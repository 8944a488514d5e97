"""`emberlet destroy`: removes what `deploy` made, and nothing else."""

import argparse
import json
from collections.abc import Callable

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.commands.deploy import add_account_options

HELP = "Remove what `deploy` made"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the deployment's name, as in the stack emberlet-NAME-TARGET")
    add_account_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.deploy.account import explaining_aws

    with explaining_aws():
        place, removals = _find(args)
        if args.dry_run:
            text = _listed(f"Would remove {place}", removals)
            print(json.dumps({"would_remove": list(removals)}) if args.json else text)
            return 0
        progress.say(_listed(f"Remove {place}", removals))
        if not args.yes:
            progress.confirm("The stack's logs and queues go with it. Destroy?")
        removed = [what for what, remove in removals.items() if remove() is not False]
    kept = [what for what in removals if what not in removed]
    lines = [*(f"Removed {what}" for what in removed), *(f"Kept {what}: it holds data of yours" for what in kept)]
    print(json.dumps({"removed": removed, "kept": kept}) if args.json else "\n".join(lines))
    return 0


def _find(args: argparse.Namespace) -> tuple[str, dict[str, Callable[[], bool | None]]]:
    """Where it is, and how to remove each part, in order."""
    from emberlet_packager.deploy.account import Account
    from emberlet_packager.deploy.bucket import ArchiveBucket, Bucket
    from emberlet_packager.deploy.images import OwnRepository
    from emberlet_packager.deploy.settings import stack_name
    from emberlet_packager.deploy.stack import Stack

    name = stack_name(args.name, args.target)
    account = Account(args.profile, args.region)
    place = f"from account {account.number} in {account.region}"
    stack, repository = Stack(account, name), OwnRepository(account, name)
    removals: dict[str, Callable[[], bool | None]] = {f"the stack {name}": stack.delete} if stack.exists else {}
    if bucket := stack.outputs.get("BucketName"):
        removals[f"the bucket {bucket}"] = Bucket(account, bucket).remove
    if args.target == "sagemaker" and (archives := ArchiveBucket(account, args.name)).is_ours():
        removals[f"the bucket {archives.name}"] = archives.remove
    if repository.is_ours():
        removals[f"the repository {name}"] = repository.remove
    if not removals:
        raise EmberletError(f"there is no {name} to remove {place}")
    return place, removals


def _listed(heading: str, removals: dict[str, Callable[[], bool | None]]) -> str:
    lines = (what if what.startswith("the stack") else f"{what}, unless it holds data of yours" for what in removals)
    return "\n  ".join([f"{heading}:", *lines])
