"""Plain numbers are read and written by quicker ways, which must give what the general ones do."""

import json

import numpy as np
import pytest

from emberlet.codecs import csv, jsonlines
from emberlet.codecs import json as json_codec
from emberlet.codecs.values import Records
from emberlet.core.errors import InputError
from emberlet.engines.torchscript.libsvm import parse_lines
from support.models import identity

NAMES = ["a", "b b", "é"]
V1 = "/v1/models/m:predict"
CELLS = ["0", "-0", "-0.0", "1e-7", "1.5", "1e39", "1e999", "null", "true", '"1"', "[1]", "", "007", str(2**53 + 1)]


@pytest.fixture(params=["float", "int64"])
def post(client, request):
    toml = f"features = {json.dumps(NAMES)}\nallow_missing = true"
    with client({"model.onnx": identity(f"{request.param}[n, 3]"), "emberlet.toml": toml}) as connected:

        def send(text, media_type="application/json", path="/invocations"):
            reply = connected.post(path, content=text.encode(), headers={"content-type": media_type})
            return reply.text if reply.is_success else reply.json().get("message", reply.text)

        yield send


@pytest.mark.parametrize("header", ["", "a,b b,é\r\n"])
def test_a_short_csv_reads_the_same_with_a_blank_line_after_it(post, header):
    assert post(f"{header}4,5,6\r\n", "text/csv").startswith(("4,5,6\n", "4.0,5.0,6.0\n"))
    for rows in (*(f"4,5,6\r\n1,{cell},3" for cell in CELLS), "0,1,2\r\n4,5,6", "1,2\r\n3,4,5,6", "1,2,3,"):
        assert post(f"{header}{rows}\r\n", "text/csv") == post(f"{header}{rows}\r\n\r\n", "text/csv"), rows


@pytest.mark.parametrize("record", ['{"é": 3, "a": 1, "b b": %s}', '{"x": [1, %s, 3]}'])
@pytest.mark.parametrize(
    ("form", "media_type"),
    [
        ("[%s,%s]", "application/json"),
        ("[%s,%s,]", "application/json"),
        ('{"instances": [%s,%s]}', "application/json"),
        ("%s\n%s\n", "application/jsonlines"),
        ("%s %s", "application/jsonlines"),
    ],
)
def test_records_read_the_same_in_a_large_body(post, record, form, media_type):
    for cell in CELLS:
        text = form % (record % 2, record % cell)
        assert post(text + " " * 70_000, media_type) == post(text, media_type), cell
        if "instances" in form:
            assert post(text + " " * 70_000, path=V1) == post(text, path=V1), cell


def test_many_records_keep_their_order(post):
    rows = np.arange(30_000).reshape(-1, 3).tolist()
    assert json.loads(post(json.dumps([dict(zip(NAMES, row, strict=True)) for row in rows]))) == [
        {"y": row} for row in rows
    ]


def test_columns_are_written_as_their_records_are():
    numbers = np.random.default_rng(0).normal(size=(5000, 2, 2)) * 10.0 ** np.arange(-6, 14, 5).reshape(2, 2)
    numbers[0, 0, 0] = np.nan
    columns = {
        "cube": numbers.astype(np.float32),
        '],["%s': np.array(["],[", "é\n"] * 2500, object),
        "scores": Records({0: numbers[:, 0, 0], "b": numbers[:, 1, 1] > 0}),
    }
    for value in (Records(columns), *columns.values(), numbers[:, :, 0], numbers[:, :0]):
        rows = [json_codec.encode(row) for row in value]
        assert jsonlines.encode(value) == b"\n".join([*rows, b""])
        assert json_codec.encode_long(value) == b"[%s]" % b",".join(rows)
    rows = numbers[:, 0].tolist()
    assert csv.encode(rows).decode().split() == [",".join(map(str, row)) for row in rows]
    assert csv.encode(numbers) == b"".join(csv.encode(row[np.newaxis]) for row in numbers)


@pytest.mark.parametrize("odd", [{}, {"count": 2**70}, {"count": 1.5}, {"name": None}, {"count": True}])
def test_many_results_are_written_as_each_is_alone(odd):
    records = [{"name": f'=a,"{n}"', "count": -n, "score": np.float32(n / 7), "tiny": n * 1e-5} for n in range(40)]
    records[-1] |= odd
    assert csv.encode(records) == b"".join(csv.encode([record]) for record in records)


@pytest.mark.parametrize("entry", ["1:-0", "3:2.", "3:1e-3", "0:1", "4:1", "2:1e39", "2:1:1", "2:x"])
@pytest.mark.parametrize("field", ["", "7:"])
def test_libsvm_lines_read_the_same_with_a_comment(entry, field):
    def read(end):
        lines = [f"0 {field}2:0.1{end}", f"-1.5 {field}1:5 {field}{entry}{end}"]
        try:
            return repr(parse_lines(lines, has_fields=bool(field), most_features=3))
        except InputError as error:
            return str(error)

    assert read("") == read(" # note")
