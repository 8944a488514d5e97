import base64
import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme

from emberlet.core.errors import Forbidden
from emberlet.model.allowlist import Allowlist
from emberlet.model.remote import DownloadError, fetch, is_remote, list_versions, public
from emberlet.settings import MEBIBYTE, Settings
from support.models import scaled, write_graph
from support.remote import Bucket, Holder, Moto, Web, file, redirect, relay, reply, tunnel
from support.servers import wait_for
from support.tools import emberlet

BIG = bytes(range(256)) * 4096  # one mebibyte
LONG_AGO = "Wed, 01 Jan 2020 00:00:00 GMT"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "emberlet" / "downloads"


@pytest.fixture
def web():
    yield (server := Web())
    server.close()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    yield (server := Web(authority))
    server.close()


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    yield (server := Moto(tmp_path_factory.mktemp("moto")))
    server.kill()


@pytest.fixture
def bucket(moto, web, monkeypatch):
    """Reached through `web`, so that a test can see its requests and put faults in their way."""
    web.otherwise = relay(moto.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    return Bucket(moto, uuid.uuid4().hex)


def read(url, check=None, **settings):
    with fetch(url, Settings(**settings), check) as path:
        if path.is_file():
            return path.read_bytes()
        return {str(found.relative_to(path)): found.read_bytes() for found in path.rglob("*") if found.is_file()}


def failure(url, **settings):
    with pytest.raises(DownloadError) as caught:
        read(url, **settings)
    return caught.value


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def cached_names(cache):
    return sorted(path.name for path in cache.glob("*/files/*"))


def test_importing_loads_no_network_library_and_needs_no_fcntl():
    script = """
import sys
import emberlet.model.allowlist, emberlet.model.remote
assert not {"boto3", "botocore", "urllib3", "hashlib", "ssl"} & set(sys.modules)
import emberlet.model.remote.web
sys.platform, sys.modules["fcntl"] = "win32", None
import emberlet.model.remote.cache
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_urls_of_other_machines_are_remote():
    assert all(map(is_remote, ["s3://b/k", "HTTPS://models.test/m", "hf://a/b"]))
    assert not any(map(is_remote, ["file:///m", "models/m", "C:\\models", "./a://b"]))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@models.test:8/a@b/m.mar?token=secret#sha256=0", "https://models.test:8/a@b/m.mar"),
        ("https://me:sec/ret@models.test/m", "https://models.test/m"),
        ("https://me:s@cret@[::1]:8?secret", "https://[::1]:8"),
        ("models/what?#1", "models/what?#1"),
    ],
)
def test_public_urls_hold_no_secrets(url, shown):
    assert public(url) == shown


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://127.0.0.1/m", "unknown scheme 'ftp'; expected 'hdfs', 'hf', 'http', 'https', 's3'"),
        ("https:///m", "names no host"),
        ("https://me:secret@127.0.0.1:port/m", "host or port is not valid"),
        ("https://127.0.0.1/m#sha256=abc", "64 hexadecimal digits"),
        ("s3:///m", "s3://BUCKET/KEY"),
        ("s3://me:secret@bucket/m", "no credentials"),
    ],
)
def test_a_bad_url_is_explained(url, cause):
    message = str(failure(url))
    assert cause in message
    assert "secret" not in message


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
    assert (error.url, error.code, len(web.requests)) == (url, code, tries)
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


def test_processes_that_fetch_at_once_share_one_download(web, start):
    url = web.put("/m", file(BIG, cut=600_000, pause=(resume := threading.Event())))
    holders = [start(Holder, url) for _ in range(4)]
    wait_for(lambda: web.requests and all(holder.stderr for holder in holders))
    resume.set()
    [(_, digest)] = {holder.result() for holder in holders}
    assert digest == sha256(BIG)
    assert web.statuses() == [200, 304, 304, 304]


@pytest.mark.parametrize("next_name", ["m", "other"])
def test_the_next_fetch_clears_up_after_a_kill(web, start, cache, next_name):
    holder = start(Holder, web.put("/m", file(BIG, cut=600_000, pause=(resume := threading.Event()))))
    wait_for(lambda: any(path.stat().st_size for path in cache.glob("*/files/m")))
    holder.kill()
    resume.set()
    assert read(web.put(f"/{next_name}", file(BIG))) == BIG
    assert len(list(cache.iterdir())) == 1


def test_a_held_copy_outlasts_a_change_and_pruning(web, start, cache):
    url = web.put("/m", file(b"one"), file(b"two"))
    holder = start(Holder, url)
    held = Path(holder.result()[0])
    assert read(url, max_cache_mb=1 / MEBIBYTE) == b"two"
    assert held.read_bytes() == b"one"
    holder.kill()
    read(url, max_cache_mb=1 / MEBIBYTE)
    assert not list(cache.iterdir())


def test_pruning_never_takes_a_copy_from_under_a_reader(web, cache):
    names = [f"m{turn % 3}" for turn in range(120)]
    urls = {name: web.put(f"/{name}", file(name.encode())) for name in names}
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda name: read(urls[name], max_cache_mb=1 / MEBIBYTE).decode(), names)) == names


def test_the_least_recently_used_copy_goes_first(web, cache):
    for name, body in [("a", BIG), ("b", BIG), ("a", BIG), ("c", BIG), ("too-big", BIG * 3)]:
        read(web.put(f"/{name}", file(body)), max_cache_mb=2)
    assert cached_names(cache) == ["a", "c"]


@pytest.mark.parametrize("victim", ["*/files/m", "*/record.json"])
def test_a_damaged_copy_is_replaced(web, cache, victim):
    read(url := web.put("/m", file(BIG)) + f"#sha256={sha256(BIG)}")
    next(cache.glob(victim)).write_bytes(b"{")
    assert read(url) == BIG
    assert cached_names(cache) == ["m"]


def test_an_s3_object_is_downloaded_again_only_when_it_changes(bucket, web):
    def downloads():
        return sum("If-Match" in seen.headers for seen in web.requests)

    url = f"{bucket.url}/a b+%41/m.onnx"
    bucket.put({"a b+%41/m.onnx": b"one", "a b+%41/m.onnx.old": b"old"})
    assert (read(url), read(url), downloads()) == (b"one", b"one", 1)
    bucket.put({"a b+%41/m.onnx": b"two"})
    assert (read(url), downloads()) == (b"two", 2)
    assert sha256(b"two") in str(failure(f"{url}#sha256={sha256(b'one')}"))


def test_an_s3_prefix_is_a_folder_over_several_pages(bucket, web):
    files = {f"part/{number}": bytes([number]) for number in range(6)} | {"empty": b""}
    bucket.put({f"m/{name}": body for name, body in files.items()} | {"m/": b"", "m/part": b"", "m2/other": b"x"})
    assert read(f"{bucket.url}/m") == files
    assert any("continuation-token" in seen.path for seen in web.requests)
    bucket.put({"m/zebra": b"new"})
    assert read(f"{bucket.url}/m") == files | {"zebra": b"new"}


def test_s3_versions_have_fingerprints_that_follow_their_files(bucket):
    bucket.put({f"m/{folder}/{name}": b"x" for folder in ("1", "007", "10") for name in ("model.onnx", "a/b")})
    bucket.put({"m/README.md": b"", "m/11/": b"", "m/12.tmp/model.onnx": b"", "m2/3/model.onnx": b""})
    before = list_versions(f"{bucket.url}/m", Settings())
    assert sorted(before) == [1, 7, 10]
    assert read(before[7][0]) == {"model.onnx": b"x", "a/b": b"x"}
    bucket.put({"m/10/a/b": b"y"})
    after = list_versions(f"{bucket.url}/m/", Settings())
    assert [number for number in before if before[number] != after[number]] == [10]
    bucket.put({"m/7/model.onnx": b""})
    with pytest.raises(DownloadError, match="both version 7"):
        list_versions(f"{bucket.url}/m", Settings())


def test_other_things_have_no_versions(bucket, web):
    bucket.put({"m/handler.py": b"", "m/1/weights": b"", "m.onnx": b"x"})
    for url in (f"{bucket.url}/m", f"{bucket.url}/m.onnx", f"{bucket.url}/absent", f"{web.url}/m"):
        assert list_versions(url, Settings()) == {}
    with pytest.raises(DownloadError, match="bucket does not exist"):
        list_versions(f"{bucket.url}-absent/m", Settings())


def test_one_s3_object_needs_no_right_to_list(bucket, web):
    bucket.put({"m.onnx": b"x", "m/model.onnx": b"x"})
    web.put(f"/{bucket.name}", reply(403, b"<Error><Code>AccessDenied</Code></Error>"))
    assert list_versions(f"{bucket.url}/m.onnx", Settings()) == {}
    assert read(f"{bucket.url}/m.onnx") == b"x"
    assert "403 to ListObjectsV2" in str(failure(f"{bucket.url}/m"))


@pytest.mark.parametrize(
    ("objects", "suffix", "settings", "cause"),
    [
        ({"other": b"x"}, "", {}, "no such object or prefix"),
        ({"m/a": b"x", "m/../../out": b"x"}, "", {}, "leaves the model's folder"),
        ({"m/..\\out": b"x"}, "", {}, "leaves the model's folder"),
        ({"m/a//b": b"x"}, "", {}, "not a plain path"),
        ({"m/a": b"x", "m/a/b": b"x"}, "", {}, "both an object and a folder"),
        ({"m/a": BIG, "m/b": BIG}, "", {"max_download_mb": 1.5}, "--max-download-mb"),
        ({"m/a": b"", "m/b": b""}, "", {"max_archive_files": 1}, "--max-archive-files"),
        ({"m/a": b"x"}, f"#sha256={sha256(b'x')}", {}, "not a prefix"),
    ],
)
def test_a_bad_s3_prefix_is_refused_before_any_download(bucket, web, cache, objects, suffix, settings, cause):
    bucket.put(objects)
    assert cause in str(failure(f"{bucket.url}/m{suffix}", **settings))
    assert not any("If-Match" in seen.headers for seen in web.requests)
    assert not list(cache.iterdir())


@pytest.mark.parametrize("changed", ["m/a", "m/b", "m/added"])
def test_an_s3_prefix_that_changes_meanwhile_fails(bucket, web, moto, cache, changed):
    bucket.put({"m/a": b"old", "m/b": b"old"})
    web.put(f"/{bucket.name}/m/b", relay(moto.url, before=lambda: bucket.put({changed: b"new"})))
    assert "changed during the download" in str(failure(f"{bucket.url}/m"))
    assert not list(cache.iterdir())


def test_s3_retries_only_the_object_that_failed(bucket, web, moto):
    bucket.put({"m/a": b"x", "m/b": BIG})
    web.put(f"/{bucket.name}/m/b", reply(503), relay(moto.url, cut=600_000), relay(moto.url))
    assert read(f"{bucket.url}/m", download_retries=2) == {"a": b"x", "b": BIG}
    assert [seen.path[-1] for seen in web.requests if "If-Match" in seen.headers] == ["a", "b", "b", "b"]


def test_s3_trusts_ssl_cert_file(bucket, secure, moto, monkeypatch):
    bucket.put({"m": b"x"})
    secure.otherwise = relay(moto.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
    assert read(f"{bucket.url}/m") == b"x"
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "CERTIFICATE_VERIFY_FAILED" in str(failure(f"{bucket.url}/m"))


@pytest.fixture
def graph(tmp_path):
    return lambda factor: write_graph(tmp_path / "graph.onnx", scaled(factor)).read_bytes()


def test_the_commands_take_urls(bucket, secure, graph, tmp_path):
    bucket.put({"double/model.onnx": graph(2)})
    emberlet("pack", f"{bucket.url}/double", "-o", tmp_path / "packed.mar", "--no-verify")
    archive = (tmp_path / "packed.mar").read_bytes()
    url = secure.put("/packed.mar", file(archive)) + f"?token=secret#sha256={sha256(archive)}"
    assert json.loads(emberlet("predict", url, "-", input="[[1, 2, 3]]").stdout) == [[2, 4, 6]]
    shown = emberlet("inspect", url).stdout
    assert "double" in shown
    assert "secret" not in shown
    assert len(secure.requests) == 1


def test_a_command_reports_a_failed_download_in_one_line(web):
    done = emberlet("predict", f"{web.url}/m.onnx?token=secret", "-", input="[]", status=1)
    [line] = done.stderr.splitlines()
    assert line.endswith(f"cannot download {web.url}/m.onnx: the server answered 404 Not Found")


def test_a_server_follows_the_versions_under_an_s3_prefix(bucket, graph, serve):
    def answer():
        return server.http.post("/predictions/scale", json=[[1, 1, 1]]).raise_for_status().json()

    bucket.put({"scale/1/model.onnx": graph(1), "scale/002/model.onnx": graph(2)})
    server = serve(f"{bucket.url}/scale", "--poll-seconds", 0.1)
    assert answer() == [[2, 2, 2]]
    bucket.put({"scale/3/model.onnx": graph(3)})
    wait_for(lambda: answer() == [[3, 3, 3]])
