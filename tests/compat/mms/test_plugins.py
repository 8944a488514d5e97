"""Plugins that add or replace a route."""

import pytest
from fastapi.testclient import TestClient

import emberlet
from support.aws_lambda import body_of, http_event
from support.mms_servers import MmsServer
from support.models import DOUBLE

OWN = """
import asyncio, sys
import emberlet
from _shared import GREETING

class Mirror:
    path = "/mirror"

    def post(self, request, context):
        context.response.status = 201
        context.response.headers["X-Note"] = request.headers["x-note"]
        return [GREETING, request.method, request.path, request.query, request.json()]

    async def get(self, request, context):
        await asyncio.sleep(0)
        context.response.headers["Content-Type"] = "text/csv"
        return "a,b"

    def put(self, request, context):
        exec(request.body)

class Inventory:
    path = "/models"
    api = "management"

    def get(self, request, context):
        return [context.models, context.properties, {1: context.settings.dialect}]
"""
INSTALLED = "class Version:\n path = '/version'\n def get(self, request, context): return b'7'"


def test_plugins_from_a_folder_a_package_and_the_shipped_two(start, folder):
    own = folder({"own.py": OWN, "_shared.py": "GREETING = 'hi'", "old.jar": b"PK", "notes.txt": ""}, "plugins")
    site = folder(
        {
            "versions.py": INSTALLED,
            "versions-1.dist-info/METADATA": "Name: versions\nVersion: 1",
            "versions-1.dist-info/entry_points.txt": "[emberlet.plugins]\nversion = versions:Version",
        },
        "site",
    )
    store = folder({"m/service.py": "def handle(data, context): return data and ['ok']"}, "store")
    properties = f"plugins_path={own}, ping,execution-parameters\ndefault_service_handler=service:handle\n"
    properties += "job_queue_size=9\ndefault_workers_per_model=2"
    arguments = ["--model-store", store, "--models", "m"]
    server = start(MmsServer, arguments, properties=properties, env={"PYTHONPATH": str(site)}).wait_ready()
    http, management = server.http, server.management

    assert http.get("/ping").json() == {"Status": "Healthy"}
    expected = {"MaxConcurrentTransforms": 2, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": 6}
    assert http.get("/execution-parameters").json() == expected
    assert (http.get("/version").content, http.post("/invocations").text) == (b"7", "ok")

    reply = http.post("/mirror/below?a=1&a=", json={"b": 2}, headers={"X-Note": "mine"})
    assert (reply.status_code, reply.headers["x-note"]) == (201, "mine")
    assert reply.json() == ["hi", "POST", "/mirror/below", {"a": ["1", ""]}, {"b": 2}]
    too_deep = http.post("/mirror", content="[" * 65 + "]" * 65, headers={"X-Note": ""})
    assert "--max-nesting-levels" in too_deep.json()["message"]
    reply = http.get("/mirror")
    assert (reply.text, reply.headers["content-type"]) == ("a,b", "text/csv")
    assert http.post("/mirror", content=b"{", headers={"X-Note": ""}).status_code == 400
    assert http.delete("/mirror").status_code == 405
    for code, status in {
        "pass": 200,
        "raise emberlet.InputError('no')": 400,
        "raise ValueError('private')": 500,
        "sys.exit()": 500,
        "context.response.status = 7": 500,
        r"context.response.headers['a'] = 'b\r\nc: d'": 500,
    }.items():
        reply = http.put("/mirror", content=code)
        assert (reply.status_code, "private" in reply.text) == (status, False), code

    models, properties, settings = management.get("/models").json()
    assert [each["running"] and each["memory_bytes"] > 0 for each in models["m"].pop("workers")] == [True, True]
    assert models == {"m": {"name": "m", "url": "m", "handler": "service:handle"}}
    assert (properties["job_queue_size"], settings) == ("9", {"1": "mms"})
    assert management.get("/models", headers={"origin": "https://elsewhere.test"}).status_code == 403
    assert (http.get("/models").status_code, management.get("/mirror").status_code) == (404, 404)
    assert server.stdout.count("old.jar is a Java plugin") + server.stderr.count("old.jar is a Java plugin") == 1


def test_on_lambda(function, folder):
    own = folder({"versions.py": INSTALLED, "config.properties": "plugins_path=$$PLUGINS$$"}, "plugins")
    model = folder({"model.onnx": DOUBLE})
    lambda_ = function(model, EMBERLET_MMS_CONFIG=str(own / "config.properties"), PLUGINS=str(own))
    assert body_of(lambda_.invoke(http_event("url", "/version", method="GET"))) == b"7"


def app_with(plugins_path, *models, **settings):
    compat = {"mms_properties": {"plugins_path": str(plugins_path)}}
    return emberlet.create_app(models, dialect="mms", compat=compat, metrics_write_to="none", **settings)


def test_a_plugin_is_behind_the_key_the_size_limit_and_the_deadline(folder, gate):
    source = f"""
        import os, time
        class Slow:
            path = "/slow"
            def post(self, request, context):
                while os.path.exists({str(gate)!r}): time.sleep(0.01)
    """
    limits = {"api_keys": "secret", "max_request_mb": 0.001, "timeout_seconds": 0.2}
    app = app_with(folder({"slow.py": source}, "plugins") / "slow.py", folder({"model.onnx": DOUBLE}), **limits)
    http = TestClient(app, headers={"x-api-key": "secret"})
    assert TestClient(app).post("/slow").status_code == 401
    assert http.post("/slow", content=b"x" * 2000).status_code == 413
    assert http.post("/slow").status_code == 504


def test_the_shipped_ping_waits_for_a_first_worker(folder):
    store = folder({"m.onnx": DOUBLE}, "store")
    http = TestClient(app_with("ping", management_address=8080, model_store=store))
    assert http.get("/ping").status_code == 503
    http.post("/models?url=m.onnx&initial_workers=1").raise_for_status()
    assert http.get("/ping").status_code == 200
    http.delete("/models/m").raise_for_status()
    assert http.get("/ping").status_code == 200


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "a.py failed to load: ZeroDivisionError"),
        ("class A: pass", "has no class with a `path`"),
        ("class A:\n path = 'x'\n get = print", "needs a path such as '/version', not 'x'"),
        ("class A:\n path = '/x'\n api = 'admin'\n get = print", "needs an api of"),
        ("class A:\n path = '/x'\n doGet = print", "has none of the methods get, post"),
        ("class A:\n path = '/x'\n get = print\nclass B(A): pass", "two plugins serve /x: A in .*a.py, and B in"),
    ],
)
def test_a_faulty_plugin_stops_the_start(folder, source, message):
    with pytest.raises(Exception, match=message):
        app_with(folder({"a.py": source}, "plugins"), folder({"model.onnx": DOUBLE}))
