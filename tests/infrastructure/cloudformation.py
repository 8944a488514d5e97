"""Works out what CloudFormation would create from a template, and refuses what it would refuse on the way.

moto cannot stand in: it ignores rules and constraints, and has few of these resource types.
"""

import json
import re

from cfnlint.schema import PROVIDER_SCHEMA_MANAGER
from samtranslator.translator.transform import transform

from emberlet_packager.templates import load_template, with_environment
from infrastructure.meaning import common_name
from infrastructure.variants import ACCOUNT, REGION, REQUIRED, STACK, VARIANTS, target_of

_NO_VALUE = object()
_PSEUDO_PARAMETERS = {
    "AWS::AccountId": ACCOUNT,
    "AWS::NoValue": _NO_VALUE,
    "AWS::Partition": "aws",
    "AWS::Region": REGION,
    "AWS::StackName": STACK,
    "AWS::URLSuffix": "amazonaws.com",
}


class Refused(Exception):
    pass


def sam_stack(variant, rename=common_name, template=None, **changes):
    """The stack that the SAM template makes from a variant's arguments."""
    arguments = REQUIRED | VARIANTS[variant] | changes
    target = target_of(variant)
    template = with_environment(template or load_template(target), target, arguments.pop("environment", {}))
    if "assign_public_ip" in arguments:
        arguments["assign_public_ip"] = "ENABLED" if arguments["assign_public_ip"] else "DISABLED"
    if target != "fargate":
        arguments.pop("vpc_id", None)
    if isinstance(secrets := arguments.get("secrets"), dict):
        arguments["secrets"] = list(map("=".join, secrets.items()))
    parameters = {name.title().replace("_", ""): as_text(value) for name, value in arguments.items()}
    for name, value in parameters.items():
        if isinstance(value, list) and template["Parameters"][name]["Type"] == "String":
            parameters[name] = ",".join(value)
    return Stack(transform(template, parameters, None), parameters, rename)


def replaced(before, after):
    """The resources that an update makes anew, by AWS's own schemas."""
    found = after.resources.keys() - before.resources.keys()
    for name in after.resources.keys() - found:
        schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", after.resources[name]["Type"]).schema
        fixed = {pointer.split("/")[2] for pointer in schema.get("createOnlyProperties", [])}
        if any(before[name].get(key) != after[name].get(key) for key in fixed):
            found.add(name)
    return found


def as_text(value):
    """CloudFormation takes every scalar as a string."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return value if isinstance(value, str) else json.dumps(value)


class Stack:
    """A reference to a resource becomes `<Name>` or `<Name.Attribute>`."""

    def __init__(self, template, parameters=None, rename=str):
        self._template, self._rename = template, rename
        self._values = _PSEUDO_PARAMETERS | _checked(template.get("Parameters", {}), parameters or {})
        for rule in template.get("Rules", {}).values():
            if "RuleCondition" in rule and self._resolve(rule["RuleCondition"]):
                for assertion in rule["Assertions"]:
                    if not self._resolve(assertion["Assert"]):
                        raise Refused(assertion["AssertDescription"])

        self._present = self._chosen("Resources")
        self.resources = {rename(name): self._resource(resource) for name, resource in self._present.items()}
        assert len(self.resources) == len(self._present)
        self.outputs = {name: self._resolve(output["Value"]) for name, output in self._chosen("Outputs").items()}

    def __getitem__(self, name):
        return self.resources[name]["Properties"]

    def of_type(self, kind):
        return {name: self[name] for name, resource in self.resources.items() if resource["Type"] == f"AWS::{kind}"}

    def comes_after(self, name):
        """All that CloudFormation creates before this resource, and deletes after it."""
        resource = self.resources[name]
        direct = {*resource["DependsOn"], *re.findall(r"<(\w+)[.>]", json.dumps(resource["Properties"]))}
        return direct.union(*map(self.comes_after, direct))

    def _chosen(self, section):
        entries = self._template.get(section, {}).items()
        return {name: entry for name, entry in entries if "Condition" not in entry or self._holds(entry["Condition"])}

    def _resource(self, resource):
        after = resource.get("DependsOn", [])
        return {
            "Type": resource["Type"],
            "Properties": self._resolve(resource.get("Properties", {})),
            "UpdatePolicy": self._resolve(resource.get("UpdatePolicy", {})),
            "DependsOn": [self._name(name) for name in ([after] if isinstance(after, str) else after)],
            **{policy: resource.get(policy, "Delete") for policy in ("DeletionPolicy", "UpdateReplacePolicy")},
        }

    def _name(self, name):
        assert name in self._present, f"{name} is used, but is not in this stack"
        return self._rename(name)

    def _holds(self, condition):
        return self._resolve(self._template["Conditions"][condition])

    def _reference(self, text):
        name, dot, attribute = text.partition(".")
        if text in self._values:
            return self._values[text]
        reference = f"<{self._name(name)}{dot}{attribute}>"
        if self._present[name]["Type"] == "AWS::Lambda::Alias":  # the CDK takes this ARN apart
            function = self._resolve(self._present[name]["Properties"]["FunctionName"])
            return f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:{function}:{reference}"
        return reference

    def _resolve(self, node):
        if isinstance(node, list):
            return [item for item in map(self._resolve, node) if item is not _NO_VALUE]
        if not isinstance(node, dict):
            return as_text(node)
        match list(node.items()):
            case [("Ref", name)]:
                return self._reference(name)
            case [("Condition", str(name))]:
                return self._holds(name)
            case [("Fn::If", [condition, chosen, otherwise])]:
                return self._resolve(chosen if self._holds(condition) else otherwise)
            case [(function, argument)] if function.startswith("Fn::"):
                return self._call(function.removeprefix("Fn::"), self._resolve(argument))
        resolved = {key: self._resolve(value) for key, value in node.items()}
        return {key: value for key, value in resolved.items() if value is not _NO_VALUE}

    def _call(self, function, argument):
        match function, argument:
            case "GetAtt", [name, attribute]:
                return self._reference(f"{name}.{attribute}")
            case "Sub", str(text):
                return self._call("Sub", [text, {}])
            case "Sub", [text, own]:
                return re.sub(r"\$\{(.+?)\}", lambda found: own.get(found[1]) or self._reference(found[1]), text)
            case "Join", [separator, parts]:
                return separator.join(parts)
            case "Split", [separator, text]:
                return text.split(separator)
            case "Select", [index, items]:
                return items[int(index)]
            case "GetAZs", _:
                return [REGION + letter for letter in "abc"]
            case "FindInMap", [mapping, key, field]:
                return as_text(self._template["Mappings"][mapping][key][field])
            case "Equals", [left, right]:
                return left == right
            case "Contains", [items, item]:
                return item in items
            case "Not", [holds]:
                return not holds
            case "And" | "Or", conditions:
                return (all if function == "And" else any)(conditions)
        raise AssertionError(f"cannot evaluate {function} of {argument}")


def _checked(declared, given):
    if unknown := given.keys() - declared.keys():
        raise Refused(f"{sorted(unknown)} are not parameters")
    values = {name: as_text(rules["Default"]) for name, rules in declared.items() if "Default" in rules} | given
    for name, rules in declared.items():
        if name not in values:
            raise Refused(f"{name} must have a value")
        value = values[name]
        if (
            ("AllowedPattern" in rules and not re.fullmatch(rules["AllowedPattern"], value))
            or ("AllowedValues" in rules and value not in as_text(rules["AllowedValues"]))
            or ("MaxLength" in rules and len(value) > rules["MaxLength"])
            or ("MinValue" in rules and float(value) < rules["MinValue"])
            or ("MaxValue" in rules and float(value) > rules["MaxValue"])
        ):
            raise Refused(f"{name} {rules.get('ConstraintDescription', 'is out of range')}")
    return values
