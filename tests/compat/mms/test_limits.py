"""The limits, on Multi Model Server's routes of both versions."""

import gzip
import io

import pytest
from PIL import Image

from support.mms_handlers import OLD_SERVICE, PROBE, manifest, old_archive
from support.models import write_folder
from support.servers import Server

READER = (
    OLD_SERVICE.partition("class Zebra")[0]
    + """
from mms.utils.mxnet import image

class Reader(SingleNodeService):
    def _preprocess(self, data):
        return image.read(data[0])
"""
)
ROUTES = ("/predictions/probe", "/invocations?model_name=probe", "/models/probe/invoke", "/probe/predict")
ROUTES += ("/predictions/adder", "/adder/predict")
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    models = {
        "probe": {"svc.py": PROBE} | manifest("svc"),
        "adder": old_archive("left"),
        "reader": old_archive("photo", code=READER, input_type="image/jpeg"),
    }
    named = [f"{name}={write_folder(folder / name, files)}" for name, files in models.items()]
    server = Server([*named, "--dialect", "mms-0.4", "--max-request-mb", 1, "--max-image-megapixels", 1], folder)
    try:
        yield server.wait_ready().http
    finally:
        server.kill()


@pytest.mark.parametrize("path", ROUTES)
def test_a_body_past_a_limit_is_refused(http, path):
    for sent, flag in [
        ({"content": bytes(2**20 + 1)}, "--max-request-mb"),
        ({"content": iter([bytes(2**19)] * 3)}, "--max-request-mb"),
        ({"content": gzip.compress(bytes(2**21)), "headers": {"content-encoding": "gzip"}}, "--max-request-mb"),
        ({"content": gzip.compress(bytes(2**21)), "headers": JSON}, "--max-request-mb"),
        ({"files": [("left", b"")] * 1001}, "--max-form-parts"),
        ({"data": {"left": [""] * 1001}}, "--max-form-parts"),
    ]:
        reply = http.post(path, **sent)
        assert (reply.status_code, flag in reply.json()["message"]) == (413, True), reply.text
    reply = http.post(path, files={"left": ("a.json", b"[" * 65 + b"]" * 65, "application/json")})
    assert (reply.status_code, "--max-nesting-levels" in reply.json()["message"]) == (400, True)


@pytest.mark.parametrize("path", ["/predictions/adder", "/adder/predict"])
def test_a_literal_keeps_the_limits(http, path):
    for text, status, words in [
        ("[" * 65 + "]" * 65, 400, "--max-nesting-levels"),
        ("[" + "(" * 64 + "1" + ",)" * 64 + "]", 400, "--max-nesting-levels"),
        ("[" + "1," * 150_000 + "]", 413, "must be JSON"),
        ("[" + "1," * 150_000 + "1]", 200, "150001"),
    ]:
        reply = http.post(path, files={"left": (None, text)})
        assert (reply.status_code, words in reply.text) == (status, True), reply.text


@pytest.mark.parametrize("path", ["/predictions/reader", "/reader/predict"])
def test_an_image_is_measured_before_mxnet_decodes_it(http, path):
    Image.new("1", (1001, 1000)).save(file := io.BytesIO(), "PNG")
    reply = http.post(path, files={"photo": file.getvalue()})
    assert (reply.status_code, "--max-image-megapixels" in reply.json()["message"]) == (413, True)
