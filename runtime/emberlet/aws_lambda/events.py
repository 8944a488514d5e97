"""Tells events apart by their whole shape, so that a prediction may have keys such as `version` or `source`."""

from typing import Any, Literal

Gateway = Literal["alb", "rest", "http"]

_ENVELOPE_KEYS = ("Records", "TopicArn", "detail-type", "Service")


def gateway_of(event: Any) -> Gateway | None:
    """`http` stands for function URLs and HTTP APIs, in either payload version."""
    context = event.get("requestContext") if type(event) is dict else None
    if type(context) is not dict:
        return None
    if event.get("version") == "2.0":
        http = context.get("http")
        return "http" if type(http) is dict and {"method", "path"} <= http.keys() else None
    if type(event.get("httpMethod")) is not str or "path" not in event:
        return None
    if "elb" in context:
        return "alb"
    return "http" if event.get("version") == "1.0" else "rest" if "resource" in event else None


def is_unsigned_url(event: dict[str, Any]) -> bool:
    """Whether an HTTP event came from a function URL that asks for no signature."""
    context = event["requestContext"]
    return ".lambda-url." in str(context.get("domainName")) and not context.get("authorizer")


def is_schedule(event: Any) -> bool:
    return (
        type(event) is dict
        and event.get("detail-type") == "Scheduled Event"
        and event.get("source") in ("aws.events", "aws.scheduler")
    )


def source_of_records(event: Any) -> str | None:
    records = event.get("Records") if type(event) is dict else None
    if records and type(records) is list:
        for key, source in (("eventSource", "aws:sqs"), ("eventSource", "aws:s3"), ("EventSource", "aws:sns")):
            if all(type(record) is dict and record.get(key) == source for record in records):
                return source
    return None


def may_be_notification(event: Any) -> bool:
    """Whether it has a key of an SQS, SNS or EventBridge envelope. Other events skip importing their readers."""
    return type(event) is dict and not event.keys().isdisjoint(_ENVELOPE_KEYS)
