"""A loaded model does not depend on files that someone can overwrite."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.core.errors import ModelError
from emberlet.serving.loader import Loader
from support.models import DOUBLE, scaled, write_folder, write_graph
from support.servers import wait_for

LOOKUP = "g (int64[n] x) => (float[n] y) { y = Gather(table, x) }"
MAPS = """
import factor, numpy
class Model:
    def load(self, context):
        self.folder = context.model_dir
        self.weights = numpy.load(self.folder / "w.npy", mmap_mode="r")
    def predict(self, x):
        for name in "calls.txt", "../calls.txt":
            (self.folder / name).write_text(str(x))
        return [factor.VALUE, int(self.weights[-1])]
"""


def write_lookup(folder, value):
    """Written into the same files each time, as `cp` does. A lookup's table is mapped and never repacked."""
    folder.mkdir(exist_ok=True)
    model = onnx.load(write_graph(folder / "model.onnx", LOOKUP))
    table = model.graph.initializer.add(name="table", data_type=1, dims=[50_000], data_location=1)
    table.external_data.add(key="location", value="weights/table.bin")
    write_folder(folder, {"weights/table.bin": np.full(50_000, value, np.float32).tobytes()})
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder


def connect(model):
    return TestClient(emberlet.create_app(model, metrics_write_to="none"))


def look_up(client):
    return client.post("/invocations", json=[49_999]).json()


def set_writable(folder, is_writable):
    for path in (folder, *folder.rglob("*")):
        path.chmod(path.stat().st_mode | 0o200 if is_writable else path.stat().st_mode & ~0o222)


def is_mapped(folder):
    return str(folder / "weights/table.bin") in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("name", ["", "model.onnx"], ids=["folder", "bare file"])
def test_a_graph_outlasts_its_files(serve, tmp_path, name):
    model = write_lookup(tmp_path / "m", 1)
    server = serve(model / name)
    write_lookup(model, 2)
    assert look_up(server.http) == [1]
    (model / "weights/table.bin").write_bytes(b"")
    assert look_up(server.http) == [1]
    platform = server.http.get(f"/v2/models/{Path(name or 'm').stem}").json()["platform"]
    write_folder(model, {"handler.py": ""}).joinpath("model.onnx").unlink()
    assert server.http.get(f"/v2/models/{Path(name or 'm').stem}").json()["platform"] == platform


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("place", "mapped"),
    [("read-only", True), ("image", True), ("writable", False), ("writable weights", False)],
)
def test_weights_are_mapped_in_place_only_where_they_cannot_change(tmp_path, monkeypatch, place, mapped):
    model = write_lookup(tmp_path / "m", 1)
    if place == "image":
        monkeypatch.setattr("emberlet.core.paths.BAKED_MODELS", tmp_path)
    set_writable(model, place in ("image", "writable"))
    if place == "writable weights":
        (model / "weights/table.bin").chmod(0o644)
    client = connect(model)
    assert (look_up(client), is_mapped(model)) == ([1], mapped)
    set_writable(model, True)


def test_without_a_temp_folder_it_is_served_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert look_up(connect(write_lookup(tmp_path / "m", 1))) == [1]


def test_copying_brings_no_weights_in_from_outside_the_folder(tmp_path):
    model = write_lookup(tmp_path / "m", 1)
    (model / "weights/table.bin").rename(tmp_path / "outside.bin")
    (model / "weights/table.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(ModelError, match=r"cannot load|escapes"):
        connect(model)


@pytest.mark.parametrize("writes", [1, 100])
def test_a_load_starts_again_when_the_files_change_under_it(tmp_path, monkeypatch, writes):
    model, values, load = write_lookup(tmp_path / "m", 1), [2] * writes, Loader.load

    def load_while_writing(*arguments, **options):
        if values:
            write_lookup(model, values.pop())
        return load(*arguments, **options)

    monkeypatch.setattr(Loader, "load", load_while_writing)
    if writes == 1:
        assert look_up(connect(model)) == [2]
    else:
        with pytest.raises(ModelError, match="kept changing"):
            connect(model)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("flags", [(), ("--isolation", "process")])
def test_a_handler_keeps_the_weights_that_it_mapped_and_its_own_folder(serve, folder, flags):
    model = folder({"handler.py": MAPS, "factor.py": "VALUE = 1"})
    np.save(model / "w.npy", np.full(10_000, 1))
    server = serve(model, *flags)
    (model / "w.npy").write_bytes(b"")
    assert server.http.post("/invocations", json=0).json() == [1, 1]
    assert (model.parent / "calls.txt").read_text() == (model / "calls.txt").read_text() == "0"


@pytest.mark.slow
def test_a_later_worker_does_not_join_those_of_the_earlier_files(managed, folder):
    model = folder({"handler.py": MAPS, "factor.py": "VALUE = 1"})
    np.save(model / "w.npy", np.full(10_000, 1))
    server = managed(model, "--workers", 2)
    write_folder(model, {"factor.py": "VALUE = 22"})
    np.save(model / "w.npy", np.full(10_000, 2))
    assert server.http.post("/invocations", json=0).json() == [1, 1]

    def pids():
        return {each["pid"] for each in server.http.get("/models/m").json()["workers"] if each["status"] == "READY"}

    first = pids()
    os.kill(min(first), signal.SIGKILL)
    wait_for(lambda: len(pids() - first) == 2)
    assert [server.http.post("/invocations", json=0).json() for _ in range(6)] == [[22, 2]] * 6


@pytest.mark.slow
def test_a_model_that_is_loaded_later_has_the_config_of_its_files(managed, folder):
    model = folder({"a.onnx": DOUBLE, "emberlet.toml": 'model = "a.onnx"'}, "store/m")
    server = managed()
    assert server.http.post("/models?url=m").status_code == 200
    write_folder(model, {"b.onnx": scaled(3), "emberlet.toml": 'model = "b.onnx"'})
    assert server.http.put("/models/m?min_worker=1&synchronous=true").status_code == 200
    assert server.http.post("/predictions/m", json=[1, 1, 1]).json() == [3, 3, 3]
    server.http.put("/models/m?min_worker=0&synchronous=true")
    shutil.rmtree(model)
    assert server.http.get("/models/m").json()["workers"] == []
