"""Which calls may run on the event loop."""

import gzip

import pytest

from emberlet.serving.workers import shared
from support.models import DOUBLE

UPLOAD = b'--b\r\nContent-Disposition: form-data; name="x"; filename="x.csv"\r\n\r\n1,2,3\r\n--b--\r\n'


@pytest.mark.parametrize(
    ("content_type", "body", "is_inline"),
    [
        ("application/json", b"[1, 2, 3]", True),
        ("application/x-www-form-urlencoded", b"[1, 2, 3]", True),
        ("application/json", gzip.compress(b"[1, 2, 3]"), False),
        ("multipart/form-data; boundary=b", UPLOAD, False),
    ],
)
def test_a_body_that_may_expand_never_does(client, monkeypatch, content_type, body, is_inline):
    monkeypatch.setattr(shared, "_INLINE_SECONDS", 1000)  # so that every call counts as quick
    post, headers = client({"model.onnx": DOUBLE}).post, {"content-type": content_type, "x-server-timing": "1"}
    replies = [post("/invocations", content=body, headers=headers).raise_for_status() for _ in range(20)]
    assert ("queue;dur=0.000" in replies[-1].headers["server-timing"]) == is_inline
