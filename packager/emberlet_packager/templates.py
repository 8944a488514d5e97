"""The infrastructure in `sam/` and `cdk/`, as files for people and as data for CloudFormation."""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from emberlet.core.errors import UsageError, brief, unknown_name
from emberlet.settings import KEYS_VARIABLE, SECRETS_VARIABLE
from emberlet_packager.targets import TARGETS

_VARIABLE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]+")  # Lambda's rule, the strictest of the three
_ON_ANY_TARGET = {
    **dict.fromkeys(
        ("EMBERLET_METRICS_NAMESPACE", "EMBERLET_METRICS_SERVICE"), "the alarms and the dashboard would see no metrics"
    ),
    "EMBERLET_NEED_API_KEYS": "the stack's Public and Secrets decide that",
    SECRETS_VARIABLE: "the role could not read them; the stack's Secrets grants that too",
}
_LISTENER = dict.fromkeys(("EMBERLET_HOST", "EMBERLET_PORT"), "requests arrive on port 8080 of every address")
_SET_BY_LAMBDA = ("AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION", "AWS_REGION", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_REFUSED_VARIABLES = {
    "lambda": {
        **_ON_ANY_TARGET,
        **dict.fromkeys(_SET_BY_LAMBDA, "Lambda sets it"),
        "EMBERLET_IAM_ONLY": "the stack's Public decides that",
        "EMBERLET_OUTPUT_PREFIX": "the function could not write there; the stack's OutputPrefix grants that too",
    },
    "sagemaker": {
        **_ON_ANY_TARGET,
        **_LISTENER,
        KEYS_VARIABLE: "SageMaker forwards no header that could carry a key, and IAM guards the endpoint",
    },
    "fargate": _ON_ANY_TARGET | _LISTENER,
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
    return parse_template(template_text(target))


def parse_template(text: str) -> dict[str, Any]:
    """Plain data that can be written as JSON, with intrinsic functions in their long form."""
    template: dict[str, Any] = yaml.load(text, _TemplateLoader)
    return template


def check_variables(target: str, names: Iterable[str]) -> None:
    """Refuses those that would break the stack, whether their values are plain or secret."""
    _check_target(target)
    for name in names:
        if not _VARIABLE_NAME.fullmatch(name):
            raise UsageError(
                f"{brief(name)} cannot name a variable: use a letter, then one or more letters, digits or underscores"
            )
        if reason := _REFUSED_VARIABLES[target].get(name):
            raise UsageError(f"{name} cannot be set on {target}: {reason}")


def with_environment(template: Mapping[str, Any], target: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """A copy whose container also has `variables`. They win over the template's own, unless that would break it."""
    check_variables(target, variables)
    if not variables.get(KEYS_VARIABLE, "unset").replace(",", "").strip():
        raise UsageError(f"{KEYS_VARIABLE} holds no key, so the server would not start: give one, or leave it out")

    changed = copy.deepcopy(dict(template))
    holder, key = _place_of_variables(changed, target)
    added = dict(sorted(variables.items()))  # so that their order is no change to the stack
    if target == "fargate":  # ECS lists them, where the others have a map
        entries = {_name_of(entry): entry for entry in holder[key]}
        entries |= {name: {"Name": name, "Value": value} for name, value in added.items()}
        holder[key] = list(entries.values())
    else:
        holder[key] |= added
    return changed


def environment_of(template: Mapping[str, Any], target: str) -> dict[str, str]:
    """The container's variables that are plain text, as all of a user's are."""
    holder, key = _place_of_variables(template, target)
    found = {_name_of(entry): entry.get("Value") for entry in holder[key]} if target == "fargate" else holder[key]
    return {name: value for name, value in found.items() if isinstance(value, str)}


def _place_of_variables(template: Mapping[str, Any], target: str) -> tuple[dict[str, Any], str]:
    resources = template["Resources"]
    if target == "lambda":
        return resources["Function"]["Properties"]["Environment"], "Variables"
    if target == "sagemaker":
        return resources["Model"]["Properties"]["PrimaryContainer"], "Environment"
    (container,) = resources["TaskDefinition"]["Properties"]["ContainerDefinitions"]
    return container, "Environment"


def _name_of(entry: Mapping[str, Any]) -> str:
    return str(entry["Fn::If"][1]["Name"] if "Fn::If" in entry else entry["Name"])


def _shipped(in_checkout: str, *, in_wheel: str) -> Path:
    packages = Path(__file__).parents[1]
    return packages / in_wheel if (packages / in_wheel).is_dir() else packages.parent / in_checkout


def _check_target(target: str) -> None:
    if target not in TARGETS:
        raise UsageError(unknown_name("target", target, TARGETS))


class _TemplateLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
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
