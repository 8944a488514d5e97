"""More models than fit: loading on first use, and SageMaker's multi-model endpoints."""

import random
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import emf
from support.aws_lambda import body_of, http_event
from support.load import traffic
from support.models import DOUBLE, GATED, heavy, scaled, write_folder, write_graph
from support.servers import wait_for
from support.tools import emberlet

ROW = [1, 1, 1]


def loads(server, name):
    return len(emf.values(server.metrics(), "LoadTime", model=name))


def loaded(server):
    return {model["modelName"] for model in server.http.get("/models").json()["models"]}


@pytest.mark.slow
def test_a_thousand_models_are_served_within_a_fixed_budget(managed, tmp_path):
    for number in range(1000):
        heavy(tmp_path / f"store/m{number}.onnx", 0.25, factor=number)
    server = managed("--lazy", "--memory-budget-mb", 32)
    process = psutil.Process(server.process.pid)

    def ask(number):
        assert server.http.post(f"/predictions/m{number}", json=ROW).json() == 3 * number
        return process.memory_info().rss

    baseline = ask(0)
    order = [*range(1000), *random.Random(0).choices(range(1000), k=300)]
    with ThreadPoolExecutor(8) as pool:
        peak = max(pool.map(ask, order))
    assert peak - baseline < 1.25 * (32 << 20)  # the weights alone are 250 MiB
    assert 10 < len(loaded(server)) < 128


@pytest.mark.slow
def test_the_least_recently_used_idle_model_goes(managed, tmp_path):
    for name in "abc":
        emberlet("pack", heavy(tmp_path / f"{name}.onnx", 20), "-o", tmp_path / f"store/{name}.mar", "--no-verify")
    heavy(tmp_path / "store/giant.onnx", 60)
    server = managed("--lazy", "--memory-budget-mb", 55)
    for name in "abac":
        assert server.http.post(f"/predictions/{name}", json=ROW).json() == 3
    assert loaded(server) == {"a", "c"}
    reply = server.http.post("/predictions/giant", json=ROW)
    assert (reply.status_code, "--memory-budget-mb 55" in reply.text, loaded(server)) == (507, True, {"a", "c"})


@pytest.mark.slow
def test_a_busy_model_finishes_its_requests_before_it_is_unloaded(managed, folder, gate):
    for name in "ab":
        folder({"handler.py": GATED + "    ballast = b'x' * (100 << 20)\n"}, f"store/{name}")
    server = managed("--lazy", "--memory-budget-mb", 200)
    running = gate.hold(server, path="/predictions/a")
    waiting = gate.send(server, "/predictions/b", json="b")
    with pytest.raises(TimeoutError):
        waiting.result(2)
    gate.open()
    assert (running.result().json(), waiting.result().json(), loaded(server)) == ("held", "b", {"b"})


def test_callers_share_one_load_and_one_failure(serve, folder, gate):
    store = folder({"good/handler.py": GATED, "bad.onnx": b"junk", "../outside.onnx": DOUBLE}, "store")
    server = serve("--model-store", store, "--lazy")
    for name, status in (("good", 200), ("bad", 500)):
        pending = [gate.send(server, f"/predictions/{name}", json=ROW) for _ in range(6)]
        assert {each.result().status_code for each in pending} == {status}
    assert server.http.post("/predictions/bad", json=ROW).status_code == 500
    assert server.stderr.count("cannot load bad.onnx") == 1
    write_graph(store / "bad.onnx", DOUBLE)
    assert server.http.post("/predictions/bad", json=ROW).json() == [2, 2, 2]
    for name in ("absent", "../outside", "..", str(store.parent / "outside")):
        assert server.http.post("/invocations", params={"model_name": name}, json=ROW).status_code == 404
    assert loads(server.stop(), "good") == 1


def test_a_store_alone_is_served_whole(serve, folder):
    server = serve("--model-store", folder({"a.onnx": DOUBLE, "b/3/model.onnx": scaled(3), "README.md": ""}, "store"))
    assert [server.http.post(f"/predictions/{name}", json=ROW).json()[0] for name in "ab"] == [2, 3]


@pytest.mark.slow
def test_on_lambda_too(function, tmp_path):
    for number in range(3):
        heavy(tmp_path / f"store/m{number}.onnx", 8, factor=number)
    store = {"EMBERLET_MODEL_STORE": str(tmp_path / "store"), "EMBERLET_LAZY": "true"}
    lambda_ = function(**store, EMBERLET_MEMORY_BUDGET_MB="22")
    for number in (0, 1, 2, 2, 0):
        assert float(body_of(lambda_.invoke(http_event("url", f"/predictions/m{number}", b"[1,1,1]")))) == 3 * number
    assert [loads(lambda_, f"m{number}") for number in range(3)] == [2, 1, 1]


@pytest.fixture
def endpoint(serve, tmp_path):
    def run(*flags, **env):
        server = serve(*flags, env={"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_BASE_DIR": str(tmp_path)} | env)
        server.load = lambda name, url: server.http.post("/models", json={"model_name": name, "url": str(url)})
        return server

    return run


def test_sagemakers_multi_model_contract(endpoint, tmp_path):
    graph = write_folder(tmp_path / "models/x/model", {"model.onnx": DOUBLE, "emberlet.toml": 'name = "own"'})
    handler = write_folder(tmp_path / "models/y/model", {"handler.py": GATED})
    server, name = endpoint(), "9f3 a:b"
    assert (server.ping(), server.http.get("/models").json()) == (200, {"models": []})
    assert [server.load(*pair).status_code for pair in ((name, graph), ("y", handler), (name, handler))] == [
        200,
        200,
        409,
    ]
    assert server.http.get(f"/models/{name}").json() == {"modelName": name, "modelUrl": str(graph)}
    target = {"x-amzn-sagemaker-target-model": "x.tar.gz"}
    assert server.http.post(f"/models/{name}/invoke", json=ROW, headers=target).json() == [2, 2, 2]
    assert server.http.post("/models/y/invoke", json=1).json() == 1
    assert server.http.delete("/models/y").status_code == 200
    assert psutil.Process(server.process.pid).children() == []
    for method, path in (("GET", "/models/y"), ("DELETE", "/models/y"), ("POST", "/models/y/invoke")):
        assert server.http.request(method, path).status_code == 404

    outside = write_folder(tmp_path / "outside", {"model.onnx": DOUBLE})
    broken = write_folder(tmp_path / "models/z/model", {"model.onnx": b"junk"})
    urls = (outside, tmp_path / "models/../outside", tmp_path / "models/absent", broken, "")
    assert [server.load("z", url).status_code for url in urls] == [403, 403, 404, 500, 400]
    assert loaded(server) == {name}


def test_its_listing_is_paged(endpoint, tmp_path):
    graph, server = write_folder(tmp_path / "models/x/model", {"model.onnx": DOUBLE}), endpoint()
    names = [f"m{number:03}" for number in range(101)]
    for name in names:
        server.load(name, graph).raise_for_status()
    first = server.http.get("/models").json()
    server.http.delete("/models/m000")
    last = server.http.get("/models", params={"next_page_token": first["nextPageToken"]}).json()
    assert [model["modelName"] for model in first["models"] + last["models"]] == names
    assert "nextPageToken" not in last


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--memory-budget-mb", 150], {}), ([], {"AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "250"})],
    ids=["budget", "machine"],
)
def test_507_when_memory_is_short_and_an_unload_really_frees_it(endpoint, tmp_path, flags, env):
    small = write_folder(tmp_path / "models/small/model", {"model.onnx": DOUBLE})
    large = heavy(tmp_path / "models/large/model/model.onnx", 48).parent
    server = endpoint(*flags, **env)
    process = psutil.Process(server.process.pid)
    server.load("small", small).raise_for_status()
    baseline = process.memory_info().rss
    statuses = [server.load(f"m{number}", large).status_code for number in range(5)]
    assert (statuses[0], statuses[-1], set(statuses)) == (200, 507, {200, 507})
    assert process.memory_info().rss > baseline + (40 << 20)
    for name in loaded(server) - {"small"}:
        server.http.delete(f"/models/{name}").raise_for_status()
    assert process.memory_info().rss < baseline + (10 << 20)
    assert server.load("again", large).status_code == 200


@pytest.mark.slow
def test_steady_traffic_to_one_model_does_not_keep_another_out(managed, tmp_path):
    for name in "ab":
        heavy(tmp_path / f"store/{name}.onnx", 20)
    server = managed("--lazy", "--memory-budget-mb", 35)
    server.http.post("/predictions/a", json=ROW)
    with traffic(server, lambda client, _: client.post("/predictions/a", json=ROW).json()) as results:
        wait_for(lambda: results)
        assert server.http.post("/predictions/b", json=ROW).json() == 3
    assert set(results) == {3}


@pytest.mark.slow
def test_labels_outlast_an_eviction_and_scaling_to_none_is_a_503(managed, tmp_path):
    for path, factor in (("a/1", 1), ("a/2", 2), ("b", 1)):
        heavy(tmp_path / f"store/{path}/model.onnx", 8 if "a" in path else 25, factor)
    server = managed("--lazy", "--memory-budget-mb", 30, "--version-labels", "stable=1", "--poll-seconds", 0)
    assert server.http.post("/predictions/a/stable", json=ROW).json() == 3
    server.http.put("/models/a/labels/stable", params={"version": 2}).raise_for_status()
    server.http.post("/predictions/b", json=ROW).raise_for_status()
    assert loaded(server) == {"b"}
    assert server.http.post("/predictions/a/stable", json=ROW).json() == 6
    server.http.put("/models/a", params={"min_worker": 0, "synchronous": True}).raise_for_status()
    assert server.http.post("/predictions/a", json=ROW).status_code == 503


@pytest.mark.slow
def test_a_model_that_proved_too_large_is_not_loaded_again_for_each_request(serve, folder):
    store = folder({"a/handler.py": GATED + "    ballast = b'x' * (100 << 20)\n"}, "store")
    server = serve("--model-store", store, "--lazy", "--memory-budget-mb", 60)
    assert [server.http.post("/predictions/a", json=1).status_code for _ in range(3)] == [507] * 3
    assert loads(server.stop(), "a") == 1
