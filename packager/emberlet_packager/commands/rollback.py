"""`emberlet rollback`: an earlier release, whole."""

import argparse
import json
from typing import TYPE_CHECKING

from emberlet.core.errors import EmberletError, UsageError
from emberlet_packager.commands.account_options import (
    add_change_options,
    add_deployment_options,
    add_limits_option,
    named_deployment,
)

if TYPE_CHECKING:
    from emberlet_packager.deploy.lookup import Deployment
    from emberlet_packager.deploy.releases import Release, Releases

HELP = "Restore a deployment's earlier release: its image, settings and sample"


def configure(parser: argparse.ArgumentParser) -> None:
    add_deployment_options(parser)
    add = parser.add_argument
    add("--to", type=int, metavar="RELEASE", help="a number from `status` (the last before this one that did not fail)")
    add("--no-verify", dest="verify", action="store_false", help="do not send its sample")
    add_change_options(parser)
    add_limits_option(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet.core.scratch import scratch_folder
    from emberlet_packager.deploy.limits import Limits
    from emberlet_packager.deploy.releases import Releases
    from emberlet_packager.deploy.restore import restore, try_restored
    from emberlet_packager.deploy.rollout import Outcome
    from emberlet_packager.deploy.trial import SampleFailed

    with named_deployment(args) as deployment, scratch_folder() as scratch:
        releases, limits = Releases(deployment), Limits(deployment, ignore=args.ignore_limits)
        deployment.stack.check_updatable()
        live = releases.live()
        wanted = _wanted(deployment, releases, live, args.to)
        if wanted.number == live.number:
            outcome = Outcome("unchanged", [], f"Release {live.number} is live already.", live)
        else:
            outcome = restore(deployment, releases, live, wanted, limits, ask=not args.yes, dry_run=args.dry_run)
        trial = None
        if args.verify and not args.dry_run:
            try:
                trial = try_restored(deployment, releases, wanted, scratch)
            except SampleFailed as failure:
                logs = deployment.command("logs")
                raise SampleFailed(f"release {wanted.number} is live, but {failure}\nSee: {logs}") from None
    archives = [model.target_model for model in wanted.models if model.target_model]
    report = outcome.report(deployment) | {"sample": trial and trial.result, "target_models": archives}
    lines = [f"{outcome.description} {trial.words if trial else ''}".rstrip()]
    lines += [f"Callers choose the model, so have them send TargetModel={archive}" for archive in archives]
    print(json.dumps(report, indent=2) if args.json else "\n".join(lines))
    return 0


def _wanted(deployment: "Deployment", releases: "Releases", live: "Release", number: int | None) -> "Release":
    listing = f"`{deployment.command('status')}` lists them"
    if number is None:
        if earlier := releases.before(live):
            return earlier
        raise EmberletError(f"{deployment.stack.name} has no earlier release that did not fail: {listing}")
    if number not in releases.numbers:
        raise UsageError(f"{deployment.stack.name} has no release {number}: {listing}")
    return releases.get(number)
