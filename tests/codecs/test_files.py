"""Files as people save them: each gives the clean file's answer, or a message that names the line."""

import gzip

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import emberlet
from support import tools
from support.models import DOUBLE, identity, write_folder

FEATURES = {"emberlet.toml": 'features = ["a", "b", "c"]'}
ANSWER = "2.0,5.0,6.0\n8.0,10.0,12.0\n"


def handler(hint, result):
    imports = "import numpy as np, pandas as pd\nfrom dataclasses import make_dataclass\n"
    row = "Row = make_dataclass('Row', [(name, float) for name in 'abc'])\n"
    return {"handler.py": f"{imports}{row}class H:\n def predict(self, rows: {hint}): return {result}"}


MODELS = {
    "graph": {"model.onnx": DOUBLE} | FEATURES,
    "records": handler("list[Row]", "[[row.a * 2, row.b * 2, row.c * 2] for row in rows]"),
    "array": handler("np.ndarray", "rows * 2.0") | FEATURES,
    "frame": handler("pd.DataFrame", "rows * 2.0") | FEATURES,
    "unnamed-graph": {"model.onnx": DOUBLE},
    "unnamed-rows": handler("list[list[float]]", "np.array(rows) * 2"),
    "unnamed-frame": handler("pd.DataFrame", "rows * 2.0"),
    "echo": handler("pd.DataFrame", "rows"),
    "text": {"model.onnx": identity("string[n]")},
}
NAMED, UNNAMED = list(MODELS)[:4], list(MODELS)[4:7]

IN_ORDER = {
    "windows": b"\xef\xbb\xbfa,b,c\r\n1,2.5,3\r\n4,5,6\r\n\r\n,,\r\n",
    "old mac": b"a,b,c\r1,2.5,3\r4,5,6\r",
    "excel unicode": "a\tb\tc\r\n1\t2,5\t3\r\n4\t5\t6\r\n".encode("utf-16"),
    "spaces and quotes": b'"a" , "b" , c \n 1 , "2.5" ,3\t\n4,5,6\n \n',
    "semicolons": b"a;b;c\n1;2,5;3\n4;5;6\n",
    "trailing separators": b"a,b,c,\n1,2.5,3,\n4,5,6,\n",
    "title": b"Sales report\na,b,c\n1,2.5,3\n4,5,6\n",
    "padded title": b"Sales 2024,,\n,,\na,b,c\n1,2.5,3\n4,5,6\n",
    "title with another separator": b"Sales, March\nRows: 2\n\na;b;c\n1;2,5;3\n4;5;6\n",
    "pandas index": pd.DataFrame([[1, 2.5, 3], [4, 5, 6]], columns=list("abc")).to_csv().encode(),
    "pandas defaults": pd.DataFrame([[1, 2.5, 3], [4, 5, 6]]).to_csv().encode(),
    "gzip": gzip.compress("Sales\na;b;c\n1;2,5;3\n4;5;6\n".encode("utf-16")),
}
REORDERED = {
    "order and case": b"C,a, B\n3,1,2.5\n6,4,5\n",
    "title and an id": b"Exported:,2024-03-01\nid,c,b,a\nx,3,2.5,1\ny,6,5,4\n",
}


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    """Keeps one app at a time, since the interpreter has room for one model's code."""
    root = tmp_path_factory.mktemp("models")

    clients = {}

    def send(model, body, content_type="text/csv", **headers):
        if model not in clients:
            clients.clear()
            app = emberlet.create_app(write_folder(root / model, MODELS[model]), metrics_write_to="none")
            clients[model] = TestClient(app)
        return clients[model].post("/invocations", content=body, headers={"content-type": content_type, **headers})

    yield send
    clients.clear()


@pytest.mark.parametrize("model", NAMED + UNNAMED)
def test_saved_files_give_the_clean_answer(post, model):
    files = IN_ORDER | (REORDERED if model in NAMED else {})
    assert {name: post(model, body).text for name, body in files.items()} == dict.fromkeys(files, ANSWER)


@pytest.mark.parametrize("model", ["graph", "unnamed-frame"])
def test_a_header_of_numbers_is_never_guessed(post, model):
    body = pd.DataFrame([[1, 2.5, 3], [4, 5, 6]]).to_csv(index=False)
    assert "line 1, '0,1,2', could be a record or the header" in post(model, body).json()["message"]
    assert post(model, body, "text/csv; header=present").text == ANSWER
    assert post(model, body, "text/csv; header=absent").text == "0.0,2.0,4.0\n" + ANSWER
    assert post(model, "0,1,2\n").text == "0.0,2.0,4.0\n"


def test_everyday_records_are_not_taken_for_a_header_of_numbers(post):
    assert post("unnamed-frame", "0,1\n1,0\n").text == "0.0,2.0\n2.0,0.0\n"
    assert post("unnamed-frame", "0,1\n1.5,0.25\n").status_code == 400


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("graph", "Sales\n\na,b,c\n1,2,3\n4,,6\n", "line 5, column 2 (b) is empty"),
        ("graph", "Sales\n1,2,3\n", "line 2 has 3 columns, but line 1 has 1"),
        ("graph", "x,2,3\na,b,c\n1,2,3\n", "line 2 names the columns, but line 1 could be a title or a record"),
        ("graph", "a;b;c\n1;52.000;3\n2;48.500;3\n", "line 2, column 2 (b): '52.000' could hold"),
        ("graph", "1,2,3\n,,\n4,5,6\n", "line 2, column 1 (a) is empty"),
        ("frame", "x,y,z\n1,2,3\n", "unknown column 'x'"),
        ("unnamed-rows", "1,2,\n", "line 1, column 3 is empty"),
        ("echo", "a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("echo", "a,b\n1,2\n3,NA\n", "line 3, column 2 (b): 'NA' is not a number"),
        ("echo", 'a,b\n1,2\n3,"1,200.5"\n', "line 3, column 2 (b)"),
        ("echo", "a,b\n1,2\n3,#DIV/0!\n", "line 3, column 2 (b)"),
        ("echo", "Sales, March\na,b\n1,2\n", "lines 1 and 2 both look like a header"),
        ("echo", "text\nhello, world\nfoo, bar\n", "line 2 has 2 columns"),
        ("text", "Reviews\nx\ngood\n", "line 1 could be a title or a record"),
    ],
)
def test_unclear_files_name_the_line(post, model, body, message):
    reply = post(model, body)
    assert reply.status_code == 400
    assert message in reply.json()["message"]


def test_records_of_text_are_not_taken_for_titles(post):
    assert post("text", "Reviews\n\nx\ngood; bad\n").text == "good; bad\n"
    assert post("text", "good; bad\nugly\n").text == "good; bad\nugly\n"
    assert post("text", "id,X\n1,good\n").text == "good\n"
    assert post("echo", "name,age\nbob,unknown\ncarl,3\n", "text/csv; header=present").text == "bob,unknown\ncarl,3\n"
    assert post("echo", "code\nabc\n12\n").text == "abc\n12\n"
    assert post("echo", "People,\nname,town\nbob,Oslo\n", accept="application/json").json() == [
        {"name": "bob", "town": "Oslo"}
    ]


def test_quoted_decimal_commas(post):
    assert post("graph", '1,"2,5",3\n4,5,6\n').text == ANSWER
    assert "thousands separator" in post("graph", '1,"2,500",3\n').json()["message"]


def test_json_lines_sent_as_json_are_told_their_type(post):
    assert "application/jsonlines" in post("graph", "[1,2,3]\n[4,5,6]\n", "application/json").json()["message"]


@pytest.mark.parametrize(("name", "form"), [("rows.CSV.gz", "gzip"), ("rows.txt", "excel unicode")])
def test_predict_reads_a_saved_file(folder, tmp_path, name, form):
    (tmp_path / name).write_bytes(IN_ORDER[form])
    assert tools.emberlet("predict", folder(MODELS["graph"]), tmp_path / name).stdout == ANSWER
