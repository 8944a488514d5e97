"""No command replaces what Emberlet did not write, or what was edited since."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from emberlet.cli import main
from emberlet_packager import atomic
from emberlet_packager.image import requirements
from support.bases import skeleton
from support.images import write_wheel
from support.mms_handlers import PROBE, manifest
from support.models import DOUBLE
from support.tools import ROOT

HANDLER = {"handler.py": "class Model:\n def predict(self, x): return x", "data/weights.bin": "1"}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found, said = main(list(map(str, arguments))), capfd.readouterr().err
        assert found == status, said
        return said

    return run


@pytest.fixture
def pack(run, folder):
    folder(HANDLER)
    return lambda form, output="out", status=0: run(
        "pack", "m", "--no-verify", "--format", form, "-o", output, status=status
    )


def contents(path):
    return {file: file.read_bytes() for file in (Path(path), *Path(path).rglob("*")) if file.is_file()}


@pytest.mark.parametrize("form", ["mar", "sagemaker", "tgz", "dir"])
def test_its_own_output_is_replaced(pack, form):
    pack(form)
    before = contents("out")
    Path("m/data/weights.bin").write_text("2")
    pack(form)
    assert contents("out") != before
    assert sorted(set(os.listdir()) - {"cache"}) == ["m", "out"]


@pytest.mark.parametrize("name", ["graph.mar", "handler.mar", "mms.mar", "image.tar.gz", "text.tgz"])
def test_a_released_versions_output_is_replaced(pack, name):
    released = ROOT / "tests/compatibility/format-1" / name
    shutil.copy(released, "out")
    pack("mar")
    assert "handler.py" in zipfile.ZipFile("out").namelist()
    if name.endswith(".mar"):
        shutil.unpack_archive(released, "unpacked", "zip")
        pack("dir", "unpacked")


@pytest.mark.parametrize("form", ["mar", "tgz"])
def test_another_file_is_left_alone(pack, folder, form):
    others = folder({"other.onnx": DOUBLE, "notes.mar": "mine", "data.gz": gzip.compress(b"1")}, "others")
    for kind in ("zip", "gztar", "tar"):
        shutil.make_archive("others/mms", kind, folder(manifest("probe"), "mms"))
    os.mkfifo(others / "pipe")
    (others / "link").symlink_to("other.onnx")
    before = contents(others)
    for file in others.iterdir():
        assert "left alone" in pack(form, file, status=2)
    assert (contents(others), (others / "pipe").is_fifo()) == (before, True)


def test_another_tools_folder_is_left_alone(pack, folder):
    before = contents(other := folder(manifest("probe") | {"probe.py": PROBE, ".git/HEAD": "x"}, "other"))
    assert "left alone" in pack("dir", other, status=2)
    assert contents(other) == before


@pytest.mark.parametrize("path", ["handler.py", "data/new.txt", ".git/HEAD", "__pycache__/notes.txt"])
def test_an_edited_folder_is_left_alone(pack, folder, path):
    pack("dir")
    folder({path: "mine"}, "out")
    before = contents("out")
    assert f"edited after Emberlet wrote it ('{path.removesuffix('/HEAD')}')" in pack("dir", status=2)
    assert contents("out") == before


def test_an_edited_manifest_is_left_alone(pack):
    pack("dir")
    file = Path("out/MAR-INF/MANIFEST.json")
    file.write_text(file.read_text().replace('"modelName": "m"', '"modelName": "n"'))
    assert "'MAR-INF/MANIFEST.json'" in pack("dir", status=2)


def test_an_edited_archive_is_left_alone(pack):
    pack("mar")
    with zipfile.ZipFile("out", "a") as archive:
        archive.writestr("notes.txt", "mine")
    assert "'notes.txt'" in pack("mar", status=2)
    pack("dir", "edited")
    Path("edited/handler.py").write_text("mine")
    shutil.make_archive("edited", "gztar", "edited")
    assert "left alone" in pack("sagemaker", "edited.tar.gz", status=2)


def test_an_empty_place_a_link_and_bytecode_are_no_obstacle(pack, folder):
    Path("empty").touch()
    pack("mar", "empty")
    Path("v1").mkdir()
    Path("out").symlink_to("v1")
    pack("dir")
    folder({"__pycache__/handler.cpython-312.pyc": ""}, "v1")
    pack("dir")
    assert Path("out").is_symlink()
    assert sorted(os.listdir("v1")) == ["MAR-INF", "data", "handler.py"]


def test_a_file_that_appears_during_the_pack_is_left_alone(run, folder, tmp_path):
    writes = f"open({str(tmp_path / 'out')!r}, 'w').write('mine')\n"
    run("pack", folder({"handler.py": writes + HANDLER["handler.py"]}), "-o", "out", status=2)
    assert Path("out").read_text() == "mine"


_KILLED_AT_A_RENAME = """
import itertools, os, signal, sys
from emberlet.cli import main

steps = itertools.count()
def watch(event, arguments):
    if event in ("os.rename", "shutil.rmtree") and os.getcwd() + "/." in str(arguments) + str(arguments[0]):
        if next(steps) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
sys.exit(main(["pack", "m", "--no-verify", "--format", "dir", "-o", "out"]))
"""


@pytest.mark.slow
def test_a_kill_never_leaves_the_folder_absent_and_the_next_run_clears_up(pack, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    pack("dir")
    before = contents("out")
    for step in range(20):
        command = [sys.executable, "-c", _KILLED_AT_A_RENAME, str(step)]
        status = subprocess.run(command, env=os.environ | {"TMPDIR": str(temp)}, check=False).returncode
        assert contents("out") == before
        if status != -signal.SIGKILL:
            break
    assert (status, step > 1) == (0, True)
    assert not [file for left in tmp_path.glob(".emberlet-*") for file in left.rglob("*") if file.name != "lock.new"]
    assert not list(temp.iterdir())


def test_a_live_runs_draft_is_not_cleared_up(pack, tmp_path):
    with atomic.scratch_in(tmp_path) as scratch:
        os.utime(scratch.parent, (1e9, 1e9))
        pack("mar")
        assert scratch.is_dir()


def test_a_folder_is_replaced_where_names_cannot_be_swapped(pack, monkeypatch):
    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    pack("dir")
    Path("m/data/weights.bin").write_text("2")
    pack("dir")
    assert (Path("out/data/weights.bin").read_text(), list(Path().glob("out.*"))) == ("2", [])


@pytest.mark.slow
def test_build_replaces_only_its_own_image(run, tmp_path, monkeypatch):
    monkeypatch.setattr(requirements, "runtime_requirements", list)
    wheel = write_wheel(tmp_path, "widget", "1.0", {"widget.py": ""})
    build = [
        "build",
        "--base",
        skeleton().save(tmp_path / "base.tar"),
        "--requirement",
        f"widget@{wheel.as_uri()}",
        "-o",
    ]
    run(*build, "image.tar")
    run(*build, "image.tar", "--tag", "other")
    with tarfile.open("image.tar", "a") as archive:
        archive.add(wheel, "mine")
    for file in ("image.tar", wheel, shutil.copy("base.tar", "saved.tar")):
        before = contents(file)
        assert "left alone" in run(*build, file, status=2)
        assert contents(file) == before


def test_record_keeps_a_file_that_is_not_packed(run, folder):
    config = '[[samples]]\ninput = "in.csv"\n'
    model = folder({"model.onnx": DOUBLE, "emberlet.toml": config, "in.csv": "1,1,1", "in.out.csv": "mine"})
    run("pack", model, "--record")
    assert [(model / name).read_text() for name in ("in.out.csv", "2-in.out.csv")] == ["mine", "2.0,2.0,2.0\n"]
    (model / "emberlet.toml").write_text(config + 'expect = "in.csv"')
    assert "over in.csv" in run("pack", model, "--record", status=1)


def test_the_archivers_force_writes_through_no_link(run, folder, tmp_path):
    mine = folder({"a": "mine", "b": "mine"}, "mine")
    (tmp_path / "x").mkdir()
    (tmp_path / "x/a").symlink_to(mine / "a")
    (tmp_path / "x/b").hardlink_to(mine / "b")
    flags = ["--model-path", folder({"a": "new", "b": "new"}), "--handler", "h", "--archive-format", "no-archive"]
    run("model-archiver", "--model-name", "x", *flags, "--force")
    assert [Path(place, name).read_text() for place in ("x", "mine") for name in "ab"] == ["new"] * 2 + ["mine"] * 2


@pytest.mark.parametrize(
    ("name", "command"), [("handler.py", ["init"]), ("template.yaml", ["template", "--target", "lambda", "-o", "."])]
)
def test_a_broken_link_is_in_the_way(run, name, command):
    Path(name).symlink_to("unmounted")
    assert "nothing was written" in run(*command, status=1)
    assert os.listdir() == [name]
