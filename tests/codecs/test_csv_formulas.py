"""In a CSV reply, text that a spreadsheet would run stays text. Numbers and a model's own labels are untouched."""

import csv

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from support.models import identity

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@SUM(1)", '=HYPERLINK("x","y")', " =1", "\t=1", "\uff1d1"]
HARMLESS = ["-1", "+1.5", "-1e-3", "-inf", "-", "a=b", "plain"]
ECHO = "class Echo:\n    def predict(self, texts):\n        return texts\n"
SCRIPT = "def model_fn(folder):\n    return lambda texts: texts\n"
LOOKUP = """g (string[n] x) => (string[n] y) <string[2] labels = {"=good", "-bad"}, string one = {"=a"}> {
    is_one = Equal(x, one)
    index = Cast<to = 7>(is_one)
    y = Gather(labels, index)
}"""


def cells(client, value):
    reply = client.post("/invocations", json=value, headers={"accept": "text/csv"}).raise_for_status()
    return [row[0] for row in csv.reader(reply.text.splitlines())]


@pytest.mark.parametrize(
    "files",
    [{"handler.py": ECHO}, {"code/inference.py": SCRIPT}, {"m.onnx": identity("string[n]")}],
    ids=["handler", "script", "graph"],
)
def test_a_callers_text_stays_text(client, files):
    assert cells(client(files), FORMULAS + HARMLESS) == [f"'{text}" for text in FORMULAS] + HARMLESS


def test_so_does_text_in_a_handlers_records_and_its_numbers_stay_numbers(client):
    reply = client({"handler.py": ECHO}).post(
        "/invocations", json=[{"a": -1.5, "b": ["=x"]}], headers={"accept": "text/csv"}
    )
    assert reply.text == "-1.5,'=x\n"


def test_a_graphs_own_labels_are_untouched(client):
    assert cells(client({"m.onnx": LOOKUP}), ["=a", "=b"]) == ["-bad", "=good"]


@pytest.mark.parametrize("as_script", [False, True])
def test_and_an_estimators(client, tmp_path, as_script):
    rows, labels = pd.DataFrame({"kind": ["=a", "b"]}), np.array(["=good", "-bad"])
    joblib.dump(make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(rows, labels), tmp_path / "model.joblib")
    files = {"model.joblib": (tmp_path / "model.joblib").read_bytes()}
    if as_script:
        files["code/inference.py"] = "import joblib\ndef model_fn(at):\n    return joblib.load(at + '/model.joblib')\n"
    assert cells(client(files), rows.to_dict(orient="records")) == list(labels)
