"""Multi Model Server's routes, where there is nothing to compare with. tests/conformance compares the rest."""

import io
import json
import os
import subprocess
import zipfile
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from openapi_spec_validator import validate

import emberlet
from support import remote
from support.mms_servers import REAL_TOOLS, MmsServer, real_tool
from support.models import DOUBLE, write_folder
from support.servers import wait_for
from support.tools import EMBERLET, free_port

SHOUT = {
    "MAR-INF/MANIFEST.json": json.dumps({"runtime": "python", "model": {"modelName": "shout", "handler": "service"}}),
    "service.py": "def handle(data, context):\n    return data and [item['body'].upper() for item in data]",
}
SUMMER = {
    "MANIFEST.json": json.dumps(
        {"Model": {"Model-Name": "sum", "Service": "summer.py", "Signature": "signature.json"}},
    ),
    "signature.json": json.dumps(
        {
            "inputs": [{"data_name": "numbers", "data_shape": [0]}],
            "input_type": "application/json",
            "outputs": [{"data_name": "sum", "data_shape": [1]}],
            "output_type": "application/json",
        }
    ),
    "summer.py": """
        from mms.model_service.model_service import SingleNodeService

        class Summer(SingleNodeService):
            def _inference(self, data):
                return {"sum": sum(data[0])}
    """,
}
CLIENT = """
import io, sys
from client import Client
from client.api.default import describe_model, invoke, list_models, ping, predictions
from client.models import InvokeBody
from client.types import File

with Client(sys.argv[1], httpx_args={"trust_env": False}) as client:
    print(ping.sync(client=client).status, list_models.sync(client=client).models[0].model_name)
    print(describe_model.sync("shout", client=client).workers[0].status)
    print(predictions.sync("shout", client=client, body=File(io.BytesIO(b"hello"))).payload.read().decode())
    print(invoke.sync("absent", client=client, body=InvokeBody.from_dict({"a": 1})).message)
"""


def app_for(tmp_path, models, **settings):
    folders = {name: write_folder(tmp_path / name, files) for name, files in models.items()}
    return emberlet.create_app(folders, metrics_write_to="none", **settings)


@pytest.mark.slow
def test_a_generated_client_makes_a_prediction(managed, folder, tmp_path):
    server = managed(folder(SHOUT), "--dialect", "mms")
    document = server.http.get("/api-description").json()
    assert document == server.http.options("/").json()
    validate(document)
    validate(server.http.options("/predictions/shout").json())
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    flags = ["--path", "openapi.json", "--meta", "none", "--output-path", "client", "--fail-on-warning"]
    env = os.environ | {"PATH": f"{REAL_TOOLS}:{os.environ['PATH']}"}
    subprocess.run([real_tool("openapi-python-client"), "generate", *flags], cwd=tmp_path, env=env, check=True)
    said = subprocess.check_output([real_tool("python"), "-c", CLIENT, server.url], cwd=tmp_path, text=True)
    assert said.splitlines() == ["Healthy shout", "READY", "HELLO", "Model not found: absent"]


def test_without_the_dialect_the_routes_follow_each_models_handler(serve, tmp_path):
    app = app_for(tmp_path, {"shout": SHOUT, "twice": {"model.onnx": DOUBLE}})
    app.post("/mine/predict")(lambda: "mine")
    assert TestClient(app).post("/mine/predict").json() == "mine"
    for http in (TestClient(app), serve(f"shout={tmp_path}/shout", tmp_path / "twice").http):
        for path in ("/predictions/{}", "/predictions/{}/file.txt", "/invocations?model_name={}", "/{}/predict"):
            assert http.put(path.format("shout"), content=b"a").text == "A"
            refused = http.put(path.format("twice"), json=[1, 2, 3]).json()
            assert refused["type"] == ("NotFound" if path == "/{}/predict" else "MethodNotAllowed")
        assert http.options("/predictions/shout").json()["info"]["title"] == "RESTful API for: shout"
        assert (http.get("/ping").content, http.get("/api-description").status_code) == (b"", 404)


def test_under_the_dialect_other_models_keep_their_own_errors_and_the_key_guards_everything(tmp_path):
    app = app_for(tmp_path, {"twice": {"model.onnx": DOUBLE}}, dialect="mms", api_keys="secret")
    http = TestClient(app, headers={"x-api-key": "secret"})
    assert http.put("/twice/predict", json=[1, 2, 3]).json() == [2, 4, 6]
    assert http.post("/predictions/twice", json=[1]).json()["type"] == "InputError"
    assert http.post("/predictions/twice/9", json=[1, 2, 3]).status_code == 404
    assert "text/html" in http.get("/playground").headers["content-type"]
    stranger = TestClient(app)
    assert stranger.get("/ping").json() == {"status": "Healthy"}
    for line in ("GET /api-description", "OPTIONS /", "PUT /twice/predict", "OPTIONS /predictions/twice"):
        assert stranger.request(*line.split()).status_code == 401, line


def test_the_routes_of_version_0_4(start, folder):
    command = [EMBERLET, "mxnet-model-server"]
    arguments = ["--models", f"sum={folder(SUMMER)}", "--host", "127.0.0.1", "--port", port := free_port()]
    server = start(MmsServer, arguments, command=command)
    server.http.base_url = f"http://127.0.0.1:{port}"  # 0.4 reads no config.properties
    http = server.wait_ready().http
    assert http.get("/").json() == http.get("/ping").json() == {"health": "healthy!"}
    reply = http.post("/sum/predict", data={"numbers": "[1, 2]"})
    assert (reply.json(), reply.headers["access-control-allow-origin"]) == ({"prediction": {"sum": 3}}, "*")
    assert http.post("/sum/predict", data={"other": "[1]"}).status_code == 400
    assert http.post("/sum/predict", data={"numbers": "['a']"}).status_code == 500
    document = http.get("/api-description").json()["description"]
    validate(document)
    form = document["paths"]["/sum/predict"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["schema"]["required"] == ["numbers"]


def test_ping_follows_the_workers(serve, folder, gate, tmp_path):
    waiting = f"import os, time\nwhile os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
    model = folder(SHOUT | {"service.py": waiting + SHOUT["service.py"]})
    port = free_port()
    flags = ["--dialect", "mms", "--port", port, "--management-address", port, "--max-queue-requests", 1]
    server = serve(model, *flags, port=port, wait=False)

    def health():
        reply = server.http.get("/ping")
        return reply.status_code, reply.json()["status"]

    wait_for(server.ping)
    assert health() == (503, "Unhealthy")
    gate.open()
    wait_for(lambda: health() == (200, "Healthy"))
    (tmp_path / "gate").touch()
    server.http.put("/models/shout?min_worker=0&synchronous=true").raise_for_status()
    assert health() == (200, "Healthy")
    server.http.put("/models/shout?min_worker=1").raise_for_status()
    assert health() == (200, "Unhealthy")
    pending = [gate.send(server, "/predictions/shout", content=b"a") for _ in range(2)]
    [refused] = wait_for(lambda: [each for each in pending if each.done()])  # the queue is bounded meanwhile
    gate.open()
    [waited] = (each.result() for each in pending if each is not refused)
    assert (refused.result().status_code, waited.text, health()) == (503, "A", (200, "Healthy"))


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, 200),
        ({"host": "localhost"}, 200),
        ({"host": "unix:admin.sock"}, 200),
        ({"host": "0.0.0.0"}, 403),
        ({"host": "models.test"}, 403),
        ({"allow_source": "s3://only-here"}, 403),
        ({"compat": {}}, 403),
    ],
    ids=str,
)
def test_any_url_registers_only_under_the_command_and_from_this_machine(settings, status, tmp_path, monkeypatch):
    """The app is called in process, so nothing listens at these addresses."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = {"host": "127.0.0.1", "compat": {"mms_command": True}} | settings
    address = settings["host"] if settings["host"].startswith("unix:") else f"{settings['host']}:8080"
    http = TestClient(
        emberlet.create_app(dialect="mms", management_address=address, metrics_write_to="none", **settings)
    )
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in SHOUT.items():
            archive.writestr(name, text)
    with closing(remote.Web()) as web:
        url = web.put("/shout.mar", remote.file(packed.getvalue()))
        assert http.post("/models", params={"url": url}).status_code == status
        assert len(web.requests) == (status == 200)
    assert http.post("/models", params={"url": __file__}).status_code == 404  # paths are never open
