"""Multi Model Server's archives: reading each form, and writing them as its packers did."""

import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from emberlet.cli import main
from support.mms_handlers import PROBE, manifest, old_archive, signature
from support.mms_servers import real_tool
from support.tools import emberlet

CLUTTERED = {
    **dict.fromkeys(("a.pyc", "old.mar", "MANIFEST.json", "x/.DS_Store", ".git/HEAD", "__pycache__/a"), "left out"),
    **dict.fromkeys((".hidden", "x/y/é.txt"), "kept"),
    "probe.py": PROBE,
}
CHECKPOINT = {"net-symbol.json": "{}", "net-0007.params": ""} | signature("data")


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """A command that runs no model, in this process and in `tmp_path`. Gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, printed
        return printed.err if status else printed.out

    return run


def contents(path):
    if path.is_dir():
        files = {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    else:
        with tarfile.open(path) as archive:
            files = {member.name: archive.extractfile(member).read() for member in archive}
    return {name: json.loads(data) if name.endswith("INF/MANIFEST.json") else data for name, data in files.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [("default", "a.b.mar"), ("tgz", "a.b.tar.gz"), ("no-archive", "a.b")])
def test_the_archiver_writes_what_the_real_one_does(run, folder, tmp_path, kind, name):
    flags = ["--model-name", "a.b", "--model-path", folder(CLUTTERED), "--handler", "probe", "--runtime", "python3"]
    (real := tmp_path / "real").mkdir()
    subprocess.run([real_tool("model-archiver"), *flags, "--archive-format", kind], cwd=real, check=True)
    assert run("model-archiver", *flags, "--archive", kind) == f"{name}\n"
    assert contents(tmp_path / name) == contents(real / name)
    assert json.loads(emberlet("predict", real / name, "-", input="[1]").stdout) == {"body": "[1]"}
    assert "already exists" in run("model-archiver", *flags, "--archive-format", kind, status=1)
    run("model-archiver", *flags, "--archive-format", kind, "-f", "-c")
    assert contents(tmp_path / name) == contents(real / name)


def test_the_archiver_can_write_inside_the_model(run, folder):
    model = folder({"probe.py": PROBE})
    flags = ["model-archiver", "--model-name", "m", "--model-path", "m", "--handler", "probe", "-f", "--archive-format"]
    for _ in range(2):
        run(*flags, "tgz", "--export-path", "m")
    assert set(contents(model / "m.tar.gz")) == {"m/probe.py", "m/MAR-INF/MANIFEST.json"}
    run(*flags, "no-archive")
    assert set(contents(model)) == {"probe.py", "m.tar.gz", "MAR-INF/MANIFEST.json"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model-name", "../x"], "--model-name must match"),
        (["--model-path", "nowhere"], "--model-path must be a folder"),
        (["--export-path", "nowhere"], "--export-path must be a folder"),
        (["--convert"], "only one .onnx file, not 'a.onnx', 'b.onnx'"),
    ],
)
def test_the_archiver_refuses(run, folder, tmp_path, flags, words):
    usual = ["--model-name", "x", "--model-path", folder({"a.onnx": b"", "b.onnx": b""}), "--handler", "h"]
    assert words in run("model-archiver", *usual, *flags, status=1)
    assert os.listdir(tmp_path) == ["m"]


def test_the_archivers_name_is_never_overruled_in_silence(run, folder):
    flags = ["--model-path", folder({"probe.py": PROBE, "emberlet.toml": 'name = "own"'}), "--handler", "probe"]
    assert "names the model 'own'" in run("model-archiver", "--model-name", "other", *flags, status=1)
    assert run("model-archiver", "--model-name", "own", *flags) == "own.mar\n"


def test_the_old_packer_writes_a_manifest_and_a_service(run, folder, tmp_path):
    run("mxnet-model-export", "--model-name", "x", "--model-path", model := folder(CHECKPOINT))
    assert set(contents(model)) == set(CHECKPOINT)
    assert set(contents(tmp_path / "x.model")) == {*CHECKPOINT, "MANIFEST.json", "mxnet_model_service.py"}
    report = json.loads(run("inspect", "x.model", "--json"))
    assert report["requirements"] == ["mxnet==1.9.1"]
    expected = {"Symbol": "net-symbol.json", "Parameters": "net-0007.params", "Model-Format": "MXNet-Symbolic"}
    assert expected.items() < report["manifest"]["Model"].items()
    assert "already exists" in run("mxnet-model-export", "--model-name", "x", "--model-path", model, status=1)


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        ({"net-symbol.json": "{}"}, [], "signature.json"),
        (CHECKPOINT | signature("data", input_type="text/csv"), [], '"input_type" in signature.json must be'),
        (signature("data"), [], "needs NAME-symbol.json"),
        (CHECKPOINT | {"a.onnx": b""}, [], "keep one model"),
        (signature("data") | {"a-symbol.json": "", "b-0000.params": ""}, [], "must be named like a-0000.params"),
        (CHECKPOINT, ["--service-file-path", "gone.py"], "gone.py is not"),
    ],
)
def test_the_old_packer_refuses(run, folder, tmp_path, files, flags, words):
    assert words in run("mxnet-model-export", "--model-name", "x", "--model-path", folder(files), *flags, status=1)
    assert os.listdir(tmp_path) == ["m"]


@pytest.mark.slow
def test_an_old_archive_is_found_one_folder_down_and_can_be_packed(run, folder, tmp_path):
    nested = {f"inner/{name}": content for name, content in old_archive("data").items()}
    os.rename(shutil.make_archive("x", "zip", folder(nested | {"README": ""})), "x.model")
    shown = run("inspect", "x.model")
    assert "Multi Model Server 0.4" in shown
    assert "Requirements  none" in shown
    emberlet("pack", tmp_path / "x.model")
    assert json.loads(emberlet("predict", tmp_path / "adder.mar", "-", input="[1, 2]").stdout)["sum"] == 3


@pytest.mark.slow
def test_packing_twice_keeps_the_first_manifest_and_finds_the_packages(run, folder, tmp_path):
    files = manifest("svc", userData={"a": "b"}) | {
        "svc.py": "import near",
        "near.py": "import cv2",
        "train.py": "import torch",
    }
    emberlet("pack", folder(files), "-o", "once.mar", "--no-verify")
    emberlet("pack", "once.mar", "-o", "twice.mar", "--no-verify")
    assert contents(tmp_path / "twice.mar")["MAR-INF/MMS.json"].decode() == files["MAR-INF/MANIFEST.json"]
    assert json.loads(run("inspect", "twice.mar", "--json"))["requirements"] == ["opencv-python-headless"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (manifest("image_classifier", archiverVersion="0.9.0"), "This is a TorchServe archive"),
        (manifest(None), "Model handler is not defined. Set handler ="),
        (manifest("svc", runtime="java"), "Runtime is not defined or invalid."),
        (manifest(":handle"), "names no module"),
        ({"MANIFEST.json": '{"Model": {}}'}, "Missing Service entry in MANIFEST.json"),
        ({"MANIFEST.json": '{"Model": {'}, "MANIFEST.json cannot be read"),
    ],
)
def test_a_bad_manifest_says_what_is_wrong(run, folder, files, words):
    assert words in run("inspect", folder(files), status=1)


def test_another_tools_manifest_is_not_taken_for_an_old_one(run, folder):
    model = folder({"MANIFEST.json": "[]", "handler.py": "class H:\n    def predict(self, x): pass"})
    assert "not packed" in run("inspect", model)


def test_python2_is_tried_with_one_warning(serve, folder):
    server = serve(folder({"probe.py": PROBE} | manifest("probe", runtime="python2")), "--workers", 2)
    assert server.http.post("/invocations", json=1).json() == {"body": "1"}
    assert server.stderr.count("written for Python 2") == 1
