"""The limits hold however a request arrives, and a few bytes cannot ask for much time or memory."""

import gzip
import io
import json
import logging
import struct
import zipfile
import zlib
from base64 import b64encode

import httpx
import numpy as np
import pytest
from PIL import Image

from emberlet.core.errors import InputError, RequestTooLarge
from emberlet.core.logs import configure_logging, log
from emberlet.handlers.sagemaker.toolkit import decoder
from emberlet.settings import Settings
from emberlet.tasks import images
from emberlet.tasks.handler import TaskHandler
from support.aws_lambda import GATEWAYS, InvocationError, body_of, http_event
from support.models import DOUBLE, identity
from support.servers import wait_for
from support.tasks import image_file

JSON, CSV, NPY, FORM = "application/json", "text/csv", "application/x-npy", "application/x-www-form-urlencoded"
LIMITS = {"EMBERLET_MAX_REQUEST_MB": "0.25", "EMBERLET_MAX_QUEUE_MB": "1"}
PADDED = b"1" + b" " * 200_000  # within the limit, once


def npy(shape, descr="<f4", data=b"\xff" * 4):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def multipart(files):
    request = httpx.Request("POST", "/", files=files)
    return request.read(), {"content-type": request.headers["content-type"]}


def typed(body, content_type, **headers):
    return body, {"content-type": content_type, **{name.replace("_", "-"): text for name, text in headers.items()}}


REFUSALS = [
    (*typed(PADDED * 2, JSON), 413, "--max-request-mb"),
    (*typed(gzip.compress(PADDED * 2), JSON), 413, "--max-request-mb"),
    (*typed(gzip.compress(PADDED) * 2, JSON, content_encoding="gzip"), 413, "--max-request-mb"),
    (*typed(zlib.compress(PADDED * 2), JSON, content_encoding="deflate"), 413, "--max-request-mb"),
    (*multipart([("x", ("x.json.gz", gzip.compress(PADDED)))] * 3), 413, "--max-request-mb"),
    (*typed(b"[" * 65 + b"]" * 65, JSON), 400, "--max-nesting-levels"),
    (*typed(b"[" * 5000, "application/jsonlines"), 400, "--max-nesting-levels"),
    (*typed(b"\x91" * 5000, "application/msgpack"), 400, "--max-nesting-levels"),
    (*typed(b"x=" + b"[" * 100, FORM), 400, "--max-nesting-levels"),
    (*multipart([("x", (None, b"1"))] * 1001), 413, "--max-form-parts"),
    (*typed(b"x=1&" * 1001, FORM), 413, "--max-form-parts"),
    (*typed(b"\n" * 40_000, CSV), 413, "lines, which is all that fit"),
    (*typed(b"1\r" * 40_000, "application/jsonlines"), 413, "lines, which is all that fit"),
    (*typed(b"\xdd\xff\xff\xff\xff", "application/msgpack"), 400, "invalid MessagePack"),
    (*typed(npy((2**40, 3)), NPY), 400, "but 4 follow"),
    (*typed(npy((True,)), NPY), 400, "invalid NPY"),
    (*typed(npy((10**3000, 10**3000)), NPY), 400, "invalid NPY"),
    (*typed(npy((1,), "<U1"), NPY), 400, "not Unicode"),
    (*typed(b"1,2," + b"1" * 250_000 + b"x", CSV), 400, "is not a number"),  # would outlast the deadline, by its square
    (*typed(b"1-a", f"{CSV}; charset=punycode"), 400, "unknown charset"),
    (*typed(b"\\ud800", f"{CSV}; charset=unicode_escape"), 400, "unknown charset"),
]


def test_a_server_refuses_on_every_route_with_a_length_or_in_chunks(serve, folder):
    server = serve(folder({"model.onnx": DOUBLE}), env=LIMITS)
    for body, headers, status, words in REFUSALS:
        for path in ("/invocations", "/predictions/m/1", "/models/m/invoke", "/endpoints/e/invocations"):
            for content in (body, iter([body[:3], body[3:]])):
                reply = server.http.post(path, content=content, headers=headers)
                assert (reply.status_code, words in reply.text, len(reply.text) < 400) == (status, True, True), (
                    reply.text
                )
    for body, headers, status, words in REFUSALS:
        if headers["content-type"] == JSON:
            reply = server.http.post("/v1/embeddings", content=iter([body]), headers=headers)
            assert (reply.status_code, words in reply.text) == (status, True)


def test_lambda_refuses_the_same_in_every_kind_of_event(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}), **LIMITS)
    for number, (body, headers, status, words) in enumerate(REFUSALS):
        reply = lambda_.invoke(http_event(GATEWAYS[number % len(GATEWAYS)], "/invocations", body, headers))
        assert (reply["statusCode"], words.encode() in body_of(reply)) == (status, True)
    for value, words in (([1] * 200_000, "--max-request-mb"), (json.loads("[" * 300 + "]" * 300), "--max-nesting")):
        with pytest.raises(InvocationError, match=words):
            lambda_.invoke(value)
        message = {"eventSource": "aws:sqs", "messageId": "id\ud800", "body": json.dumps(value)}
        assert lambda_.invoke({"Records": [message]}) == {"batchItemFailures": [{"itemIdentifier": "id\ud800"}]}
        assert words in lambda_.logs()[-1]["message"]
        assert lambda_.logs()[-1]["request_id"] == "id\\ud800"

    for gateway in GATEWAYS:
        odd_host = http_event(gateway, "/invocations", b"[1,2,3]", {"host": "a:b"})
        not_base64 = http_event(gateway, "/invocations") | {"body": "a", "isBase64Encoded": True}
        for event in (odd_host, not_base64):
            reply = lambda_.invoke(event)
            assert (reply["statusCode"], json.loads(reply["body"])["type"]) == (400, "InputError")
            assert ("multiValueHeaders" in reply) == (gateway == "alb-multi")
    place = {"bucket": {"name": ["b"]}, "object": {"key": "k"}}
    with pytest.raises(InvocationError, match="the S3 notification needs"):
        lambda_.invoke({"Records": [{"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "s3": place}]})


def handler(parameter):
    imports = "import pandas" if "pandas" in parameter else "from PIL import Image"
    return {"handler.py": f"{imports}\nclass H:\n    def predict(self, {parameter}): return len(value)"}


def test_a_handlers_images_share_one_limit(client):
    http = client(handler("value: list[Image.Image]"), max_image_megapixels=0.025)
    file = image_file(Image.new("1", (100, 100)))
    for count, status in ((2, 200), (3, 413), (2, 200)):
        assert http.post("/invocations", files=[("value", file)] * count).status_code == status
        assert http.post("/invocations", json=[b64encode(file).decode()] * count).status_code == status


def test_a_task_stops_decoding_images_at_the_deadline(client, monkeypatch):
    graph = "g (float[n, 3, 2, 2] x) => (float[n, 12] y) { y = Flatten(x) }"
    files = {"model.onnx": graph, "emberlet.toml": 'task = "image-classification"\n[image]\nscale = 1'}
    http, cancellations, preprocess = client(files, timeout_seconds=0.2), [], TaskHandler.preprocess
    decoded, ended = [], []

    def outlast_the_deadline(*_):
        decoded.append(wait_for(lambda: cancellations[0].cancelled))
        return Image.new("RGB", (2, 2))

    def watched(handler, call):
        cancellations.append(call.request.cancellation)
        try:
            return preprocess(handler, call)
        finally:
            ended.append(True)

    monkeypatch.setattr(images, "decode_image", outlast_the_deadline)
    monkeypatch.setattr(TaskHandler, "preprocess", watched)
    assert http.post("/invocations", json=["a"] * 5).status_code == 504
    wait_for(lambda: ended or not cancellations)
    assert len(decoded) <= 1


def test_a_table_of_gaps_is_refused_before_pandas_fills_them(client):
    http, keys = client(handler("value: pandas.DataFrame"), max_queue_mb=1), [f"k{n}" for n in range(400)]
    assert http.post("/invocations", json=[{key: 1} for key in keys[:300]]).json() == 300
    for table in ([{key: 1} for key in keys], {key: {key: 1} for key in keys}, dict.fromkeys(keys, 1) | {"a": keys}):
        reply = http.post("/invocations", json=table)
        assert (reply.status_code, "--max-queue-mb" in reply.text) == (413, True)


def test_a_scripts_arrays_are_no_larger_than_their_bytes_warrant(monkeypatch):
    monkeypatch.setattr(decoder, "settings", Settings(max_queue_mb=1))
    texts = ["a" * 1000] + ["b"] * 1000
    for body, content_type in ((json.dumps(texts), JSON), ("\n".join(texts), CSV)):
        with pytest.raises(RequestTooLarge, match="--max-queue-mb"):
            decoder.decode(body, content_type)
    assert decoder.decode(json.dumps(texts[:100]), JSON).tolist() == texts[:100]

    def npz(data, shape=(2, 2)):
        np.savez(stream := io.BytesIO(), format="coo", shape=shape, row=[0], col=[1])
        with zipfile.ZipFile(stream, "a") as archive:
            archive.writestr("data.npy", data)
        return decoder.decode(stream.getvalue(), "application/x-npz")

    one = npy((1,), "|u1", b"\7")
    assert npz(one).toarray().tolist() == [[0, 7], [0, 0]]
    with pytest.raises(InputError, match="but 4 follow"):
        npz(npy((2**40,)))
    with pytest.raises(RequestTooLarge):
        npz(one, (2**40, 2))


def test_a_callers_words_cannot_steer_a_terminal_or_forge_a_line(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr("sys.stderr", terminal)
    for logger in (logging.getLogger(), log):
        monkeypatch.setattr(logger, "handlers", [])
    configure_logging(whole_process=False)
    log.info("no model %s", "é\x1b[2J\x9b\r\u202e\n12:00:00 Ready", extra={"traceback": "Error: \a"})
    shown = terminal.getvalue().partition("\033[0m ")[2]
    assert shown == "no model é\\x1b[2J\\x9b\\r\\u202e\n  12:00:00 Ready\n  Error: \\x07\n"


def test_a_callers_words_cannot_add_a_header(client):
    code = "class H:\n    def predict(self, name: str, context): context.response.headers['x-name'] = name"
    http = client({"handler.py": code})
    assert http.post("/invocations", json="a b").headers["x-name"] == "a b"
    reply = http.post("/invocations", json="a\r\nset-cookie: b")
    assert (reply.status_code, reply.headers.keys() & {"x-name", "set-cookie"}) == (500, set())


def test_a_name_too_long_for_a_file_is_not_found(client, tmp_path):
    http = client({"model.onnx": DOUBLE}, management_address="8080", model_store=str(tmp_path))
    for reply in (http.post("/models", json={"url": "a" * 5000}), http.get("/models/" + "a" * 5000)):
        assert (reply.status_code, len(reply.text) < 500) == (404, True)


def test_an_unknown_route_gets_one_suggestion(client):
    http = client({"model.onnx": identity("float[n]")})
    assert http.post("/invocation").json()["message"] == "no route for 'POST /invocation'; did you mean /invocations?"
    assert http.get("/zzz").json()["message"] == "no route for 'GET /zzz'; /openapi.json describes the API"
