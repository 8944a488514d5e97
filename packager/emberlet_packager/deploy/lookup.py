"""Finds deployments by name."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from emberlet.core.errors import EmberletError, UsageError
from emberlet_packager.deploy.account import Account, is_ours
from emberlet_packager.deploy.settings import stack_name
from emberlet_packager.deploy.stack import ForeignStack, Stack
from emberlet_packager.targets import TARGETS

_STACK_NAME = re.compile(rf"emberlet-(?P<name>.+)-(?P<target>{'|'.join(TARGETS)})")

Found = TypeVar("Found")


@dataclass(frozen=True)
class Deployment:
    """One that exists, or is about to."""

    account: Account
    name: str
    target: str
    stack: Stack

    def command(self, verb: str, *words: str) -> str:
        return self.account.command(verb, self.name, *words, "--target", self.target)


def open_deployment(account: Account, name: str, target: str) -> Deployment:
    return Deployment(account, name, target, Stack(account, stack_name(name, target)))


def find_deployment(account: Account, name: str, target: str | None) -> Deployment:
    return find_one(account, name, target, lambda deployment: deployment if deployment.stack.is_deployed else None)


def find_one(account: Account, name: str, target: str | None, look: Callable[[Deployment], Found | None]) -> Found:
    """What `look` finds on `target`, or else on the only target where it finds anything."""
    found = {}
    for each in [target] if target else TARGETS:
        with suppress(*(() if target else (ForeignStack,))):
            if result := look(open_deployment(account, name, each)):
                found[each] = result
    if len(found) > 1:
        raise UsageError(f"{name} is on more than one target ({', '.join(found)}): choose one with --target")
    if not found:
        raise EmberletError(
            f"there is no {stack_name(name, target) if target else f'deployment {name}'} in account {account.number}, "
            f"{account.region}: `{account.command('status')}` lists what is there"
        )
    return found.popitem()[1]


def list_deployments(account: Account) -> list[dict[str, Any]]:
    rows = [
        named.groupdict()
        | {
            "status": stack["StackStatus"],
            "updated": stack.get("LastUpdatedTime", stack["CreationTime"]).isoformat(timespec="seconds"),
            "address": address_of({each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())}),
        }
        for stack in account.items("cloudformation", "describe_stacks", "Stacks")
        if (named := _STACK_NAME.fullmatch(stack["StackName"])) and is_ours(stack.get("Tags"))
    ]
    return sorted(rows, key=lambda row: (row["name"], row["target"]))


def stacks_using(deployment: Deployment, text: str) -> list[str]:
    """The Region's other stacks, whoever made them, that have `text` in a parameter."""
    return [
        stack["StackName"]
        for stack in deployment.account.items("cloudformation", "describe_stacks", "Stacks")
        if stack["StackName"] != deployment.stack.name
        and any(text in each.get("ParameterValue", "") for each in stack.get("Parameters", ()))
    ]


def address_of(outputs: dict[str, str]) -> str | None:
    return outputs.get("Url") or outputs.get("EndpointName")
