"""The choices behind a stack that no release records, such as one that was changed in the console."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from emberlet.core.errors import UsageError
from emberlet.settings.parsers import secrets
from emberlet_packager.deploy.account import Account, AwsError
from emberlet_packager.deploy.choices import Choices
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.network import network_parameters
from emberlet_packager.deploy.parameters import (
    OWN_FLAGS,
    Parameters,
    defaults_of,
    queue_visibility_seconds,
    size_parameters,
)
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.templates import environment_of, load_template

_TIMEOUT_VARIABLE = "EMBERLET_TIMEOUT_SECONDS"


def inferred_choices(deployment: Deployment, template: Mapping[str, Any]) -> Choices:
    """Whatever `deploy` would not choose by itself may have come from a flag, and so must not be lost."""
    target, parameters = deployment.target, deployment.stack.parameters
    shipped = load_template(target)
    own, defaults = environment_of(shipped, target), defaults_of(template)
    env = {name: value for name, value in environment_of(template, target).items() if own.get(name) != value}
    if "QueueVisibilitySeconds" in defaults:
        seconds = queue_visibility_seconds(template, int(parameters["TimeoutSeconds"]))
        defaults["QueueVisibilitySeconds"] = str(seconds)
    if "KeepApiKey" in defaults:
        defaults["KeepApiKey"] = parameters["KeepApiKey"]  # `deploy` works it out
    if target == "fargate":
        defaults |= _fargate_defaults(deployment.account, parameters)
    changed = {name: value for name, value in parameters.items() if value != defaults.get(name)}
    is_serverless = parameters.get("Mode") == "serverless"
    timeout = changed.get("TimeoutSeconds")
    if target == "sagemaker" and env.get(_TIMEOUT_VARIABLE, "").isdecimal():
        timeout = env.pop(_TIMEOUT_VARIABLE)
    flags = {
        "platform": "linux/arm64" if parameters.get("Architecture") == "arm64" else None,
        "memory_mb": int(parameters["MemoryMb"]) if target != "sagemaker" or is_serverless else None,
        "timeout_seconds": timeout and int(timeout),
        "instance_type": None if is_serverless else changed.get("InstanceType"),
        "sagemaker_mode": changed.get("Mode"),
        "env": env,
        "secrets": changed.get("Secrets") and secrets(changed["Secrets"]),
        "parameters": {
            name: value for name, value in changed.items() if name in shipped["Parameters"] and name not in OWN_FLAGS
        },
    }
    return Choices({key: value for key, value in flags.items() if value}, is_inferred=True)


def _fargate_defaults(account: Account, parameters: Parameters) -> Parameters:
    found: Parameters = {}
    with suppress(UsageError):
        found |= size_parameters(DeploySettings("fargate", ""), int(parameters["MemoryMb"]))
    public = {"Public": parameters.get("Public", "false")}
    for given in (public, public | {"SubnetIds": parameters["SubnetIds"]}):
        with suppress(AwsError, UsageError):  # there may be no default VPC
            network = network_parameters(account, given)
            if network.get("SubnetIds") in (None, parameters["SubnetIds"]):
                return found | network
    return found
