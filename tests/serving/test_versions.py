"""Folders of numbered versions, on a running server."""

import json
import shutil
import threading

import pytest

from support.load import traffic
from support.models import DOUBLE, GATED, heavy, scaled, write_folder
from support.servers import wait_for
from support.tools import emberlet

QUICKLY = ("--poll-seconds", 0.02)


@pytest.fixture
def publish(tmp_path):
    def write(version, files=None):
        draft = write_folder(tmp_path / "draft", files or {"model.onnx": scaled(version)})
        (tmp_path / "m").mkdir(exist_ok=True)
        return draft.rename(tmp_path / "m" / str(version)).parent

    return write


def answer(server, version=""):
    """The factor that the model multiplies by, or else the status."""
    reply = server.http.post(f"/predictions/m/{version}", json=[1, 1, 1])
    return reply.json()[0] if reply.is_success else reply.status_code


def failures(server):
    return [line["message"] for line in server.logs() if line["level"] == "ERROR"]


@pytest.mark.slow
def test_a_hundred_swaps_under_load_lose_and_misroute_nothing(serve, publish):
    models = publish(1)
    server, confirmed = serve(models, *QUICKLY), 1

    def send(client, number):
        at_least = confirmed
        reply = client.post("/invocations", json=[1, number, 0])
        version = int(reply.headers["x-model-version"])
        return reply.status_code, reply.json() == [version, version * number, 0], version >= at_least

    with traffic(server, send) as results:
        for version in range(2, 102):
            publish(version)
            wait_for(lambda: answer(server) == version)  # noqa: B023
            confirmed = version
            shutil.rmtree(models / str(version - 1))
    assert len(results) > 200
    assert set(results) == {(200, True, True)}
    assert not failures(server)


@pytest.mark.slow
def test_swaps_of_handlers_under_load_keep_each_versions_own_modules(serve, publish):
    source = "class Model:\n def predict(self, x):\n  import factor\n  return [factor.VALUE]"
    server = serve(publish(1, {"handler.py": source, "factor.py": "VALUE = 1"}), *QUICKLY)

    def send(client, _):
        reply = client.post("/invocations", json=1)
        return reply.json() == [int(reply.headers["x-model-version"])]

    with traffic(server, send) as results:
        for version in range(2, 6):
            publish(version, {"handler.py": source, "factor.py": f"VALUE = {version}"})
            wait_for(lambda: answer(server) == version)  # noqa: B023
    assert set(results) == {True}


def test_the_old_version_finishes_its_work_before_it_goes(serve, publish, gate):
    server = serve(publish(1, {"handler.py": GATED}), *QUICKLY)
    pending = gate.hold(server)
    publish(2)
    wait_for(lambda: "Loaded version 2" in server.stderr)
    wait_for(lambda: answer(server, 2) == 2 and answer(server) == 2)
    assert "Unloaded" not in server.stderr
    gate.open()
    assert pending.result().json() == "held"
    wait_for(lambda: "Unloaded version 1" in server.stderr)


def test_a_new_version_takes_no_traffic_until_it_is_warm(serve, publish, gate):
    server = serve(publish(1), *QUICKLY)
    sample = {"emberlet.toml": '[[samples]]\ninput = "in.json"', "in.json": f'{{"gate": "{gate}"}}'}
    publish(2, {"handler.py": GATED} | sample)
    wait_for(gate.is_entered)
    assert (answer(server), answer(server, 2)) == (1, 404)
    gate.open()
    wait_for(lambda: answer(server, 2) != 404)


@pytest.mark.slow
def test_a_broken_version_is_retried_a_set_number_of_times_and_when_it_changes(serve, publish):
    models = publish(1)
    server = serve(models, *QUICKLY, "--load-retries", 2, "--load-retry-seconds", 0)
    publish(3, {"model.onnx": b"half a fi"})
    wait_for(lambda: len(failures(server)) == 3)
    assert answer(server) == 1
    publish(2)
    wait_for(lambda: answer(server) == 2)  # several polls later
    assert [message[:9] for message in failures(server)] == ["version 3"] * 3
    write_folder(models / "3", {"model.onnx": scaled(3)})
    wait_for(lambda: answer(server) == 3)


@pytest.mark.slow
def test_a_half_copied_version_that_would_load_is_still_refused(serve, publish, tmp_path):
    models = publish(1)
    server = serve(models, *QUICKLY)
    emberlet("pack", heavy(tmp_path / "two.onnx", 0.1, factor=5), "-o", tmp_path / "whole", "--format", "dir")
    files = {str(file.relative_to(tmp_path / "whole")): file.read_bytes() for file in tmp_path.glob("whole/**/*.*")}
    publish(2, files | {"two.onnx.data": bytes(len(files["two.onnx.data"]))})  # as some copiers first make room
    assert "two.onnx.data does not match its checksum" in wait_for(lambda: failures(server))[0]
    assert answer(server) == 1

    def ask():
        return server.http.post("/invocations", json=[[1, 1, 1]]).json()

    (models / "2/two.onnx.data").write_bytes(files["two.onnx.data"])
    wait_for(lambda: ask() == [15])
    (models / "2/two.onnx.data").write_bytes(b"")  # the live version's mapped weights
    wait_for(lambda: len(failures(server)) > 1)
    assert ask() == [15]
    shutil.rmtree(models)
    assert ask() == [15]


@pytest.mark.slow
def test_a_start_falls_back_past_a_broken_version_and_fails_with_none(serve, publish):
    models = publish(2, {"model.onnx": b"junk"})
    assert "version 2" in emberlet("serve", models, "--port", 0, status=1, timeout=60).stderr
    assert answer(serve(publish(1))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "served"),
    [
        ([], {"": 10, 10: 10}),
        (["--version-policy", "latest:2"], {"": 10, 10: 10, 9: 9}),
        (["--version-policy", "all"], {"": 10, 10: 10, 9: 9, 1: 1}),
        (["--version-policy", "all", "--version-policy", "m=specific:1,9"], {"": 9, 9: 9, 1: 1}),
        (["--version-labels", "m:stable=1"], {"": 10, 10: 10, 1: 1, "stable": 1}),
    ],
)
def test_policies_and_labels(serve, publish, flags, served):
    publish(1), publish(9)
    server = serve(publish(10), *flags)
    asked = ("", 1, 9, 10, "stable")
    assert {version: answer(server, version) for version in asked} == dict.fromkeys(asked, 404) | served


def test_a_label_moves_at_run_time_and_never_onto_a_broken_version(managed, publish):
    publish(1), publish(2, {"model.onnx": b"junk"})
    server = managed(publish(3))
    assert server.http.put("/models/m/labels/stable?version=1").status_code == 200
    assert [server.http.put(f"/models/m/labels/stable?version={n}").status_code for n in (2, 7)] == [500, 404]
    assert answer(server, "stable") == 1
    assert server.http.get("/models/m").json()["versions"] == ["1", "3"]
    assert server.http.delete("/models/m/labels/stable").status_code == 200
    assert answer(server, "stable") == answer(server, 1) == 404


@pytest.mark.slow
def test_other_commands_take_the_latest_version_even_as_an_archive(publish, folder, tmp_path):
    emberlet("pack", folder({"model.onnx": DOUBLE}, "source"), "-o", tmp_path / "x.mar")
    publish(1)
    models = publish("007", {"model.mar": (tmp_path / "x.mar").read_bytes()})
    assert emberlet("predict", models, "-", input="[1, 2, 3]").stdout == "[2.0,4.0,6.0]\n"
    assert emberlet("inspect", models).stdout.split()[1] == "m"


def test_a_canary_takes_no_unlabelled_traffic_from_a_pinned_version(serve, publish):
    publish(1)
    server = serve(publish(2), *QUICKLY, "--version-policy", "specific:1", "--version-labels", "canary=2")
    assert (answer(server), answer(server, "canary")) == (1, 2)


@pytest.mark.slow
def test_a_start_in_the_middle_of_a_copy_serves_the_version_before(serve, publish):
    publish(1)
    growing, done = publish(2) / "2/weights.bin", threading.Event()

    def copy():
        with growing.open("wb", buffering=0) as file:
            while not done.wait(0.005):
                file.write(b"x")

    threading.Thread(target=copy).start()
    try:
        server = serve(growing.parents[1])
        assert answer(server) == 1
    finally:
        done.set()
    wait_for(lambda: answer(server) == 2)


@pytest.mark.slow
def test_reload_picks_up_edits_and_outlasts_a_broken_one(serve, folder):
    source = "import factor\nclass Model:\n def predict(self, x): return [factor.VALUE]"
    model = folder({"handler.py": source, "factor.py": "VALUE = 1", ".venv/pyvenv.cfg": ""})
    server = serve(model, "--reload", *QUICKLY)
    write_folder(model, {".venv/noise": "", "factor.py": "VALUE = ("})
    wait_for(lambda: failures(server))
    assert answer(server) == 1
    write_folder(model, {"factor.py": "VALUE = 2"})
    wait_for(lambda: answer(server) == 2)
    wait_for(lambda: "Reloaded" in server.stderr)


PLUS_TEN = "class Model:\n def postprocess(self, y): return y[0] + 10"


@pytest.mark.slow
def test_a_version_waits_for_the_files_that_the_one_before_has(serve, publish):
    models = publish(1, {"model.onnx": scaled(1), "handler.py": PLUS_TEN})
    server = serve(models, "--poll-seconds", 0.2)
    write_folder(models / "2", {"renamed.onnx": scaled(2)})
    wait_for(lambda: "Version 2 of m has fewer files" in server.stderr)
    assert (answer(server), answer(server, 2)) == (11, 404)
    write_folder(models / "2", {"handler.py": PLUS_TEN})
    assert wait_for(lambda: {answer(server)} - {11}) == {12}


@pytest.mark.slow
def test_a_version_with_fewer_files_goes_live_in_the_end_and_is_reloaded_with_the_rest(serve, publish):
    models = publish(1, {"model.onnx": scaled(1), "notes.txt": ""})
    server = serve(models, *QUICKLY)
    write_folder(models / "2", {"model.onnx": scaled(2)})
    wait_for(lambda: answer(server) == 2)
    write_folder(models / "2", {"handler.py": PLUS_TEN})
    assert wait_for(lambda: {answer(server)} - {2}) == {12}


@pytest.mark.parametrize("is_lazy", [False, True], ids=["unpolled versions", "lazy store"])
def test_a_packed_folder_is_not_served_without_a_file_that_it_lists(serve, publish, folder, tmp_path, is_lazy):
    files = {name: {"sha256": ""} for name in ("model.onnx", "handler.py")}
    manifest = json.dumps({"emberlet": {"formatVersion": 1, "files": files}})
    half = {"model.onnx": scaled(2), "MAR-INF/MANIFEST.json": manifest}
    if is_lazy:
        server = serve("--lazy", "--model-store", folder(half, "store/m").parent)
        assert answer(server) == 500
        folder({"handler.py": PLUS_TEN}, "store/m")
        assert answer(server) == 12
    else:
        publish(1)
        server = serve(publish(2, half), "--poll-seconds", 0)
        assert answer(server) == 1
    assert "handler.py is missing" in failures(server)[0]
