"""A batch transform job splits a file, sends the parts, and joins the replies by position."""

import pandas as pd
import pytest
from sklearn.datasets import load_digits

from support.models import DOUBLE
from support.tools import SAMPLE_MODELS

CSV, JSON_LINES = "text/csv", "application/jsonlines"
FEATURES = {"emberlet.toml": 'features = ["a", "b", "c"]'}
FILE = "\ufeffa,B,c\r\n1,2,3\r\n\r\n4,5,6\r\n0,1,2\r\n7,8,9\r\n,,\r\n\r\n"
ANSWERS = ["", "2.0,4.0,6.0", "", "8.0,10.0,12.0", "0.0,2.0,4.0", "14.0,16.0,18.0", "", ""]


def handler(hint, result):
    imports = "import numpy as np, pandas as pd\nfrom dataclasses import make_dataclass\n"
    row = "Row = make_dataclass('Row', [(name, float) for name in 'abc'])\n"
    return {"handler.py": f"{imports}{row}class H:\n def predict(self, rows: {hint}): return {result}"}


ONE_RECORD = handler("Row", "[rows.a * 2, rows.b * 2, rows.c * 2]")
MODELS = {
    "graph": {"model.onnx": DOUBLE} | FEATURES,
    "unnamed graph": {"model.onnx": DOUBLE},
    "graph between steps": {
        "model.onnx": DOUBLE,
        "handler.py": "class H:\n def postprocess(self, outputs): return outputs + 0 * outputs[0]",
    },
    "records": handler("list[Row]", "[[row.a * 2, row.b * 2, row.c * 2] for row in rows]"),
    "array": handler("np.ndarray", "rows * 2.0"),
    "frame": handler("pd.DataFrame", "rows[['a', 'b', 'c']] * 2.0") | FEATURES,
    "script": {"code/inference.py": "def model_fn(folder): return lambda rows: rows * 2.0"} | FEATURES,
}


@pytest.fixture(autouse=True)
def in_a_job(monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BATCH", "true")


def transform(http, data, most_bytes, content_type=CSV, **headers):
    """SplitType=Line and AssembleWith=Line: each part is as many whole lines as fit, and at least one."""
    parts = [b""]
    for line in data.encode().splitlines(keepends=True):
        if parts[-1] and len(parts[-1] + line) > most_bytes:
            parts.append(b"")
        parts[-1] += line
    lines = []
    for part in parts:
        reply = http.post("/invocations", content=part, headers={"content-type": content_type, **headers})
        assert reply.status_code == 200, reply.text
        lines += reply.text.removesuffix("\n").split("\n")
    return lines


@pytest.mark.parametrize("model", MODELS)
def test_every_line_is_answered_on_its_own_line(client, model):
    http = client(MODELS[model])
    for most_bytes in (0, 20, 1000):
        assert transform(http, FILE, most_bytes) == ANSWERS
    if model not in ("unnamed graph", "graph between steps", "array"):
        assert http.post("/invocations", content="c,b,a\n3,2,1", headers={"content-type": CSV}).status_code == 400


@pytest.mark.parametrize("files", [MODELS["unnamed graph"], ONE_RECORD], ids=["graph", "handler"])
def test_a_part_may_be_only_the_header_or_a_blank_line(client, files):
    http = client(files)
    assert transform(http, FILE, 0) == ANSWERS
    assert transform(http, "a,b,c\n", 0, accept=JSON_LINES) == ["null"]


def test_a_sample_in_another_order_does_not_stop_a_job(client):
    config = FEATURES["emberlet.toml"] + '\n[[samples]]\ninput = "sample.csv"'
    http = client({"model.onnx": DOUBLE, "emberlet.toml": config, "sample.csv": "c,b,a\n3,2,1\n"})
    assert transform(http, "1,2,3", 0) == ["2.0,4.0,6.0"]


def test_a_job_scores_a_real_file(serve):
    pixels = load_digits().data[:300]
    file = "Handwritten digits\n\n" + pd.DataFrame(pixels).add_prefix("pixel").to_csv(index=False)
    http = serve(SAMPLE_MODELS / "digits", "--workers", 3, env={"SAGEMAKER_MAX_PAYLOAD_IN_MB": "1"}).http
    assert http.get("/execution-parameters").json() == {
        "MaxConcurrentTransforms": 3,
        "BatchStrategy": "MULTI_RECORD",
        "MaxPayloadInMB": 1,
    }
    labels = http.post("/invocations", json=pixels.tolist()).json()["label"]
    assert [line.partition(",")[0] for line in transform(http, file, 10_000)] == ["", "", "", *map(str, labels)]

    assert len(transform(http, ",".join("0" * 64).ljust(2**20), 2**20)) == 1
    assert http.post("/invocations", content=b" " * (2**20 + 1), headers={"content-type": CSV}).status_code == 413


def test_json_lines(client):
    http = client(MODELS["graph"])
    assert transform(http, "[1,2,3]\n\n[0,0,1]\n", 99, JSON_LINES) == ["[2.0,4.0,6.0]", "null", "[0.0,0.0,2.0]"]
    assert transform(http, "a,b,c\n1,2,3", 99, accept=JSON_LINES) == ["null", "[2.0,4.0,6.0]"]


def test_a_header_that_later_parts_would_contradict_is_refused(client):
    http = client(MODELS["frame"])
    for part in ("c,b,a\n3,2,1\n", "c,b,a\n", "id,a,b,c\nx,1,2,3\n", ",a,b,c\n0,1,2,3\n", ",0,1,2\n0,1,2,3\n"):
        reply = http.post("/invocations", content=part, headers={"content-type": CSV})
        assert reply.status_code == 400
        assert "line 1: in batch transform" in reply.json()["message"]


def test_a_handler_that_yields_is_matched_too(client):
    http = client(handler("np.ndarray", "(row.sum() for row in rows)"))
    assert transform(http, "a,b\n1,2\n\n3,4\n", 99) == ["null", "3", "null", "7"]


def test_a_later_part_keeps_its_first_line_of_text(client):
    assert transform(client(handler("pd.DataFrame", "rows[1]")), "a,b\nc,d\n", 99) == ["b", "d"]


def test_a_handler_that_loses_rows_fails_the_part(client):
    reply = client(handler("np.ndarray", "rows[1:]")).post("/invocations", content=FILE, headers={"content-type": CSV})
    assert (reply.status_code, reply.json()["message"][-12:]) == (500, "but 4 gave 3")


def test_a_handler_of_one_record_asks_for_one_at_a_time(client):
    http = client(ONE_RECORD)
    assert http.get("/execution-parameters").json()["BatchStrategy"] == "SINGLE_RECORD"
    assert transform(http, "1,2,3\n4,5,6\n", 0) == ["2.0,4.0,6.0", "8.0,10.0,12.0"]
