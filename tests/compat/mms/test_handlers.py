"""Multi Model Server's handler contract. What both servers should do is asked of the real one too."""

import base64
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import emf
from support.aws_lambda import InvocationError, http_event
from support.mms_handlers import PROBE, manifest, old_archive
from support.mms_servers import MmsServer, real_tool
from support.models import write_folder
from support.servers import Server, wait_for
from support.tools import SAMPLE_MODELS, emberlet, require

FUNCTION = "def {}(data, context):\n    return data and ['ran']\n"
CLASS = """
from collections import OrderedDict
class Only:
    def initialize(self, context):
        self.word = "ran"
    def handle(self, data, context):
        return [self.word for _ in data]
"""
ENTRY_POINTS = {
    "code:run": {"code.py": FUNCTION.format("run")},
    "queue.py": {"queue.py": FUNCTION.format("handle")},  # the server itself imports a module of that name
    "src/svc.py:run": {"src/svc.py": "from near import run", "src/near.py": FUNCTION.format("run")},
    "pkg.svc:run": {"pkg/svc.py": "from .near import run", "pkg/near.py": FUNCTION.format("run")},
    "/gone/svc.py:handle": {"svc.py": CLASS},
}
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    source = write_folder(store / "source", {"probe.py": PROBE, "data/word.txt": "here"})
    flags = ["--model-path", source, "--handler", "probe:handle", "--export-path", store]
    emberlet("model-archiver", "--model-name", "probe", *flags)
    emberlet("model-archiver", "--model-name", "loose", "--archive-format", "no-archive", *flags)
    emberlet("pack", f"packed={store / 'probe.mar'}", "-o", store / "packed.mar")
    return store


@pytest.fixture(scope="module")
def ours(store):
    forms = [
        write_folder(store / f"form{number}", files | manifest(handler, f"form{number}"))
        for number, (handler, files) in enumerate(ENTRY_POINTS.items())
    ]
    batching = "[batch]\nmax_size = 3\nmax_delay_ms = 60000"
    batched = write_folder(store / "b", {"probe.py": PROBE, "emberlet.toml": batching} | manifest("probe", "batched"))
    old = write_folder(store / "old", old_archive("left"))
    models = [store / "probe.mar", store / "loose", store / "packed.mar", batched, old, *forms]
    server = Server([*models, "--metrics-write-to", "emf", "--metrics-interval-seconds", 0.2], store / "ours")
    yield server.wait_ready()
    server.kill()


@pytest.fixture(scope="module")
def real(store):
    require("java")
    command = real_tool("multi-model-server")
    arguments = ["--model-store", store, "--models", "probe.mar", "loose", "packed.mar"]
    path = {"PATH": f"{command.parent}{os.pathsep}{os.environ['PATH']}"}
    server = MmsServer(arguments, store / "real", "default_workers_per_model=1", [command], path)
    yield server.wait_ready()
    server.kill()


@pytest.fixture(params=["ours", "real"])
def either(request):
    return request.getfixturevalue(request.param)


def do(server, code, model="probe", headers=None, **request):
    return server.http.post(f"/predictions/{model}", headers={"x-do": code} | (headers or {}), **request)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["probe", "loose", "packed"])
def test_what_the_packers_write_is_loaded(either, model):
    assert do(either, "result = [open('data/word.txt').read()]", model).text == "here"


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("application/json", b'{"a": [1, 2.5, null]}', {"body": {"a": [1, 2.5, None]}}),
        ("application/json; charset=utf-8", '"é"'.encode(), {"body": "é"}),
        ("application/json", b"[123456789012345678901234567890]", {"body": [123456789012345678901234567890]}),
        ("application/json", b'["\\ud800", 1e999]', {"body": ["\ud800", float("inf")]}),
        ("text/csv", "1,é\r\n".encode(), {"body": "1,é\r\n"}),
        ("text/json", b"[1]", {"body": "[1]"}),
        ("text/plain", b"", {"body": ""}),
        (None, b"", {"body": bytearray()}),
        ("application/x-www-form-urlencoded", b"a=&b&c=1", {"a": bytearray(), "b": bytearray(), "c": bytearray(b"1")}),
        ("application/x-www-form-urlencoded", b"", {}),
        ("application/jsonlines", b"1\n2", {"body": bytearray(b"1\n2")}),
        ("image/png", b"\x89PNG", {"body": bytearray(b"\x89PNG")}),
        (None, b'{"a": 1}', {"body": bytearray(b'{"a": 1}')}),
        ("application/x-www-form-urlencoded", b"a=1&b=x+%26&a=2", {"a": bytearray(b"2"), "b": bytearray(b"x &")}),
    ],
)
def test_the_body_becomes_data(either, content_type, body, expected):
    headers = {"content-type": content_type} if content_type else {}
    reply = either.http.post("/predictions/probe?ignored=1", content=body, headers=headers)
    assert reply.json() == {name: repr(value) for name, value in expected.items()}
    assert "content-type" not in reply.headers


def test_a_form_value_that_mms_garbles_is_kept(real, ours):
    for server, expected in ((real, "\ufffd".encode()), (ours, b"\xff")):
        form = {"content-type": "application/x-www-form-urlencoded"}
        reply = server.http.post("/predictions/probe", content=b"c=%ff", headers=form)
        assert reply.json() == {"c": repr(bytearray(expected))}


def test_only_file_parts_are_decoded(either):
    files = {
        "field": (None, "[1]", "application/json"),
        "document": ("a.json", "[2]", "application/json"),
        "words": ("a.txt", "hi", "text/plain"),
        "photo": ("a.json", "[3]", "image/jpeg"),
    }
    expected = {"field": "bytearray(b'[1]')", "document": "[2]", "words": "'hi'", "photo": "bytearray(b'[3]')"}
    assert either.http.post("/predictions/probe", files=files).json() == expected
    part = do(either, "result = [context.get_request_header(0, 'photo')]", files=files)
    assert part.json() == {"content-type": "image/jpeg"}


@pytest.mark.parametrize("path", ["/invocations", "/models/probe/invoke", "/probe/predict"])
def test_other_routes_add_the_query(either, path):
    reply = either.http.post(f"{path}?model_name=probe&body=lost", json=1)
    assert reply.json() == {"model_name": "bytearray(b'probe')", "body": "1"}


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("result = (1,)", 503, "Invalid model predict output"),
        ("result = [1, 2]", 503, "number of batch response mismatched"),
        ("result = [{1}]", 503, "Unsupported model output data type."),
        ("raise PredictionException('no good', 599)", 599, "no good"),
        ("raise PredictionException('no good')", 500, "no good"),
        ("raise MemoryError", 507, "Out of resources"),
        ("raise ValueError('secret')", 503, "Prediction failed"),
        ("context.metrics.add_time('T', 1, unit='h'); result = [1]", 503, "Prediction failed"),
    ],
)
def test_failures(either, code, status, message):
    reply = do(either, code)
    assert reply.status_code == status
    assert reply.json() == {"code": status, "type": "InternalServerException", "message": message}


@pytest.mark.parametrize(
    ("result", "body"),
    [("bytearray(b'\\xff')", b"\xff"), ("'\\xe9'", b"\xc3\xa9"), ("[float('nan')]", b"[\n  NaN\n]"), ("None", b"null")],
)
def test_results(either, result, body):
    assert do(either, f"result = [{result}]").content == body


def test_the_context(either):
    facts = [
        "context.model_name",
        "context.manifest['model']",
        "dict(context.system_properties, model_dir=os.path.samefile(context.system_properties['model_dir'], '.'))",
        "at_load[-1]",
        "context.get_response_status(0)",
        "context.get_response_content_type(0)",
        "context.request_processor[0].get_request_property('X-Mine')",
        "context.get_request_id()",
    ]
    settings = "context.set_response_status(202, 'OK then', 0); context.set_response_content_type(0, 'a/b')"
    code = f"{settings}; context.set_response_header(0, 'X-Back', 'yes'); result = [[{', '.join(facts)}]]"
    reply = do(either, code, headers={"X-Mine": "1"})
    assert (reply.status_code, reply.headers["content-type"], reply.headers["x-back"]) == (202, "a/b", "yes")
    properties = {"model_dir": True, "gpu_id": None, "batch_size": 1, "server_name": "MMS", "server_version": "1.1.11"}
    assert reply.json() == [
        *("probe", {"modelName": "probe", "handler": "probe:handle"}, properties, [None, None]),
        *([202, "OK then"], "a/b", "1", reply.headers["x-request-id"]),
    ]


def test_a_program_that_the_handler_starts_finds_the_models_modules(either):
    program = "import importlib.util as u, os; print(bool(u.find_spec('probe')), os.getenv('MMS_DECODE_INPUT_REQUEST'))"
    code = f"import subprocess; result = [subprocess.check_output([sys.executable, '-c', {program!r}], cwd='/')]"
    assert do(either, code).text == "True true\n"


def test_the_manifest_survives_packing(ours):
    before, after = (do(ours, "result = [context.manifest]", model).json() for model in ("probe", "packed"))
    assert before == after


@pytest.mark.parametrize("number", range(len(ENTRY_POINTS)), ids=list(ENTRY_POINTS))
def test_entry_points(ours, number):
    assert ours.http.post(f"/predictions/form{number}").text == "ran"


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", b"{"),
        ("application/json", b""),
        ("application/json", b"[" * 99 + b"]" * 99),
        ("text/plain; charset=utf-8", b"\xff"),
    ],
)
def test_a_body_that_cannot_be_decoded_is_the_callers_fault(ours, content_type, body):
    reply = ours.http.post("/predictions/probe", content=body, headers={"content-type": content_type})
    assert reply.status_code == 400


def test_a_batch_has_a_status_for_each_request_and_fails_as_one(ours):
    def send(code):
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda status: do(ours, code, "batched", json=status), (200, 201, 404)))

    each = "list(map(context.set_response_status, [d['body'] for d in data], 'abc', range(3)))"
    replies = send(
        f"{each}; result = [[context.system_properties['batch_size'], context.request_ids[i]] for i in range(3)]"
    )
    assert [reply.status_code for reply in replies] == [200, 201, 404]
    assert all(reply.json() == [3, reply.headers["x-request-id"]] for reply in replies)
    assert [reply.status_code for reply in send("print('tried', len(data)); 1 / 0")] == [503] * 3
    wait_for(lambda: "tried 3" in ours.stdout + ours.stderr)  # with no flush
    assert (ours.stdout + ours.stderr).count("tried ") == 1


def test_metrics_reach_the_sinks(ours):
    calls = [
        *("add_counter('Seen', 2)", "add_counter('Seen', 3, 0, [Dimension('Kind', 'x')])", "add_time('Took', 9)"),
        *("add_time('Took', 4)", "add_size('Size', 5, unit='kB')", "add_percent('Share', 6)", "add_metric('Odd', 7)"),
        *("add_error('Oops', 'a message')", "add_counter('PredictTotal', 1000)", "add_metric('Words', 'many')"),
    ]
    assert do(ours, "; ".join(f"context.metrics.{call}" for call in calls) + "; result = [1]").status_code == 200
    wait_for(lambda: emf.total(ours.metrics(), "Oops"))
    found = ours.metrics()
    expected = {"Loads": 1, "Seen": 5, "Took": 4, "Size": 5, "Share": 6, "Odd": 7, "Oops": 1}
    assert {name: emf.total(found, name, model="probe") for name in expected} == expected
    assert {"Name": "Size", "Unit": "Kilobytes"} in [m for each in found for m in emf.directive(each)["Metrics"]]
    assert emf.total(found, "PredictTotal") < 1000


def test_the_other_modules(ours):
    code = (
        "import json, mms.metrics.system_metrics as s, mms.utils.mxnet.image, mms.model_service.gluon_vision_service; "
        "from mms.metrics.metric_encoder import MetricEncoder; s.collect_all(s); "
        "result = [json.dumps(['mxnet' in sys.modules, s.system_metrics], cls=MetricEncoder)]"
    )
    has_mxnet, metrics = do(ours, code).json()
    assert not has_mxnet
    disk = next(metric for metric in metrics if metric["MetricName"] == "DiskUsage")
    assert (disk["Unit"], disk["Dimensions"]) == ("Gigabytes", [{"Name": "Level", "Value": "Host"}])


def test_the_small_modules(ours):
    code = (
        "import mms.version; from mms.metrics.unit import Units; from mms.utils.timeit_decorator import timeit; "
        "result = [[mms.version.__version__, mms.__version__, Units().units['kB'], timeit(divmod)(7, 2)]]"
    )
    assert do(ours, code).json() == ["1.1.11", "1.1.11", "Kilobytes", [3, 1]]


def test_an_old_service_on_the_new_routes(ours):
    expected = {"sum": 3, "has_mxnet": False, "name": "adder"}
    assert ours.http.post("/predictions/adder", json=[1, 2]).json() == expected
    assert ours.http.post("/adder/predict", data={"left": "(1, 2,)"}).json() == expected


def test_old_services_on_the_old_route(serve, folder):
    sizes = """
    from mms.model_service.model_service import SingleNodeService, URL_PREFIX
    class Sizes(SingleNodeService):
        def _inference(self, data):
            return [len(data[0])]
    """
    images = folder(old_archive("photo", code=sizes, input_type="image/jpeg"), "images")
    post = serve(folder(old_archive("left", "right")), f"images={images}", "--dialect", "mms-0.4").http.post
    assert post("/adder/predict", data={"left": "[1, 2]", "right": "[3,]"}).json()["prediction"]["sum"] == 6
    assert post("/images/predict", files={"photo": b"\xfb\xff\xfe"}).json() == {"prediction": [3]}
    assert post("/images/predict", data={"photo": "+//+"}).json() == {"prediction": [3]}
    assert post("/images/predict", data={"photo": "?"}).status_code == 400
    for fields, status in (({}, 400), ({"right": "open('x')"}, 400), ({"right": '["a"]'}, 500)):
        assert post("/adder/predict", data={"left": "[1]"} | fields).status_code == status


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"svc.py": CLASS.replace('"ran"', "1 / 0")}, "ZeroDivisionError"),
        (
            {"svc.py": CLASS + "class Other: pass"},
            "exactly one class, with a `handle` method (its classes: 'Only', 'Other')",
        ),
        ({}, "'svc' is not in the model"),
        ({"svc.py": "import mms.model_loader"}, "mms.model_loader is not among the mms modules"),
        ({"svc.py": "print 'x'"} | manifest("svc", runtime="python2"), "must be ported to Python 3"),
    ],
)
def test_a_handler_that_cannot_load_says_why(folder, files, words):
    assert words in emberlet("predict", folder(manifest("svc") | files), "-", input="1", status=1).stderr


def test_a_default_handler_is_given_undecoded_bodies(serve, folder, tmp_path):
    script = folder({"probe.py": PROBE}, "elsewhere") / "probe.py"
    (tmp_path / "config.properties").write_text(f"default_service_handler={script}:handle\ndecode_input_request=false")
    folder({"weights.bin": ""})
    server = serve("m", "--mms-config", "config.properties", "--workers", 1, cwd=tmp_path)
    assert server.http.post("/predictions/m", json=1).json() == {"body": "bytearray(b'1')"}
    assert do(server, "result = [[os.listdir(), context.manifest]]", "m").json() == [["weights.bin"], None]


def test_on_lambda(function, folder):
    code = """
    import os
    def handle(data, context):
        if data:
            wanted = data[0]["body"]
            if wanted in ("labelled", "odd"):
                context.set_response_content_type(0, "application/json" if wanted == "labelled" else "application/text")
            results = {"text": "é", "bytes": b"\\xff", "labelled": "[1]", "odd": "plain", "pid": os.getpid()}
            return [results[wanted] if isinstance(wanted, str) else data]
    """
    running = function(folder({"svc.py": code} | manifest("svc")), EMBERLET_WORKERS="3")
    assert running.invoke({"a": 1}) == [{"body": {"a": 1}}]
    answers = [running.invoke(wanted) for wanted in ("text", "bytes", "labelled", "odd", "pid")]
    assert answers == ["é", base64.b64encode(b"\xff").decode(), [1], "plain", running.process.pid]
    with pytest.raises(InvocationError, match="Prediction failed"):
        running.invoke("unknown")
    reply = running.invoke(http_event("rest", "/predictions/probe", b"[2]", JSON))
    assert (reply["isBase64Encoded"], json.loads(reply["body"])) == (False, [{"body": [2]}])


def test_the_batching_sample_refuses_one_request_and_answers_the_rest(serve):
    sample = SAMPLE_MODELS / "mms_batching"
    server = serve(sample, "--max-batch-size", 3, "--max-batch-delay-ms", 60_000)
    seven = json.loads((sample / "samples/seven.json").read_text())
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda body: server.http.post("/invocations", json=body), (seven, [1], seven)))
    assert [(reply.status_code, reply.json().get("digit")) for reply in replies] == [(200, 7), (400, None), (200, 7)]
