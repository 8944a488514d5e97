"""Finds the new objects in an S3 notification, whichever of SNS and EventBridge carried it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote_plus

import orjson

from emberlet.aws_lambda.events import source_of_records
from emberlet.aws_lambda.storage import S3Object
from emberlet.core.errors import InputError

_S3_MARKERS = ("aws:s3", "aws.s3", "s3:TestEvent")
_CREATING_CALLS = ("PutObject", "PostObject", "CopyObject", "CompleteMultipartUpload")


def objects_in_message(text: Any) -> list[S3Object] | None:
    """As `objects_in_event`, for the body of an SQS or SNS message."""
    if isinstance(text, str) and any(mark in text for mark in _S3_MARKERS):  # spares most messages a second parse
        with suppress(orjson.JSONDecodeError):
            return objects_in_event(orjson.loads(text))
    return None


def objects_in_event(event: Any) -> list[S3Object] | None:
    """None if it is not from S3. Empty if it reports no new object, as a removal or S3's test event does."""
    if type(event) is not dict:
        return None
    if event.get("Service") == "Amazon S3" and event.get("Event") == "s3:TestEvent":
        return []
    if event.get("Type") == "Notification" and "TopicArn" in event:
        return objects_in_message(event.get("Message"))
    if event.get("source") == "aws.s3" and "detail-type" in event:
        with _requiring("detail.bucket.name and detail.object.key"):
            return _checked(_from_eventbridge(event["detail-type"], event["detail"]))
    source = source_of_records(event)
    if source == "aws:s3":
        with _requiring("eventName, s3.bucket.name and s3.object.key"):
            return _checked(_from_records(event["Records"]))
    if source == "aws:sns":
        messages = (record.get("Sns") for record in event["Records"])
        found = [objects_in_message(message.get("Message")) if type(message) is dict else None for message in messages]
        return None if None in found else [each for objects in found for each in objects or ()]
    return None


def _from_records(records: list[dict[str, Any]]) -> Iterator[S3Object]:
    for record in records:
        bucket, found = record["s3"]["bucket"]["name"], record["s3"]["object"]
        if record["eventName"].startswith("ObjectCreated:"):
            yield S3Object(bucket, unquote_plus(found["key"]), found.get("versionId"))


def _from_eventbridge(kind: Any, detail: dict[str, Any]) -> Iterator[S3Object]:
    if kind == "Object Created":
        found = detail["object"]
        yield S3Object(detail["bucket"]["name"], found["key"], found.get("version-id"), may_be_encoded=True)
    elif kind == "AWS API Call via CloudTrail" and detail["eventName"] in _CREATING_CALLS and "errorCode" not in detail:
        request, response = detail["requestParameters"], detail.get("responseElements") or {}
        yield S3Object(request["bucketName"], request["key"], response.get("x-amz-version-id"))


def _checked(objects: Iterator[S3Object]) -> list[S3Object]:
    checked = []
    for found in objects:
        "".join((found.bucket, found.key, found.version or "")).encode()  # all must be text
        if not found.key.endswith("/"):  # the console's mark for a folder
            checked.append(found._replace(version=None) if found.version == "null" else found)
    return checked


@contextmanager
def _requiring(fields: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, UnicodeError):
        raise InputError(f"the S3 notification needs {fields}") from None
