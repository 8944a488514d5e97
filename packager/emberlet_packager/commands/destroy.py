"""`emberlet destroy`: removes what `deploy` made, and nothing else."""

import argparse
import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from emberlet.core.errors import listing
from emberlet_packager import progress
from emberlet_packager.commands.account_options import add_change_options, add_deployment_options

if TYPE_CHECKING:
    from emberlet_packager.deploy.lookup import Deployment

HELP = "Remove what `deploy` made"


def configure(parser: argparse.ArgumentParser) -> None:
    add_deployment_options(parser)
    add_change_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.deploy.account import Account, explaining_aws
    from emberlet_packager.deploy.lookup import find_one

    with explaining_aws():
        account = Account(args.profile, args.region)
        place = f"from account {account.number} in {account.region}"
        removals = find_one(account, args.name, args.target, _removals)
        if args.dry_run:
            text = _listed(f"Would remove {place}", removals)
            print(json.dumps({"would_remove": list(removals)}) if args.json else text)
            return 0
        progress.say(_listed(f"Remove {place}", removals))
        if not args.yes:
            progress.confirm("The stack's logs and queues go with it, and so does an API key that it made. Destroy?")
        removed = [what for what, remove in removals.items() if remove() is not False]
    kept = [what for what in removals if what not in removed]
    lines = [*(f"Removed {what}" for what in removed), *(f"Kept {what}: it holds data of yours" for what in kept)]
    print(json.dumps({"removed": removed, "kept": kept}) if args.json else "\n".join(lines))
    return 0


def _removals(deployment: "Deployment") -> dict[str, Callable[[], bool | None]]:
    """How to remove each part, in order."""
    from emberlet_packager.deploy.bucket import ArchiveBucket, Bucket
    from emberlet_packager.deploy.images import OwnRepository
    from emberlet_packager.deploy.lookup import stacks_using
    from emberlet_packager.deploy.releases import Releases

    def add_unless_used(what: str, mention: str, remove: Callable[[], bool]) -> None:
        if users := stacks_using(deployment, mention):
            progress.warn(f"{what} stays, since {listing(users)} uses it. Once none does, destroy this name again")
        else:
            removals[what] = remove

    account, stack = deployment.account, deployment.stack
    removals: dict[str, Callable[[], bool | None]] = {f"the stack {stack.name}": stack.delete} if stack.exists else {}
    if bucket := stack.outputs.get("BucketName"):
        removals[f"the bucket {bucket}"] = Bucket(account, bucket).remove
    if deployment.target == "sagemaker" and (archives := ArchiveBucket(account, deployment.name)).is_ours():
        add_unless_used(f"the bucket {archives.name}", f"s3://{archives.name}/", archives.remove)
    if (repository := OwnRepository(account, stack.name)).is_ours():
        add_unless_used(f"the repository {stack.name}", f".amazonaws.com/{stack.name}@", repository.remove)
    if (releases := Releases(deployment)).exist():
        removals[f"the releases of {stack.name}"] = releases.remove
    return removals


def _listed(heading: str, removals: dict[str, Callable[[], bool | None]]) -> str:
    shared = ("the bucket", "the repository")
    lines = (f"{what}, unless it holds data of yours" if what.startswith(shared) else what for what in removals)
    return "\n  ".join([f"{heading}:", *lines])
