"""Compares a deployment with the one before it. A flag that is left off must cost neither data nor a guard."""

from collections.abc import Mapping
from typing import Any

from emberlet.core.errors import UsageError
from emberlet.settings import KEYS_VARIABLE
from emberlet_packager.deploy.parameters import Parameters
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.templates import environment_of


def check_update(settings: DeploySettings, before: Parameters, after: Parameters) -> None:
    for trigger in ("QueueTrigger", "BucketTrigger"):
        if before.get(trigger) == "true" and trigger not in settings.parameters:
            raise UsageError(
                f"the stack has {trigger}=true: pass that again, or --parameter {trigger}=false to remove the trigger "
                "and lose the messages in its queues"
            )
    # SageMaker would refuse these, but only after minutes and a rollback.
    if before.get("Mode") not in (None, after.get("Mode")):
        raise UsageError(
            f"a {before['Mode']} endpoint cannot become {after['Mode']}: destroy it, or use another --name"
        )
    scales = before.get("MinInstances") != before.get("MaxInstances") and before["Mode"] != "serverless"
    if scales and before["InstanceType"] != after["InstanceType"]:
        raise UsageError(
            f"SageMaker cannot change the instances of an endpoint that autoscales: first deploy with --instance-type "
            f"{before['InstanceType']} --parameter MaxInstances={before['MinInstances']}, or use another --name"
        )


def variable_changes(
    settings: DeploySettings, deployed: Mapping[str, Any] | None, template: Mapping[str, Any]
) -> list[str]:
    """By name alone, since a value may be a secret."""
    before = environment_of(deployed, settings.target) if deployed else {}
    after = environment_of(template, settings.target)
    flag = f"--env {KEYS_VARIABLE}="
    if before.get(KEYS_VARIABLE) and KEYS_VARIABLE not in after and not settings.removes_keys:
        raise UsageError(f"the stack has API keys: pass {flag}KEY again, or {flag} to remove them")
    if settings.removes_keys and not deployed:
        raise UsageError(f"{flag} holds no key, and a new stack has none to remove: give a key, or leave the flag off")
    changed = [
        name for name, value in after.items() if before.get(name) != value and (deployed or name in settings.env)
    ]
    return [
        *(f"Set     variable {name}" for name in changed),
        *(f"Unset   variable {name}" for name in before.keys() - after),
    ]
