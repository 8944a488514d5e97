"""The IAM policy that the manual gives, and what a call needs of it."""

import json
import re
from fnmatch import fnmatchcase

from support.tools import ROOT

POLICY = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/guides/operating.md").read_text(), re.DOTALL)[1])

_SERVICES = {"sagemaker-runtime": "sagemaker", "service-quotas": "servicequotas"}
_ACTIONS = {"s3:ListObjectsV2": "s3:ListBucket"}
_RESOURCES = {
    "StackName": "cloudformation:R:A:stack/{}/id",
    "ChangeSetName": "cloudformation:R:A:changeSet/{}/id",
    "Bucket": "s3:::{}",
    "repositoryName": "ecr:R:A:repository/{}",
    "repositoryNames": "ecr:R:A:repository/{}",
    "resourceArn": "",
    "SecretId": "",
    "logGroupName": "logs:R:A:log-group:{}",
    "EndpointName": "sagemaker:R:A:endpoint/{}",
    "QueueUrl": "sqs:R:A:{}",
}


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(action, arn=None):
    """With no `arn`, on any resource at all."""
    service = action.partition(":")[0]
    return any(
        any(fnmatchcase(action.lower(), pattern.lower()) for pattern in listed(statement["Action"]))
        and any(
            fnmatchcase(arn, pattern) if arn else pattern == "*" or pattern.split(":")[2] == service
            for pattern in listed(statement["Resource"])
        )
        for statement in POLICY["Statement"]
    )


def need_of(service, operation, arguments):
    """An action, and the ARN that it is on."""
    action = f"{_SERVICES.get(service, service)}:{operation}"
    for key, form in _RESOURCES.items():
        if key in arguments:
            name = listed(arguments[key])[0]
            name = name.rpartition("/")[2] if key == "QueueUrl" else name
            return _ACTIONS.get(action, action), name if name.startswith("arn:") else f"arn:aws:{form.format(name)}"
    return action, "*"
