"""Queue and storage events, large replies, slow loads and SnapStart: the real awslambdaric, with moto's S3 and SQS."""

import gzip
import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote_plus

import boto3
import httpx
import pytest
from botocore.awsrequest import AWSResponse

from emberlet.aws_lambda.storage import Storage
from emberlet.core.messages import Reply
from support import emf
from support.aws_lambda import InvocationError, http_event
from support.models import DOUBLE, GATED
from support.remote import Bucket, Moto
from support.servers import wait_for
from support.tools import emberlet

STEPS = """
import sys, time
class Model:
    seen = vars(sys).setdefault("seen", [])  # this module is imported again after a hang
    def predict(self, step: str, context):
        if step == "seen":
            return self.seen
        self.seen.append(step)
        if step == "hang":
            time.sleep(1000)
        if step == "refuse":
            context.response.status = 422
        return step.upper() if step != "crash" else 1 / 0
"""
SIZED = "class Model:\n def predict(self, n: int): return b'\\xff' * n"


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    server = Moto(tmp_path_factory.mktemp("moto"))
    yield server
    server.kill()


@pytest.fixture
def bucket(moto):
    return Bucket(moto, f"b-{uuid.uuid4()}")


@pytest.fixture
def storing(function, folder, moto, bucket):
    """A function whose output prefix is the bucket's `out` folder."""

    def run(files, **env):
        defaults = {"AWS_ENDPOINT_URL": moto.url, "EMBERLET_OUTPUT_PREFIX": f"{bucket.url}/out"}
        return function(folder(files), **defaults | env)

    return run


def queue_event(*bodies, queue="jobs", **attributes):
    attributes = {name: {"stringValue": value, "dataType": "String"} for name, value in attributes.items()}
    common = {"eventSource": "aws:sqs", "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}"}
    messages = ({"messageId": f"m{n}", "body": body, "messageAttributes": attributes} for n, body in enumerate(bodies))
    return {"Records": [common | message for message in messages]}


def bucket_event(bucket, *keys, name="ObjectCreated:Put", **more):
    places = ({"bucket": {"name": bucket.name}, "object": {"key": quote_plus(key, "/")} | more} for key in keys)
    return {"Records": [{"eventSource": "aws:s3", "eventName": name, "s3": place} for place in places]}


def bridge_event(bucket, key, kind="Object Created", **more):
    detail = {"bucket": {"name": bucket.name}, "object": {"key": key} | more}
    return {"version": "0", "source": "aws.s3", "detail-type": kind, "detail": detail}


def trail_event(bucket, key, name="PutObject", **more):
    detail = {"eventName": name, "requestParameters": {"bucketName": bucket.name, "key": key}} | more
    return {"source": "aws.s3", "detail-type": "AWS API Call via CloudTrail", "detail": detail}


def published(event):
    return {"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:123456789012:t", "Message": json.dumps(event)}


def topic_event(event):
    return {"Records": [{"EventSource": "aws:sns", "Sns": published(event)}]}


def with_attribute(event, name, values):
    for message, value in zip(event["Records"], values, strict=True):
        message["attributes"] = {name: value}
    return event


def failed(reply):
    return [failure["itemIdentifier"] for failure in reply["batchItemFailures"]]


def logged_results(lambda_):
    return {line["source"]: line["result"] for line in lambda_.logs() if "result" in line}


def stored(moto, bucket, prefix="out/"):
    pages = moto.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.name, Prefix=prefix)
    keys = (item["Key"] for page in pages for item in page.get("Contents", ()))
    return {key: moto.client.get_object(Bucket=bucket.name, Key=key)["Body"].read() for key in keys}


def test_only_the_messages_that_failed_are_reported_and_results_are_logged(function, folder):
    lambda_ = function(folder({"handler.py": STEPS}), EMBERLET_LOG_LEVEL="error")
    event = queue_event(
        '"a"', "{broken", '"crash"', None, '"refuse"', '"b"', '{"Records": [{"eventSource": "aws:s3"}]}'
    )
    assert failed(lambda_.invoke(event)) == ["m1", "m2", "m3", "m4", "m6"]
    assert logged_results(lambda_) == {"sqs/jobs/m0": "A", "sqs/jobs/m5": "B"}
    assert [emf.total(lambda_.metrics(), name) for name in ("PredictTotal", "Predict4XX", "Predict5XX")] == [7, 4, 1]
    del event["Records"][0]["messageId"]
    with pytest.raises(InvocationError, match="no messageId"):
        lambda_.invoke(event)


def test_an_objects_failure_is_logged_with_the_invocations_trace(storing, moto, bucket):
    lambda_ = storing({"handler.py": STEPS})
    moto.client.put_object(Bucket=bucket.name, Key="a.json", Body=b'"crash"')
    with pytest.raises(InvocationError):
        lambda_.invoke(bucket_event(bucket, "a.json"), trace=f"Root=1-{'a' * 8}-{'a' * 24}")
    assert {line.get("trace_id") for line in lambda_.logs() if "request_id" in line} == {"a" * 32}


def test_a_fifo_batch_stops_at_its_first_failure(function, folder):
    lambda_ = function(folder({"handler.py": STEPS}), EMBERLET_WORKERS="3")
    event = queue_event('"a"', '"b"', '"c"', '"crash"', '"d"', '"e"', queue="jobs.fifo")
    assert failed(lambda_.invoke(event)) == ["m3", "m4", "m5"]
    assert lambda_.invoke("seen") == ["a", "b", "c", "crash"]


@pytest.mark.slow
def test_a_hung_message_leaves_its_neighbours_their_turn_on_every_delivery(function, folder):
    lambda_ = function(folder({"handler.py": STEPS}))
    lambda_.invoke("seen")
    for count in "12":
        event = with_attribute(queue_event('"a"', '"hang"', '"b"', '"c"'), "ApproximateReceiveCount", f"1{count * 3}")
        assert failed(lambda_.invoke(event, seconds=2)) == ["m1"]
    assert lambda_.invoke("seen") == ["a", "hang", "b", "c", "a", "c", "b", "hang"]


@pytest.mark.slow
def test_a_slow_message_gets_all_the_time_on_its_second_delivery(function, folder):
    lambda_ = function(folder({"handler.py": "import time\nclass M:\n def predict(self, x: float): time.sleep(x)"}))
    lambda_.invoke(0)
    event = with_attribute(queue_event("1.6", "0"), "ApproximateReceiveCount", "21")
    assert failed(lambda_.invoke(event, seconds=3)) == []


@pytest.mark.slow
def test_a_hung_fifo_message_holds_back_only_its_own_group(function, folder):
    lambda_ = function(folder({"handler.py": STEPS}))
    lambda_.invoke("seen")
    event = with_attribute(queue_event('"hang"', '"a"', '"b"', '"c"', queue="jobs.fifo"), "MessageGroupId", "xyxy")
    assert failed(lambda_.invoke(event, seconds=2)) == ["m0", "m2"]
    assert lambda_.invoke("seen") == ["hang", "a", "c"]


@pytest.mark.slow
def test_messages_that_shared_a_batch_with_a_hung_one_are_tried_alone(function, folder):
    source = """
        import emberlet, time
        class Model:
            @emberlet.batch(max_size=3, max_delay_ms=50)
            def predict(self, numbers: list[int]):
                time.sleep(max(numbers))
                return numbers
    """
    lambda_ = function(folder({"handler.py": source}))
    lambda_.invoke(0)
    assert failed(lambda_.invoke(queue_event("0", "1000", "0"), seconds=4)) == ["m1"]


@pytest.mark.slow
def test_a_message_is_acknowledged_only_once_the_log_has_taken_its_result(function, folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "log")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    lambda_ = function(folder({"handler.py": SIZED}), EMBERLET_LOG_FILE=str(pipe))
    lambda_.invoke(1)
    assert failed(lambda_.invoke(queue_event("3", "150000", "3"), seconds=1)) == ["m1", "m2"]  # the pipe is full
    os.set_blocking(reader, True)
    with ThreadPoolExecutor(1) as pool, open(reader) as log:
        lines = pool.submit(list, log)
        try:
            reply = lambda_.invoke(queue_event(*["150000"] * 60, queue="more"))  # more than the backlog holds
        finally:
            lambda_.process.kill()
        sources = {json.loads(line).get("source") for line in lines.result()}
    assert failed(reply) == []
    assert sources >= {"sqs/jobs/m0", *(f"sqs/more/m{n}" for n in range(60))}


@pytest.mark.slow
def test_a_log_that_cannot_be_written_fails_messages_and_objects(storing, bucket):
    bucket.put({"a.json": b"[1,2,3]"})
    lambda_ = storing({"model.onnx": DOUBLE}, EMBERLET_OUTPUT_PREFIX="", EMBERLET_LOG_FILE="/dev/full")
    assert failed(lambda_.invoke(queue_event("[1,2,3]"))) == ["m0"]
    with pytest.raises(InvocationError, match="cannot write the result to the log"):
        lambda_.invoke(bucket_event(bucket, "a.json"))


@pytest.mark.slow
def test_with_a_timeout_one_hung_message_does_not_take_the_rest_with_it(function, folder):
    lambda_ = function(folder({"handler.py": STEPS}), EMBERLET_TIMEOUT_SECONDS="1.5")
    assert failed(lambda_.invoke(queue_event('"hang"', '"a"', '"b"'))) == ["m0"]


def test_messages_share_a_batch(function, folder):
    source = """
        import emberlet
        class Model:
            @emberlet.batch(max_size=4, max_delay_ms=20_000)
            def predict(self, numbers: list[int]): return [[number, len(numbers)] for number in numbers]
    """
    lambda_ = function(folder({"handler.py": source}))
    assert failed(lambda_.invoke(queue_event(*"01234567"))) == []
    assert logged_results(lambda_) == {f"sqs/jobs/m{n}": [n, 4] for n in range(8)}


def test_attributes_choose_the_format_and_the_model(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}, "a"), folder({"handler.py": STEPS}, "b"))
    assert failed(lambda_.invoke(queue_event("1,2,3", model_name="a", **{"Content-Type": "text/csv"}))) == []
    assert logged_results(lambda_) == {"sqs/jobs/m0": "2.0,4.0,6.0\n"}


@pytest.mark.slow
def test_a_result_that_cannot_be_kept_fails_its_message(function, folder, storing):
    assert failed(function(folder({"handler.py": SIZED}, "sized")).invoke(queue_event("10", "300000"))) == ["m1"]
    lambda_ = storing({"model.onnx": DOUBLE}, EMBERLET_OUTPUT_PREFIX="s3://absent")
    assert failed(lambda_.invoke(queue_event("[1,2,3]"))) == ["m0"]
    assert "cannot write s3://absent/sqs/jobs/m0.out" in lambda_.stderr
    assert emf.total(lambda_.metrics(), "Predict5XX") == 1


def test_objects_are_read_by_their_names_and_results_have_repeatable_keys(storing, moto, bucket):
    long_key = "é" * 505 + ".json"
    bucket.put({"in/a b+ü.csv": b"1,2,3\n4,5,6\n", "in/z.jsonl.gz": gzip.compress(b"[1,1,1]\n"), long_key: b"[0,0,1]"})
    moto.client.put_object(Bucket=bucket.name, Key="excel.csv", Body=b"3,2,1", ContentType="application/vnd.ms-excel")
    moto.client.put_object(
        Bucket=bucket.name, Key="plain", Body=b"1,0,0", ContentType="text/csv", Metadata={"accept": "application/json"}
    )
    lambda_ = storing({"model.onnx": DOUBLE})
    event = bucket_event(bucket, "in/a b+ü.csv", "in/z.jsonl.gz", "in/", "excel.csv", "plain", long_key)
    for _ in range(2):
        assert len(lambda_.invoke(event)["predicted"]) == 5
    results = {key.removeprefix(f"out/s3/{bucket.name}/"): body for key, body in stored(moto, bucket).items()}
    [shortened] = [key for key in results if key.startswith("é")]
    assert results == {
        "in/a b+ü.csv.out": b"2.0,4.0,6.0\n8.0,10.0,12.0\n",
        "in/z.jsonl.gz.out": b"[2.0,2.0,2.0]\n",
        "excel.csv.out": b"6.0,4.0,2.0\n",
        "plain.out": b"[[2.0,0.0,0.0]]",
        shortened: b"[0.0,0.0,2.0]",
    }
    assert len(f"out/s3/{bucket.name}/{shortened}".encode()) <= 1024
    assert lambda_.invoke(bucket_event(bucket, "gone.csv", name="ObjectRemoved:Delete")) == {"predicted": []}


@pytest.mark.slow
def test_a_notification_is_unwrapped_whichever_way_it_comes(storing, moto, bucket):
    lambda_ = storing({"handler.py": "class M:\n def predict(self, data: bytes): return data"})

    def predicted(event, *, queued):
        if queued:
            assert failed(lambda_.invoke(queue_event(json.dumps(event)))) == []
        else:
            lambda_.invoke(event)
        results = stored(moto, bucket)
        for key in results:
            moto.client.delete_object(Bucket=bucket.name, Key=key)
        return {key.removeprefix(f"out/s3/{bucket.name}/"): body for key, body in results.items()}

    bucket.put({"a b": b"space", "c+d": b"plus", "c d": b"not this one"})
    test_event = {"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": bucket.name}
    cases = [
        (bucket_event(bucket, "c+d"), {"c+d.out": b"plus"}),
        (bridge_event(bucket, "c+d"), {"c+d.out": b"plus"}),
        (bridge_event(bucket, "a+b"), {"a b.out": b"space"}),
        (trail_event(bucket, "a b"), {"a b.out": b"space"}),
        (test_event, {}),
        (bucket_event(bucket, "a b", name="ObjectTagging:Put"), {}),
        (bridge_event(bucket, "a b", "Object Deleted"), {}),
        (trail_event(bucket, "a b", "GetObject"), {}),
        (trail_event(bucket, "a b", errorCode="AccessDenied"), {}),
    ]
    for event, results in cases:
        for wrapped, queued in ((event, False), (event, True), (topic_event(event), False), (published(event), True)):
            assert predicted(wrapped, queued=queued) == results, wrapped
    assert emf.total(lambda_.metrics(), "PredictTotal") == 4 * 4

    bad = (
        bridge_event(bucket, "absent"),
        bridge_event(bucket, 1),
        published(bridge_event(bucket, "a") | {"detail": 0}),
    )
    assert failed(lambda_.invoke(queue_event(*map(json.dumps, bad)))) == ["m0", "m1", "m2"]
    data = published({"source": "aws.s3"})
    assert predicted(data, queued=True) == {"out/sqs/jobs/m0.out": json.dumps(data).encode()}


@pytest.mark.slow
def test_each_version_of_an_object_has_its_own_result(storing, moto, bucket):
    moto.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    old, _ = (moto.client.put_object(Bucket=bucket.name, Key="x", Body=b"[%d,0,0]" % n)["VersionId"] for n in (1, 2))
    lambda_ = storing({"model.onnx": DOUBLE})
    lambda_.invoke(bucket_event(bucket, "x", versionId=old))
    lambda_.invoke(bridge_event(bucket, "x", **{"version-id": old}))
    assert stored(moto, bucket) == {f"out/s3/{bucket.name}/x.{old}.out": b"[2.0,0.0,0.0]"}


@pytest.mark.slow
def test_an_object_that_is_overwritten_meanwhile_does_not_get_the_old_result(storing, moto, bucket, gate):
    bucket.put({"x.json": b'{"value": "old", "gate": "%s"}' % str(gate).encode()})
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(storing({"handler.py": GATED}).invoke, bucket_event(bucket, "x.json"))
        wait_for(gate.is_entered)
        bucket.put({"x.json": b'{"value": "new"}'})
        storing({"handler.py": GATED}).invoke(bucket_event(bucket, "x.json"))
        gate.open()
        slow.result()
    assert list(stored(moto, bucket).values()) == [b'"new"']


@pytest.mark.slow
def test_a_bad_object_fails_the_invocation_after_the_others_are_done(storing, moto, bucket):
    bucket.put({"big.json": b" " * 2000, "good.json": b"[1,2,3]"})
    lambda_ = storing({"model.onnx": DOUBLE}, EMBERLET_MAX_REQUEST_MB="0.001")
    with pytest.raises(InvocationError, match=r"big\.json: the body is larger"):
        lambda_.invoke(bucket_event(bucket, "big.json", "good.json"))
    assert list(stored(moto, bucket).values()) == [b"[2.0,4.0,6.0]"]
    with pytest.raises(InvocationError, match=r"cannot read .*absent.*NoSuchKey"):
        lambda_.invoke(bucket_event(bucket, "absent"))


@pytest.mark.slow
def test_a_bucket_that_notifies_of_everything_does_not_loop(storing, moto, bucket):
    """moto makes the notifications here, the test message included, and its queue carries them."""
    sqs = boto3.client("sqs", endpoint_url=moto.url)
    url = sqs.create_queue(QueueName=bucket.name)["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    rule = {"QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}]}
    moto.client.put_bucket_notification_configuration(Bucket=bucket.name, NotificationConfiguration=rule)
    bucket.put({"rows.json": b"[1,2,3]"})
    lambda_, delivered = storing({"model.onnx": DOUBLE}), 0
    while messages := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
        assert failed(lambda_.invoke(queue_event(*(message["Body"] for message in messages)))) == []
        delivered += len(messages)
        assert delivered <= 3  # S3's test, the object and its result
    assert delivered == 3
    assert stored(moto, bucket) == {f"out/s3/{bucket.name}/rows.json.out": b"[2.0,4.0,6.0]"}
    assert emf.total(lambda_.metrics(), "PredictTotal") == 1


@pytest.mark.slow
def test_an_oversized_reply_goes_to_the_prefix(storing, moto, bucket):
    lambda_ = storing({"handler.py": SIZED})
    assert lambda_.invoke(http_event("alb", "/invocations", b"3"))["statusCode"] == 200
    assert not stored(moto, bucket)
    reply = lambda_.invoke(http_event("alb", "/invocations", b"900000"))
    assert reply["statusCode"] == 303
    assert httpx.get(reply["headers"]["location"], trust_env=False).content == b"\xff" * 900_000
    assert lambda_.invoke(5_000_000) == {
        "reply_location": f"{bucket.url}/out/replies/{lambda_.request_id}.out",
        "content_type": "application/octet-stream",
        "size_bytes": 5_000_000,
    }
    assert stored(moto, bucket)[f"out/replies/{lambda_.request_id}.out"] == b"\xff" * 5_000_000
    assert emf.total(lambda_.metrics(), "Predict5XX") == 0


@pytest.mark.parametrize(
    ("own_region", "region", "bucket_name", "start"),
    [
        ("us-east-1", "us-east-1", "results", "https://results.s3.us-east-1.amazonaws.com/"),
        ("eu-west-1", "eu-west-1", "results", "https://results.s3.eu-west-1.amazonaws.com/"),
        ("eu-west-1", "eu-west-1", "a.b", "https://s3.eu-west-1.amazonaws.com/a.b/"),
        ("eu-west-1", "ap-east-1", "results", "https://results.s3.ap-east-1.amazonaws.com/"),
    ],
)
def test_a_link_names_the_buckets_own_region(own_region, region, bucket_name, start, monkeypatch):
    def answer(_, request):
        """In the place of the network."""
        moved = f"/{region}/s3/" not in request.headers["Authorization"].decode()
        response = AWSResponse(
            request.url, 301 if moved else 200, {"x-amz-bucket-region": region} if moved else {}, None
        )
        response._content = b""
        return response

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", answer)
    monkeypatch.setenv("AWS_DEFAULT_REGION", own_region)
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    storage = Storage(f"s3://{bucket_name}/")
    link = storage.link_to(storage.write("reply", Reply(b"1")))
    assert link.startswith(f"{start}reply.out?")
    assert f"%2F{region}%2Fs3%2F" in link


def test_an_output_prefix_must_be_on_s3(folder):
    said = emberlet("serve", folder({"model.onnx": DOUBLE}), "--output-prefix", "/tmp/out", status=2).stderr
    assert "--output-prefix must be s3://BUCKET" in said


@pytest.mark.slow
def test_a_load_that_outlasts_init_ends_in_a_call_and_is_not_begun_again(function, folder, gate, tmp_path):
    source = """
        import os, time
        class Model:
            def load(self):
                with open(os.environ["LOADS"], "a+") as file:
                    file.write(".")
                    self.loads = file.tell()
                while os.path.exists(os.environ["GATE"]):
                    time.sleep(0.01)
                assert self.loads > int(os.environ["BAD_LOADS"]), "the share was not mounted"
            def predict(self, x): return self.loads
    """
    model = folder({"handler.py": source})
    slow, flaky = (function(model, GATE=str(gate), LOADS=str(tmp_path / n), BAD_LOADS=n) for n in "01")
    for lambda_ in (slow, flaky):
        assert lambda_.invoke(http_event("url", "/invocations", b"1"), seconds=0.3)["statusCode"] == 503
        assert "did not load within Lambda's init phase" in lambda_.stderr
    assert failed(slow.invoke(queue_event("1"), seconds=0.3)) == ["m0"]
    gate.open()
    assert slow.invoke(1) == 1
    with pytest.raises(InvocationError, match="the share was not mounted"):
        flaky.invoke(1)
    assert flaky.invoke(1) == 2


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_restored_copies_of_a_snapshot_share_no_random_state_or_client(function, folder, isolation):
    source = """
        import random, threading, boto3, numpy
        from snapshot_restore_py import register_after_restore
        class Model:
            hooked = False
            def load(self):
                random.seed(0), numpy.random.seed(0), boto3.setup_default_session()
                own = threading.get_ident()
                register_after_restore(lambda: setattr(self, "hooked", threading.get_ident() == own))
            def predict(self, x):
                return [random.random(), numpy.random.rand(), boto3.DEFAULT_SESSION is None, self.hooked]
    """
    model = folder({"handler.py": source})
    kept, restored = (
        function(model, AWS_LAMBDA_INITIALIZATION_TYPE=start, EMBERLET_ISOLATION=isolation)
        for start in ("provisioned-concurrency", "snap-start")
    )
    assert all(before != after for before, after in zip(kept.invoke(1), restored.invoke(1), strict=True))
    wait_for(restored.metrics)
    before_snapshot = [document for document in restored.metrics() if "LoadTime" in document]
    assert len(before_snapshot) == 1
    assert "PredictTotal" not in before_snapshot[0]
    assert [emf.total(restored.metrics(), name) for name in ("ColdStart", "PredictTotal")] == [1, 1]
