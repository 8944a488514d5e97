"""Compares a release with the one that it replaces."""

from collections.abc import Iterator, Mapping
from typing import Any

from emberlet.core.errors import EmberletError, UsageError
from emberlet_packager.deploy.health import read_alarms
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.parameters import Parameters, defaults_of
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.deploy.stack import Change, Stack
from emberlet_packager.templates import environment_of

TRIGGERS = ("QueueTrigger", "BucketTrigger")

_CANARY_ALARMS = ("PredictionErrorAlarm", "PlatformErrorAlarm", "LatencyAlarm")


def check_update(settings: DeploySettings, before: Parameters, after: Parameters) -> None:
    for trigger in TRIGGERS:
        if before.get(trigger) == "true" and trigger not in (*settings.parameters, *settings.unset):
            raise UsageError(
                f"the stack has {trigger}=true: pass that again, or --parameter {trigger}=false to remove the trigger "
                "and lose the messages in its queues"
            )
    # SageMaker would refuse these, but only after minutes and a rollback.
    if before.get("Mode") not in (None, after.get("Mode")):
        raise UsageError(
            f"a {before['Mode']} endpoint cannot become {after['Mode']}: destroy it, or use another --name"
        )
    has_canary = before.get("CanaryPercent") or after["CanaryPercent"]
    if settings.target == "fargate" and has_canary and switches_public(before, after):
        raise UsageError(
            "switching --public replaces the load balancer, which a canary cannot span: first deploy with --canary 0"
        )
    if scaling_blocks(before, after):
        raise UsageError(
            f"SageMaker cannot change the instances of an endpoint that autoscales: first deploy with --instance-type "
            f"{before['InstanceType']} --parameter MaxInstances={before['MinInstances']}, or use another --name"
        )


def check_closing(settings: DeploySettings, before: Parameters, after: Parameters) -> None:
    if settings.image and closes_url(settings.target, before, after) and before["ImageUri"] != after["ImageUri"]:
        raise UsageError(
            "an older image could answer with no key while the URL closes: change --public and --image apart"
        )


def closes_url(target: str, before: Parameters, after: Parameters) -> bool:
    """Lambda's alias moves to the version with no key before its URL asks for IAM."""
    return target == "lambda" and before.get("Public") == "true" != after.get("Public")


def scaling_blocks(before: Parameters, after: Parameters) -> bool:
    scales = before.get("MinInstances") != before.get("MaxInstances") and before["Mode"] != "serverless"
    return scales and before["InstanceType"] != after["InstanceType"]


def switches_public(before: Parameters, after: Parameters) -> bool:
    return bool(before) and before.get("Public", "false") != after.get("Public", "false")


def check_canary(deployment: Deployment, after: Parameters) -> None:
    """What the template's rules cannot know."""
    if not after["CanaryPercent"]:
        return
    if after.get("InstanceType", "").startswith("ml.inf1"):
        raise UsageError("SageMaker has no canary for ml.inf1 instances: pass --canary 0")
    if deployment.stack.is_deployed and deployment.target != "fargate":  # ECS ignores one that rang already
        for alarm in read_alarms(deployment):
            if alarm.state == "ALARM" and alarm.name in _CANARY_ALARMS:
                raise EmberletError(
                    f"{alarm.name} is ringing already, and would stop the canary at once: wait for it to end, or "
                    "pass --canary 0"
                )


def describe_changes(
    deployment: Deployment, changes: list[Change], template: Mapping[str, Any], parameters: Parameters
) -> Iterator[str]:
    """A change set does not say what a value was. Variables go by name alone, since a value may be a secret."""
    stack = deployment.stack
    for change in changes:
        yield f"  {change.action:8}{change.resource} ({change.type}){_detail(stack, change)}"
    had = environment_of(stack.template(), deployment.target) if stack.is_deployed else {}
    has = environment_of(template, deployment.target)
    yield from (f"  Set     variable {name}" for name, value in has.items() if had.get(name) != value)
    yield from (f"  Unset   variable {name}" for name in had if name not in has)
    before = defaults_of(template) | stack.parameters
    # An older template lacks some parameters, and so has those features off.
    off = {name: "false" if value in ("true", "false") else "" for name, value in stack.parameters.items()}
    for name, value in (off | parameters).items():
        if value != before.get(name, "") and (name in parameters or not before[name].isdecimal()):
            was = f" (was {before[name] or 'empty'})" if name in stack.parameters and name != "ImageUri" else ""
            yield f"  {'Set':8}{name} = {value or 'empty'}{was}"
    yield from _consequences(deployment.target, stack.parameters, parameters)


def _consequences(target: str, before: Parameters, after: Parameters) -> Iterator[str]:
    if set(filter(None, before.get("Secrets", "").split(","))) - set(after.get("Secrets", "").split(",")):
        yield "The right to a secret goes before the traffic moves, so meanwhile the old release cannot start anew."
    if after.get("Public") == "true":
        yield "It is public: anyone who has its API key can call it."
    if after.get("KeepApiKey") == "true" != before.get("KeepApiKey"):
        yield "The key that it made is no longer used, but is kept: --parameter KeepApiKey=false deletes it."
    if target == "fargate" and switches_public(before, after):
        yield "The load balancer is replaced, so its address changes."
    if target == "fargate" and before.get("CanaryPercent") and not after.get("CanaryPercent"):
        yield "Turning the canary off can drop requests for a minute or two."


def _detail(stack: Stack, change: Change) -> str:
    if (change.action, change.resource) == ("Remove", "Bucket"):
        return f": {stack.outputs.get('BucketName')} is kept, and is then yours to delete"
    if (change.action, change.type) == ("Remove", "AWS::SecretsManager::Secret"):
        return ": the API key ends for good"
    return f": {', '.join(change.properties)}" if change.properties else ""
