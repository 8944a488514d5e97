"""Makes an earlier release the live one again, with the template and parameters that it was deployed with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.deploy.images import pin_existing
from emberlet_packager.deploy.limits import Limits
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.parameters import Parameters, billing, keeping_key
from emberlet_packager.deploy.releases import Release, Releases
from emberlet_packager.deploy.rollout import Outcome, replaces_fleet
from emberlet_packager.deploy.trial import Trial, kept_samples
from emberlet_packager.deploy.updates import (
    TRIGGERS,
    closes_url,
    describe_changes,
    scaling_blocks,
    switches_public,
)

_WAITING = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]


def restore(
    deployment: Deployment,
    releases: Releases,
    live: Release,
    wanted: Release,
    limits: Limits,
    *,
    ask: bool = False,
    dry_run: bool = False,
) -> Outcome:
    stack, name = deployment.stack, f"release {wanted.number} of {deployment.stack.name}"
    stack.check_updatable()
    _check_image(deployment, wanted)
    _check_queues(deployment, wanted)
    parameters = keeping_key(stack, _at_once(deployment, wanted.parameters))
    first_steps = list(_first_steps(deployment, parameters))
    with stack.proposal(wanted.template, parameters) as change_set:
        limits.check(parameters, two_fleets=replaces_fleet(stack, change_set))
        lines = [f"Restore {name} in account {deployment.account.number}, {deployment.account.region}:"]
        lines += describe_changes(deployment, change_set.changes, wanted.template, parameters)
        if any(change[:2] == ("Add", "ApiKey") for change in change_set.changes):
            lines.append("Its API key was deleted, so callers will need the new one.")
        description = "\n".join([*lines, billing(deployment.target, parameters)])
        if dry_run:
            return Outcome("dry-run", change_set.changes, description, wanted)
        progress.say(description)
        if ask:
            progress.confirm("Roll back?")
        if live.number is None:  # so that this can be undone too
            releases.save(live)
        if change_set.is_needed and not first_steps:
            stack.run(change_set)
    if first_steps:
        for template, step in first_steps:
            stack.update(template, _at_once(deployment, stack.parameters) | step)
        stack.update(wanted.template, parameters)
    releases.set_live(wanted)
    return Outcome("restored", change_set.changes, f"Restored {name}.", wanted)


def try_restored(deployment: Deployment, releases: Releases, release: Release, scratch: Path) -> Trial:
    if not release.models:
        progress.warn(f"release {release.number} has no sample on record, so the endpoint has not been tried")
    return Trial(deployment, release.models, kept_samples(releases, release.models, scratch))


def _check_image(deployment: Deployment, release: Release) -> None:
    try:
        pin_existing(release.parameters["ImageUri"], deployment.target, deployment.account)
    except EmberletError as error:
        raise EmberletError(f"the image of release {release.number} cannot be had: {error}") from None


def _check_queues(deployment: Deployment, release: Release) -> None:
    if "true" in map(release.parameters.get, TRIGGERS):
        return
    for url in filter(None, map(deployment.stack.outputs.get, ("QueueUrl", "DeadLetterQueueUrl"))):
        counts = deployment.account.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=_WAITING)
        if waiting := sum(map(int, counts["Attributes"].values())):
            raise EmberletError(
                f"release {release.number} has no queue, and {url} holds messages ({waiting}) that would be lost: "
                "empty it first, or deploy that release's image with --image"
            )


def _at_once(deployment: Deployment, parameters: Parameters) -> Parameters:
    """With no canary: it would be slow, and the alarms that called for the restore would stop it."""
    now = deployment.stack.parameters
    if "CanaryPercent" not in parameters:
        return parameters
    if deployment.target == "fargate" and now.get("CanaryPercent") and not switches_public(now, parameters):
        return parameters | {"CanaryPercent": now["CanaryPercent"], "CanaryMinutes": "0"}  # off, it drops requests
    return parameters | {"CanaryPercent": ""}


def _first_steps(deployment: Deployment, after: Parameters) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Changes to the live release that cannot be made in the same update as the rest."""
    now, template = deployment.stack.parameters, deployment.stack.template()
    if closes_url(deployment.target, now, after):  # the URL alone, since an old image does not guard itself
        template["Resources"]["FunctionUrl"]["Properties"]["AuthType"] = "AWS_IAM"
        yield template, {}
    if scaling_blocks(now, after):
        count = str(max(1, int(now["MinInstances"])))
        yield template, {"MinInstances": count, "MaxInstances": count}
    if deployment.target == "fargate" and now.get("CanaryPercent") and switches_public(now, after):
        yield template, {"CanaryPercent": ""}
