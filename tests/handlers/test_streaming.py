"""Handlers that yield."""

import json

import httpx
import pytest

from support import emf
from support.aws_lambda import http_event
from support.servers import wait_for
from support.tools import emberlet

ITEMS = """
import os, time
class Model:
    {}def predict(self, items: list, context, gate: str = ""):
        context.response.headers["x-count"] = len(items)
        try:
            for item in items:
                if item == "fail": raise KeyError
                while item == "endless":
                    yield "x" * 1000
                yield item
                while os.path.exists(gate): time.sleep(0.005)
        finally:
            print("closed", context.request_id, flush=True)
"""
KINDS = pytest.mark.parametrize(("prefix", "isolation"), [("", "auto"), ("async ", "auto"), ("", "process")])


@KINDS
def test_an_item_arrives_before_the_next_is_made(serve, folder, gate, prefix, isolation):
    server = serve(folder({"handler.py": ITEMS.format(prefix)}), "--isolation", isolation)
    with server.http.stream("POST", "/invocations", json={"items": [{"n": 1}, {"n": 2}], "gate": str(gate)}) as reply:
        lines = reply.iter_lines()
        assert (next(lines), reply.headers["x-count"], reply.headers["transfer-encoding"]) == (
            '{"n":1}',
            "2",
            "chunked",
        )
        assert server.ping() == 200
        gate.open()
        assert list(lines) == ['{"n":2}']
    found = server.stop().metrics()
    assert (emf.total(found, "PredictTotal"), emf.values(found, "LatencyPostprocess")) == (1, [0])


@KINDS
def test_it_stops_when_the_caller_leaves(serve, folder, prefix, isolation):
    server = serve(folder({"handler.py": ITEMS.format(prefix)}), "--isolation", isolation, "--timeout-seconds", 600)
    with server.http.stream("POST", "/invocations", json={"items": ["endless"]}) as reply:
        next(reply.iter_bytes())
    wait_for(lambda: f"closed {reply.headers['x-request-id']}" in server.stdout and "CallerLeft" in server.stderr)
    assert server.http.post("/invocations", json={"items": ["a", "b"]}).text == "ab"


@pytest.mark.slow
def test_a_caller_that_stops_reading_holds_the_worker_only_until_the_deadline(serve, folder):
    server = serve(folder({"handler.py": ITEMS.format("")}), "--timeout-seconds", 1)
    with server.http.stream("POST", "/invocations", json={"items": ["endless"]}):
        wait_for(lambda: "closed" in server.stdout)
        assert httpx.post(f"{server.url}/invocations", json={"items": ["a"]}, trust_env=False).text == "a"


@pytest.mark.parametrize(
    ("accept", "items", "media_type", "body"),
    [
        ("*/*", ["a", " b\n"], "text/plain; charset=utf-8", "a b\n"),
        ("text/event-stream", [" a\nb", {"n": 1}], "text/event-stream", 'data:  a\ndata: b\n\ndata: {"n":1}\n\n'),
        ("application/x-ndjson", ["a", [1]], "application/x-ndjson", '"a"\n[1]\n'),
        ("application/json", ["a", 1], "application/json", '["a",1]'),
        ("application/json", [], "application/json", "[]"),
        ("*/*", [], "application/jsonlines", ""),
    ],
)
def test_accept_chooses_the_form(client, accept, items, media_type, body):
    reply = client({"handler.py": ITEMS.format("")}).post(
        "/invocations", json={"items": items}, headers={"accept": accept}
    )
    assert (reply.headers["content-type"], reply.text) == (media_type, body)


def test_a_failure_is_never_taken_for_the_end(serve, folder):
    server = serve(folder({"handler.py": ITEMS.format("")}), "--max-response-mb", 1)
    assert server.http.post("/invocations", json={"items": ["fail"]}).status_code == 500
    for items in (["a", "fail"], ["a", 1], ["endless"]):
        with pytest.raises(httpx.RemoteProtocolError):
            server.http.post("/invocations", json={"items": items})
    events = server.http.post(
        "/invocations", json={"items": ["a", "fail"]}, headers={"accept": "text/event-stream"}
    ).text
    assert events.startswith("data: a\n\nevent: error\ndata: ")
    assert json.loads(events.rpartition("data: ")[2])["message"].startswith("predict raised KeyError")
    assert emf.total(server.stop().metrics(), "Predict5XX") == 5


@pytest.mark.slow
def test_lambda_and_predict_join_the_items(function, folder):
    model = folder({"handler.py": ITEMS.format("")})
    lambda_ = function(model, EMBERLET_MAX_QUEUE_MB="20")
    assert lambda_.invoke({"items": ["a", "b"]}) == "ab"
    for items, status in ((["a"], 200), (["a", "fail"], 500), (["endless"], 500)):
        event = http_event("url", "/invocations", json.dumps({"items": items}).encode())
        assert lambda_.invoke(event)["statusCode"] == status
    assert emberlet("predict", model, "-", input='{"items": [1, 2]}').stdout == "1\n2\n"
