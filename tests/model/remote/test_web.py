"""http:// and https://."""

import base64
import socket
import threading

import pytest

from emberlet.core.errors import Forbidden
from emberlet.model.allowlist import Allowlist
from emberlet.model.remote import fetch
from emberlet.settings import Settings
from support.downloads import BIG, cached_names, failure, read, sha256
from support.remote import file, redirect, reply, tunnel

LONG_AGO = "Wed, 01 Jan 2020 00:00:00 GMT"


@pytest.mark.parametrize(
    ("path", "name"),
    [("/a/my%20model.tar.gz", "my model.tar.gz"), ("/..%2F..%2Fm.onnx", "m.onnx"), ("/%2E%2E", "model")],
)
def test_a_download_is_named_as_the_last_segment(secure, cache, path, name):
    with fetch(secure.put(path, file(BIG)) + "?signature=x/y", Settings()) as local:
        assert (local.name, local.read_bytes()) == (name, BIG)
        assert cached_names(cache) == [name]


def test_an_untrusted_certificate_is_refused_at_once(secure, monkeypatch, caplog):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "SSL_CERT_FILE" in str(failure(secure.put("/m", file(b"x"))))
    assert not secure.requests
    assert "again" not in caplog.text


def test_an_etag_saves_the_download_until_the_file_changes(web, cache):
    url = web.put("/m", file(b"one"), file(b"one"), file(b"two"))
    assert [read(url) for _ in range(3)] == [b"one", b"one", b"two"]
    assert web.statuses() == [200, 304, 200]
    assert cached_names(cache) == ["m"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (LONG_AGO, LONG_AGO, b"one"),
        (LONG_AGO, "Tue, 01 Jan 2019 00:00:00 GMT", b"two"),
        ("Fri, 01 Jan 2100 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT", b"two"),
        (None, None, b"two"),
    ],
)
def test_without_an_etag_only_the_same_past_date_allows_reuse(web, first, second, expected):
    url = web.put("/m", reply(200, b"one", {"Last-Modified": first}), reply(200, b"two", {"Last-Modified": second}))
    assert [read(url), read(url)] == [b"one", expected]


def test_a_redirect_that_moves_on_is_not_served_stale(web):
    targets = [redirect(web.put(f"/{body}", reply(200, body.encode(), {"ETag": '"same"'}))) for body in ("v1", "v2")]
    url = web.put("/latest", *targets)
    assert [read(url), read(url)] == [b"v1", b"v2"]


def test_with_a_checksum_a_cached_copy_needs_no_network(web):
    url = web.put("/m", file(BIG))
    assert read(f"{url}?signed=1#sha256={sha256(BIG)}") == read(f"{url}?signed=2#sha256={sha256(BIG).upper()}") == BIG
    assert len(web.requests) == 1


def test_a_checksum_mismatch_gives_both_and_keeps_nothing(web, cache):
    message = str(failure(web.put("/m", file(b"found")) + f"#sha256={sha256(b'wanted')}"))
    assert sha256(b"found") in message
    assert sha256(b"wanted") in message
    assert not list(cache.iterdir())


def test_passing_faults_are_retried(web):
    url = web.put("/m", reply(503), file(BIG, cut=600_000), file(BIG))
    assert read(url, download_retries=2, max_download_mb=1) == BIG


@pytest.mark.parametrize(
    ("answer", "tries", "code", "cause"),
    [
        (reply(404), 1, 404, "404 Not Found"),
        (reply(206, b"part"), 1, 206, "206"),
        (reply(304), 1, 304, "304"),
        (reply(429), 2, 429, "429"),
        (file(BIG, cut=10), 2, None, "broke before the end"),
        (reply(200, b"5\r\nhello\r\n", {"Transfer-Encoding": "chunked", "Content-Length": None}), 2, None, "broke"),
        (redirect("/m"), 11, None, "more than 10 times"),
        (redirect("file:///m"), 1, None, "not http or https"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(web, cache, caplog, answer, tries, code, cause):
    url = web.put("/m", answer)
    error = failure(url.replace("//", "//me:secret@") + "?token=secret", download_retries=1)
    assert (error.code, len(web.requests)) == (code, tries)
    assert f" {url}: " in str(error)
    assert cause in str(error)
    assert "secret" not in str(error) + caplog.text
    assert not list(cache.iterdir())


def test_a_stall_and_a_closed_port_are_told_apart(web):
    url = web.put("/m", file(BIG, cut=10, pause=(resume := threading.Event())))
    assert "--download-timeout-seconds" in str(failure(url, download_timeout_seconds=0.2, download_retries=0))
    resume.set()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "refused" in str(failure(f"http://127.0.0.1:{closed.getsockname()[1]}/m", download_retries=0))


@pytest.mark.parametrize("answer", [file(BIG, cut=0), reply(200, BIG, {"Content-Length": None})])
def test_the_size_limit_holds_whether_or_not_the_size_is_declared(web, cache, answer):
    assert "larger than 0.5 MiB (--max-download-mb)" in str(failure(web.put("/m", answer), max_download_mb=0.5))
    assert not list(cache.iterdir())


def test_credentials_stop_at_a_redirect(web):
    web.put("/there", file(b"x"))
    assert read(web.put("/m", redirect("there")).replace("//", "//me:p%40ss@") + "?token=1") == b"x"
    assert [(seen.path, seen.headers["Authorization"]) for seen in web.requests] == [
        ("/m?token=1", "Basic " + base64.b64encode(b"me:p@ss").decode()),
        ("/there", None),
    ]


def test_a_redirect_goes_up_to_https_but_never_down(web, secure):
    assert "which is not https" in str(failure(secure.put("/down", redirect(web.put("/m", file(b"x"))))))
    assert not web.requests
    assert read(web.put("/up", redirect(secure.put("/m", file(b"x"))))) == b"x"


def test_the_allow_list_is_asked_before_each_request(web, cache):
    check = Allowlist([f"{web.url}/models"]).check
    outside = web.put("/private/m", file(b"x")) + f"#sha256={sha256(b'x')}"
    web.put("/models/b", redirect("../private/m"))
    for url in (outside, web.put("/models/a", redirect("b"))):
        with pytest.raises(Forbidden, match="/private/m"):
            read(url, check)
    assert [seen.path for seen in web.requests] == ["/models/a", "/models/b"]
    assert not list(cache.iterdir())
    read(outside)
    with pytest.raises(Forbidden):
        read(outside, check)


def test_proxy_variables_are_honoured(web, secure, monkeypatch):
    web.otherwise = tunnel
    monkeypatch.setenv("HTTPS_PROXY", web.url.replace("//", "//me:pass@"))
    assert read(secure.put("/m", file(b"x"))) == b"x"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert read(secure.url + "/m") == b"x"
    assert [seen.headers["Proxy-Authorization"] for seen in web.requests] == ["Basic bWU6cGFzcw=="]
    assert [seen.headers["Proxy-Authorization"] for seen in secure.requests] == [None, None]


def test_the_callers_own_errors_pass_through(web):
    with pytest.raises(FileNotFoundError), fetch(web.put("/m", file(b"x")), Settings()) as path:
        path.with_name("absent").read_bytes()
