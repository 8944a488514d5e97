"""hdfs:// against Apache Hadoop's own NameNode and DataNode, open and behind MIT Kerberos."""

import hashlib
import json
import os
import random
import signal
import socket

import pytest
from hdfs_native import Client, WriteOptions

from emberlet.model.remote import DownloadError, fetch, list_versions
from emberlet.settings import MEBIBYTE, Settings
from support.angel_serving import Submitted, config_text
from support.hadoop import OWNER, REALM, Cluster, Kdc, write_site
from support.models import scaled, write_graph
from support.servers import wait_for
from support.tools import ROOT, emberlet

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="Hadoop is slow to install and start"),
]

BLOCKS = random.Random(0).randbytes(3 * MEBIBYTE + 5)
ANGEL = ROOT.parent / "shared/data/angel"


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HADOOP_USER_NAME", OWNER)
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    yield (started := Cluster(tmp_path_factory.mktemp("hadoop")))
    started.kill()


@pytest.fixture
def hdfs(cluster):
    return Client(cluster.url)


@pytest.fixture
def graph(tmp_path):
    def make(factor):
        write_graph(tmp_path / "graph.onnx", scaled(factor))
        return (tmp_path / "graph.onnx").read_bytes()

    return make


def put(client, files):
    for path, data in files.items():
        with client.create(path, WriteOptions(overwrite=True, block_size=MEBIBYTE)) as file:
            file.write(data)


def read(url, **settings):
    with fetch(url, Settings(download_retries=0, **settings)) as path:
        if path.is_file():
            return path.read_bytes()
        return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def refusal(url, **settings):
    with pytest.raises(DownloadError) as caught:
        read(url, **settings)
    return str(caught.value)


def factor(server):
    return server.http.post("/v1/models/m:predict", json={"instances": [[1, 1, 1]]}).json()["predictions"][0][0]


def test_files_and_folders(cluster, hdfs):
    files = {"weights": BLOCKS, "sub/été 100%20*.txt": b"text", "_SUCCESS": b""}
    put(hdfs, {f"/files/{name}": data for name, data in files.items()})
    assert read(f"{cluster.url}/files") == read(f"{cluster.url}//files/") == files
    assert read(f"{cluster.url}/files/sub/été 100%20*.txt") == b"text"
    assert read(f"{cluster.url}/files/weights#sha256={hashlib.sha256(BLOCKS).hexdigest()}") == BLOCKS
    put(hdfs, {"/files/sub/été 100%20*.txt": b"next"})
    assert read(f"{cluster.url}/files")["sub/été 100%20*.txt"] == b"next"


def test_refusals(cluster, hdfs):
    put(hdfs, {"/limits/a": BLOCKS, "/limits/b": b"", "/twice/7/a": b"", "/twice/07/a": b""})
    hdfs.mkdirs("/empty")
    url = f"{cluster.url}/limits"
    assert "no such file or folder" in refusal(f"{cluster.url}/nothing")
    assert "has no files" in refusal(f"{cluster.url}/empty")
    assert "--max-download-mb" in refusal(url, max_download_mb=1)
    assert "--max-archive-files" in refusal(url, max_archive_files=1)
    assert "single file" in refusal(f"{url}#sha256={'0' * 64}")
    assert "SHA-256" in refusal(f"{url}/b#sha256={'0' * 64}")
    with pytest.raises(DownloadError, match="both version 7"):
        list_versions(f"{cluster.url}/twice", Settings())


def test_a_file_that_is_still_being_written_is_refused(cluster, hdfs):
    with hdfs.create("/open/file") as file:
        file.write(b"first")
        file.hsync()
        file.write(b"second")
        file.hsync()
        assert "changed during the download" in refusal(f"{cluster.url}/open")
    assert read(f"{cluster.url}/open") == {"file": b"firstsecond"}


def test_a_datanode_that_stalls(cluster, hdfs):
    put(hdfs, {"/stall": BLOCKS})
    cluster.datanode.send_signal(signal.SIGSTOP)
    try:
        assert "--download-timeout-seconds" in refusal(f"{cluster.url}/stall", download_timeout_seconds=1)
    finally:
        cluster.datanode.send_signal(signal.SIGCONT)
    assert read(f"{cluster.url}/stall") == BLOCKS


def test_the_user(cluster, hdfs):
    put(hdfs, {"/private/file": b"secret"})
    hdfs.set_owner("/private", "alice")
    hdfs.set_permission("/private", 0o700)
    words = refusal(f"{cluster.url}/private", compat={"hadoop_job_ugi": "bob"})
    assert "Permission denied: user=bob" in words
    assert "java" not in words
    assert read(f"{cluster.url}/private/file", compat={"hadoop_job_ugi": "alice,staff"}) == b"secret"


def test_a_name_service_whose_first_namenodes_are_down(cluster, hdfs, tmp_path):
    put(hdfs, {"/service": b"found"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = dict.fromkeys("ab", closed.getsockname()[1]) | {"c": cluster.port}
        site = {f"dfs.namenode.rpc-address.prod.{node}": f"127.0.0.1:{port}" for node, port in ports.items()}
        write_site(tmp_path / "etc/hadoop", "hdfs", site | {"dfs.ha.namenodes.prod": "a,b,c"})
        write_site(tmp_path / "etc/hadoop", "core", {"fs.defaultFS": "hdfs://prod"})
        for url in ("hdfs://prod/service", "hdfs:///service"):
            assert read(url, compat={"hadoop_home": str(tmp_path)}) == b"found"


def test_predict_takes_hadoops_own_variables(cluster, hdfs, graph):
    put(hdfs, {"/one/model.onnx": graph(2)})
    env = {"HADOOP_CONF_DIR": str(cluster.conf)}
    assert json.loads(emberlet("predict", "hdfs:///one", "-", input="[[1, 2, 3]]", env=env).stdout) == [[2, 4, 6]]


def test_a_new_version_is_served(cluster, hdfs, graph, start):
    config = config_text(m=(f"{cluster.url}/versions", "onnx"))
    put(hdfs, {"/versions/1/model.onnx": graph(1), "/versions/_temporary/x": b"", "/models.config": config.encode()})
    server = start(Submitted, "--model_config_file", f"{cluster.url}/models.config").wait_ready()
    assert factor(server) == 1
    put(hdfs, {"/versions/002/model.onnx": graph(2)})
    wait_for(lambda: factor(server) == 2)
    server.stop()


@pytest.mark.skipif(not ANGEL.is_dir(), reason="Angel's sample models are not here")
def test_angels_sample_gives_its_published_answer(cluster, hdfs, start):
    put(hdfs, {f"/{file.relative_to(ANGEL)}": file.read_bytes() for file in ANGEL.glob("lr/**/*") if file.is_file()})
    server = start(Submitted, "--model_base_path", "hdfs:///lr", "--hadoop_home", cluster.conf).wait_ready()
    reply = server.http.post("/v1/models/default:predict", json=json.loads((ANGEL / "lr-request.json").read_text()))
    assert float(reply.json()["predictions"][0]["pred"]) == pytest.approx(-3.671025514602661, abs=1e-6)


def test_kerberos(graph, start, tmp_path, monkeypatch):
    kdc = start(Kdc)
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.config))
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "tickets"))
    cluster = start(Cluster, kdc=kdc)
    owner = Client(
        None, None, str(cluster.conf), kerberos_principal=cluster.principal, kerberos_keytab=str(cluster.keytab)
    )
    put(owner, {"/m/1/model.onnx": graph(3)})
    owner.set_owner("/m", "alice")
    owner.set_permission("/m", 0o700)
    keytabs = {name: kdc.keytab(name) for name in ("alice", "bob")}

    def submit(*flags):
        model = "--model_name", "m", "--model_base_path", f"{cluster.url}/m", "--model_platform", "onnx"
        return start(Submitted, *model, "--hadoop_home", cluster.conf, "--max_num_load_retries", 0, *flags)

    assert factor(submit("--principal", f"alice@{REALM}", "--keytab", keytabs["alice"]).wait_ready()) == 3
    for flags, words in {
        ("--principal", f"bob@{REALM}", "--keytab", keytabs["bob"]): "Permission denied: user=bob",
        ("--principal", f"alice@{REALM}", "--keytab", keytabs["bob"]): "Kerberos failed",
        ("--hadoop_job_ugi", "alice"): "Kerberos failed",
    }.items():
        server = submit(*flags)
        assert server.process.wait(60) == 1
        assert words in server.stderr
