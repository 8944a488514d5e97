"""The Lambda handler, under the real awslambdaric."""

import base64
import io
import json

import numpy as np
import pytest

from support import emf
from support.aws_lambda import GATEWAYS, InvocationError, body_of, http_event
from support.models import COUNTER, DOUBLE

ECHO = "class Echo:\n def predict(self, event): return event"
SCHEDULE = {"version": "0", "source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
COUNTING = """
class Model:
    loads = calls = 0
    def load(self): Model.loads += 1
    def predict(self, x):
        Model.calls += 1
        return {"loads": Model.loads, "calls": Model.calls}
"""


def test_every_gateway_keeps_binary_bodies_and_never_redirects(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}))
    rows, stream = np.float32([[1.5, -2, 255]]), io.BytesIO()
    np.save(stream, rows)
    binary = {"content-type": "application/x-npy", "accept": "application/x-npy"}
    for gateway in GATEWAYS:
        reply = lambda_.invoke(http_event(gateway, "/invocations/", stream.getvalue(), binary))
        np.testing.assert_array_equal(np.load(io.BytesIO(body_of(reply))), rows * 2)
        reply = lambda_.invoke(
            http_event(gateway, "/predictions/m", b"[1,2,3]", {"content-type": "application/jsonlines"})
        )
        assert (reply["statusCode"], reply["body"]) == (200, "[2.0,4.0,6.0]\n")
        headers = reply["multiValueHeaders"] if gateway == "alb-multi" else reply["headers"]
        assert lambda_.request_id in headers["x-request-id"]
        for path, status in (("/ping", 200), ("/openapi.json/", 200), ("/production", 404)):
            assert lambda_.invoke(http_event(gateway, path, method="GET"))["statusCode"] == status, (gateway, path)
        assert lambda_.invoke(http_event(gateway, "/invocations", b"[1]"))["statusCode"] == 400


def test_a_rest_apis_base_path_is_not_part_of_the_route(function, folder):
    event = http_event("rest", "/v1/invocations", b"[1,2,3]") | {"pathParameters": {"proxy": "invocations"}}
    assert function(folder({"model.onnx": DOUBLE})).invoke(event)["body"] == "[2.0,4.0,6.0]"


def test_a_plain_event_is_a_prediction_whatever_its_keys(function, folder):
    lambda_ = function(folder({"handler.py": ECHO}))
    for event in (
        {"version": "2.0", "requestContext": {"user": 1}, "body": "x"},
        {"resource": "/", "requestContext": "abc", "httpMethod": "GET", "path": "/"},
        {"source": "aws.events", "detail-type": "mine"},
        {"Records": [{"cf": 1}], "statusCode": 1},
        ["é", None, 2**63],
        "text",
    ):
        assert lambda_.invoke(event) == event


def test_a_failed_plain_event_fails_the_invocation(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}))
    with pytest.raises(InvocationError, match=r"input 'x' expects float32 \[n, 3\]") as failure:
        lambda_.invoke([[1]])
    assert failure.value.type == "InputError"
    with pytest.raises(InvocationError, match=r"input 'x' at \[0, 2\] is missing"):
        lambda_.invoke({"instances": [[1, 2, None]]})


def test_a_result_that_is_not_json_is_a_string(function, folder):
    source = "class Model:\n def predict(self, data: bytes): return data[::-1]"
    assert base64.b64decode(function(folder({"handler.py": source})).invoke({"data": "AP8="})) == b"\xff\0"


def test_the_client_context_names_one_of_several_models(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}, "a"), folder({"handler.py": ECHO}, "b"))
    assert lambda_.invoke([1, 2, 3], client_context={"custom": {"model_name": "a"}}) == [2, 4, 6]
    with pytest.raises(InvocationError, match="'a', 'b'"):
        lambda_.invoke([1, 2, 3])


@pytest.mark.parametrize(("initialization", "warm_ups"), [("on-demand", 0), ("provisioned-concurrency", 1)])
def test_one_load_and_metrics_before_each_return(function, folder, initialization, warm_ups):
    files = {"handler.py": COUNTING, "emberlet.toml": '[[samples]]\ninput = "one.json"', "one.json": "1"}
    lambda_ = function(
        folder(files), AWS_LAMBDA_INITIALIZATION_TYPE=initialization, AWS_LAMBDA_FUNCTION_MEMORY_SIZE="512"
    )
    assert lambda_.invoke(SCHEDULE) == {"warm": True}
    for calls in (1, 2, 3):
        assert json.loads(lambda_.invoke(http_event("url", "/invocations", b"1"))["body"]) == {
            "loads": 1,
            "calls": calls + warm_ups,
        }
        assert emf.total(lambda_.metrics(), "PredictTotal", service="fn", model="m") == calls
    found = lambda_.metrics()
    assert emf.total(found, "ColdStart") == len(emf.values(found, "LoadTime")) == 1
    assert emf.total(found, "MemoryUsed") + emf.total(found, "MemoryAvailable") == pytest.approx(512, abs=0.01)
    assert lambda_.logs()[1]["threads"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "stuck",
    ["def predict(self, n: int):\n  time.sleep(n)", "async def predict(self, n: int):\n  await asyncio.sleep(n)"],
)
def test_an_overrun_never_leaks_into_the_next_call(function, folder, stuck):
    source = f"import asyncio, time\nclass Model:\n def load(self, context): self.metrics = context.metrics\n {stuck}"
    lambda_ = function(folder({"handler.py": source + "\n  self.metrics.count('Done')\n  return n"}))
    assert lambda_.invoke(0) == 0
    with pytest.raises(InvocationError, match="remaining time") as failure:
        lambda_.invoke(1000, seconds=0.7)
    assert failure.value.type == "DeadlineExceeded"
    assert lambda_.invoke(0) == 0
    assert lambda_.invoke(http_event("rest", "/invocations", b"1000"), seconds=0.7)["statusCode"] == 504
    assert lambda_.invoke(0) == 0
    assert [emf.total(lambda_.metrics(), name) for name in ("PredictTotal", "Predict5XX", "Done")] == [5, 2, 3]


@pytest.mark.slow
def test_what_an_overrun_left_on_a_thread_never_reaches_the_next_call(function, folder):
    source = """
        import asyncio, time
        class Model:
            async def predict(self, seconds: float):
                self.seen = []
                await asyncio.to_thread(lambda: (time.sleep(seconds), self.seen.append(seconds)))
                await asyncio.sleep(1)
                return self.seen
    """
    lambda_ = function(folder({"handler.py": source}))
    with pytest.raises(InvocationError):
        lambda_.invoke(1, seconds=0.7)
    assert lambda_.invoke(0) == [0]


@pytest.mark.slow
def test_an_overrun_stops_using_the_cpu(function, folder):
    source = """
        import threading
        class Model:
            def predict(self, spin: bool):
                if spin:
                    Model.spinner = threading.current_thread()
                while spin: pass
                hasattr(Model, "spinner") and Model.spinner.join(20)
                return hasattr(Model, "spinner") and not Model.spinner.is_alive()
    """
    for files, quick, slow, answer in (
        ({"handler.py": source}, False, True, True),
        ({"g.onnx": COUNTER}, 2, 10**15, 2),
    ):
        lambda_ = function(folder(files, str(quick)), EMBERLET_WORKERS="1")
        lambda_.invoke(quick)
        with pytest.raises(InvocationError, match="remaining time"):
            lambda_.invoke(slow, seconds=0.7)
        assert lambda_.invoke(quick) == answer


def test_a_reply_too_big_for_the_way_in_is_a_clear_error(function, folder):
    source = "class Model:\n def predict(self, n: int): return b'\\xff' * n if n > 0 else '\"' * -n"
    lambda_ = function(folder({"handler.py": source}))
    for gateway, limit, fits, too_big in (
        ("alb", 10**6, 740_000, 760_000),
        ("url", 6 << 20, 4_700_000, 4_730_000),
        ("rest", 6 << 20, -1_500_000, -1_600_000),
    ):
        assert lambda_.invoke(http_event(gateway, "/invocations", b"%d" % fits))["statusCode"] == 200
        assert lambda_.reply_bytes < limit
        reply = lambda_.invoke(http_event(gateway, "/invocations", b"%d" % too_big))
        assert (reply["statusCode"], json.loads(reply["body"])["type"]) == (500, "ResponseTooLarge")
        assert f"{limit:,}" in reply["body"]
    with pytest.raises(InvocationError, match="at most 6,291,456"):
        lambda_.invoke(5_000_000)
    assert emf.total(lambda_.metrics(), "Predict5XX") == 4


def test_a_failed_load_fails_the_init_phase(function, folder):
    with pytest.raises(InvocationError, match=r"cannot load model\.onnx"):
        function(folder({"model.onnx": b"junk"})).invoke([1])
