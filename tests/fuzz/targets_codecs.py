import gzip
import zlib
from io import BytesIO

import msgspec
import numpy as np
from PIL import Image

from emberlet import codecs
from emberlet.api.control import refuse_other_sites
from emberlet.codecs.body import Body
from emberlet.codecs.header import Header
from emberlet.codecs.image import as_seen, decode_image
from emberlet.codecs.media import negotiate
from emberlet.core.messages import Request
from emberlet.core.signature import Port
from emberlet.core.tracing import ids_of
from emberlet.handlers.graph.inputs import InputReader
from emberlet.model.config import Config
from emberlet.serving.keys import has_key
from emberlet.settings import Settings
from support.tasks import image_file

_SETTINGS = Settings(max_request_mb=1, max_image_megapixels=1)
_IN_BATCH_TRANSFORM = Settings(batch_transform=True)
_GRAPHS = [
    ((Port("x", "float32", ("n", 3)),), Config(features=("a", "b", "c"), allow_missing=True)),
    ((Port("age", "int64", ("n", 1)), Port("city", "string", ("n", 1))), Config()),
    ((Port("x", "uint8", None),), Config()),
    ((Port("x", "string", ("n",)),), Config()),
]
_READERS = [InputReader(ports, config, _SETTINGS) for ports, config in _GRAPHS]


def _read(data, content_type, settings=_SETTINGS):
    """The first byte chooses the graph."""
    if data:
        _READERS[data[0] % len(_READERS)].read(Body(data[1:], content_type, settings))


def json(data):
    _read(data, codecs.JSON)


def json_lines(data):
    _read(data, codecs.JSON_LINES)


def long_records(data):
    """Long bodies have readers of their own."""
    records = [b'{"a": 1, "b": 2, "c": 3}' + b" " * 4096] * 17 + [data]
    _read(b"\0[" + b",".join(records) + b"]", codecs.JSON)
    _read(b"\0" + b"\n".join(records), codecs.JSON_LINES)


def csv(data):
    _read(data, codecs.CSV, _IN_BATCH_TRANSFORM if data[:1] > b"\x7f" else _SETTINGS)


def csv_of_unknown_columns(data):
    table = Body(data, codecs.CSV, _SETTINGS).decode().table(header=Header(expected=True), allow_missing=True)
    for column in range(table.width):
        table.inferred(column)


def msgpack(data):
    _read(data, codecs.MSGPACK)


def npy(data):
    _read(data, codecs.NPY)


def form(data):
    _read(data, codecs.FORM)


def multipart(data):
    _read(data, f"{codecs.MULTIPART}; boundary=b")


def compressed(data):
    Body(data, codecs.BYTES, _SETTINGS, "gzip" if data[:1] == b"\x1f" else "deflate")


def image(data):
    as_seen(decode_image(data, _SETTINGS), "RGB")


def content_type(data):
    Body("a,é\n".encode(), data.decode("latin-1"), _SETTINGS).text().encode()


def accept(data):
    assert negotiate(data.decode("latin-1"), (codecs.JSON, codecs.CSV, "image/png")).isprintable()


def credentials(data):
    assert b"key" in data or not has_key([(b"authorization", data), (b"x-api-key", data)], ["key"])
    refuse_other_sites({"origin": data.decode("latin-1"), "host": "127.0.0.1:80"})


def trace(data):
    for name in ("traceparent", "x-amzn-trace-id", "x-amzn-sagemaker-custom-attributes"):
        assert len(ids_of(Request(b"", {name: data.decode("latin-1")})).get("trace_id", "0" * 32)) == 32


def _for_each_graph(*bodies):
    return [bytes([number]) + body for number in range(len(_READERS)) for body in bodies]


def _saved(array):
    np.save(stream := BytesIO(), array)
    return stream.getvalue()


_VALUES = [[1, 2.5, None]], {"instances": [{"age": 3, "city": "x"}]}, {"a": 1, "b": 2, "c": 3}, {"x": ["text"]}
_TABLES = b"1,2,3\n4,5,6\n", b'Title\n\nc;b;a\r\n1,5;"2";NA\n', b"sep=|\n,age,city\n0,3,x\n", b"0\t1\t2\n1.000\t2\t\n"
_PART = b'--b\r\nContent-Disposition: form-data; name="x"; filename="x.csv"\r\n\r\n1,2,3\r\n--b--\r\n'
_EXIF = Image.Exif()
_EXIF[0x0112] = 6  # lying on its side
SEEDS = {
    json: _for_each_graph(*map(msgspec.json.encode, _VALUES), b'[NaN, -Infinity, "\\"["]'),
    json_lines: _for_each_graph(b"[1,2,3]\n\n[4,5,6]", b'{"age": 3, "city": "x"}\r\n'),
    long_records: [b'{"c": null, "b": -1e3, "a": true}', b'{"x": [1, 2, 3]}'],
    csv: _for_each_graph(*_TABLES),
    csv_of_unknown_columns: _TABLES,
    msgpack: _for_each_graph(*map(msgspec.msgpack.encode, _VALUES)),
    npy: _for_each_graph(_saved(np.ones((1, 3), ">f2")), _saved(np.array(["ab"])), _saved(np.array([b"a"]))),
    form: _for_each_graph(b"a=1&b=2&c=3", b"age=3&city=%C3%A9+x", b"x=[1,2,3]"),
    multipart: _for_each_graph(_PART, _PART.replace(b'; filename="x.csv"', b"")),
    compressed: [gzip.compress(b"one", mtime=0) * 2, zlib.compress(bytes(5000))],
    image: [image_file(Image.new("RGB", (3, 2)), kind, exif=_EXIF) for kind in ("PNG", "JPEG", "WEBP", "GIF", "TIFF")],
    content_type: [b'text/csv; charset="cp1252"; header=present', b"application/x+json;charset=utf-16"],
    accept: [b'text/*;q=0.5, application/json;a="b,c", */*;q=0'],
    trace: [b"traceparent=00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01", b"Root=1-" + b"a" * 8 + b"-" + b"b" * 24],
    credentials: [b"Bearer key", b"http://127.0.0.1:80", b"http://[::1]"],
}
