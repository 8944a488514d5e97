"""Shows a plan, and carries it out as a release."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from emberlet.model.config import Sample
from emberlet_packager import progress
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.parameters import billing
from emberlet_packager.deploy.plan import Archive, Plan
from emberlet_packager.deploy.releases import Release, ReleasedModel, Releases
from emberlet_packager.deploy.stack import Change, ChangeSet, Stack, UpdateFailed
from emberlet_packager.deploy.trial import kept_samples
from emberlet_packager.deploy.updates import describe_changes
from emberlet_packager.image.store import Store

_FLEETS = ("AWS::SageMaker::Endpoint", "AWS::ECS::Service")


@dataclass(frozen=True)
class Outcome:
    status: Literal["deployed", "restored", "unchanged", "dry-run"]
    changes: list[Change]
    description: str
    release: Release

    def report(self, deployment: Deployment) -> dict[str, Any]:
        return {
            "status": self.status,
            "stack": deployment.stack.name,
            "region": deployment.account.region,
            "release": self.release.number,
            "changes": [change._asdict() for change in self.changes],
        }


def models_of(
    plan: Plan, releases: Releases, names: Sequence[str], samples: Sequence[Sample | None], scratch: Path
) -> tuple[list[ReleasedModel], list[Sample | None]]:
    """What the release serves, and a sample for each. An image that comes alone has those that it had before."""
    if names:
        archives = [archive.target_model for archive in plan.archives]
        return [ReleasedModel(*each) for each in zip_longest(names, archives)], list(samples)
    if known := releases.with_image(plan.parameters["ImageUri"]):
        if not any(samples):
            return known.models, kept_samples(releases, known.models, scratch)
        if len(known.models) == 1:
            return known.models, list(samples)
    return [ReleasedModel()], list(samples)


def roll_out(
    plan: Plan,
    releases: Releases,
    live: Release | None,
    models: Sequence[ReleasedModel],
    samples: Sequence[Sample | None],
    store: Store,
    *,
    ask: bool,
    dry_run: bool,
) -> Outcome:
    """Until the answer is yes, the account gains nothing but a change set, which goes again."""
    stack = plan.deployment.stack
    release = Release(plan.template, plan.parameters, plan.settings.choices)
    with stack.proposal(plan.template, plan.parameters) as change_set:
        uploads = [archive for archive in plan.archives if not archive.is_uploaded]
        if live and not (change_set.is_needed or uploads or _has_other_archives(live, models)):
            if not dry_run and (live.number is None or live.choices != release.choices):
                live.choices = release.choices
                releases.save(live)
                releases.set_live(live)
            return Outcome("unchanged", [], f"{stack.name} is up to date.", live)
        plan.limits.check(plan.parameters, two_fleets=replaces_fleet(stack, change_set))
        description = "\n".join(_describe(plan, change_set, uploads))
        if dry_run:
            return Outcome("dry-run", change_set.changes, description, release)
        progress.say(description)
        if ask:
            progress.confirm("Deploy?")

        # Both are on record before the stack changes, since this command may not live to see that end.
        if live and live.number is None:
            releases.save(live)
            releases.set_live(live)
        release.previous, release.models = live.number if live else None, with_samples(releases, models, samples)
        if live and not change_set.is_needed:
            release.template = live.template
        for archive in uploads:
            archive.upload()
        if plan.image and change_set.is_needed:
            plan.repository.push(plan.image, store)
        releases.save(release)
        try:
            if change_set.is_needed:
                stack.run(change_set)
        except UpdateFailed:
            release.state = "failed"
            releases.save(release)
            raise
    releases.set_live(release)
    description = f"Deployed {stack.name} in {plan.deployment.account.region}, as release {release.number}."
    return Outcome("deployed", change_set.changes, description, release)


def with_samples(
    releases: Releases, models: Sequence[ReleasedModel], samples: Sequence[Sample | None]
) -> list[ReleasedModel]:
    return [
        replace(model, sample=releases.keep_sample(sample) if sample else None)
        for model, sample in zip(models, samples, strict=True)
    ]


def replaces_fleet(stack: Stack, change_set: ChangeSet) -> bool:
    return stack.is_deployed and any(change.type in _FLEETS for change in change_set.changes)


def _has_other_archives(live: Release, models: Sequence[ReleasedModel]) -> bool:
    had, has = ({model.target_model for model in each} - {None} for each in (live.models, models))
    return bool(had and has) and had != has


def _describe(plan: Plan, change_set: ChangeSet, uploads: list[Archive]) -> Iterator[str]:
    stack, account, parameters = plan.deployment.stack, plan.deployment.account, plan.parameters
    yield f"{'Update' if stack.is_deployed else 'Create'} {stack.name} in account {account.number}, {account.region}:"
    for archive in uploads:
        yield f"  {'Upload':8}{parameters['ModelDataUrl']}{archive.target_model}"
    yield from describe_changes(plan.deployment, change_set.changes, plan.template, parameters)
    if plan.settings.kept:
        yield f"Kept from earlier flags, until --unset: {', '.join(plan.settings.kept)}."
    if parameters["CanaryPercent"] and stack.is_deployed:
        yield "It gets {CanaryPercent}% of the traffic for {CanaryMinutes} minutes, and an alarm rolls it back.".format(
            **parameters
        )
    elif parameters["CanaryPercent"]:
        yield "A new stack has no traffic to shift, so the canary begins with the next release."
    yield billing(plan.settings.target, parameters)
