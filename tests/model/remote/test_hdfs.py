"""hdfs://, as far as it goes with no cluster. tests/conformance/test_hdfs_cluster.py has a real one."""

import socket
import sys
import threading
from types import SimpleNamespace

import pytest

from emberlet.core.errors import Forbidden, ModelError
from emberlet.model.allowlist import Allowlist
from emberlet.model.remote import DownloadError, fetch, list_versions
from emberlet.settings import Settings
from support.servers import wait_for


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)


@pytest.fixture
def port():
    """Refuses connections until it is told to listen, and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield SimpleNamespace(url=f"hdfs://127.0.0.1:{held.getsockname()[1]}", listen=held.listen, close=held.close)


def refusal(url, **settings):
    with pytest.raises(DownloadError) as caught, fetch(url, Settings(**{"download_retries": 0} | settings)):
        pass
    return str(caught.value)


def test_a_namenode_that_is_down_is_tried_again(port, caplog):
    assert "Connection refused" in refusal(f"{port.url}/m", download_retries=1)
    assert caplog.text.count("again") == 1


def test_a_silent_namenode_is_given_up(port):
    port.listen()
    assert "--download-timeout-seconds" in refusal(f"{port.url}/m", download_timeout_seconds=0.1)


@pytest.mark.slow
def test_polling_a_silent_namenode_piles_nothing_up(port):
    def poll():
        return refusal(f"{port.url}/m", download_timeout_seconds=0.05)

    port.listen()
    before = set(threading.enumerate())
    assert "has left 4 calls unanswered" in [poll() for _ in range(20)][-1]
    assert len([thread for thread in set(threading.enumerate()) - before if thread.name == "emberlet-hdfs"]) == 4
    port.close()
    wait_for(lambda: "unanswered" not in poll())


def test_mistakes_are_named(port, tmp_path):
    def with_options(**compat):
        return refusal(f"{port.url}/m", compat=compat)

    assert "no user or query" in refusal(port.url.replace("//", "//me:secret@") + "/m")
    assert "cannot hold '.' or '..'" in refusal(f"{port.url}/a/../m")
    assert "fs.defaultFS" in refusal("hdfs:///m")
    assert "--keytab needs --principal" in with_options(hadoop_keytab="k")
    assert "(--keytab)" in with_options(hadoop_principal="p", hadoop_keytab=str(tmp_path / "absent"))
    assert "neither core-site.xml nor hdfs-site.xml" in with_options(hadoop_home=str(tmp_path))
    (tmp_path / "core-site.xml").write_text("<configuration>")
    assert "not valid XML" in with_options(hadoop_home=str(tmp_path))


def test_a_missing_extra_says_how_to_install_it(port, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdfs_native", None)
    with pytest.raises(ModelError, match="pip install 'hdfs-native"):
        list_versions(f"{port.url}/m", Settings())


def test_an_allowed_prefix_matches_whole_segments():
    allowed = Allowlist(["hdfs://namenode/models"])
    allowed.check("hdfs://NameNode//models/m")
    for rest in ("namenode/models-old", "namenode/models/../m", "namenode:9000/models/m", "/models/m"):
        with pytest.raises(Forbidden):
            allowed.check(f"hdfs://{rest}")


def test_versions_are_listed_and_fetched_once(port, monkeypatch):
    files, reads = {"/m/1/a": b"one", "/m/002/a": b"two", "/m/002/sub/b": b"", "/m/notes": b"x"}, []

    def list_status(path, recursive):
        for name in (name for name in files if name.startswith(f"{path}/")):
            yield SimpleNamespace(path=name, length=len(files[name]), modification_time=0, isdir=False)

    client = SimpleNamespace(list_status=list_status, read=lambda path: reads.append(path) or [files[path]])
    monkeypatch.setattr("hdfs_native.Client", lambda *_, **__: client)
    versions = list_versions(f"{port.url}/m", Settings())
    assert {number: url for number, (url, _) in versions.items()} == {1: f"{port.url}/m/1/", 2: f"{port.url}/m/002/"}
    for _ in range(2):
        with fetch(versions[2][0], Settings()) as path:
            assert [(path / name).read_bytes() for name in ("a", "sub/b")] == [b"two", b""]
    assert reads == ["/m/002/a", "/m/002/sub/b"]
