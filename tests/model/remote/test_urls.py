"""Remote URLs of every scheme: their form, and the commands that take them."""

import json
import subprocess
import sys

import pytest

from emberlet.model.remote import is_remote, public
from support.downloads import failure, sha256
from support.models import scaled, write_graph
from support.remote import file
from support.servers import wait_for
from support.tools import emberlet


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


@pytest.fixture
def graph(tmp_path):
    return lambda factor: write_graph(tmp_path / "graph.onnx", scaled(factor)).read_bytes()


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_server_follows_the_versions_under_an_s3_prefix(bucket, graph, serve):
    def answer():
        return server.http.post("/predictions/scale", json=[[1, 1, 1]]).raise_for_status().json()

    bucket.put({"scale/1/model.onnx": graph(1), "scale/002/model.onnx": graph(2)})
    server = serve(f"{bucket.url}/scale", "--poll-seconds", 0.1)
    assert answer() == [[2, 2, 2]]
    bucket.put({"scale/3/model.onnx": graph(3)})
    wait_for(lambda: answer() == [[3, 3, 3]])
