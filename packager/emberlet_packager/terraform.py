"""A Terraform module whose one resource is a stack made from the SAM template."""

import json
import re
from collections.abc import Mapping
from typing import Any

from emberlet_packager.templates import load_template, template_text

_MAIN = """\
# An Emberlet model on {target}. The infrastructure is in template.yaml, and so are the container's variables.

terraform {{
  required_providers {{
    aws = {{
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }}
  }}
}}

resource "aws_cloudformation_stack" "model" {{
  name          = coalesce(var.stack_name, replace(var.name, "/[._]/", "-"))
  template_body = file("${{path.module}}/template.yaml")
  capabilities  = ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"]
  tags          = var.tags

  parameters = {{
{parameters}
  }}

  # A canary alone may take an hour.
  timeouts {{
    create = "1h"
    update = "3h"
  }}
}}
"""
_OWN_VARIABLES = {
    "stack_name": {"description": '"The name of the stack, if not `name`."', "type": "string", "default": "null"},
    "tags": {"description": '"Tags for the stack and its resources."', "type": "map(string)", "default": "{}"},
}


def module_files(target: str) -> dict[str, str]:
    template = load_template(target)
    variables, values = {}, {}
    for name, rule in template["Parameters"].items():
        variables[_snake(name)], values[name] = _variable(name, rule)
    outputs = {
        _snake(name): {"value": f'lookup(aws_cloudformation_stack.model.outputs, "{name}", null)'}
        for name in template["Outputs"]
    }
    return {
        "main.tf": _MAIN.format(target=target, parameters=_aligned(values, indent=4)),
        "variables.tf": _blocks("variable", variables | _OWN_VARIABLES),
        "outputs.tf": _blocks("output", outputs),
        "template.yaml": template_text(target),
    }


def _variable(name: str, rule: Mapping[str, Any]) -> tuple[dict[str, str], str]:
    """Its attributes, and the parameter's value. CloudFormation checks that."""
    value, default = f"var.{_snake(name)}", json.dumps(rule.get("Default"))
    description = rule["Description"].removeprefix("NAME=ARN,NAME=ARN. ").replace(", separated by commas", "")
    if name == "Secrets":
        kind, default, value = "map(string)", "{}", f'join(",", [for name, arn in {value} : "${{name}}=${{arn}}"])'
        description = f"{{ NAME = ARN }}. {description}"
    elif name.endswith(("Ids", "Arns")):
        kind, default, value = "list(string)", "[]", f'join(",", {value})'
    elif rule.get("AllowedValues") == ["true", "false"]:
        kind, default = "bool", rule["Default"]
    else:
        kind = "number" if rule["Type"] == "Number" else "string"
    attributes = {"description": json.dumps(description), "type": kind}
    return attributes | ({"default": default} if "Default" in rule else {}), value


def _blocks(kind: str, blocks: Mapping[str, Mapping[str, str]]) -> str:
    return "\n".join(f'{kind} "{name}" {{\n{_aligned(body, indent=2)}\n}}\n' for name, body in blocks.items())


def _aligned(attributes: Mapping[str, str], *, indent: int) -> str:
    """As `terraform fmt` has them."""
    width = max(map(len, attributes))
    return "\n".join(f"{'':{indent}}{name:{width}} = {value}" for name, value in attributes.items())


def _snake(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
