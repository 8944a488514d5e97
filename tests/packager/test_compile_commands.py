"""Compiling as `pack`, `inspect` and `check` do it, in the model's own environment."""

import json
import zipfile

import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from support.tables import NEW, TABLE, TARGETS, assert_answers_as, columns, pickled, records
from support.tools import emberlet

pytestmark = pytest.mark.slow

FOREST = make_pipeline(columns(), RandomForestClassifier(10)).fit(TABLE, TARGETS["words"])
FILES = {
    "model.pkl": pickled(FOREST),
    "requirements.txt": "scipy\ngrpcio\n",
    "rows.csv": NEW.to_csv(index=False),
    "README.md": "Who leaves",
    "notes.txt": "Kept by name",
    ".emberletignore": "!notes.txt",
    "emberlet.toml": '[[samples]]\ninput = "rows.csv"\n',
}


def inspected(archive):
    return json.loads(emberlet("inspect", archive, "--json").stdout)


def test_pack_compiles_and_the_archive_needs_no_library(folder, tmp_path, serve):
    source, archive = folder(FILES), tmp_path / "m.mar"
    done = emberlet("pack", source, "-o", archive, "--json")
    assert json.loads(done.stdout)["compiled_from"] == "model.pkl"
    assert "rows as the library does" in done.stderr
    assert {file.name for file in source.iterdir()} == FILES.keys()
    kept = {"MAR-INF/MANIFEST.json", "README.md", "emberlet.toml", "model.compiled", "notes.txt", "rows.csv"}
    assert set(zipfile.ZipFile(archive).namelist()) == kept
    report = inspected(archive)
    assert (report["engine"], report["compiled_from"], report["requirements"]) == ("compiled", "model.pkl", ["grpcio"])
    assert "compiled from model.pkl" in emberlet("check", archive, "--target", "fargate").stdout

    again = tmp_path / "again.mar"
    emberlet("pack", archive, "-o", again)
    assert again.read_bytes() == archive.read_bytes()

    graph, library = serve(archive), serve(source)
    assert_answers_as(graph.http.post("/invocations", json=records(NEW)).json(), FOREST, NEW)
    assert graph.http.get("/v2/models/m").json() == library.http.get("/v2/models/m").json()
    rows = {"instances": records(NEW[:3])}
    assert (
        graph.http.post("/v1/models/m:predict", json=rows).text
        == library.http.post("/v1/models/m:predict", json=rows).text
    )


@pytest.mark.parametrize("flag", ["--no-compile", "--no-verify"])
def test_a_flag_keeps_the_library(folder, tmp_path, flag):
    emberlet("pack", folder(FILES | {"requirements.txt": ""}), "-o", tmp_path / "m.mar", flag)
    report = inspected(tmp_path / "m.mar")
    assert (report["engine"], report["manifest"]["emberlet"]["formatVersion"]) == ("sklearn", 1)
    assert any(line.startswith("scikit-learn==") for line in report["requirements"])


def test_a_model_that_cannot_be_compiled_keeps_its_library_and_says_why(folder, tmp_path):
    model = make_pipeline(columns(), SVC()).fit(TABLE, TARGETS["two"])
    done = emberlet("pack", folder(FILES | {"model.pkl": pickled(model)}), "-o", tmp_path / "m.mar")
    assert "Keeping the library for m: SVC has no exact graph\n" in done.stderr
    assert inspected(tmp_path / "m.mar")["engine"] == "sklearn"
