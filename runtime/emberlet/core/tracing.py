"""The ids that tie a request's log lines to its caller's."""

import re

from emberlet.core.messages import ATTRIBUTES_HEADER, Request

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?![0-9a-f])")
_X_RAY_ROOT = re.compile(r"(?:^|[;,])\s*Root=1-([0-9a-fA-F]{8})-([0-9a-fA-F]{24})\s*(?:[;,]|$)")
_CALLERS_IDS = ("x-request-id", "x-correlation-id", "x-amzn-sagemaker-inference-id")
_LONGEST_ID = 128


def ids_of(request: Request) -> dict[str, str]:
    headers, ids = request.headers, {"request_id": request.id}
    attributes = headers.get(ATTRIBUTES_HEADER, "")
    # A load balancer adds X-Ray's header to every request, so the caller's own comes first.
    if found := (
        _TRACEPARENT.match(headers.get("traceparent", "").strip())
        or _TRACEPARENT.match(attributes.partition("traceparent=")[2])
        or _X_RAY_ROOT.search(headers.get("x-amzn-trace-id", ""))
    ):
        ids["trace_id"] = "".join(found.groups()).lower()
    if given := next(filter(None, map(headers.get, _CALLERS_IDS)), None):
        ids["caller_request_id"] = given[:_LONGEST_ID]
    return ids
