"""hf://, against a stand-in on loopback for all that can go wrong, and against the hub for the typed command."""

import hashlib
import json
import os
import pty
import subprocess
import zipfile
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

from emberlet import create_app
from emberlet.core.errors import Forbidden, ModelError
from emberlet.model.allowlist import Allowlist
from emberlet.model.remote import DownloadError, errors, fetch
from emberlet.settings import Settings
from support import tasks
from support.checkpoints import checkpoint, with_modules
from support.models import heavy, scaled, write_folder, write_graph
from support.remote import Web, redirect, reply
from support.tools import EMBERLET, emberlet

URL = "hf://acme/double"
FIRST, SECOND = "1" * 40, "2" * 40
GRAPH = "onnx/model.onnx"


class Hub:
    """As the hub does, it pages its listings and redirects large files to another host."""

    def __init__(self):
        self.api, self.storage = Web(), Web()

    def publish(self, files, commit=FIRST, revision="main", name_today="acme/double"):
        for name in (quote(revision, safe=""), commit):
            self.api.put(f"/api/models/acme/double/revision/{name}", _json({"sha": commit, "id": name_today}))
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40}]
        for path, body in files.items():
            entry = {"type": "file", "path": path, "size": len(body)}
            entry["oid"] = hashlib.sha1(b"blob %d\0%b" % (len(body), body)).hexdigest()
            if path.endswith((".json", ".py", ".toml")):
                target = self.api.put(f"/api/resolve-cache/{commit}/{path}", reply(body=body)).removeprefix(
                    self.api.url
                )
            else:
                entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(body).hexdigest()}}
                target = self.storage.put(f"/{commit}/{path}", reply(body=body))
            self.api.put(f"/acme/double/resolve/{commit}/{path}", redirect(target))
            entries.append(entry)
        more = self.api.put(f"/more/{commit}", _json(entries[2:]))
        self.api.put(f"/api/models/acme/double/tree/{commit}", _json(entries[:2], {"Link": f'<{more}>; rel="next"'}))

    def fetched(self):
        return sorted(seen.path.split("/", 5)[5] for seen in self.api.requests if "/resolve/" in seen.path)

    def close(self):
        self.api.close()
        self.storage.close()


def _json(value, headers=None):
    return reply(body=json.dumps(value).encode(), headers=headers)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/emberlet/downloads"


@pytest.fixture
def hub(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name)
    stand_in = Hub()
    monkeypatch.setenv("HF_ENDPOINT", stand_in.api.url)
    yield stand_in
    stand_in.close()


@pytest.fixture
def double(tmp_path):
    return write_graph(tmp_path / "double.onnx", scaled(2)).read_bytes()


def read(url=URL, check=None, to_export=False, **settings):
    with fetch(url, Settings(**{"download_retries": 0} | settings), check, to_export=to_export) as folder:
        files = (file for file in folder.rglob("*") if file.is_file() and file.name != "MANIFEST.json")
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def encoded(files):
    return {name: text.encode() for name, text in files.items() if text is not None}


def with_external_data(folder, location):
    """A graph that sums its row, and its weights."""
    model = onnx.load(heavy(folder / "whole.onnx", 0.01))
    onnx.save(model, folder / "split.onnx", save_as_external_data=True, location=location)
    return (folder / "split.onnx").read_bytes(), (folder / location).read_bytes()


@pytest.mark.slow
def test_the_typed_command_serves_embeddings_from_the_real_hub(serve, cache):
    server = serve("hf://Xenova/all-MiniLM-L6-v2")
    texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
    answer = server.http.post("/predictions/all-MiniLM-L6-v2", json={"inputs": texts})
    cat, kitten, rates = np.array(answer.json()["outputs"])
    assert cat.shape == (384,)
    assert cat @ kitten > 0.5 > 0.2 > cat @ rates
    assert "Downloading onnx/model.onnx (90.4 MB)" in [line["message"] for line in server.logs()]
    assert [file.name for file in cache.rglob("*.onnx")] == ["model.onnx"]


@pytest.mark.slow
def test_only_the_graph_its_weights_and_the_tasks_files_are_fetched(hub, tmp_path):
    graph, weights = with_external_data(tmp_path, "weights.bin")
    needed = {GRAPH: graph, "onnx/weights.bin": weights, "config.json": b"{}", "1_Pooling/config.json": b"{}"}
    code = b"raise SystemExit('ran')"
    others = ("onnx/model_fp16.onnx", "model.safetensors", "README.md", "handler.py", "code/inference.py")
    hub.publish(needed | dict.fromkeys(others, code) | {"emberlet.toml": b'handler = "handler.py"'})
    assert json.loads(emberlet("predict", URL, "-", input="[[1, 2, 3]]").stdout) == [6]
    assert hub.fetched() == sorted(needed)


@pytest.mark.parametrize("location", ["handler.py", "../emberlet.toml", "/etc/weights", "absent.bin"])
def test_a_graph_cannot_name_code_or_config_as_its_weights(hub, tmp_path, location):
    model = onnx.load_from_string(with_external_data(tmp_path, "weights.bin")[0])
    model.graph.initializer[-1].external_data[0].value = location
    hub.publish({GRAPH: model.SerializeToString(), "onnx/handler.py": b"", "emberlet.toml": b""})
    with pytest.raises(DownloadError, match=f"{GRAPH} .* '{location}'"):
        read()
    assert hub.fetched() == [GRAPH]


@pytest.mark.parametrize(
    ("suffix", "graph", "config"),
    [
        ("", GRAPH, "config.json"),
        ("/onnx/int8.onnx", "onnx/int8.onnx", "config.json"),
        ("@main/small/", "small/only.onnx", "small/config.json"),
        ("/bare/only.onnx", "bare/only.onnx", None),
    ],
)
def test_a_path_chooses_a_graph_and_the_files_that_belong_to_it(hub, suffix, graph, config):
    paths = (GRAPH, "onnx/int8.onnx", "config.json", "small/only.onnx", "small/config.json", "bare/only.onnx")
    hub.publish({path: path.encode() for path in paths})
    assert read(URL + suffix) == {GRAPH: graph.encode()} | ({"config.json": config.encode()} if config else {})


@pytest.mark.parametrize(("typed", "revision"), [("v1", "v1"), ("refs/pr/3", "refs/pr/3"), ("a%2Fb", "a/b")])
def test_a_revision_names_a_branch_or_tag(hub, typed, revision):
    hub.publish({GRAPH: b"new"}, SECOND)
    hub.publish({GRAPH: b"old"}, FIRST, revision)
    assert read(f"{URL}@{typed}/{GRAPH}") == {GRAPH: b"old"}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hf://gpt2", "must be hf://OWNER/REPO"),
        (f"{URL}/a/../b", "must be hf://OWNER/REPO"),
        (f"{URL}@%2e%2e", "must be hf://OWNER/REPO"),
        (f"{URL}#sha256={'0' * 64}", "pin a repository with @COMMIT"),
        ("hf://acme/absent", "404 Not Found; check the name, and set HF_TOKEN"),
        (f"{URL}@gone", "no such revision"),
        (URL, "add the path of one to the URL: 'a.onnx', 'b.onnx'"),
        (f"{URL}/a.onxx", "no a.onxx; did you mean a.onnx"),
        (f"{URL}/docs/run.py", "not an .onnx file"),
        (f"{URL}/docs", "no .onnx file, and no model.safetensors"),
        ("hf://acme/portal", "does not answer as a hub does"),
    ],
)
def test_a_url_that_names_no_model_says_why(hub, url, cause):
    hub.publish({"a.onnx": b"", "b.onnx": b"", "docs/run.py": b""})
    hub.api.put("/api/models/acme/double/revision/gone", reply(404, headers={"X-Error-Code": "RevisionNotFound"}))
    hub.api.put("/api/models/acme/portal/revision/main", reply(body=b"<html>Sign in</html>"))
    with pytest.raises(DownloadError, match=cause):
        read(url)
    assert not hub.fetched()


def test_a_checkpoint_comes_with_its_modules_and_no_code(hub):
    needed = encoded(checkpoint("BertModel") | with_modules("Pooling", "Dense"))
    hub.publish(needed | {"modeling_acme.py": b"", "pytorch_model.bin": b"", "2_Dense/handler.py": b""})
    assert read() == needed


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (checkpoint("GPT2LMHeadModel"), "acme/double generates text"),
        (checkpoint("BertModel") | with_modules("SpladePooling"), "has the module 'SpladePooling'"),
        ({"config.json": checkpoint()["config.json"], "pytorch_model.bin": ""}, "add @refs/pr/N"),
    ],
)
def test_what_cannot_be_served_is_refused_before_its_weights_are_fetched(hub, cache, files, cause):
    hub.publish(encoded(files))
    with pytest.raises(ModelError, match=cause):
        create_app(URL)
    assert set(hub.fetched()) <= {"config.json", "modules.json"}
    assert not list(cache.iterdir())


def test_a_management_request_fetches_no_checkpoint(hub, managed):
    hub.publish(encoded(checkpoint()))
    refusal = managed("--allow-source", "hf://acme").http.post("/models", params={"url": URL})
    assert f"must be exported first. Run: emberlet pack {URL}" in refusal.text
    assert hub.fetched() == ["config.json"]


@pytest.mark.parametrize(
    ("others", "output", "form"),
    [
        ({}, "last_hidden_state", GRAPH),
        (with_modules("Pooling", "Normalize"), "last_hidden_state", GRAPH),
        (with_modules("Pooling", "Dense"), "sentence_embedding", GRAPH),
        (with_modules("Pooling", "Dense"), "last_hidden_state", "model.safetensors"),
        ({"tokenizer.json": None, "vocab.txt": ""}, "last_hidden_state", "model.safetensors"),
    ],
)
def test_a_repositorys_graph_is_used_if_it_is_whole(hub, tmp_path, others, output, form):
    graph = write_graph(tmp_path / "graph.onnx", tasks.encoder().replace("last_hidden_state", output)).read_bytes()
    hub.publish(encoded(checkpoint("BertModel") | others) | {GRAPH: graph})
    assert read().keys() & {GRAPH, "model.safetensors"} == {form}
    assert ("model.safetensors" in hub.fetched()) == (form != GRAPH)


def test_a_repositorys_graph_gets_its_task_unless_it_is_named_itself(hub, tmp_path):
    graph = write_graph(tmp_path / "graph.onnx", tasks.encoder()).read_bytes()
    hub.publish(encoded(checkpoint("BertModel")) | {GRAPH: graph})
    with TestClient(create_app({"texts": URL, "tensors": f"{URL}/{GRAPH}"}, metrics_write_to="none")) as http:
        assert http.post("/predictions/texts", json="good").json() == pytest.approx(tasks.embedding("good"), abs=1e-6)
        tensors = {"input_ids": [[4]], "attention_mask": [[1]], "token_type_ids": [[0]]}
        assert http.post("/predictions/tensors", json=tensors).is_success


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"api";r=0;t=287'}, 287),
        ({"RateLimit": '"pages";r=90;t=250, "api";t=40;r=0', "Retry-After": "7"}, 40),
        ({"Retry-After": "7"}, 7),
    ],
)
@pytest.mark.parametrize("path", ["/api/models/acme/double/revision/main", f"/acme/double/resolve/{FIRST}/{GRAPH}"])
def test_a_rate_limit_is_waited_out(hub, monkeypatch, path, headers, seconds):
    hub.publish({GRAPH: b"graph"})
    after = _json({"sha": FIRST}) if "/api/" in path else reply(body=b"graph")
    hub.api.put(path, reply(429, headers=headers), after)
    monkeypatch.setattr(errors, "time", SimpleNamespace(sleep=(waits := []).append))
    assert read(download_retries=1) == {GRAPH: b"graph"}
    assert waits == [pytest.approx(seconds + 1.5, abs=0.5)]


@pytest.mark.slow
def test_the_wait_is_announced_and_a_cached_copy_needs_none(hub, double):
    hub.publish({GRAPH: double})
    path, limited = "/api/models/acme/double/revision/main", reply(429, headers={"RateLimit": '"api";r=0;t=1'})
    hub.api.put(path, limited, _json({"sha": FIRST}), limited)
    first, second = (emberlet("predict", URL, "-", input="[[1, 2, 3]]").stderr for _ in range(2))
    assert f"Trying {URL} again in 1 s: the hub answered 429 Too Many Requests" in first
    assert "is higher with HF_TOKEN" in first
    assert ("Using the cached copy" in second, "Trying" in second) == (True, False)


def test_a_limit_that_lasts_over_five_minutes_fails_at_once(hub):
    hub.api.put("/api/models/acme/double/revision/main", reply(429, headers={"RateLimit": '"api";r=0;t=3600'}))
    with pytest.raises(DownloadError, match="its limit lasts 3600 s more"):
        read(download_retries=3)
    assert len(hub.api.requests) == 1


def test_the_copy_to_export_is_not_the_copy_to_serve(hub):
    hub.publish({"config.json": b"{}", "model.safetensors": b"weights", GRAPH: b"graph"})
    assert read(to_export=True).keys() == {"config.json", "model.safetensors"}
    assert read().keys() == {"config.json", GRAPH}


def test_all_files_come_from_one_commit_and_a_new_one_is_noticed(hub):
    hub.publish({"config.json": b"2", GRAPH: b"2"}, SECOND)
    hub.publish({"config.json": b"1", GRAPH: b"1"}, FIRST)
    hub.api.put("/api/models/acme/double/revision/main", _json({"sha": FIRST}), _json({"sha": SECOND}))
    assert [set(read().values()) for _ in range(3)] == [{b"1"}, {b"2"}, {b"2"}]
    assert len(hub.fetched()) == 4


def test_the_token_goes_to_the_hub_alone(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret\n")
    hub.publish({"config.json": b"{}", GRAPH: b"graph"})
    read()
    assert {seen.headers["Authorization"] for seen in hub.api.requests} == {"Bearer hf_secret"}
    assert [seen.headers["Authorization"] for seen in hub.storage.requests] == [None]

    monkeypatch.setenv("HF_TOKEN", "hf_secret\nmore")
    with pytest.raises(DownloadError, match="HF_TOKEN holds") as failure:
        read()
    assert "secret" not in str(failure.value)


def test_a_cached_copy_serves_when_the_hub_cannot_be_asked(hub, monkeypatch):
    hub.publish({GRAPH: b"graph"})
    assert read() == read(f"{URL}@{FIRST}")
    hub.api.requests.clear()
    assert read(f"{URL}@{FIRST}") == {GRAPH: b"graph"}
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read() == {GRAPH: b"graph"}
    with pytest.raises(DownloadError, match=r"HF_HUB_OFFLINE is set, .* no copy"):
        read(f"{URL}@other")
    assert not hub.api.requests

    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.api.put("/api/models/acme/double/revision/main", reply(503), reply(403))
    assert read() == {GRAPH: b"graph"}
    with pytest.raises(DownloadError, match="403"):  # a refusal is an answer
        read()
    monkeypatch.setenv("HF_ENDPOINT", hub.storage.url)
    with pytest.raises(DownloadError, match="404"):  # another hub's copy is not this one's
        read(f"{URL}@{FIRST}")


def test_the_fall_back_to_the_cache_is_announced(hub, double):
    hub.publish({GRAPH: double})
    read()
    hub.api.close()
    done = emberlet("predict", URL, "-", input="[[1, 2, 3]]")
    assert json.loads(done.stdout) == [[2, 4, 6]]
    assert f"Using the cached copy of {URL}, from commit {FIRST}: no connection" in done.stderr


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (reply(body=b"graph", cut=2), "broke before the end"),
        (reply(body=b"grape"), "does not match the checksum"),
        (reply(body=b"graph and more"), "does not match the checksum"),
        (reply(503), "storage answered 503"),
    ],
)
def test_a_bad_download_leaves_nothing_and_is_tried_again(hub, cache, fault, cause):
    hub.publish({"config.json": b"{}", GRAPH: b"graph"})
    hub.storage.put(f"/{FIRST}/{GRAPH}", fault, fault, reply(body=b"graph"))
    with pytest.raises(DownloadError, match=cause):
        read()
    assert not list(cache.iterdir())
    assert read(download_retries=1)[GRAPH] == b"graph"


@pytest.mark.parametrize("limit", [{"max_download_mb": 1}, {"max_archive_files": 2}])
def test_limits_refuse_before_any_file_is_fetched(hub, limit):
    hub.publish({"config.json": bytes(600_000), GRAPH: bytes(600_000)})
    with pytest.raises(DownloadError, match=next(iter(limit)).replace("_", "-")):
        read(**limit)
    assert not hub.fetched()


@pytest.mark.parametrize(
    ("prefix", "allowed", "refused"),
    [
        ("hf://acme", f"{URL}@v1/onnx", "hf://acme-evil/double"),
        (URL, f"{URL}@v1", f"{URL}-2"),
        (f"{URL}@v1", f"{URL}@v1/{GRAPH}", URL),
        (f"{URL}/onnx", f"{URL}@main/{GRAPH}", f"{URL}/onnx/../other"),
    ],
)
def test_an_allow_list_matches_owner_repository_revision_and_path(prefix, allowed, refused):
    Allowlist([prefix]).check(allowed)
    with pytest.raises(Forbidden):
        Allowlist([prefix]).check(refused)


def test_the_management_api_loads_from_an_allowed_owner_only(hub, managed, double):
    server = managed("--allow-source", "hf://acme")
    hub.publish({GRAPH: double}, name_today="stranger/double")
    for url in (URL, "hf://stranger/double"):
        assert server.http.post("/models", params={"url": url}).status_code == 403
    assert not hub.fetched()
    hub.publish({GRAPH: double})
    assert server.http.post("/models", params={"url": URL, "initial_workers": 1, "synchronous": "true"}).is_success
    assert server.http.post("/predictions/double", json=[[1, 2, 3]]).json() == [[2, 4, 6]]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(hub, tmp_path):
    hub.publish({GRAPH: heavy(tmp_path / "heavy.onnx", 2).read_bytes()})
    piped = emberlet("inspect", URL, text=False).stderr
    assert b"Downloading onnx/model.onnx (2.1 MB)\n" in piped
    assert b"\r" not in piped

    screen, terminal = pty.openpty()
    subprocess.run([EMBERLET, "inspect", f"{URL}@main"], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    drawn = os.read(screen, 4096).decode().split("\r")
    os.close(terminal)
    os.close(screen)
    assert f"onnx/model.onnx [{'-' * 24}]   0% of 2.1 MB" in drawn
    assert f"onnx/model.onnx [{'#' * 24}] 100% of 2.1 MB" in drawn


@pytest.mark.slow
def test_the_origin_survives_packing_and_repacking(hub, double, tmp_path):
    hub.publish({"onnx/int8.onnx": double})
    emberlet("pack", f"{URL}/onnx/int8.onnx", cwd=tmp_path)
    hub.api.close()
    emberlet("pack", "double.mar", "-o", "again.tgz", cwd=tmp_path)
    assert f"Origin        {URL}@{FIRST}/onnx/int8.onnx\n" in emberlet("inspect", tmp_path / "again.tgz").stdout
    manifest = json.loads(zipfile.ZipFile(tmp_path / "double.mar").read("MAR-INF/MANIFEST.json"))
    assert manifest["emberlet"]["origin"] == {"repository": URL, "revision": FIRST, "path": "onnx/int8.onnx"}


@pytest.mark.slow
def test_packing_a_local_copy_leaves_out_the_other_forms_unless_code_may_read_them(tmp_path, double):
    graph, weights = with_external_data(tmp_path, "model.onnx_data")
    spare = {"onnx/int8.onnx": double, "onnx/int8.onnx_data": b"", "model.safetensors": b"", "openvino/model.bin": b""}
    copy = write_folder(tmp_path / "copy", {GRAPH: graph, "onnx/model.onnx_data": weights, "README.md": b""} | spare)

    def packed():
        emberlet("pack", copy, "-o", tmp_path / "copy.mar", "--no-verify")
        return set(zipfile.ZipFile(tmp_path / "copy.mar").namelist())

    assert packed() == {GRAPH, "onnx/model.onnx.data", "README.md", "MAR-INF/MANIFEST.json"}
    assert json.loads(emberlet("predict", tmp_path / "copy.mar", "-", input="[[1, 2, 3]]").stdout) == [6]
    (copy / "handler.py").write_text("class Own:\n    def predict(self, x): ...")
    assert packed() >= spare.keys()
