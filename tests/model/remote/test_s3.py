"""s3://, against moto."""

import pytest

from emberlet.model.remote import DownloadError, list_versions
from emberlet.settings import Settings
from support.downloads import BIG, failure, read, sha256
from support.remote import relay, reply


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
