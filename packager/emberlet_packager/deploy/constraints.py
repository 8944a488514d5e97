"""Holds parameters to their template's own constraints, which CloudFormation would apply only after the build."""

import re
from collections.abc import Mapping
from typing import Any

from emberlet.core.errors import UsageError, brief, listing
from emberlet_packager.deploy.choices import PARAMETER_FLAGS

_FLAGS = PARAMETER_FLAGS | {"Secrets": "--secret"}


def check_values(parameters: Mapping[str, str], template: Mapping[str, Any]) -> None:
    for name, value in parameters.items():
        if complaint := _complaint(template["Parameters"][name], value):
            shown = "" if name == "Secrets" else f", not {brief(value)}"  # it may be a secret's value, by mistake
            raise UsageError(f"{_FLAGS.get(name, f'the parameter {name}')} {complaint}{shown}")


def check_rules(parameters: Mapping[str, str], template: Mapping[str, Any]) -> None:
    for rule in template.get("Rules", {}).values():
        for assertion in rule["Assertions"] if _evaluate(rule.get("RuleCondition", True), parameters) else ():
            if not _evaluate(assertion["Assert"], parameters):
                words = assertion["AssertDescription"]
                flags = [f"{name} is {flag}" for name, flag in _FLAGS.items() if re.search(rf"\b{name}\b", words)]
                raise UsageError(words + (f" ({'; '.join(flags)})" if flags else ""))


def _complaint(rule: Mapping[str, Any], value: str) -> str | None:
    if (allowed := [str(each) for each in rule.get("AllowedValues", ())]) and value not in allowed:
        return f"must be one of {listing(allowed, 30)}"
    if rule["Type"] == "Number":
        least, most = rule.get("MinValue", 0), rule.get("MaxValue")
        if not (re.fullmatch("[0-9]{1,15}", value) and least <= int(value) <= (most or int(value))):
            return f"must be a whole number from {least} " + (f"to {most}" if most else "up")
    elif len(value) > rule.get("MaxLength", len(value)):
        return f"must be at most {rule['MaxLength']} characters"
    elif "AllowedPattern" in rule and not re.fullmatch(rule["AllowedPattern"], value):
        return re.sub("empty,? or ", "", rule["ConstraintDescription"])
    return None


def _evaluate(node: Any, parameters: Mapping[str, str]) -> Any:
    if isinstance(node, list):
        return [_evaluate(each, parameters) for each in node]
    if not isinstance(node, dict):
        return node
    [(function, argument)] = node.items()
    match function, _evaluate(argument, parameters):
        case "Ref", name:
            return parameters.get(name)
        case "Fn::Equals", [left, right]:
            return left == right
        case "Fn::Contains", [among, wanted]:
            return wanted in among
        case "Fn::Not", [only]:
            return not only
        case _, parts:
            return {"Fn::And": all, "Fn::Or": any}[function](parts)
