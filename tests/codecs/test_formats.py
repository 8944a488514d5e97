"""Media types, each format, and the limits on a body."""

import gzip
import io
import json

import msgspec
import numpy as np
import pytest

from support.models import DOUBLE, PEOPLE, identity

NAMED = {"model.onnx": DOUBLE, "emberlet.toml": 'features = ["a", "b", "c"]'}


@pytest.fixture
def post(client):
    def send(body, content_type, files=None, accept=None, headers=None, **settings):
        headers = {"content-type": content_type, "accept": accept, **(headers or {})}
        headers = {name: value for name, value in headers.items() if value}
        return client(files or {"model.onnx": DOUBLE}, **settings).post("/invocations", content=body, headers=headers)

    return send


def npy(array, **options):
    stream = io.BytesIO()
    np.save(stream, array, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content_type",
    ["APPLICATION/Json; Charset=UTF-8", "application/vnd.thing+json", "application/x-www-form-urlencoded", None],
)
def test_json_under_any_of_its_labels(post, content_type):
    assert post(b" [[1, 2, 3]]", content_type).json() == [[2, 4, 6]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(post, encoding):
    assert post("[[1, 2, 3]]\r\n".encode(encoding), "application/json").json() == [[2, 4, 6]]


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("*/*", "application/json"),
        ("Text/CSV", "text/csv"),
        ("text/*", "text/csv"),
        ("text/csv, application/json", "text/csv"),
        ("text/csv;q=0.5, application/x-ndjson", "application/x-ndjson"),
        ("application/json;q=0, */*", "text/csv"),
        ("text/html, image/gif, *; q=.2", "application/json"),
        ("application/x-npy", "application/x-npy"),
    ],
)
def test_accept_picks_the_reply(post, accept, chosen):
    assert post(b"[[1, 2, 3]]", "application/json", accept=accept).headers["content-type"] == chosen


def test_415_and_406_say_what_is_supported(post):
    refusals = post(b"<x/>", "application/xml"), post(b"[1, 2, 3]", "application/json", accept="application/xml")
    assert [reply.status_code for reply in refusals] == [415, 406]
    for reply in refusals:
        assert all(name in reply.json()["message"] for name in ("application/xml", "application/json", "text/csv"))


@pytest.mark.parametrize(
    "text",
    [
        b"1,2.5,3\n4,5,6",
        b"\xef\xbb\xbf1,2.5,3\r\n4,5,6\r\n\r\n,,\r\n",
        b' 1, "2.5", 3\n4,5,6\n',
        b"1;2,5;3\n4;5;6\n",
        b"sep=;\n1;2.5;3\n4;5;6\n",
        "1\t2.5\t3\n4\t5\t6\n".encode("utf-16"),
        b"C,a, b\n3,1,2.5\n6,4,5\n",
        b"id,a,b,c\nx,1,2.5,3\ny,4,5,6\n",
        b"1,2.5,3,\n4,5,6,\n",
        gzip.compress(b"1,2.5,3\n4,5,6"),
    ],
)
def test_csv_is_answered_line_for_line(post, text):
    reply = post(text, "text/csv", NAMED)
    assert (reply.text, reply.headers["content-type"]) == ("2.0,5.0,6.0\n8.0,10.0,12.0\n", "text/csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"1,2,3\n4,5\n", "line 2 has 2 columns"),
        (b"1,2\n", "2 values; expected 3"),
        (b"1,2,3\n4,,6\n", "line 2, column 2 (b) is empty"),
        (b"1,2,3\n4,x,6\n", "line 2, column 2 (b): 'x' is not a number"),
        (b"1,x,3\n4,5,6\n", "line 1, column 2"),
        (b"NA,NA,NA\n4,5,6\n", "line 1, column 1"),
        (b"1_0,2,3\n", "not a number"),
        (b"1e99,2,3\n", "out of range for float32 at CSV line 1, column 1"),
        (b"1,234;2;3\n", "decimal mark or a thousands separator"),
        (b"1.234;2,5;3\n", "decimal mark or a thousands separator"),
        (b"a,b,d\n1,2,3\n", "line 1 lacks the column 'c': unknown column 'd'"),
        (b"a,b,c\n", "no rows"),
        (b'1,"2,3\n', "invalid CSV"),
        (b"1,2,\xff\n", "not valid UTF-8"),
    ],
)
def test_unclear_csv_names_the_line(post, text, message):
    reply = post(text, "text/csv", NAMED)
    assert reply.status_code == 400
    assert message in reply.json()["message"]


def test_only_words_make_a_header_where_columns_have_no_names(post):
    assert post(b"a,b,c\n4,5,6", "text/csv").text == "8.0,10.0,12.0\n"
    assert post(b"$1,$2,$3\n4,5,6", "text/csv").status_code == 400
    texts = {"model.onnx": identity("string[n]")}
    assert post(b"good film\n2024", "text/csv", texts).text == "good film\n2024\n"
    assert "line 2" in post(b'good film\n""', "text/csv", texts).json()["message"]


def test_nan_does_not_loosen_the_other_rules_of_json(post):
    assert post(b"[1e400, NaN, 1]", "application/json").status_code == 400
    assert post(rb'["\ud800 NaN"]', "application/json", {"model.onnx": identity("string[n]")}).status_code == 400


def test_csv_with_mixed_types_and_outputs(post):
    assert post(b'city,age\n"a, b",30\n007,40', "text/csv", {"model.onnx": PEOPLE}).text == '31,"a, b"\n41,007\n'


def test_missing_cells_are_nan_only_when_allowed(post):
    one_column = {"model.onnx": identity("float[n, 1]")}
    assert "line 2" in post(b"1\n\n3\n", "text/csv", one_column).json()["message"]
    assert (
        post(b"1\n\n3\n", "text/csv", one_column | {"emberlet.toml": "allow_missing = true"}).text == "1.0\nnan\n3.0\n"
    )


def test_json_lines(post):
    reply = post(b"[1,2,3]\r\n[4,5,6]\n\n", "application/jsonlines")
    assert (reply.text, reply.headers["content-type"]) == ("[2.0,4.0,6.0]\n[8.0,10.0,12.0]\n", "application/jsonlines")
    assert post(b'{"x": [1,2,3]}', "application/x-ndjson").text == '{"y":[2.0,4.0,6.0]}\n'
    assert "line 2" in post(b"[1,2,3]\n[4,5", "application/jsonlines").json()["message"]
    assert post(b"1\n2\n3\n", "application/jsonlines").status_code == 400  # three records, not one row


def test_msgpack(post):
    reply = post(msgspec.msgpack.encode({"instances": [[1, 2, 3]]}), "application/x-msgpack")
    assert reply.headers["content-type"] == "application/x-msgpack"
    assert msgspec.msgpack.decode(reply.content) == {"predictions": [[2, 4, 6]]}
    assert post(b"\xdd\x7f\xff\xff\xff", "application/msgpack").status_code == 400


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "u1"])
def test_npy(post, dtype):
    rows = np.asfortranarray(np.arange(6).reshape(2, 3).astype(dtype))
    assert post(npy(rows), "application/x-npy").json() == [[0, 2, 4], [6, 8, 10]]
    reply = post(npy(rows), "application/octet-stream", accept="application/x-npy")
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), rows * 2)


def test_npy_is_never_unpickled_or_trusted(post):
    assert "object" in post(npy(np.array([{}]), allow_pickle=True), "application/x-npy").json()["message"]
    assert "bytes" in post(npy(np.zeros((2, 3)))[:-8], "application/x-npy").json()["message"]


def test_forms_and_uploads(client):
    http = client({"model.onnx": PEOPLE})
    assert http.post("/invocations", data={"age": "30", "city": "12"}).json() == {"next_age": [31], "town": ["12"]}
    parts = {"age": ("age.npy", npy(np.array([[1]]))), "city": ("city.json", b'[["x"]]')}
    assert http.post("/invocations", files=parts).json() == {"next_age": [[2]], "town": [["x"]]}
    upload = {"file": ("rows.csv", b"1,x\n", "application/octet-stream")}
    assert http.post("/invocations", files=upload).json() == {"next_age": [[2]], "town": [["x"]]}


def test_a_cut_multipart_body_is_refused(post):
    body = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n[1, 2, 3]'
    assert post(body + b"\r\n--b--\r\n", 'multipart/form-data; boundary="b"').json() == {"y": [2, 4, 6]}
    assert "closing boundary" in post(body, "multipart/form-data; boundary=b").json()["message"]


def test_size_limits(post):
    padded = b"[1,2,3]" + b" " * 2000
    assert post(padded, "application/json").status_code == 200
    for body, headers in ((padded, {}), (iter([padded]), {}), (gzip.compress(padded), {"content-encoding": "gzip"})):
        reply = post(body, "application/json", headers=headers, max_request_mb=0.001)
        assert reply.status_code == 413
        assert "0.001 MiB" in reply.json()["message"]
    assert post(b"x=1&x=2&x=3", "application/x-www-form-urlencoded", max_form_parts=2).status_code == 413


@pytest.mark.parametrize("content_type", ["application/json", "application/msgpack"])
def test_nesting_limit(post, content_type):
    echo = {"handler.py": "class Echo:\n def predict(self, value): return 1"}

    def send(levels):
        value = ["]" * 99, '\\"[' * 99, json.loads("[" * (levels - 1) + "]" * (levels - 1))]
        return post((msgspec.json if "json" in content_type else msgspec.msgpack).encode(value), content_type, echo)

    assert send(64).status_code == 200
    assert "64 levels" in send(65).json()["message"]


@pytest.mark.parametrize(("header", "status"), [("a,b,c", 200), ("r,g,b", 200), ("c,b,a", 400), ("X2,X0,X1", 400)])
def test_a_shuffled_header_is_refused_where_nothing_names_the_columns(client, header, status):
    http, body = client({"model.onnx": DOUBLE}), f"{header}\n1,2,3\n"
    assert http.post("/invocations", content=body, headers={"content-type": "text/csv"}).status_code == status
    assert http.post("/invocations", content=body, headers={"content-type": "text/csv; header=present"}).is_success


def test_a_samples_header_may_be_in_any_order(client):
    files = {"model.onnx": DOUBLE, "s.csv": "c,b,a\n1,2,3\n", "emberlet.toml": '[[samples]]\ninput = "s.csv"'}
    reply = client(files).post("/invocations", content="a,b,c\n3,2,1\n", headers={"content-type": "text/csv"})
    assert reply.text == "2.0,4.0,6.0\n"
