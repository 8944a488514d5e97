"""Archives that an earlier Emberlet wrote must go on working. Never write them again: add a folder for a new format.

Between them they have every key of emberlet.toml, and each holds its own source.
"""

import json
import shutil
import tomllib
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from emberlet.cli import main
from emberlet.model.manifest import FORMAT_VERSION, MANIFEST_FILE
from emberlet_packager.deploy.settings import read_deploy_settings
from support.servers import Server
from support.tasks import image_file, token_vectors
from support.tools import emberlet

HERE = Path(__file__).parent
FIRST = HERE / "format-1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = Server(sorted(FIRST.iterdir()), tmp_path_factory.mktemp("server"))
    try:
        yield running.wait_ready()
    finally:
        running.kill()


def test_a_handler_answers_with_its_graph_features_and_files(server):
    answer = server.http.post(
        "/predictions/prices", content="pears,apples\n3,1\n,4\n", headers={"content-type": "text/csv"}
    )
    assert (answer.text, answer.headers["x-shop"]) == ("7.5\n4.5\n", "prices")
    refusal = server.http.post("/predictions/prices", json=[[-1, 0]])
    assert (refusal.status_code, refusal.json()["message"]) == (400, "a count is negative")


def test_a_graph_answers_in_padded_batches(server):
    assert server.http.post("/predictions/double", json=[[1, 2, 3]] * 3).json() == [[2, 4, 6]] * 3


def test_an_image_task_keeps_its_tables(server):
    image = image_file(np.full((8, 8, 3), (0, 153, 255), np.uint8))
    answer = server.http.post("/predictions/colours", content=image, headers={"content-type": "image/png"})
    assert answer.json() == [{"label": "blue", "score": 1}, {"label": "green", "score": pytest.approx(0.2)}]


def test_a_text_task_keeps_its_tables(server):
    [vector] = server.http.post("/predictions/words", json={"inputs": ["very bad film plot"]}).json()["outputs"]
    assert vector == pytest.approx(token_vectors("very bad").max(axis=0))


def test_an_mms_handler_keeps_its_style(server):
    answer = server.http.post("/predictions/lengths", content=b"abc", headers={"content-type": "text/plain"})
    assert answer.json() == {"length": 3}


def test_a_compiled_model_keeps_its_columns_labels_and_refusals(client, tmp_path):
    shutil.unpack_archive(HERE / "format-2/compiled.mar", tmp_path / "m", "zip")
    served = client({})
    rows = [{"city": "Oslo", "age": 30}, {"city": None, "age": 60}]
    assert served.post("/invocations", json=rows).json() == [
        {"label": "stays", "probabilities": {"leaves": 0, "stays": 1}},
        {"label": "leaves", "probabilities": {"leaves": 1, "stays": 0}},
    ]
    assert "'city' has 'Rome' in row 0" in served.post("/invocations", json={"city": "Rome", "age": 1}).text
    assert served.get("/v2/models/compiled").json()["platform"] == "sklearn_joblib"


def test_the_deploy_tables_are_still_read():
    with zipfile.ZipFile(FIRST / "handler.mar") as archive:
        tables = tomllib.loads(archive.read("emberlet.toml").decode())["deploy"]
    chosen = read_deploy_settings("lambda", defaultdict(lambda: None), {"prices": tables})
    assert (chosen.name, chosen.memory_mb, chosen.env) == ("prices-live", 512, {"EMBERLET_ACCESS_LOG": "true"})


@pytest.mark.slow
def test_an_old_archive_can_be_packed_again(tmp_path):
    assert "matching: 1" in emberlet("pack", FIRST / "graph.mar", "-o", tmp_path / "again.mar").stderr


def test_todays_format_has_its_archives():
    assert list((HERE / f"format-{FORMAT_VERSION}").glob("*.mar"))


@pytest.fixture(params=["folder", "zip", "gztar"])
def from_the_future(request, tmp_path):
    """Nothing but the format's number is as this version knows it."""
    folder = tmp_path / "future"
    shutil.unpack_archive(FIRST / "graph.mar", folder, "zip")
    (folder / MANIFEST_FILE).write_text(json.dumps({"model": [], "emberlet": {"formatVersion": FORMAT_VERSION + 1}}))
    (folder / "emberlet.toml").write_text("new_key = true")
    return folder if request.param == "folder" else shutil.make_archive(folder, request.param, folder)


ADVICE = f"archive format {FORMAT_VERSION + 1} and this Emberlet reads up to {FORMAT_VERSION}: upgrade Emberlet"


@pytest.mark.parametrize("command", ["inspect", "pack"])
def test_a_newer_format_is_refused_with_advice(from_the_future, command, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main([command, str(from_the_future)]) == 1
    assert ADVICE in capsys.readouterr().err


@pytest.mark.parametrize("from_the_future", ["zip"], indirect=True)
def test_a_server_refuses_a_newer_format(from_the_future):
    log = emberlet("serve", from_the_future, "--port", 0, status=1, timeout=60).stderr
    assert ADVICE in log
    assert "Traceback" not in log
