"""The template's parameters for a deployment's settings, and what of the result is billed by the hour."""

from collections.abc import Mapping
from typing import Any

from emberlet.core.errors import UsageError, unknown_name
from emberlet.settings import KEYS_VARIABLE, parsers
from emberlet_packager.deploy.choices import PARAMETER_FLAGS
from emberlet_packager.deploy.constraints import check_values
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.deploy.stack import Stack
from emberlet_packager.targets import FARGATE_TASK_SIZES

Parameters = dict[str, str]

OWN_FLAGS = {
    "Name": "--name",
    "ImageUri": "--image",
    "Architecture": "--platform",
    "MemoryMb": "--memory-mb",
    "TimeoutSeconds": "--timeout-seconds",
    "InstanceType": "--instance-type",
    "Mode": "--sagemaker-mode",
    "Secrets": "--secret",
}
_IN_ORDER = (("MinInstances", "MaxInstances"), ("MinTasks", "MaxTasks"), ("TimeoutSeconds", "QueueVisibilitySeconds"))
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "arm64"}


def chosen_parameters(settings: DeploySettings, template: Mapping[str, Any]) -> Parameters:
    """All that are known before the build, the template's defaults included. Raises for one that it would refuse."""
    declared = template["Parameters"]
    for name in settings.parameters:
        if name not in declared and name in PARAMETER_FLAGS:
            reason = ": SageMaker admits only requests that IAM has signed" * (name == "Public")
            raise UsageError(f"{PARAMETER_FLAGS[name]} is not for {settings.target}{reason}")
        if name not in declared:
            raise UsageError(unknown_name("parameter", name, (known for known in declared if known not in OWN_FLAGS)))
        if name in OWN_FLAGS:
            raise UsageError(f"the parameter {name} is set with {OWN_FLAGS[name]}")
    service = f"{settings.name}-{settings.target}"  # so that one model on two targets does not share its alarms
    own = {"Name": service, "Mode": settings.sagemaker_mode, "InstanceType": settings.instance_type}
    own["Secrets"] = ",".join(f"{name}={arn}" for name, arn in sorted(settings.secrets.items()))
    values = defaults_of(template) | {name: value for name, value in own.items() if value}
    if settings.timeout_seconds and "TimeoutSeconds" in declared:
        values["TimeoutSeconds"] = str(settings.timeout_seconds)
    if "QueueVisibilitySeconds" in declared:
        values["QueueVisibilitySeconds"] = str(queue_visibility_seconds(template, int(values["TimeoutSeconds"])))
    parameters = values | dict(settings.parameters)
    check_values(parameters, template)
    is_burstable = parameters.get("InstanceType", "").startswith(("ml.t2", "ml.t3", "ml.t4"))
    if is_burstable and "MaxInstances" not in settings.parameters:
        parameters["MaxInstances"] = str(max(1, int(parameters["MinInstances"])))  # burstable types cannot autoscale
    for low, high in _IN_ORDER:
        if parameters.keys() >= {low, high} and int(parameters[low]) > int(parameters[high]):
            raise UsageError(f"{high} ({parameters[high]}) cannot be less than {low} ({parameters[low]})")
    return parameters


def keeping_key(stack: Stack, after: Parameters) -> Parameters:
    """A key that the stack made outlives its use, so that going back does not lock its callers out."""
    if "KeepApiKey" not in after:
        return after
    has_key = "ApiKeyArn" in stack.outputs or stack.parameters.get("KeepApiKey") == "true"
    uses_it = after["Public"] == "true" and KEYS_VARIABLE not in parsers.secrets(after["Secrets"])
    return after | {"KeepApiKey": str(has_key and not uses_it).lower()}


def defaults_of(template: Mapping[str, Any]) -> Parameters:
    return {name: str(rule["Default"]) for name, rule in template["Parameters"].items() if "Default" in rule}


def queue_visibility_seconds(template: Mapping[str, Any], timeout_seconds: int) -> int:
    """AWS's advice, so that a throttled batch is not delivered twice."""
    return max(int(defaults_of(template)["QueueVisibilitySeconds"]), 6 * timeout_seconds)


def image_parameters(settings: DeploySettings, uri: str, architecture: str) -> Parameters:
    if settings.target != "sagemaker":
        return {"ImageUri": uri, "Architecture": _ARCHITECTURES[architecture]}
    if f"linux/{architecture}" != settings.instance_platform:
        raise UsageError(f"the image is for {architecture}, and this endpoint runs {settings.instance_platform}")
    return {"ImageUri": uri}


def size_parameters(settings: DeploySettings, suggested_mb: int) -> Parameters:
    memory_mb = settings.memory_mb or suggested_mb
    if settings.target != "fargate":
        return {"MemoryMb": str(memory_mb)} if settings.is_sized_by_memory else {}
    cpu = settings.parameters.get("Cpu")
    for units, sizes in FARGATE_TASK_SIZES.items():
        enough = next((size for size in sizes if size >= memory_mb), None)
        # A suggestion may grow to fit the CPU that was asked for.
        if cpu in (None, str(units)) and enough and (enough == memory_mb or (cpu and not settings.memory_mb)):
            return {"Cpu": str(units), "MemoryMb": str(enough)}
    raise UsageError(f"Fargate sells no task with {memory_mb} MB" + (f" and Cpu={cpu}" if cpu else ""))


def billing(target: str, parameters: Parameters) -> str:
    if target == "fargate":
        task = f"{int(parameters['Cpu']) / 1024:g} vCPU and {parameters['MemoryMb']} MB"
        hourly = ["a load balancer", f"{parameters['MinTasks']} to {parameters['MaxTasks']} tasks of {task}"]
        hourly += ["a public IPv4 address for each task"] * (parameters["AssignPublicIp"] == "ENABLED")
    elif target == "sagemaker":
        instances = "{MinInstances} to {MaxInstances} {InstanceType} instances".format(**parameters)
        hourly = [instances] * (parameters["Mode"] != "serverless")
    else:
        kept = "{ProvisionedConcurrency} provisioned environments of {MemoryMb} MB".format(**parameters)
        hourly = [kept] * (parameters["ProvisionedConcurrency"] != "0")
        hourly += ["the SnapStart snapshot"] * (parameters["SnapStart"] == "true")
    first = f"Billed by the hour, even when idle: {'; '.join(hourly)}." if hourly else "Nothing is billed by the hour."
    key = "the API key's secret, " * ("true" in (parameters.get("Public"), parameters.get("KeepApiKey")))
    return f"{first}\nBilled by the month: the images' storage, {key}logs, custom metrics, alarms and a dashboard."
