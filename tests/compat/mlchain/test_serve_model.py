"""A ServeModel under `emberlet serve`, in an archive and on Lambda. tests/conformance compares it with ML-Chain."""

import gzip
import io
import json
import socket
import threading
import zipfile
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import blosc
import grpc
import msgspec
import numpy as np
import pytest
from PIL import Image

from emberlet.core.errors import ModelError
from emberlet.protos import message_class
from support.aws_lambda import body_of, http_event
from support.mlchain_servers import KEY, WORKSHOP, serialized
from support.models import write_folder
from support.servers import Server
from support.tools import emberlet, free_port

SHOP = '''
from dataclasses import dataclass

import numpy as np
from PIL import Image

import emberlet

@dataclass
class Order:
    item: str
    count: int = 1

class Shop:
    stock, margin = 3, 0.4

    def predict(self, x: np.ndarray, scale: float = 2):
        """Scales an array."""
        return x * scale

    def echo(self, value): return value
    def shape(self, image: np.ndarray) -> list[int]: return image.shape
    def size(self, image: Image.Image): return image.size
    def flip(self, image: Image.Image): return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    def order(self, order: Order) -> int: return order.count * 5
    def prices(self, table: dict[str, int]): return table
    def rest(self, first: int, *more, **named): return [first, more, named]
    def texts(self, items: list[str]): return len(items)
    def rows(self, items: list[list]): return len(items)
    def maybe(self, n: int | None = 1): return n
    def upload(self, file): return [file.filename, file.read().decode()]
    async def later(self, word: str): return word
    def refuse(self): raise emberlet.InputError("we are closed")
    def crash(self): raise KeyError("the secret sauce")
    def _private(self): return "private"
    def _listed(self): return "listed"

serve_model = emberlet.ServeModel(Shop(), whitelist=["_listed", "stock"])
'''
ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
PACKED_ARRAY = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [2, 3], b"data": ARRAY.tobytes()}
JSON_ARRAY = {"nd": True, "type": "<f4", "kind": "", "shape": [2, 3]}
JSON_ARRAY = {"__type__": [16, JSON_ARRAY | {"data": {"__type__": [1, b64encode(ARRAY).decode()]}}]}
pack, unpack = msgspec.msgpack.encode, msgspec.msgpack.decode
SERIALIZERS = {
    "json": (lambda value: json.dumps(value).encode(), json.loads, JSON_ARRAY),
    "msgpack": (pack, unpack, PACKED_ARRAY),
    "msgpack_blosc": (
        lambda value: blosc.compress(pack(value), 8),
        lambda data: unpack(blosc.decompress(data)),
        PACKED_ARRAY,
    ),
}


def png(width, height):
    Image.new("RGB", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def project(body, made="ServeModel(Model())", top=""):
    header = "from mlchain.base import *\nfrom mlchain.server import *"
    return {"server.py": f"{header}\n{top}\nclass Model:\n    {body}\nserved = {made}\n"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("shop"), {"shop.py": SHOP, "own.png": png(2, 1)})


@pytest.fixture(scope="module")
def server(shop, tmp_path_factory):
    port = free_port()
    flags = ["--grpc-port", port, "--max-request-mb", 1, "--max-image-megapixels", 1]
    server = Server([shop / "shop.py", *flags], tmp_path_factory.mktemp("logs"))
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as server.channel:
            yield server.wait_ready()
        server.stop()
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("path", "sent", "expected"),
    [
        ("/invocations", {"json": {"x": [[1, 2]], "scale": 3}}, [[3, 6]]),
        ("/predictions/shop?scale=0.5", {"json": [[1, 2]]}, [[0.5, 1]]),
        ("/call_raw/shape", {"content": png(4, 3), "headers": {"content-type": "image/png"}}, [3, 4, 3]),
        ("/call_raw/shape", {"json": {"image": JSON_ARRAY}}, [2, 3]),
        ("/call_raw/size", {"json": {"image": b64encode(png(4, 3)).decode()}}, [4, 3]),
        ("/call_raw/order", {"json": {"item": "tea", "count": 2}}, 10),
        ("/call_raw/order", {"data": {"order": '{"item": "tea"}'}}, 5),
        ("/call_raw/prices", {"data": {"table": '{"tea": "2"}'}}, {"tea": 2}),
        ("/call_raw/rest", {"data": {"__args__": ["1", "2"], "k": "v"}}, [1, ["2"], {"k": "v"}]),
        ("/call_raw/upload", {"files": {"file": ("a.txt", b"hi")}}, ["a.txt", "hi"]),
        ("/call_raw/maybe?n=null", {}, None),
        ("/call_raw/later?word=hi", {}, "hi"),
        ("/models/shop/call_raw/_listed", {}, "listed"),
        ("/call_raw/stock", {}, 3),
    ],
)
def test_a_request_fills_the_parameters(server, path, sent, expected):
    reply = server.http.post(path, **sent)
    assert (reply.status_code, reply.json()) == (200, expected)


@pytest.mark.parametrize(
    ("function", "sent", "status", "words"),
    [
        ("later", {"json": {"word": "a", "wrod": "b"}}, 422, "wrod"),
        ("order", {"json": {"count": 2}}, 422, "item"),
        ("rest", {"data": {"first": "1.5"}}, 422, "'first': expected int"),
        ("refuse", {}, 400, "we are closed"),
        ("_private", {}, 404, "unknown function"),
        ("__init__", {}, 404, "unknown function"),
        ("margin", {}, 404, "only if it is in the whitelist"),
        ("echo", serialized("pickle", b"[]"), 422, "unknown serializer"),
        ("echo", serialized("json", b"[1, 2]"), 422, "a list of arguments"),
        ("echo", serialized("json", b"[" * 5000), 422, "nest"),
        ("echo", serialized("msgpack", b"\x91" * 5000), 422, "--max-nesting-levels"),
        ("echo", serialized("msgpack_blosc", blosc.compress(b"\x91" * 99 + b"\0")), 422, "--max-nesting-levels"),
        ("texts", {"data": {"items": "[" * 65 + "]" * 65}}, 422, "--max-nesting-levels"),
        ("texts", {"data": {"items": "(" * 65 + "1" + ",)" * 65}}, 422, "--max-nesting-levels"),
        ("texts", {"data": {"items": "(" * 5000}}, 422, "--max-nesting-levels"),
        ("texts", {"data": {"items": "(" + "'a'," * 60_000 + ")"}}, 413, "must be JSON"),
        ("rows", {"json": {"items": ["'" + "a" * 199_000 + "',"] * 5 + ["1," * 3000]}}, 413, "send JSON"),
        ("texts", {"files": [("items", ("a.txt", gzip.compress(bytes(600_000))))] * 2}, 413, "--max-request-mb"),
        ("texts", {"files": [("items", ("a.txt", b""))] * 1001}, 413, "--max-form-parts"),
        ("echo", {"content": gzip.compress(bytes(2**21)), "headers": {"content-encoding": "gzip"}}, 413, "1 MiB"),
        ("echo", {"content": iter([bytes(2**19)] * 3)}, 413, "--max-request-mb"),
        ("shape", {"files": {"image": ("a.png", png(1001, 1000))}}, 413, "--max-image-megapixels"),
        ("echo", serialized("msgpack", b"\xdd\xff\xff\xff\xff"), 422, "msgpack"),
        ("echo", serialized("msgpack_blosc", b"not a frame, though long"), 422, "Blosc frame"),
    ],
)
def test_a_bad_call_names_its_cause(server, function, sent, status, words):
    reply = server.http.post(f"/call/{function}", **sent)
    assert reply.status_code == status, reply.text
    assert words in reply.json()["error"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (PACKED_ARRAY | {b"shape": [10**6, 10**6]}, "does not fit its 24 bytes"),
        (PACKED_ARRAY | {b"shape": [-1]}, "not an array's shape"),
        (PACKED_ARRAY | {b"type": "|O8", b"shape": [3]}, "not an array's type"),
        (PACKED_ARRAY | {b"shape": [10**12, 0], b"data": b""}, "too wide"),
        ([PACKED_ARRAY | {b"shape": [250_001, 0], b"data": b""}] * 4, "rows beyond their data"),
        (
            PACKED_ARRAY | {b"shape": [10**5, *[1] * 30], b"type": "|u1", b"data": bytes(10**5)},
            "rows beyond their data",
        ),
        (PACKED_ARRAY | {b"type": [["a", "<f4"], ["b", "<f4", [10**9, 0]]]}, "holds no bytes"),
        (PACKED_ARRAY | {b"type": [["a", "<U1"]]}, "no character"),
        ({"__type__": [15, ["RGB", [50_000, 50_000], b"abc"]]}, "too few for its size"),
        ({"__type__": [16, png(1001, 1000)]}, "--max-image-megapixels"),
        ([{"__type__": [16, png(800, 800)]}] * 2, "megapixels in all"),
    ],
)
def test_a_declared_size_is_checked_before_it_is_allocated(server, value, words):
    reply = server.http.post("/call/echo", **serialized("msgpack", pack([[value], {}])))
    assert reply.status_code == (413 if "megapixels" in words or "beyond" in words else 422)
    assert words in reply.json()["error"]


def test_a_blosc_frame_is_refused_by_its_header(server):
    real = blosc.compress(pack([[bytes(2**21)], {}]), 8)
    claimed = real[:4] + (2**31 - 100).to_bytes(4, "little") + real[8:]  # decompressing it would fail another way
    for frame in (real, claimed):
        reply = server.http.post("/call/echo", **serialized("msgpack_blosc", frame))
        assert reply.status_code == 413
        assert "decompresses to more than 1 MiB (--max-request-mb)" in reply.json()["error"]


def test_an_image_travels_both_ways(server):
    sent = {"__type__": [15, ["L", [2, 1], b"\x01\x02"]]}
    reply = server.http.post("/call/flip", **serialized("msgpack", pack([[sent], {}])))
    assert unpack(reply.content)["output"] == {"__type__": [15, ["L", [2, 1], b"\x02\x01"]]}


def test_text_never_makes_the_server_fetch_a_url_or_read_a_file(server, shop):
    asked = []

    class Pictures(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Pictures) as pictures:
        threading.Thread(target=pictures.serve_forever, args=(0.01,), daemon=True).start()
        texts = (f"http://127.0.0.1:{pictures.server_port}/own.png", "own.png", str(shop / "own.png"))
        replies = [
            server.http.post(f"/call/{name}", data={"image": text}) for name in ("shape", "size") for text in texts
        ]
        pictures.shutdown()
    assert ([reply.status_code for reply in replies], asked) == ([422] * 6, [])
    assert "paths and URLs are never opened" in replies[0].json()["error"]


def test_a_traceback_stays_in_the_log(server):
    reply = server.http.post("/call/crash")
    assert (reply.status_code, reply.json()["error"]) == (500, ["predict raised KeyError; the log has the details"])
    assert "secret sauce" not in reply.text + str(reply.headers)
    assert "secret sauce" in server.stderr


def test_openapi_and_the_descriptions_follow_the_hints(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    content = paths["/call/predict"]["post"]["requestBody"]["content"]
    assert content["application/json"]["schema"]["properties"]["scale"]["type"] == "number"
    assert content["multipart/form-data"]["schema"]["properties"]["x"]["format"] == "binary"
    reply = paths["/call_raw/order"]["post"]["responses"]["200"]["content"]["application/json"]
    assert reply["schema"] == {"type": "integer"}
    names = server.http.get("/api/list_all_function").json()["output"]
    assert {f"/call/{name}" for name in names} == {path for path in paths if path.startswith("/call/")}
    assert [name for name in names if name.startswith("_")] == ["_listed"]


def call_grpc(channel, serializer, function, *values, headers=None, **named):
    encode, decode, _ = SERIALIZERS[serializer]
    message = message_class("Message")(
        header={"serializer": serializer},
        function_name=function,
        args=encode(values),
        kwargs=encode(named),
        headers=headers,
    )
    answer = channel.unary_unary("/MLChainService/call")(message.SerializeToString(), timeout=60)
    assert answer[0] == 2 << 3 | 2  # `output` is field 2
    return decode(message_class("Output").FromString(answer).output)


@pytest.mark.parametrize("serializer", SERIALIZERS)
def test_grpc_speaks_each_serializer(server, serializer):
    array = SERIALIZERS[serializer][2]
    assert call_grpc(server.channel, serializer, "predict", array, scale=1)["output"] == array
    assert call_grpc(server.channel, serializer, "_private")["code"] == "404"
    assert call_grpc(server.channel, serializer, "later")["error"] == "Missing params ['word']"
    crash = call_grpc(server.channel, serializer, "crash")
    assert (crash["error"], "output" in crash) == (["predict raised KeyError; the log has the details"], False)
    assert server.channel.unary_unary("/MLChainService/ping")(b"", timeout=60) == b"\n\x04pong"


def test_grpc_keeps_the_limits(server):
    def refusal(serializer, *values, **named):
        with pytest.raises(grpc.RpcError) as raised:
            call_grpc(server.channel, serializer, "rest", *values, **named)
        return raised.value.code().name, raised.value.details()

    assert refusal("msgpack", bytes(2**21))[0] in ("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT")
    too_large = "RESOURCE_EXHAUSTED", "the call decompresses to more than 1 MiB (--max-request-mb)"
    assert refusal("msgpack_blosc", 1, bytes(600_000), more=bytes(600_000)) == too_large
    deep = json.loads("[" * 65 + "]" * 65)
    assert all("--max-nesting" in call_grpc(server.channel, each, "echo", deep)["error"] for each in SERIALIZERS)


def test_a_callers_request_id_stays_text(server):
    reply = server.http.post("/call/later?word=hi", headers={"mlchain-context-id": b"caf\xe9"})
    assert (reply.json()["request_id"], "request_id" in reply.headers) == ("café", False)


def test_a_projects_keys_guard_every_way_in(serve):
    port = free_port()
    server = serve(WORKSHOP, "--grpc-port", port, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "`emberlet mlchain run` applies these settings of mlconfig.yaml: host, port, server," in server.stderr
    bodies = {"/v1/models/workshop:predict": {"inputs": {"x": [1]}}}
    bodies |= {path: {"x": [1]} for path in ("/call/predict", "/call_raw/predict", "/invocations")}
    for path, body in bodies.items():
        headers = ({}, {"api-key": "wrong"}, KEY, {"authorization": f"Bearer {KEY['api-key']}"})
        assert [server.http.post(path, json=body, headers=each).status_code for each in headers] == [401, 401, 200, 200]
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as silent:  # it never sends its body
            silent.sendall(f"POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n".encode())
            assert silent.recv(12) == b"HTTP/1.1 401"
    for path in ("/metrics", "/openapi.json", "/playground/models", "/playground/models/workshop/samples/1"):
        assert [server.http.get(path, headers=each).status_code for each in ({}, KEY)] == [401, 200], path
    # The real client sends no key to the last two.
    assert {server.http.get(path).status_code for path in ("/", "/ping", "/api/ping", "/api/description")} == {200}
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        assert call_grpc(channel, "json", "echo", 1, headers=KEY)["output"] == 1
        with pytest.raises(grpc.RpcError) as refusal:
            call_grpc(channel, "json", "echo", 1)
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_the_servers_own_keys_take_ml_chains_headers_and_leave_health_open(client):
    http = client(project("def one(self): return 1"), api_keys="k")
    replies = [http.post("/call/one", headers={name: "k"}) for name in ("api-key", "apikey", "other")]
    assert [reply.status_code for reply in replies] == [200, 200, 401]
    paths = ("/ping", "/v2/health/live", "/v2/health/ready", "/v2/models/m", "/api/description")
    assert [http.get(path).status_code for path in paths] == [200, 200, 200, 401, 401]


THREE = "a = b = lambda self: 1\n    __call__ = lambda self: 2"


@pytest.mark.parametrize(
    ("made", "names"),
    [
        ("ServeModel(Model(), blacklist=['a'], whitelist=['a'])", ["__call__", "b"]),
        ("ServeModel(Model(), deny_all_function=True, blacklist=['a'], whitelist=['a'])", ["__call__", "a"]),
        ("FlaskServer(ServeModel(Model()))", ["__call__", "a", "b"]),
    ],
)
def test_the_lists_choose_what_is_served(client, made, names):
    http = client(project(THREE, made))
    assert http.get("/api/list_all_function").json()["output"] == names
    assert http.post("/call/").json()["output"] == 2
    assert "there is no `predict`" in http.post("/invocations", json={}).json()["message"]


def test_invocations_calls_the_only_method(client):
    assert client(project("def twice(self, n: int): return 2 * n")).post("/invocations", json={"n": 4}).json() == 8


def test_a_project_can_call_another_service(client, server):
    body = f"def relay(self): return Client(api_address='{server.url}', serializer='msgpack').model().shape([[1, 2]])"
    assert client(project(body, top="from mlchain import Client")).post("/call_raw/relay").json() == [1, 2]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (project("pass", "ServeModel(Model)"), "takes an instance"),
        (project("pass"), "has no method to serve"),
        (project("pass", "lambda: ServeModel(Model())"), "has no ServeModel"),
        (project("pass", top="import mlchain.storage"), "a part of ML-Chain that Emberlet does not have"),
        (project("pass", top="from mlchain.base import PngMsgpackSerializer"), "a part of ML-Chain"),
        (project(THREE) | {"mlconfig.yaml": "api_keys: []"}, "holds no key"),
        (project(THREE) | {"mlconfig.yaml": "api_format: my.Format"}, "api_format is not supported"),
    ],
)
def test_a_project_that_cannot_be_served_says_why(client, files, words):
    with pytest.raises(ModelError, match=words):
        client(files)


@pytest.mark.slow
def test_it_packs_and_runs_on_lambda(folder, function, tmp_path):
    files = {"shop.py": SHOP, "requirements.txt": "mlchain==0.3.1\n", "in.json": '{"x": [1, 2]}'}
    source, archive = folder(files), tmp_path / "shop.mar"
    emberlet("pack", source / "shop.py", "--sample", source / "in.json", "-o", archive)
    assert {"shop.py", "samples/in.json"} <= set(zipfile.ZipFile(archive).namelist())

    running = function(archive)
    assert running.invoke({"x": [1, 2], "scale": 3}) == [3, 6]
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert json.loads(body_of(running.invoke(http_event("rest", "/call/later", b"word=hi", form))))["output"] == "hi"
    for serializer, (encode, decode, array) in SERIALIZERS.items():
        part = b'--b\r\ncontent-disposition: form-data; name="__parameters__"; filename="parameters"\r\n\r\n'
        headers = {"content-type": "multipart/form-data; boundary=b", "mlchain-serializer": serializer}
        event = http_event("url", "/call/echo", part + encode([[array], {}]) + b"\r\n--b--\r\n", headers)
        assert decode(body_of(running.invoke(event)))["output"] == array
