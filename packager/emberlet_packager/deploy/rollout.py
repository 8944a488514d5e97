"""Shows a plan, carries it out, and tries the result."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from emberlet import codecs
from emberlet.core.messages import Request
from emberlet.model.config import Sample
from emberlet_packager import progress
from emberlet_packager.deploy.endpoint import CallFailed, Endpoint, OutOfReach
from emberlet_packager.deploy.parameters import billing
from emberlet_packager.deploy.plan import Archive, Plan
from emberlet_packager.deploy.stack import Change, ChangeSet
from emberlet_packager.image.store import Store
from emberlet_packager.samples.comparison import first_difference
from emberlet_packager.samples.running import request_for


@dataclass(frozen=True)
class Outcome:
    status: Literal["deployed", "unchanged", "dry-run"]
    changes: list[Change]
    description: str


def roll_out(plan: Plan, store: Store, *, ask: bool, dry_run: bool) -> Outcome:
    """Until the answer is yes, the account gains nothing but a change set, which goes again."""
    stack = plan.stack
    with stack.proposal(plan.template, plan.parameters) as change_set:
        uploads = [archive for archive in plan.archives if not archive.is_uploaded]
        if not (change_set.is_needed or uploads):
            return Outcome("unchanged", [], f"{stack.name} is up to date.")
        description = "\n".join(_describe(plan, change_set, uploads))
        if dry_run:
            return Outcome("dry-run", change_set.changes, description)
        progress.say(description)
        if ask:
            progress.confirm("Deploy?")
        for archive in uploads:
            archive.upload()
        if change_set.is_needed:
            if plan.image:
                plan.repository.push(plan.image, store)
            stack.run(change_set)
    return Outcome("deployed", change_set.changes, f"Deployed {stack.name} in {plan.account.region}.")


def try_sample(plan: Plan, endpoint: Endpoint, sample: Sample, name: str) -> str:
    """`matches`, `answered` or `out-of-reach`. Raises for a failed or wrong answer."""
    request = request_for(sample)
    try:
        with progress.step(f"Sending {name}"):
            answer = endpoint.send(Request(request.body, {"content-type": codecs.BYTES} | request.headers))
        expected = sample.expect and sample.expect.read_bytes()
        if expected and (difference := first_difference(answer, expected, sample.tolerance)):
            raise CallFailed(f"{difference} (tolerance {sample.tolerance:g})")
    except OutOfReach as reason:
        progress.warn(f"the sample was not sent: {reason}. Its tasks passed their health checks")
        return "out-of-reach"
    except CallFailed as error:
        logs = shlex.join(["aws", "logs", "tail", plan.stack.outputs["LogGroupName"], *plan.account.flags])
        raise CallFailed(f"{plan.stack.name} is deployed, but the sample {name} failed: {error}\nSee: {logs}") from None
    return "matches" if sample.expect else "answered"


def _describe(plan: Plan, change_set: ChangeSet, uploads: list[Archive]) -> Iterator[str]:
    stack, account = plan.stack, plan.account
    verb = "Update" if stack.is_deployed else "Create"
    yield f"{verb} {stack.name} in account {account.number}, {account.region}:"
    for change in change_set.changes:
        properties = f": {', '.join(change.properties)}" if change.properties else ""
        if (change.action, change.resource) == ("Remove", "Bucket"):
            properties = f": {stack.outputs.get('BucketName')} is kept, and is then yours to delete"
        yield f"  {change.action:8}{change.resource} ({change.type}){properties}"
    for archive in uploads:
        yield f"  {'Upload':8}{plan.parameters['ModelDataUrl']}{archive.target_model}"
    yield from (f"  {line}" for line in plan.variable_changes)
    # The change set does not say what a value was, and a flag that is left off goes back to its default.
    before = stack.parameters or {name: str(rule.get("Default")) for name, rule in plan.template["Parameters"].items()}
    for name, value in plan.parameters.items():
        if value != before.get(name, ""):
            was = f" (was {before[name] or 'empty'})" if name in stack.parameters and name != "ImageUri" else ""
            yield f"  {'Set':8}{name} = {value or 'empty'}{was}"
    yield billing(plan.settings.target, plan.parameters)
