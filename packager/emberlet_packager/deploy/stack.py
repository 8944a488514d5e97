"""One CloudFormation stack: its change sets, and following what happens to it."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from emberlet.core.logs import escape_controls
from emberlet_packager import progress
from emberlet_packager.deploy.account import OWNER_TAG, Account, AwsError, is_ours
from emberlet_packager.deploy.logs import read_event
from emberlet_packager.templates import parse_template

_POLL_SECONDS = 2
_LOG_LINES = 20
_EMPTY = "REVIEW_IN_PROGRESS"  # made by a first change set that has not been run
_UPDATABLE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")
_NO_CHANGES = ("didn't contain changes", "No updates are to be performed")
_CHANGE_SET_PREFIX = "emberlet-"
_VARIABLES = re.compile(r"(?<=String measured: ).*|(?<=Value ')\{.*\}(?=' at )", re.DOTALL)

Event = Mapping[str, Any]


class ForeignStack(AwsError):
    pass


class UpdateFailed(AwsError):
    pass


class Change(NamedTuple):
    action: str  # Add, Modify, Replace or Remove
    resource: str
    type: str
    properties: list[str]


@dataclass
class ChangeSet:
    id: str
    changes: list[Change]
    is_needed: bool
    was_run: bool = False


class Stack:
    """Making one raises if a stack of that name exists and `deploy` did not make it."""

    def __init__(self, account: Account, name: str) -> None:
        self.name = name
        self._account = account
        self._client = account.client("cloudformation")
        self._found = self._describe(name)
        if self._found and not self._is_ours():
            raise ForeignStack(f"the stack {name} was not made by `emberlet deploy`, so it is left alone")

    @property
    def exists(self) -> bool:
        return bool(self._found)

    @property
    def is_deployed(self) -> bool:
        return self.status not in ("", _EMPTY)

    @property
    def parameters(self) -> dict[str, str]:
        given = self._found.get("Parameters", ()) if self.is_deployed else ()
        return {each["ParameterKey"]: each.get("ParameterValue", "") for each in given}

    @property
    def outputs(self) -> dict[str, str]:
        return {each["OutputKey"]: each["OutputValue"] for each in self._found.get("Outputs", ())}

    def template(self) -> dict[str, Any]:
        """As it was last deployed."""
        body = self._client.get_template(StackName=self.name, TemplateStage="Original")["TemplateBody"]
        return body if isinstance(body, dict) else parse_template(body)

    def resources(self, kind: str) -> dict[str, str]:
        """The names that AWS gave to those of one type, by their names in the template."""
        found = self._account.items(
            "cloudformation", "list_stack_resources", "StackResourceSummaries", StackName=self.name
        )
        return {
            each["LogicalResourceId"]: each["PhysicalResourceId"]
            for each in found
            if each["ResourceType"] == kind and each.get("PhysicalResourceId")
        }

    def check_updatable(self) -> None:
        if self.is_deployed and self.status not in _UPDATABLE:
            remedy = "wait for that to end" if self.status.endswith("_IN_PROGRESS") else "destroy it first"
            if self.status == "UPDATE_ROLLBACK_FAILED":
                remedy = "continue its rollback in CloudFormation's console"
            raise AwsError(f"the stack {self.name} is {self.status}: {remedy}")

    @contextmanager
    def proposal(self, template: Mapping[str, Any], parameters: Mapping[str, str]) -> Iterator[ChangeSet]:
        """A change set that is not run by the end leaves nothing behind."""
        self._check_unchanged()
        # A failed first creation could only ever be deleted, so that is done at once.
        kind = (
            {"ChangeSetType": "UPDATE"} if self.is_deployed else {"ChangeSetType": "CREATE", "OnStackFailure": "DELETE"}
        )
        with progress.step("Asking CloudFormation what would change"):
            made = self._client.create_change_set(
                StackName=self.name,
                ChangeSetName=_CHANGE_SET_PREFIX + os.urandom(6).hex(),
                TemplateBody=json.dumps(template, separators=(",", ":")),
                Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in parameters.items()],
                Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
                Tags=[OWNER_TAG, *(tag for tag in self._found.get("Tags", ()) if tag != OWNER_TAG)],
                **kind,
            )
        change_set = None
        try:
            yield (change_set := self._read_change_set(made["Id"], parameters))
        finally:
            if not (change_set and change_set.was_run):
                self._client.delete_change_set(ChangeSetName=made["Id"])
                self._delete_if_empty(made["StackId"], made["Id"])

    def run(self, change_set: ChangeSet) -> None:
        def execute() -> None:
            self._client.execute_change_set(ChangeSetName=change_set.id)
            change_set.was_run = True

        self._found = self._describe(self.name)
        self._follow(execute, "UPDATE_COMPLETE" if self.is_deployed else "CREATE_COMPLETE")

    def update(self, template: Mapping[str, Any], parameters: Mapping[str, str]) -> None:
        with self.proposal(template, parameters) as change_set:
            if change_set.is_needed:
                self.run(change_set)

    def delete(self) -> None:
        self._follow(lambda: self._client.delete_stack(StackName=self._found["StackId"]), "DELETE_COMPLETE")

    @property
    def status(self) -> str:
        return str(self._found.get("StackStatus", ""))

    def _check_unchanged(self) -> None:
        """What was read before a build or a sample must not undo a release that came since."""
        now = self._describe(self.name)
        if now.get("StackStatus", _EMPTY) != _EMPTY and any(
            now.get(key) != self._found.get(key) for key in ("StackId", "LastUpdatedTime", "Parameters")
        ):
            raise AwsError(f"someone else has changed {self.name} meanwhile, so nothing more was done")

    def _delete_if_empty(self, identifier: str, own_change_set: str) -> None:
        """It looks again, since someone else may have deployed while the question was open."""
        if self._describe(identifier).get("StackStatus") == _EMPTY:
            waiting = self._client.list_change_sets(StackName=identifier)["Summaries"]
            if all(each["ChangeSetId"] == own_change_set for each in waiting):
                self._client.delete_stack(StackName=identifier)

    def _show_log(self, events: list[Event]) -> None:
        """While it is still there: a new stack's log goes with it, and says more than SageMaker's or ECS's reason."""
        groups = {event.get("PhysicalResourceId") for event in events if event["ResourceType"] == "AWS::Logs::LogGroup"}
        for group in filter(None, groups or {self.outputs.get("LogGroupName")}):
            with suppress(ClientError, BotoCoreError):
                logs = self._account.client("logs")
                newest_first = {"orderBy": "LastEventTime", "descending": True}
                for stream in logs.describe_log_streams(logGroupName=group, limit=1, **newest_first)["logStreams"]:
                    name = stream["logStreamName"]
                    last = logs.get_log_events(logGroupName=group, logStreamName=name, limit=_LOG_LINES)
                    lines = (line.text for line in map(read_event, last["events"]) if line)
                    progress.say("\n    ".join(["  The log ends with:", *lines]))

    def _is_ours(self) -> bool:
        if self.status != _EMPTY:
            return is_ours(self._found.get("Tags"))
        waiting = self._client.list_change_sets(StackName=self.name)["Summaries"]  # it has no tags yet
        return all(change_set["ChangeSetName"].startswith(_CHANGE_SET_PREFIX) for change_set in waiting)

    def _describe(self, name_or_id: str) -> dict[str, Any]:
        try:
            found: dict[str, Any] = self._client.describe_stacks(StackName=name_or_id)["Stacks"][0]
        except ClientError as error:
            if "does not exist" not in str(error):
                raise
            return {}
        return found

    def _read_change_set(self, identifier: str, parameters: Mapping[str, str]) -> ChangeSet:
        while (found := self._client.describe_change_set(ChangeSetName=identifier))["Status"].endswith(
            ("_PENDING", "_IN_PROGRESS")
        ):
            time.sleep(_POLL_SECONDS)
        if found["Status"] != "CREATE_COMPLETE":
            reason = found.get("StatusReason", found["Status"])
            if any(words in reason for words in _NO_CHANGES):
                return ChangeSet(identifier, [], is_needed=False)
            raise AwsError("\n  ".join([f"CloudFormation refused the change set: {reason}", *self._refusals(found)]))
        pages = self._client.get_paginator("describe_change_set").paginate(ChangeSetName=identifier)
        changes = [_change(each["ResourceChange"]) for page in pages for each in page.get("Changes", ())]
        # A template with a transform can give an empty change set where another would give none.
        return ChangeSet(identifier, changes, is_needed=bool(changes) or parameters != self.parameters)

    def _refusals(self, change_set: Mapping[str, Any]) -> Iterator[str]:
        """A change set that fails validation names no resource itself, and these events go when it does."""
        which = {"StackName": change_set["StackId"], "ChangeSetName": change_set["ChangeSetId"]}
        try:
            for event in self._account.items("cloudformation", "describe_events", "OperationEvents", **which):
                reason = event.get("ValidationStatusReason") or event.get("HookStatusReason")
                if reason and "WARN" not in (event.get("ValidationFailureMode"), event.get("HookFailureMode")):
                    path = f" at {event['ValidationPath']}" if event.get("ValidationPath") else ""
                    yield f"{event.get('LogicalResourceId')} ({event.get('ResourceType')}){path}: {reason}"
        except ClientError as error:
            yield f"The details could not be read: {error}"

    def _follow(self, begin: Callable[[], object], goal: str) -> None:
        """Prints the events that `begin` causes, and raises the first failure among them unless `goal` is reached."""
        identifier = self._found["StackId"]
        earlier = next(self._events(identifier), {}).get("EventId")
        begin()
        seen: list[Event] = []
        try:
            while True:
                # In this order, no event can be missed. The status is the old one until the first has come.
                had_begun, self._found = bool(seen), self._describe(identifier)
                for event in self._events_after(identifier, seen[-1]["EventId"] if seen else earlier):
                    seen.append(event)
                    progress.say(_line(event))
                    if [each for each in seen if each["ResourceStatus"].endswith("_FAILED")] == [event]:
                        self._show_log(seen)
                if not self.status.endswith("_IN_PROGRESS") and had_begun:
                    break
                time.sleep(_POLL_SECONDS if had_begun or not seen else 0)
        except KeyboardInterrupt:
            progress.say(f"CloudFormation goes on changing {self.name}; its console shows how that ends.")
            raise
        if self.status != goal:
            raise UpdateFailed(f"{_first_failure(seen)}\nThe stack {self.name} is now {self.status}.")

    def _events(self, identifier: str) -> Iterator[Event]:
        """Newest first."""
        return self._account.items("cloudformation", "describe_stack_events", "StackEvents", StackName=identifier)

    def _events_after(self, identifier: str, last: str | None) -> list[Event]:
        return list(takewhile(lambda event: event["EventId"] != last, self._events(identifier)))[::-1]


def _change(change: Mapping[str, Any]) -> Change:
    action = "Replace" if change.get("Replacement") == "True" else change["Action"]
    properties = {detail["Target"].get("Name") for detail in change.get("Details", ())} - {None}
    return Change(action, change["LogicalResourceId"], change["ResourceType"], sorted(properties))


def _line(event: Event) -> str:
    reason = _reason(event) if "FAILED" in event["ResourceStatus"] else ""
    clock = event["Timestamp"].astimezone().strftime("%H:%M:%S")
    return f"  {clock}  {event['LogicalResourceId']:28}  {event['ResourceStatus']}  {reason}".rstrip()


def _reason(event: Event) -> str:
    """Lambda and SageMaker quote all of the variables when they refuse them, and a value may be a password."""
    return escape_controls(_VARIABLES.sub("(the variables)", event.get("ResourceStatusReason", "")))


def _first_failure(events: list[Event]) -> str:
    """One failure cancels the resources beside it, and those may be reported first."""
    explained = [event for event in events if event.get("ResourceStatusReason") not in (None, "User Initiated")]
    failures = [event for event in explained if event["ResourceStatus"].endswith("_FAILED")]
    causes = [event for event in failures if "cancelled" not in event["ResourceStatusReason"].lower()]
    for event in causes or failures or explained[-1:]:
        return f"{event['LogicalResourceId']} ({event['ResourceType']}) failed: {_reason(event)}"
    return "CloudFormation gave no reason for the failure"
