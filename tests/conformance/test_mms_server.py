"""Multi Model Server 1.1.11 beside `emberlet multi-model-server`: the same archives, settings and requests.

Statuses, parsed bodies and the headers that matter must be equal, except in the last test, which pins each difference
that docs/migration/mms.md lists.
"""

import json
import os
import re
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from support import remote
from support.mms_servers import REAL_TOOLS, MmsServer, real_tool
from support.models import write_folder
from support.servers import wait_for
from support.tools import require

pytestmark = pytest.mark.slow

PROPERTIES = """
default_workers_per_model=1
job_queue_size=2
max_request_size=20000
max_response_size=30000
cors_allowed_origin=https://pages.test
cors_allowed_methods=GET, POST, PUT
cors_allowed_headers=X-Note
"""

ECHO = """
def handle(data, context):
    if data is None:
        return None
    return [{name: [type(value).__name__, repr(value)] for name, value in item.items()} for item in data]
"""
# It does as each request's JSON says.
ACTOR = """
import os, time
from mms.service import PredictionException

class Actor:
    def initialize(self, context):
        self.batch_size = context.system_properties["batch_size"]

    def handle(self, data, context):
        orders = [item["body"] for item in data]
        if "instead" in orders[0]:
            return eval(orders[0]["instead"])
        return [self.obey(order, context, place, len(data)) for place, order in enumerate(orders)]

    def obey(self, order, context, place, size):
        exec(order.get("do", ""))
        return eval(order.get("say", "'done'"))
"""
LEGACY_SERVICE = """
from mms.model_service.model_service import SingleNodeService

class Summer(SingleNodeService):
    def _inference(self, data):
        return [{"sum": sum(data[0])}]
"""
LEGACY = {
    "MANIFEST.json": {
        "Model-Archive-Version": 0.2,
        "Model-Server": 0.2,
        "Engine": {"MXNet": 0.12},
        "Model": {
            "Model-Name": "legacy",
            "Service": "summer.py",
            "Signature": "signature.json",
            "Model-Format": "MXNet-Symbolic",
        },
    },
    "signature.json": {
        "inputs": [{"data_name": "numbers", "data_shape": [0]}],
        "input_type": "application/json",
        "outputs": [{"data_name": "sum", "data_shape": [1]}],
        "output_type": "application/json",
    },
    "summer.py": LEGACY_SERVICE,
}
# The real server imports these for every 0.4 service, even for one that uses none of them.
IMPORTED_UNUSED = {
    "mxnet/__init__.py": "image = None",
    "mxnet/io.py": "DataBatch = None",
    "numpy.py": "",
}
HEADERS = ("content-type", "pragma", "cache-control", "expires", "x-note")
HEADERS += tuple(f"access-control-allow-{name}" for name in ("origin", "methods", "headers"))


def make_store(folder):
    store = folder / "store"
    store.mkdir()
    for name, source, handler, *more in [
        ("echo", ECHO, "service:handle"),
        ("actor", ACTOR, "service"),
        ("loose", ECHO, "service.py:handle", "--archive-format", "no-archive", "--runtime", "python3"),
        ("broken", "1 / 0", "service:handle"),
        ("greedy", "raise MemoryError", "service:handle"),
        ("unready", ACTOR.replace("self.batch_size =", "1 / 0;"), "service"),
    ]:
        files = write_folder(folder / name, {"service.py": source, "other.py": "def run(data, _): return ['other']"})
        flags = ["--model-name", name, "--model-path", files, "--handler", handler, "--export-path", store, *more]
        subprocess.run([real_tool("model-archiver"), *flags], check=True)

    def manifest(model=(), **keys):
        document = {"runtime": "python", "model": {"modelName": "m", "handler": "service"} | dict(model)} | keys
        return {"MAR-INF/MANIFEST.json": document, "service.py": ECHO}

    # What the archiver cannot write.
    for name, files in {
        "legacy.model": LEGACY,
        "serviceless.model": LEGACY | {"MANIFEST.json": LEGACY["MANIFEST.json"] | {"Model": {"Model-Name": "m"}}},
        "bare.mar": {"service.py": ECHO},
        "versioned.mar": manifest({"modelVersion": "2.1"}, engine={"engineName": "MXNet"}),
        "handlerless.mar": manifest({"handler": None}),
        "cobol.mar": manifest(runtime="cobol"),
        "garbled.mar": {"MAR-INF/MANIFEST.json": "{not json", "service.py": ECHO},
    }.items():
        with zipfile.ZipFile(store / name, "w") as archive:
            for path, content in files.items():
                archive.writestr(path, content if isinstance(content, str) else json.dumps(content))
    return store


class Pair:
    """Sends each request to both servers. A path that begins with `@` is for the management listener."""

    def __init__(self, real, ours):
        self.servers = real, ours
        self.compared = 0
        self.mismatches = []
        self.pool = ThreadPoolExecutor(16)
        # A connection for each request, since the real server closes them after errors.
        self.http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))

    def send(self, line, **request):
        method, path = line.split(" ", 1)
        urls = [(each.management_url if path[0] == "@" else each.url) + path.lstrip("@") for each in self.servers]
        return [self.pool.submit(self.http.request, method, url, **request) for url in urls]

    def ask(self, line, **request):
        return [summary(each.result()) for each in self.send(line, **request)]

    def same(self, line, status=200, **request):
        self.judge(line, status, self.send(line, **request))

    def judge(self, line, status, pending):
        real, ours = (summary(each.result()) for each in pending)
        self.compared += 1
        if real != ours or real.status != status:
            self.mismatches.append(f"{line} (expected {status})\n  real: {real}\n  ours: {ours}")

    def act(self, status=200, model="actor", **order):
        self.judge(f"{model}: {order}", status, self.send(f"POST /predictions/{model}", json=order))

    def wait_for_workers(self, model, count=1):
        def states():
            return [[worker["status"] for worker in each.body["workers"]] for each in self.ask(f"GET @/models/{model}")]

        wait_for(lambda: states() == [["READY"] * count] * 2)


def summary(reply):
    try:
        body = reply.json()
    except ValueError:
        body = reply.content
    if isinstance(body, dict) and "workers" in body:
        for worker in body["workers"]:
            assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", worker["startTime"])
            worker |= {key: type(worker[key]) for key in ("id", "startTime", "memoryUsage")}
    if isinstance(body, dict) and "openapi" in body:
        routes = {(method, path) for path, methods in body["paths"].items() for method in methods}
        body = {"openapi": body["openapi"], "info": (body["info"]["title"], body["info"]["version"]), "routes": routes}
    headers = {name: reply.headers[name] for name in HEADERS if name in reply.headers}
    headers["has an id"] = len(reply.headers.get("x-request-id", "")) == 36
    return SimpleNamespace(status=reply.status_code, body=body, headers=headers)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    require("java")
    folder = tmp_path_factory.mktemp("mms")
    store = make_store(folder)
    arguments = ["--mms-config", "config.properties", "--models", "echo.mar", "actor=actor.mar", "--model-store"]
    unused = write_folder(folder / "unused", IMPORTED_UNUSED)
    env = {"PATH": f"{REAL_TOOLS}:{os.environ['PATH']}", "PYTHONPATH": str(unused)}
    started = []
    try:
        for name, options in {"real": {"command": [real_tool("multi-model-server")], "env": env}, "ours": {}}.items():
            own_store = shutil.copytree(store, folder / name / "store")
            started.append(MmsServer([*arguments, own_store], folder / name, PROPERTIES, **options))
        pair = Pair(*(server.wait_ready() for server in started))
        pair.store = store
        for model in ("echo", "actor"):
            pair.wait_for_workers(model)
        yield pair
    finally:
        for server in started:
            server.kill()


@pytest.fixture
def pair(servers):
    """Afterwards only the start-up models are left."""
    servers.compared, servers.mismatches = 0, []
    yield servers
    for server in servers.servers:
        url = f"{server.management_url}/models"
        names = {model["modelName"] for model in servers.http.get(url).json()["models"]} - {"echo", "actor"}
        list(servers.pool.map(servers.http.delete, [f"{url}/{name}" for name in names]))


def agreed(pair, at_least):
    if pair.mismatches:
        pytest.fail("\n".join(pair.mismatches), pytrace=False)
    print(f"{pair.compared} requests had the same answer from both")
    assert pair.compared >= at_least


def typed(content, content_type):
    return {"content": content, "headers": {"content-type": content_type}}


def test_routes_and_methods(pair):
    for path in ("/predictions/echo", "/invocations?model_name=echo", "/models/echo/invoke", "/echo/predict"):
        for method in ("POST", "PUT", "GET", "DELETE", "PATCH"):
            pair.same(f"{method} {path}", json={"a": [1, 2.5, None]})
    for path in ("/predictions/echo/", "/predictions/echo/kitten.jpg", "/predictions/echo/7/more"):
        pair.same(f"PUT {path}", content=b"\xff\xd8")
    for path in ("/predictions/no", "/invocations?model_name=no", "/models/no/invoke", "/no/predict"):
        pair.same(f"POST {path}", 404, json=1)
        pair.same(f"OPTIONS {path}", 404)
    pair.same("POST /invocations?model_name=echo&model_name=actor", json={})
    pair.same("GET /execution-parameters", 404)
    pair.same("POST /invocations", 400, json=1)
    pair.same("POST /invocations", 400, data={"model_name": "echo"}, files={"data": b"x"})
    for line in ("GET /ping", "POST /ping", "OPTIONS /ping", "GET /ping/deep", "GET /ping?x=1"):
        pair.same(line)
    for line in ("OPTIONS /", "OPTIONS @/", "GET /api-description", "GET @/api-description", "POST /api-description"):
        pair.same(line)
    for line in ("GET /", "POST /", "GET @/", "PATCH @/models", "OPTIONS @/models", "POST @/models/echo"):
        pair.same(line, 405)
    for path in ("/models", "/models/echo", "/predictions", "/echo", "/echo/predict/x", "/invocations/x"):
        pair.same(f"GET {path}", 404)
    for path in ("/ping", "/predictions/echo", "/invocations", "/models/echo/invoke", "/echo/predict", "/nowhere"):
        pair.same(f"POST @{path}", 404)
    agreed(pair, 60)


def test_what_a_handler_is_given(pair):
    for request in [
        {},
        {"content": b"\x00\xffraw"},
        {"json": "text"},
        {"json": [1e300, -0.0, 2**70, "é\U0001f600"]},
        typed(b'{"a": 1}', "application/json; charset=utf-8"),
        typed("héllo".encode(), "text/plain"),
        typed(b"1,2\n3,4\n", "text/csv"),
        typed(b"\xff\xd8\xff", "image/jpeg"),
        typed(b'{"a": 1}\n', "application/jsonlines"),
        typed(b"a=1&b=x+y%21&a=2", "application/x-www-form-urlencoded"),
        {"files": {"data": ("kitten.jpg", b"\xff\xd8", "image/jpeg")}},
        {"files": {"j": ("j.json", b"[1]", "application/json"), "t": ("t.txt", b"hi", "text/plain")}},
        {"data": {"plain": "[1]"}, "files": {"data": ("x.bin", b"\x00")}},
        {"content": b"x" * 19_000},
        typed(b"word", "application/x-www-form-urlencoded"),
        typed(b"a=1&word", "application/x-www-form-urlencoded"),
        typed(b"{}", "Application/JSON"),
        typed(b"hi", "Text/Plain"),
    ]:
        pair.same("POST /predictions/echo", **request)
    for path in ("/predictions/echo?", "/invocations?model_name=echo&", "/models/echo/invoke?", "/echo/predict?"):
        pair.same(f"POST {path}top=5&note=a+b%26", json=[1])
    for say in [
        "context.model_name",
        "context.manifest",
        "sorted(context.system_properties)",
        "list(map(context.system_properties.get, ('gpu_id', 'batch_size', 'server_name')))",
        "os.path.samefile(os.getcwd(), context.system_properties['model_dir'])",
        "[len(context.get_request_id(0)), list(context.request_ids)]",
        "[context.get_request_header(0, 'body'), context.get_request_header(0, 'absent')]",
    ]:
        pair.act(say=say)
    asked = {"say": "context.get_request_header(0, 'X-Note')"}
    pair.same("POST /predictions/actor", json=asked, headers={"X-Note": "hello", "Origin": "https://pages.test"})
    agreed(pair, 25)


def test_what_a_handler_answers(pair):
    for say in ("'é'", "b'\\x00\\xff'", "bytearray(b'a')", "{'a': [1, None]}", "[]", "None", "1.5", "True", "''"):
        pair.act(say=say)
    pair.act(do="context.set_response_content_type(0, 'image/png')", say="b'png'")
    pair.act(do="context.set_response_header(0, 'X-Note', 'mine')")
    pair.act(do="context.set_response_header(0, 'Access-Control-Allow-Origin', '*')")
    pair.act(do="context.set_response_header(0, 'Expires', '0')")
    pair.act(do="context.metrics.add_counter('Seen', 1)")
    pair.act(201, do="context.set_response_status(201, 'Made')")
    pair.act(422, do="context.set_all_response_status(422)", say="{'why': 'mine'}")
    for instead in ("'text'", "('a',)", "None", "[]", "[1, 2]", "[{1, 2}]"):
        pair.act(503, instead=instead)
    pair.act(503, do="raise ValueError('private')")
    pair.act(507, do="raise MemoryError")
    pair.act(500, do="raise PredictionException('no good')")
    pair.act(400, do="raise PredictionException('your fault', 400)")
    pair.act(599, do="raise PredictionException('odd', 599)")
    pair.act()
    agreed(pair, 25)


def test_workers_that_die_hang_or_say_too_much(pair):
    for name in ("dying", "wordy"):
        pair.same(f"POST @/models?url=actor.mar&model_name={name}")
    pair.same("POST @/models", json={"url": "actor.mar", "model_name": "slow", "response_timeout": 4})
    hanging = pair.send("POST /predictions/slow", json={"do": "time.sleep(60)"})
    pair.act(500, "dying", do="os._exit(1)")
    pair.act(500, "wordy", say="'x' * 40_000")
    pair.judge("a call that hangs", 500, hanging)
    pair.wait_for_workers("dying")
    pair.act(model="dying")
    agreed(pair, 7)


def test_batches_and_the_queue(pair, tmp_path):
    pair.same("POST @/models?url=actor.mar&model_name=pairs&batch_size=2&max_batch_delay=60000")
    pair.same("GET @/models/pairs")
    first = pair.send("POST /predictions/pairs", json={"say": "[size, self.batch_size]"})
    pair.act(202, "pairs", do="context.set_response_status(202, idx=place)", say="size")
    pair.judge("the other of a batch", 200, first)
    pair.same("POST @/models?url=actor.mar&model_name=patient&batch_size=8")
    pair.same("GET @/models/patient")
    pair.act(model="patient", say="size")

    # With one call running and two waiting, the queue is full.
    wait = f"open('{tmp_path}/%d' % os.getpid(), 'w')\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.01)"
    running = pair.send("POST /predictions/actor", json={"do": wait})
    wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
    by_server = list(zip(*(pair.send("POST /predictions/actor", json={}) for _ in range(3)), strict=True))
    try:
        refused = [wait_for(lambda sent=sent: next(filter(lambda each: each.done(), sent), None)) for sent in by_server]
    finally:
        (tmp_path / "go").touch()
    pair.judge("a full queue", 503, refused)
    pair.judge("the call that filled it", 200, running)
    assert [sorted(each.result().status_code for each in sent) for sent in by_server] == [[200, 200, 503]] * 2
    agreed(pair, 9)


def test_registering_scaling_and_unregistering(pair):
    pair.same("GET @/models/echo")
    pair.same("POST @/models?url=echo.mar", 409)
    pair.same("POST @/models?url=echo.mar&model_name=a&initial_workers=0")
    pair.same("GET @/models/a")
    pair.same("POST /predictions/a", 503, json=1)
    pair.same("PUT @/models/a?min_worker=2&max_worker=1", 400)
    for query in ("min_worker=2&max_worker=3", "min_worker=1&max_worker=2", "min_worker=x", "min_worker=0"):
        pair.same(f"PUT @/models/a?{query}&synchronous=True&number_gpu=1")
        pair.same("GET @/models/a")
    pair.same("GET /ping")
    pair.same("POST @/models?url=echo.mar&model_name=b&synchronous=false&handler=other:run&runtime=python3", 202)
    pair.same("POST /b/predict", json=1)
    pair.same("GET @/models/b")
    numbers = {"initial_workers": 0, "batch_size": 3.0, "response_timeout": -1}
    pair.same("POST @/models", json={"url": "/echo.mar", "model_name": "c"} | numbers)
    lenient = b"{'url': 'echo.mar', 'model_name': 'd', 'initial_workers': '0', 'synchronous': 'true'}"
    pair.same("POST @/models", **typed(lenient, "application/json"))
    pair.same("POST @/models/?url=echo.mar&model_name=e&initial_workers=0&batch_size=many&max_batch_delay=7")
    pair.same("PUT @/models/d", 202)
    pair.same("POST /predictions/d", json="waits for the worker")
    for name in "ce":
        pair.same(f"GET @/models/{name}")
    for query in ("", "limit=2", "limit=2&next_page_token=6", "limit=7", "limit=7&next_page_token=7", "limit=0"):
        pair.same(f"GET @/models?{query}")
    for query in ("limit=500", "limit=many&next_page_token=-1", "model_name_pattern=a", "limit=1&limit=2"):
        pair.same(f"GET @/models?{query}")
    pair.same("DELETE @/models/a")
    for method in ("DELETE", "GET", "PUT"):
        pair.same(f"{method} @/models/a", 404)
    pair.same("POST /predictions/a", 404, json=1)
    agreed(pair, 35)


def test_forms_of_archive(pair):
    with closing(remote.Web()) as web:
        web.put("/far.mar", remote.file((pair.store / "echo.mar").read_bytes()))
        for name, query in {
            "loose": "url=loose",
            "legacy": "url=legacy.model",
            "bare": "url=bare.mar&model_name=bare&handler=service:handle",
            "m": "url=versioned.mar",
            "far": f"url={web.url}/far.mar&model_name=far",
        }.items():
            pair.same(f"POST @/models?{query}")
            pair.same(f"GET @/models/{name}")
            pair.same(f"POST /{name}/predict", data={"numbers": "[1, 2]"})
        pair.same(f"POST @/models?url={web.url}/absent.mar", 400)
    agreed(pair, 16)


def test_registrations_that_fail(pair):
    pair.same("POST @/models", 400)
    for query, status in {
        "url=absent.mar": 404,
        "url=/absent/m.mar": 404,
        "url=../store/echo.mar": 404,
        "url=echo.mar&model_name=m&runtime=cobol": 400,
        "url=absent.mar&runtime=cobol": 400,
        "url=http://127.0.0.1:abc": 404,
        "url=cobol.mar": 400,
        "url=handlerless.mar": 400,
        "url=bare.mar&model_name=m": 400,
        "url=serviceless.model": 400,
        "url=broken.mar": 500,
        "url=echo.mar&model_name=m&handler=absent:handle": 500,
    }.items():
        pair.same(f"POST @/models?{query}", status)
    pair.same("GET @/models")
    pair.same("POST @/models?url=broken.mar&synchronous=false", 202)
    wait_for(lambda: "error" in pair.ask("GET @/models/broken")[1].body)
    pair.same("GET /ping")
    agreed(pair, 16)


def test_the_intended_differences(pair):
    def statuses(line, **request):
        return [each.status for each in pair.ask(line, **request)]

    pair.same("POST @/models?url=echo.mar&model_name=spare")
    assert statuses("POST /predictions/spare", **typed(b"{bad", "application/json")) == [500, 400]
    assert statuses("POST @/models", **typed(b"{bad", "application/json")) == [500, 400]
    assert statuses("PUT @/models/spare?min_worker=-1") == [500, 400]
    pair.same("POST @/models?url=greedy.mar", 507)
    assert statuses("GET @/models/greedy") in ([200, 404], [404, 404])  # whether MMS still lists it varies by run
    assert statuses("POST @/models?url=unready.mar") == [200, 500]
    assert statuses("POST @/models?url=echo.mar&model_name=_odd&initial_workers=0") == [200, 400]
    assert statuses("POST @/models?url=bare.mar&handler=service&initial_workers=0") == [400, 200]
    assert statuses("GET @/models", headers={"origin": "https://pages.test"}) == [200, 403]
    assert statuses("POST /predictions/echo", **typed(b"[" * 65 + b"]" * 65, "application/json")) == [200, 400]
    assert statuses("POST /predictions/echo", content=b"x", headers={"content-encoding": "br"}) == [200, 415]
    assert statuses("POST @/models?url=echo.mar&model_name=none&initial_workers=0&batch_size=0") == [200, 400]
    assert statuses("POST @/models", data={"url": "echo.mar", "model_name": "form", "initial_workers": 0}) == [400, 200]
    assert statuses("GET /metrics") == statuses("GET /playground") == [404, 200]

    real, ours = pair.ask("POST /predictions/echo", content=b"x" * 21_000)
    assert (real.status, real.body, ours.status, ours.body["type"]) == (413, b"", 413, "RequestTooLarge")

    assert statuses("POST /predictions/actor", json={"do": "context.set_response_header(0, 'a', 'é')"}) == [200, 503]

    asked = {"json": {"say": "context.get_request_header(0, 'X-Note')"}, "headers": {"x-note": "hello"}}
    assert [each.body for each in pair.ask("POST /predictions/actor", **asked)] == [None, b"hello"]

    real, ours = pair.ask("OPTIONS /predictions/echo")
    assert (real.body["info"], real.body["routes"]) == (ours.body["info"], {("post", "/prediction/echo")})
    assert ours.body["routes"] == {("post", "/predictions/echo")}

    preflight = {"origin": "https://pages.test", "access-control-request-method": "PUT"}
    real, ours = pair.ask("OPTIONS /predictions/echo", headers=preflight)
    assert (real.status, "routes" in real.body, ours.status, ours.body) == (200, True, 200, b"OK")

    real, ours = pair.ask("POST @/models?url=garbled.mar")
    assert (real.status, real.body["message"]) == (ours.status, "Failed to parse signature.json.")
    assert ours.body["message"].startswith("MAR-INF/MANIFEST.json cannot be read")

    pair.same("POST @/models?url=actor.mar&model_name=pairs&batch_size=2&max_batch_delay=60000")
    batches = zip(*(pair.send("POST /predictions/pairs", json={"do": "1 / 0"}) for _ in "12"), strict=True)
    assert [sorted(each.result().status_code for each in batch) for batch in batches] == [[500, 503], [503, 503]]

    pair.same("POST @/models?url=actor.mar&model_name=brief&response_timeout=1")
    assert statuses("POST /predictions/brief", json={"do": "time.sleep(2)"}) == [200, 500]
    agreed(pair, 4)
