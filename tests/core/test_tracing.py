"""A caller's ids in the log."""

import httpx
import pytest

from emberlet.core.messages import Request
from emberlet.core.tracing import ids_of

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
X_RAY = f"Root=1-{TRACE[:8]}-{TRACE[8:]}"
OTHER = "Root=1-67891233-abcdef012345678912345678"
HANDLER = """
import logging

class Model:
    def predict(self, value: int):
        logging.getLogger("own").warning("dividing")
        return 1 / value
"""


@pytest.mark.parametrize(
    ("headers", "trace"),
    [
        ({"traceparent": PARENT}, TRACE),
        ({"traceparent": PARENT, "x-amzn-trace-id": OTHER}, TRACE),
        ({"traceparent": f"01{PARENT[2:]}-a-later-field"}, TRACE),
        ({"x-amzn-trace-id": f"Self=1-67891234-12456789abcdef012345678;{X_RAY};Sampled=1"}, TRACE),
        ({"traceparent": "broken", "x-amzn-trace-id": X_RAY}, TRACE),
        ({"x-amzn-sagemaker-custom-attributes": f"model_name=a,traceparent={PARENT}"}, TRACE),
        ({"traceparent": PARENT.replace(TRACE, "0" * 32)}, None),
        ({"x-amzn-trace-id": X_RAY + "0"}, None),
        ({}, None),
    ],
)
def test_the_trace_is_read_from_any_of_its_headers(headers, trace):
    assert ids_of(Request(b"", headers)).get("trace_id") == trace


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_a_requests_lines_and_its_handlers_have_its_ids_and_no_others_do(serve, folder, isolation):
    server = serve(folder({"handler.py": HANDLER}), "--isolation", isolation)
    headers = {"traceparent": PARENT, "x-request-id": 'mine "1"'}
    first = httpx.post(f"{server.url}/invocations", json=0, headers=headers).headers["x-request-id"]
    second = httpx.post(f"{server.url}/invocations", json=1).headers["x-request-id"]
    third = httpx.post(f"{server.url}/predictions/none", json=1, headers=headers).headers["x-request-id"]
    lines = [line for line in server.stop().logs() if "request_id" in line]
    assert [
        (line["logger"], line["request_id"], line.get("trace_id"), line.get("caller_request_id")) for line in lines
    ] == [
        ("own", first, TRACE, 'mine "1"'),
        ("emberlet", first, TRACE, 'mine "1"'),
        ("own", second, None, None),
        ("emberlet", third, TRACE, 'mine "1"'),
    ]


@pytest.mark.slow
def test_a_queued_message_keeps_its_senders_trace(function, folder):
    running = function(folder({"handler.py": HANDLER}))
    message = {"eventSource": "aws:sqs", "messageId": "m1", "body": "0", "attributes": {"AWSTraceHeader": X_RAY}}
    running.invoke({"Records": [message]})
    assert [line["trace_id"] for line in running.logs() if line.get("request_id") == "m1"] == [TRACE, TRACE]
