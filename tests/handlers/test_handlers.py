"""Native handlers: typed binding, results, the context, and failures."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from PIL import Image

import emberlet
from emberlet.core.errors import ModelError
from support.models import DOUBLE
from support.tools import SAMPLE_MODELS

PRELUDE = """
from __future__ import annotations
import dataclasses, enum
from typing import Annotated, Literal
import numpy as np, numpy.typing as npt, pandas as pd, pydantic
from PIL import Image
import emberlet

@dataclasses.dataclass
class Person:
    name: str
    age: int = 0

class Order(pydantic.BaseModel):
    item: str
    count: int = pydantic.Field(1, gt=0)
    notes: list[bytes] = pydantic.Field([], exclude=True)
"""
JSON, CSV = {"content-type": "application/json"}, {"content-type": "text/csv"}
CURL = {"content-type": "application/x-www-form-urlencoded"}


def picture(size=(3, 2), kind="PNG", **options):
    stream = io.BytesIO()
    Image.new("RGB", size).save(stream, kind, **options)
    return stream.getvalue()


PNG = picture()


@pytest.fixture
def call(client):
    def send(parameters, result, *, settings=None, **request):
        source = f"{PRELUDE}\nclass Model:\n    def predict(self, {parameters}):\n        return {result}\n"
        return client({"handler.py": source}, **(settings or {})).post("/invocations", **request)

    return send


@pytest.mark.parametrize(
    ("parameters", "result", "sent", "reply"),
    [
        ("text: str, top: int = 1", "[text, top]", {"json": {"text": "a", "top": 2}}, ["a", 2]),
        ("text: str, top: int = 1", "[text, top]", {"data": {"text": "1", "top": "2"}}, ["1", 2]),
        ("text: str, top: int = 1", "[text, top]", {"json": "a", "params": {"top": 3, "t": 0}}, ["a", 3]),
        ("text: str, top=1", "[text, top]", {"params": {"text": "a", "top": 3}}, ["a", 3]),
        ("text: str", "text", {"content": "[sic] é", "headers": {"content-type": "text/plain"}}, "[sic] é"),
        ("text: str", "text", {"content": "1 + 1 = 2", "headers": CURL}, "1 + 1 = 2"),
        ("text: str", "text", {"content": '{"text": "a"}', "headers": CURL}, "a"),
        ("n: float", "n", {"content": "3", "headers": CURL}, 3.0),
        ("anything", "anything", {"json": {"a": 1}}, {"a": 1}),
        ("anything", "anything", {"json": {"anything": 1}}, 1),
        ("on: bool, kind: Literal['a']", "[on, kind]", {"data": {"on": "true", "kind": "a"}}, [True, "a"]),
        ("ids: list[int]", "ids", {"data": {"ids": ["1", "2"]}}, [1, 2]),
        ("ids: list[int]", "ids", {"data": {"ids": "1"}}, [1]),
        ("ids: list[int] | list[str]", "ids", {"json": ["a"]}, ["a"]),
        ("scores: dict[int, float]", "sum(scores)", {"json": {"1": 2, "3": 4}}, 4),
        ("person: Person", "person", {"json": {"name": "a"}}, {"name": "a", "age": 0}),
        ("name: Person", "name.name", {"json": {"name": "a"}}, "a"),
        ("person: Person", "person", {"data": {"name": "1", "age": "2"}}, {"name": "1", "age": 2}),
        ("order: Order", "order", {"json": {"item": "a"}}, {"item": "a", "count": 1}),
        ("orders: list[Order]", "orders[0].count", {"json": [{"item": "a", "count": 2}]}, 2),
        ("data: bytes", "len(data)", {"content": b"{\xff=", "headers": CURL}, 3),
        ("data: bytes", "len(data)", {"content": b"abc", "headers": {"content-type": "audio/wav"}}, 3),
        ("data: bytes", "data.hex()", {"json": {"data": "/w=="}}, "ff"),
        ("data: bytes, n: int", "[data.hex(), n]", {"files": {"data": b"\xff"}, "data": {"n": "1"}}, ["ff", 1]),
        ("x: npt.NDArray[np.uint8]", "[x.dtype.name, x]", {"json": [[1, 2]]}, ["uint8", [[1, 2]]]),
        ("x: np.ndarray", "x.T", {"json": [[1, 2], [3, 4]]}, [[1, 3], [2, 4]]),
        ("image: Image.Image", "image.size", {"content": PNG, "headers": CURL}, [3, 2]),
        ("image: Image.Image", "image.size", {"files": {"file": ("a.png", PNG)}}, [3, 2]),
        ("image: Image.Image", "image.size", {"json": {"image": base64.b64encode(PNG).decode()}}, [3, 2]),
        ("images: list[Image.Image]", "len(images)", {"files": [("images", PNG), ("images", PNG)]}, 2),
        ("frame: pd.DataFrame", "frame * 2", {"json": [{"a": 1}]}, [{"a": 2}]),
        ("frame: pd.DataFrame", "frame", {"json": {"a": {"0": 1, "1": 2}}}, [{"a": 1}, {"a": 2}]),
        ("frame: pd.DataFrame", "frame", {"json": {"columns": ["a"], "data": [[1]]}}, [{"a": 1}]),
        ("text: str, top: int = pydantic.Field(3, ge=1)", "top", {"json": "a"}, 3),
        ("person: Person", "person.age", {"json": {"name": "a", "id": 7}}, 0),
        ("order: Order", "[note.hex() for note in order.notes]", {"json": {"item": "a", "notes": ["/w=="]}}, ["ff"]),
        ("a, **rest", "rest", {"json": {"a": 1, "b": 2}}, {"b": 2}),
        ("x", "{np.int64(1): np.float32('nan'), 's': {1}}", {"json": 1}, {"1": None, "s": [1]}),
    ],
)
def test_hints_bind_the_request(call, parameters, result, sent, reply):
    assert call(parameters, result, **sent).json() == reply


@pytest.mark.parametrize(
    ("parameters", "result", "body", "reply"),
    [
        ("rows", "[repr(row) for row in rows]", "007,1\n12,2.5", "\"['007', 1]\"\n\"['12', 2.5]\"\n"),
        ("rows: list[list[float]]", "[sum(row) for row in rows]", "a,b\n1,2\n3,4", "3.0\n7.0\n"),
        ("rows: np.ndarray", "rows * 2", "1,2\n3,4", "2,4\n6,8\n"),
        ("rows: list[str]", "[len(row) for row in rows]", "good; bad\n12", "9\n2\n"),
        ("rows: list[Person]", "rows", "AGE,name\n3,007", "007,3\n"),
        ("rows: list[dict]", "[row['b'] for row in rows]", "a,b\nx,y", "y\n"),
        ("rows: pd.DataFrame", "rows.a + rows.b", "a,b\n1,2\n3,4", "3\n7\n"),
        ("rows: pd.DataFrame", "len(rows)", "1,2\n3,4", "2\n"),
        ("rows", "[{'a': 1, 'b': 2}, {'b': 4, 'a': 3}]", "1", "1,2\n3,4\n"),
        ("rows", "[{'p': {'a': 1, 'b': 2}}, {'p': {'b': 4, 'a': 3}}]", "1", "1,2\n3,4\n"),
    ],
)
def test_csv_binds_to_rows_and_a_list_is_a_line_an_item(call, parameters, result, body, reply):
    assert call(parameters, result, content=body, headers=CSV).text == reply


def test_json_lines_bind_to_a_list(call):
    lines = {"content": '{"name": "a"}\n{"name": "b"}', "headers": {"content-type": "application/jsonlines"}}
    assert call("people: list[Person]", "[p.name for p in people]", **lines).text == '"a"\n"b"\n'


@pytest.mark.parametrize(
    ("parameters", "sent", "status", "message"),
    [
        ("text: str, top: int = 1", {"json": {"top": 2}}, 400, "missing 'text'"),
        ("text: str, top: int = 1", {"json": {"text": "a", "topp": 2}}, 400, "did you mean 'top'"),
        ("text: str, top: int = 1", {"json": {"text": "a", "top": 1.5}}, 400, "'top': Expected `int`"),
        ("text: str", {"json": {"txt": "a"}}, 400, "did you mean 'text'"),
        ("text: str", {"content": '{"text": "a"', "headers": JSON}, 400, "invalid JSON"),
        ("text: str", {"content": '{"text": "a"', "headers": CURL}, 400, "invalid JSON"),
        ("text: str", {}, 400, "no body"),
        ("people: list[Person]", {"json": [{"name": "a", "aeg": 1}]}, 400, "did you mean 'age'"),
        ("top: int = pydantic.Field(3, ge=1)", {"json": 0}, 400, "greater than or equal to 1"),
        ("frame: pd.DataFrame", {"json": [[1, 2], [3]]}, 400, "ragged"),
        ("people: list[Person]", {"json": [{"name": 1}]}, 400, "$[0].name"),
        ("order: Order", {"json": {"item": "a", "count": 0}}, 400, "greater than 0 - at `$.count`"),
        ("n: Annotated[int, pydantic.Field(gt=0)]", {"json": 0}, 400, "greater than 0"),
        ("x: npt.NDArray[np.uint8]", {"json": [300]}, 400, "'x': 300 is out of range"),
        ("image: Image.Image", {"content": b"nope"}, 400, "expected an image"),
        ("image: Image.Image", {"content": picture((99, 99), "JPEG")[:-200]}, 400, "damaged"),
        ("image: Image.Image", {"json": {"image": "/etc/hostname.png"}}, 400, "never opened"),
        (
            "person: Person",
            {"content": "<a/>", "headers": {"content-type": "application/xml"}},
            415,
            "application/json",
        ),
    ],
)
def test_a_request_that_does_not_bind_is_refused(call, parameters, sent, status, message):
    reply = call(parameters, "1", **sent)
    assert reply.status_code == status
    assert message in reply.json()["message"]


def test_images_are_upright_and_limited(call):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert call("image: Image.Image", "image.size", content=picture(kind="JPEG", exif=exif)).json() == [2, 3]
    settings = {"max_image_megapixels": 0.001}
    assert call("image: Image.Image", "1", content=picture((50, 50)), settings=settings).status_code == 413


def test_results_that_are_not_data(call):
    assert call("x", "b'\\xff'", json=1).content == b"\xff"
    assert call("x", "'é'", json=1, headers={"accept": "text/plain"}).text == "é"
    assert Image.open(io.BytesIO(call("x", "Image.new('L', (4, 5))", json=1).content)).size == (4, 5)
    assert "holds a object" in call("x", "[object()]", json=1).json()["message"]


def test_the_model_file_runs_in_place_of_predict(client):
    source = """
        class Model:
            def preprocess(self, first: float): return [(first, 0, 1)]
            def postprocess(self, outputs): return outputs.sum()
    """
    assert client({"model.onnx": DOUBLE, "handler.py": source}).post("/invocations", json=2).json() == 6
    only_after = "class Model:\n def postprocess(self, outputs): return outputs.shape"
    assert client({"model.onnx": DOUBLE, "handler.py": only_after}).post("/invocations", json=[1, 2, 3]).json() == [
        1,
        3,
    ]


def test_the_handler_sample_reads_its_picture():
    folder = SAMPLE_MODELS / "digit_images"
    http = TestClient(emberlet.create_app(folder, metrics_write_to="none"))
    assert http.post("/invocations", files={"image": (folder / "samples/seven.png").read_bytes()}).json()["digit"] == 7


def test_the_context_from_load_follows_each_request(client):
    source = """
        class Model:
            def load(self, context):
                self.context, self.greeting = context, (context.model_dir / "greeting").read_text()
            def predict(self, name: str):
                if attributes := self.context.headers.get("X-Amzn-SageMaker-Custom-Attributes"):
                    self.context.response.headers["X-Amzn-SageMaker-Custom-Attributes"] = attributes + "!"
                    self.context.response.headers["Content-Type"] = "text/html"
                    self.context.response.status = 201
                if name == "split":
                    self.context.response.headers["x-name"] = "a\\r\\nset-cookie: b"
                return f"{self.greeting} {name}"
    """
    http, header = client({"handler.py": source, "greeting": "hi"}), "x-amzn-sagemaker-custom-attributes"
    reply = http.post("/invocations", json="a", headers={header: "trace"})
    assert (reply.status_code, reply.text, reply.headers[header]) == (201, "hi a", "trace!")
    assert reply.headers["content-type"] == "text/html"
    reply = http.post("/invocations", json="b")
    assert (reply.status_code, reply.json(), header in reply.headers) == (200, "hi b", False)
    reply = http.post("/invocations", json="split")
    assert (reply.status_code, "set-cookie" in reply.headers) == (500, False)


@pytest.mark.parametrize("prefix", ["", "async "])
def test_each_instance_keeps_its_thread_and_sees_one_request_at_a_time(client, prefix):
    pause = "await asyncio.sleep" if prefix else "time.sleep"
    source = f"""
        import asyncio, threading, time
        class Model:
            {prefix}def load(self):
                self.thread, self.busy = threading.get_ident(), False
            {prefix}def predict(self, n: int):
                assert not self.busy and self.thread == threading.get_ident()
                self.busy = True
                {pause}(0.01)
                self.busy = False
                return [n, self.thread]
    """
    with client({"handler.py": source}, workers=2) as http, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: http.post("/invocations", json=n).json(), range(40)))
    assert [n for n, _ in replies] == list(range(40))
    assert len({thread for _, thread in replies}) == 2


@pytest.mark.parametrize("fault", ["KeyError('secret')", "SystemExit('secret')"])
def test_a_crash_is_logged_not_sent_and_the_worker_lives(client, caplog, fault):
    source = f"""
        import emberlet
        class Model:
            def predict(self, n: int):
                if n: raise {fault} if n == 1 else emberlet.InputError("n is too large")
                return n
    """
    http = client({"handler.py": source})
    reply = http.post("/invocations", json=1)
    assert (reply.status_code, "secret" in reply.text) == (500, False)
    assert "secret" in caplog.records[-1].traceback
    assert http.post("/invocations", json=2).json() == {"code": 400, "type": "InputError", "message": "n is too large"}
    assert http.post("/invocations", json=0).json() == 0


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"handler.py": "class A:\n def load(self): 1\nclass B:\n def load(self): 1"}, "several handler classes"),
        ({"handler.py": "class Model:\n def load(self): 1", "emberlet.toml": 'handler = "handler:Mode"'}, "'Model'"),
        ({"handler.py": "class Model:\n def load(self): 1"}, "no model file"),
        ({"handler.py": "class Model:\n def predict(self, x: 'Nope'): 1"}, "'x' of predict"),
        ({"handler.py": "import absent", "emberlet.toml": 'requirements = ["absent>1"]'}, "pip install 'absent>1'"),
        ({"handler.py": "class M:\n def predict(self, x): 1\n def postprocess(self, a, b): 1"}, "take one value"),
        ({"onnx/a.onnx": DOUBLE, "config.json": ""}, 'model = "onnx/a.onnx"'),
        ({"a.onnx": DOUBLE, "b.onnx": DOUBLE}, "several model files"),
        ({"a.onnx": b"junk"}, "cannot load a.onnx"),
        ({"a.onnx": DOUBLE, "emberlet.toml": 'feature = ["a"]'}, "did you mean 'features'"),
        ({"a.onnx": DOUBLE, "emberlet.toml": 'features = ["a"]'}, "takes 3 values"),
        ({"a.onnx": DOUBLE, "emberlet.toml": 'name = "a/b"'}, "cannot name a model"),
        ({"a.onnx": DOUBLE, "emberlet.toml": 'handler = "../x.py"'}, "inside the model's folder"),
        ({"a.onnx": DOUBLE, "emberlet.toml": '[[samples]]\ninput = "s"', "s": "[1]"}, "warm-up on s"),
    ],
)
def test_a_model_that_cannot_load_says_why(folder, files, message):
    with pytest.raises(ModelError, match=message):
        emberlet.create_app(folder(files))


def test_features_order_a_frames_columns(client):
    source = "import pandas\nclass Model:\n def predict(self, frame: pandas.DataFrame): return frame.to_numpy()"
    http = client({"handler.py": source, "emberlet.toml": 'features = ["a", "b"]'})
    assert http.post("/invocations", json=[{"b": 2, "a": 1}]).json() == [[1, 2]]
    assert "lacks the column 'b'" in http.post("/invocations", json=[{"a": 1}]).json()["message"]


def test_metric_scope_supplies_its_own_parameter(client):
    source = """
        from aws_embedded_metrics import metric_scope
        class Model:
            @metric_scope
            def predict(self, x: int, metrics): return x
    """
    assert client({"handler.py": source}).post("/invocations", json=4).json() == 4


def test_two_apps_in_one_program_keep_their_own_modules(folder):
    source = "class Model:\n def predict(self, x):\n  import words\n  return words.WORD"
    models = [folder({"handler.py": source, "words.py": f"WORD = {name!r}"}, name) for name in "ab"]
    clients = [TestClient(emberlet.create_app(model, metrics_write_to="none")) for model in models]
    assert [http.post("/invocations", json=1).json() for http in clients] == ["a", "b"]
