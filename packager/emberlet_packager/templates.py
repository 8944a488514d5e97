"""The infrastructure in `sam/` and `cdk/`, as files for people and as data for CloudFormation."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from emberlet.core.errors import UsageError, brief, unknown_name
from emberlet.settings import KEYS_VARIABLE
from emberlet_packager.targets import TARGETS

_VARIABLE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]+")  # Lambda's rule, the strictest of the three
_MONITORED = dict.fromkeys(
    ("EMBERLET_METRICS_NAMESPACE", "EMBERLET_METRICS_SERVICE"), "the alarms and the dashboard would see no metrics"
)
_LISTENER = dict.fromkeys(("EMBERLET_HOST", "EMBERLET_PORT"), "requests arrive on port 8080 of every address")
_SET_BY_LAMBDA = ("AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION", "AWS_REGION", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_REFUSED_VARIABLES = {
    "lambda": {
        **_MONITORED,
        **dict.fromkeys(_SET_BY_LAMBDA, "Lambda sets it"),
        "EMBERLET_OUTPUT_PREFIX": "the function could not write there; the stack's OutputPrefix grants that too",
    },
    "sagemaker": {
        **_MONITORED,
        **_LISTENER,
        KEYS_VARIABLE: "SageMaker forwards no header that could carry a key, and IAM guards the endpoint",
    },
    "fargate": _MONITORED | _LISTENER,
}


def template_text(target: str) -> str:
    _check_target(target)
    return (_shipped("sam", in_wheel="emberlet_packager/sam") / f"{target}.yaml").read_text(encoding="utf-8")


def cdk_app_files(target: str) -> dict[str, str]:
    """An app's texts, by path. It has its own copy of the constructs, because Emberlet is on no package index."""
    _check_target(target)
    examples = _shipped("cdk/examples", in_wheel="emberlet_packager/cdk_examples")
    constructs = _shipped("cdk/emberlet_cdk", in_wheel="emberlet_cdk")
    sources = {
        "app.py": examples / f"{target}_app.py",
        "requirements.txt": examples / "requirements.txt",
        **{f"emberlet_cdk/{path.name}": path for path in sorted([*constructs.glob("*.py"), constructs / "py.typed"])},
    }
    texts = {name: path.read_text(encoding="utf-8") for name, path in sources.items()}
    return {"cdk.json": '{"app": "python3 app.py"}\n'} | texts


def load_template(target: str) -> dict[str, Any]:
    """Plain data that can be written as JSON, with intrinsic functions in their long form."""
    template: dict[str, Any] = yaml.load(template_text(target), _TemplateLoader)
    return template


def with_environment(template: Mapping[str, Any], target: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """A copy whose container also has `variables`. They win over the template's own, unless that would break it."""
    _check_target(target)
    for name in variables:
        if not _VARIABLE_NAME.fullmatch(name):
            raise UsageError(
                f"{brief(name)} cannot name a variable: use a letter, then one or more letters, digits or underscores"
            )
        if reason := _REFUSED_VARIABLES[target].get(name):
            raise UsageError(f"{name} cannot be set on {target}: {reason}")
    if not variables.get(KEYS_VARIABLE, "unset").replace(",", "").strip():
        raise UsageError(f"{KEYS_VARIABLE} holds no key, so the server would not start: give one, or leave it out")

    changed = copy.deepcopy(dict(template))
    holder, key = _place_of_variables(changed, target)
    merged = _by_name(holder[key]) | dict(sorted(variables.items()))  # so that their order is no change to the stack
    holder[key] = [{"Name": name, "Value": value} for name, value in merged.items()] if target == "fargate" else merged
    return changed


def environment_of(template: Mapping[str, Any], target: str) -> dict[str, str]:
    """The container's variables that are plain text, as all of a user's are."""
    holder, key = _place_of_variables(template, target)
    return {name: value for name, value in _by_name(holder[key]).items() if isinstance(value, str)}


def _place_of_variables(template: Mapping[str, Any], target: str) -> tuple[dict[str, Any], str]:
    resources = template["Resources"]
    if target == "lambda":
        return resources["Function"]["Properties"]["Environment"], "Variables"
    if target == "sagemaker":
        return resources["Model"]["Properties"]["PrimaryContainer"], "Environment"
    (container,) = resources["TaskDefinition"]["Properties"]["ContainerDefinitions"]
    return container, "Environment"


def _by_name(variables: dict[str, Any] | list[dict[str, Any]]) -> dict[str, Any]:
    """ECS lists them, where the others have a map."""
    return variables if isinstance(variables, dict) else {entry["Name"]: entry["Value"] for entry in variables}


def _shipped(in_checkout: str, *, in_wheel: str) -> Path:
    packages = Path(__file__).parents[1]
    return packages / in_wheel if (packages / in_wheel).is_dir() else packages.parent / in_checkout


def _check_target(target: str) -> None:
    if target not in TARGETS:
        raise UsageError(unknown_name("target", target, TARGETS))


class _TemplateLoader(yaml.SafeLoader):
    """Reads CloudFormation's short forms, such as `!Ref`."""


def _long_form(loader: _TemplateLoader, name: str, node: yaml.Node) -> dict[str, Any]:
    argument: Any
    if isinstance(node, yaml.SequenceNode):
        argument = loader.construct_sequence(node, deep=True)
    elif isinstance(node, yaml.MappingNode):
        argument = loader.construct_mapping(node, deep=True)
    else:
        argument = node.value.split(".", 1) if name == "GetAtt" else node.value
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": argument}


_TemplateLoader.add_multi_constructor("!", _long_form)
