"""The management API."""

import os
import signal
from pathlib import Path

import httpx
import psutil
import pytest
from openapi_spec_validator import validate

from support.load import traffic
from support.models import DOUBLE, GATED, heavy
from support.servers import wait_for
from support.tools import SAMPLE_MODELS, emberlet, free_port

ROW = [1, 2, 3]
READY = {"initial_workers": 1}


def register(server, url, **parameters):
    return server.http.post("/models", params={"url": str(url), **parameters})


def workers(server, name="m"):
    return [worker for worker in server.http.get(f"/models/{name}").json()["workers"] if worker["status"] == "READY"]


def test_it_is_off_until_it_is_given_an_address(serve, folder, tmp_path):
    model = folder({"model.onnx": DOUBLE}, "store/m")
    server = serve(model, "--model-store", model.parent)
    assert [server.http.request(method, "/models").status_code for method in ("GET", "POST")] == [404, 404]
    assert server.http.post("/models/m/invoke", json=ROW).json() == [2, 4, 6]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["port", "socket"])
def test_a_listener_of_its_own(serve, folder, tmp_path, kind):
    store, port = folder({"m/model.onnx": DOUBLE}, "store"), free_port()
    address = f"http://127.0.0.1:{port}" if kind == "port" else "unix:admin.sock"
    server = serve("--model-store", store, "--management-address", address, cwd=tmp_path)
    transport = httpx.HTTPTransport(uds=str(tmp_path / "admin.sock")) if kind == "socket" else None
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, trust_env=False) as admin:
        assert admin.post("/models", params={"url": "m"} | READY).json() == {"status": "Workers scaled"}
        validate(admin.get("/openapi.json").json())
    assert server.http.post("/invocations", json=ROW).json() == [2, 4, 6]
    assert server.http.delete("/models/m").status_code == 404
    server.stop()
    assert not (tmp_path / "admin.sock").exists()


@pytest.mark.slow
def test_register_scale_describe_and_unregister(managed, folder, tmp_path):
    emberlet("pack", folder({"handler.py": GATED}), "-o", tmp_path / "store/packed.mar", "--no-verify")
    server = managed()
    assert register(server, "packed.mar").json() == {"status": 'Model "m" registered'}
    assert server.http.post("/predictions/m", json=1).status_code == 503

    reply = server.http.put("/models/m?min_worker=2&max_worker=3")
    assert (reply.status_code, reply.json()) == (202, {"status": "Processing worker updates..."})
    wait_for(lambda: len(workers(server)) == 2)
    described = server.http.get("/models/m").json()
    expected = {"modelName": "m", "modelUrl": "packed.mar", "minWorkers": 2, "maxWorkers": 3, "loadedAtStartup": False}
    assert described.items() >= (expected | {"batchSize": 1, "runtime": "python"}).items()
    processes = psutil.Process(server.process.pid).children
    assert {worker["pid"] for worker in described["workers"]} == {process.pid for process in processes()}
    assert all(worker["memoryUsage"] > 1 << 20 for worker in described["workers"])
    assert server.http.post("/models/m/invoke", json=1).json() == 1
    validate(server.http.get("/openapi.json").json())

    for size in (1, 0, 1):
        assert server.http.put(f"/models/m?min_worker={size}&synchronous=TRUE").json() == {"status": "Workers scaled"}
        assert len(processes()) == len(workers(server)) == size
    assert server.http.delete("/models/m").json() == {"status": 'Model "m" unregistered'}
    assert (processes(), server.http.post("/predictions/m", json=1).status_code) == ([], 404)


def test_a_registration_sets_the_models_own_name_handler_batching_and_timeout(managed, folder, gate):
    marked = "import emberlet\nclass A:\n @emberlet.batch\n def predict(self, xs): return [len(xs)] * len(xs)"
    folder({"a.py": marked, "b.py": GATED}, "store/m")
    server = managed()
    body = "{'url': 'm', 'model_name': 'a', 'handler': 'a:A', 'initial_workers': '1', 'batch_size': 2, "
    body += "'max_batch_delay': 30000, 'synchronous': 'false'}"
    assert server.http.post("/models", content=body, headers={"content-type": "application/json"}).status_code == 202
    wait_for(lambda: workers(server, "a"))
    assert [each.result().json() for each in [gate.send(server, "/predictions/a", json=1) for _ in "12"]] == [2, 2]
    register(server, "m", handler="b.py", response_timeout=0.3, **READY).raise_for_status()
    assert gate.hold(server, path="/predictions/m").result().status_code == 504


def test_listing_is_sorted_and_paged(managed, folder):
    folder({"m.onnx": DOUBLE}, "store")
    server = managed(SAMPLE_MODELS / "digits")
    for name in "cab":
        register(server, "m.onnx", model_name=name)
    first = server.http.get("/models?limit=3").json()
    assert first == {"nextPageToken": "3", "models": [{"modelName": name, "modelUrl": "m.onnx"} for name in "abc"]}
    last = server.http.get("/models?limit=3&next_page_token=3").json()
    assert last == {"models": [{"modelName": "digits", "modelUrl": str(SAMPLE_MODELS / "digits")}]}
    assert "label" in server.http.post("/invocations", json=[0] * 64).json()


def test_errors(managed, folder):
    store = folder({"m.onnx": DOUBLE, "junk.onnx": b"junk", "junk.mar": b"PKjunk"}, "store")
    folder({"handler.py": "raise MemoryError"}, "store/greedy")
    server = managed(store / "m.onnx")
    for request, status, kind, message in [
        ("POST /models", 400, "BadRequestException", "Parameter url is required."),
        ("POST /models?url=m.onnx", 409, "ConflictStatusException", "Model m is already registered."),
        ("POST /models?url=no.mar", 404, "ModelNotFoundException", "Model not found in model store: no.mar"),
        ("POST /models?url=../m.onnx", 404, "ModelNotFoundException", "Relative path is not allowed in url"),
        ("POST /models?url=m.onnx&runtime=X", 400, "BadRequestException", "Invalid RuntimeType value: X"),
        ("POST /models?url=m.onnx&batch_size=many", 400, "BadRequestException", "Parameter batch_size must be"),
        ("POST /models?url=m.onnx&model_name=a/b", 400, "InvalidModelException", "Invalid model name"),
        ("POST /models?url=junk.mar", 400, "InvalidModelException", ""),
        ("POST /models?url=junk.onnx&initial_workers=1", 500, "InternalServerException", "Failed to start workers"),
        ("POST /models?url=greedy&initial_workers=1", 507, "InternalServerException", "Failed to start workers"),
        ("PUT /models/m?min_worker=2&max_worker=1", 400, "BadRequestException", "max_worker cannot be less than"),
        ("GET /models/junk", 404, "ModelNotFoundException", "Model not found: junk"),
        ("DELETE /models/greedy", 404, "ModelNotFoundException", "Model not found: greedy"),
        ("PATCH /models/m", 405, "MethodNotAllowed", "'PATCH /models/m' is not served; use DELETE, GET"),
    ]:
        error = server.http.request(*request.split()).json()
        assert (error["code"], error["type"], error["message"][: len(message)]) == (status, kind, message), request
    assert register(server, "junk.onnx", synchronous="false", **READY).status_code == 202
    assert "cannot load" in wait_for(lambda: server.http.get("/models/junk").json().get("error"))


def test_only_the_store_and_the_allowed_prefixes_are_sources(managed, folder, tmp_path):
    allowed, other = (folder({"m.onnx": DOUBLE}, name) for name in ("allowed", "allowed-not"))
    server = managed("--allow-source", allowed)
    (tmp_path / "store/link").symlink_to(other)
    for url in (other / "m.onnx", other.as_uri(), "link", other / "absent", f"{server.url}/m.onnx"):
        assert register(server, url).status_code == 403, url
    assert register(server, (allowed / "m.onnx").as_uri()).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://elsewhere.test"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"origin": "http://rebound.test", "host": "rebound.test", "sec-fetch-site": "same-origin"}, 403),
        ({"origin": "http://localhost:1", "host": "localhost:1", "sec-fetch-site": "same-origin"}, 200),
    ],
)
def test_other_sites_pages_are_refused_even_with_cors_on(managed, folder, headers, status):
    folder({"m.onnx": DOUBLE}, "store")
    server = managed("--cors-allowed-origins", "*")
    assert server.http.post("/models?url=m.onnx", headers=headers).status_code == status
    assert len(server.http.get("/models").json()["models"]) == (status == 200)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["DELETE /models/m", "PUT /models/m?min_worker=0&synchronous=true"])
def test_requests_in_flight_finish_before_their_workers_go(managed, folder, gate, change):
    server = managed(folder({"handler.py": GATED}))
    running = gate.hold(server)
    method, path = change.split()
    changing = gate.send(server, path, method)
    wait_for(lambda: not server.http.get("/models/m").json().get("workers"))
    assert not changing.done()
    gate.open()
    assert (running.result().json(), changing.result().status_code) == ("held", 200)


@pytest.mark.slow
def test_scaling_under_load_fails_nothing(managed, folder):
    server = managed(folder({"handler.py": GATED}))
    with traffic(server, lambda client, n: client.post("/invocations", json=n).json() == n) as results:
        for size in (3, 1, 2, 1):
            server.http.put(f"/models/m?min_worker={size}&synchronous=true").raise_for_status()
            assert len(workers(server)) == size
    assert set(results) == {True}


@pytest.mark.slow
def test_two_hundred_cycles_leave_memory_descriptors_and_threads_flat(managed, folder, tmp_path):
    emberlet("pack", heavy(tmp_path / "graph.onnx", 4), "-o", tmp_path / "store/graph.mar")
    folder({"handler.py": GATED}, "store/handler")
    (tmp_path / "temp").mkdir()
    server = managed(folder({"model.onnx": DOUBLE}, "steady"), env={"TMPDIR": str(tmp_path / "temp")})
    process = psutil.Process(server.process.pid)

    def cycles(numbers):
        with traffic(server, lambda client, _: client.post("/invocations", json=ROW).status_code, 2) as statuses:
            for number in numbers:
                url, answer = ("handler", ROW) if number % 10 == 0 else ("graph.mar", 6)
                register(server, url, model_name=f"m{number}", **READY).raise_for_status()
                assert server.http.post(f"/predictions/m{number}", json=ROW).json() == answer
                server.http.delete(f"/models/m{number}").raise_for_status()
        assert set(statuses) == {200}

    cycles(range(20))
    memory, descriptors, threads = process.memory_info().rss, process.num_fds(), process.num_threads()
    cycles(range(20, 220))
    wait_for(lambda: process.num_fds() <= descriptors and process.num_threads() <= threads, seconds=10)
    assert process.memory_info().rss < memory + (12 << 20)  # three of the 180 graphs
    assert (process.children(), list((tmp_path / "temp").iterdir())) == ([], [])


FAILS_AT_THE_GATE = """
import os, pathlib, time
gate = pathlib.Path(os.environ["GATE"])
gate.with_suffix(".entered").touch()
while gate.exists():
    time.sleep(0.01)
if not gate.with_suffix(".mended").exists():
    raise RuntimeError("cannot load")
class Model:
    def predict(self, x): return x
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--dialect", "mms")], ids=["own", "mms"])
def test_a_synchronous_scale_behind_a_load_that_fails_fails_too(managed, folder, gate, flags):
    folder({"handler.py": FAILS_AT_THE_GATE}, "store/m")
    server = managed(*flags, env={"GATE": str(gate)})
    assert server.http.post("/models?url=m&initial_workers=1&synchronous=false").status_code == 202
    wait_for(gate.is_entered)
    scaling = gate.send(server, "/models/m?min_worker=1&max_worker=7&synchronous=true", "PUT")
    wait_for(lambda: server.http.get("/models/m").json()["maxWorkers"] == 7)
    gate.open()
    assert scaling.result().status_code == 500
    assert server.http.get("/models/m").json()["workers"] == []


@pytest.mark.slow
def test_a_synchronous_scale_fails_when_no_worker_will_start_again(managed, folder, gate):
    gate.open()
    (mended := Path(str(gate)).with_suffix(".mended")).touch()
    server = managed(folder({"handler.py": FAILS_AT_THE_GATE}), env={"GATE": str(gate)})
    mended.unlink()
    os.kill(server.http.get("/models/m").json()["workers"][0]["pid"], signal.SIGKILL)
    wait_for(lambda: "did not start again" in server.stderr)
    assert server.http.put("/models/m?min_worker=1&synchronous=true").status_code == 500
