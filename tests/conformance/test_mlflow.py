"""Folders that the real MLflow saved, against what it answers itself."""

import json
import os
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import emberlet as library
from support.servers import Server
from support.tools import ROOT, emberlet, environment

pytestmark = pytest.mark.slow

FULL = bool(os.environ.get("FULL_CONFORMANCE"))
NAMED = ("pipeline", "unnamed", "unsigned", "own_code", "xgboost", "xgboost_json", "lightgbm", "lightgbm_text")
CSV = {"content-type": "text/csv", "accept": "application/json"}


@pytest.fixture(scope="module", params=["mlflow", *["mlflow2"] * FULL])
def programs(request):
    return environment(request.param)


@pytest.fixture(scope="module")
def saved(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    subprocess.run([programs / "python", "-P", ROOT / "tests/support/mlflow_models.py", folder], check=True)
    (folder / "own_step.py").unlink()
    return folder


@pytest.fixture
def connect(saved, programs, serve):
    """The old release's pickles need its own libraries."""

    def connected(name):
        if programs.parent.name == "mlflow":
            return TestClient(library.create_app(saved / name, metrics_write_to="none"))
        return serve(saved / name, program=programs / "emberlet").http

    return connected


@pytest.fixture(scope="module")
def pyfunc(saved, programs, tmp_path_factory):
    names = [name for name in ("scaled", "shouts", "log_proba") if (saved / name).exists()]
    folder = tmp_path_factory.mktemp("server")
    server = Server([saved / name for name in names], folder / "logs", program=programs / "emberlet", cwd=folder)
    try:
        yield server.wait_ready()
        assert [entry.name for entry in folder.iterdir()] == ["logs"]  # such as a tracking store
    finally:
        server.kill()


def recorded(saved, name):
    found = json.loads((saved / f"{name}.json").read_text())
    return found["records"], found["answer"]


def values_in(reply):
    """The labels or the predictions, in any layout."""
    assert reply.status_code == 200, reply.text
    found = reply.json()
    while isinstance(found, dict):
        found = next(iter(found.values()))
    return np.ravel([next(iter(row.values())) if isinstance(row, dict) else row for row in found]).tolist()


@pytest.mark.parametrize("name", [*NAMED, "catboost", "onnx"])
def test_a_flavours_own_file_answers_as_mlflow_does(saved, connect, name):
    records, answer = recorded(saved, name)
    expected = pytest.approx([next(iter(row.values())) if isinstance(row, dict) else row for row in answer], abs=1e-6)
    client, table = connect(name), pd.DataFrame(records)
    backwards = table[table.columns[::-1]]
    bodies = (records, table.to_numpy(object).tolist(), backwards.to_dict("split"))
    for body in (*bodies, {"dataframe_records": records}, {"dataframe_split": backwards.to_dict("split")}):
        assert values_in(client.post("/invocations", json=body)) == expected
    assert values_in(client.post("/invocations", content=backwards.to_csv(index=False), headers=CSV)) == expected


@pytest.mark.parametrize("name", ["matrix", "numbered"])
def test_columns_need_no_names(saved, connect, name):
    records, answer = recorded(saved, name)
    rows = pd.DataFrame(records).to_numpy().tolist()
    assert connect(name).post("/invocations", json=rows).json() == pytest.approx(answer)


def test_packing_needs_no_mlflow_and_packs_again(saved, tmp_path):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(saved / "pipeline", "model")
    first, second, sample = tmp_path / "first.mar", tmp_path / "second.mar", saved / "pipeline/input_example.json"
    assert "Samples run: 1" in emberlet("pack", tmp_path / "model.tar.gz", "--no-compile", "-o", first).stderr
    requirements = json.loads(emberlet("inspect", first, "--json").stdout)["requirements"]
    assert any(line.startswith("scikit-learn==") for line in requirements)
    assert not any(line.startswith("mlflow") for line in requirements)

    emberlet("pack", first, "-o", second)
    assert json.loads(emberlet("inspect", second, "--json").stdout)["requirements"] == []
    assert json.loads(emberlet("predict", second, sample).stdout)["label"] == recorded(saved, "pipeline")[1][:2]


def test_pyfunc_takes_mlflows_bodies_and_emberlets(saved, pyfunc):
    records, answer = recorded(saved, "scaled")
    table = pd.DataFrame(records)

    def post(body=None, path="/predictions/scaled", **options):
        return pyfunc.http.post(path, json=body, **options)

    for envelope in (
        {"dataframe_records": records},
        {"dataframe_split": table.to_dict("split")},
        {"instances": records},
    ):
        assert post(envelope).json() == {"predictions": answer}
    for bare in (records, table.to_dict("list"), table.to_dict("split"), table.to_numpy(object).tolist()):
        assert post(bare).json() == answer
    assert post(records[0]).json() == answer[:1]
    assert post({"instances": records}, "/v1/models/scaled:predict").json() == {"predictions": answer}
    types = {"age": "INT64", "monthly spend": "FP64", "zip": "BYTES"}
    tensors = [{"name": name, "datatype": types[name], "shape": [8], "data": table[name].tolist()} for name in table]
    outputs = post({"inputs": tensors}, "/v2/models/scaled/infer").json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs} == pd.DataFrame(answer).to_dict("list")
    spreadsheet = table[table.columns[::-1]].to_csv(index=False, sep=";", decimal=",").encode("utf-8-sig")
    assert post(content=spreadsheet, headers=CSV).json() == answer

    tripled = post({"dataframe_records": records[:1], "params": {"factor": 3}}).json()
    assert tripled["predictions"][0]["score"] == records[0]["age"] * 3 + 0.5
    assert post(["a b"], "/predictions/shouts").json() == ["A B"]
    assert post(path="/predictions/shouts", content="a b\nc\n", headers=CSV).json() == ["A B", "C"]


def test_pyfunc_blames_the_right_side(saved, pyfunc):
    record = recorded(saved, "scaled")[0][0]
    for body, status, message in (
        ([{"age": 3}], 400, "zip"),
        ([record | {"age": "old"}], 400, "age"),
        ({"dataframe_split": 3}, 400, "dictionary"),
        ({"dataframe_records": [record], "params": {"factors": 3}}, 400, "did you mean 'factor'"),
        ({"dataframe_records": [record], "factor": 3}, 400, "'factor' would not be read"),
        ([record | {"age": 999}], 500, ""),
    ):
        reply = pyfunc.http.post("/predictions/scaled", json=body)
        assert (reply.status_code, message in reply.text, "secret" in reply.text) == (status, True, False), reply.text


def test_a_predict_fn_is_honoured(saved, pyfunc):
    if (saved / "log_proba").exists():
        records, answer = recorded(saved, "log_proba")
        assert pyfunc.http.post("/predictions/log_proba", json=records).json() == answer


@pytest.mark.skipif(not FULL, reason="it installs all of MLflow")
@pytest.mark.parametrize("name", ["scaled", "own_code", "xgboost", "lightgbm", "lightgbm_text", "catboost", "onnx"])
def test_each_packs_in_an_environment_of_its_own(saved, tmp_path, name):
    assert "Samples run: 1" in emberlet("pack", saved / name, "-o", tmp_path / "m.mar").stderr
    assert "Samples run: 1" in emberlet("pack", tmp_path / "m.mar", "-o", tmp_path / "again.mar").stderr


@pytest.mark.skipif(not FULL, reason="it installs all of MLflow")
def test_pyfunc_runs_with_no_home_and_a_read_only_disk(saved):
    assert "failure" not in emberlet("check", saved / "scaled", "--target", "lambda").stdout
