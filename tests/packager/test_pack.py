"""`pack` and `inspect`."""

import hashlib
import json
import os
import shutil
import tarfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from support.models import DOUBLE, write_graph
from support.tools import SAMPLE_MODELS, emberlet

DIGITS = SAMPLE_MODELS / "digits"
SEVEN = DIGITS / "samples/seven.json"
SAMPLE = '[[samples]]\ninput = "in.json"\nexpect = "out.json"\n'


def names_in(archive):
    with zipfile.ZipFile(archive) as reader:
        return set(reader.namelist())


def contents(path):
    files = [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
    return [(file.stat().st_mode if path.is_dir() else 0, file.read_bytes()) for file in files]


@pytest.mark.slow
@pytest.mark.parametrize("archive_format", ["mar", "sagemaker", "tgz", "dir"])
def test_each_format_is_deterministic_and_serves(tmp_path, archive_format):
    copy = shutil.copytree(DIGITS, tmp_path / "elsewhere")
    for file in copy.rglob("*.*"):
        os.utime(file, (1e9, 1e9))
        file.chmod(0o600)
    first, second = tmp_path / "first", tmp_path / "second"
    emberlet("pack", DIGITS, "-o", first, "--format", archive_format, "--no-verify")
    emberlet("pack", copy, "-o", second, "--format", archive_format, "--no-verify", umask=0o077, env={"TZ": "UTC-9"})
    assert contents(first) == contents(second)
    assert json.loads(emberlet("predict", first, SEVEN).stdout)["label"] == [7]
    if archive_format in ("sagemaker", "tgz"):
        with tarfile.open(first, "r:gz") as reader:
            assert ("digits/" if archive_format == "tgz" else "") + "model.onnx" in reader.getnames()


def test_the_manifest_has_the_version_checksums_and_signature(tmp_path):
    report = json.loads(emberlet("pack", DIGITS, "--json", cwd=tmp_path).stdout)
    archive = tmp_path / "digits.mar"
    assert report["sha256"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    with zipfile.ZipFile(archive) as reader:
        manifest = json.loads(reader.read("MAR-INF/MANIFEST.json"))
        checksums = {name: hashlib.sha256(reader.read(name)).hexdigest() for name in reader.namelist()[1:]}
    assert (manifest["model"]["modelName"], manifest["emberlet"]["formatVersion"]) == ("digits", 1)
    assert {name: facts["sha256"] for name, facts in manifest["emberlet"]["files"].items()} == checksums
    assert manifest["emberlet"]["signature"]["inputs"] == [{"name": "pixels", "dtype": "float32", "shape": [None, 64]}]
    assert json.loads(emberlet("inspect", archive, "--json").stdout)["manifest"] == manifest
    emberlet("pack", archive, "-o", tmp_path / "again.mar", "--no-verify")
    assert (tmp_path / "again.mar").read_bytes() == archive.read_bytes()


@pytest.mark.slow
def test_what_is_left_out(folder, tmp_path):
    kept = {"model.onnx": DOUBLE, "deep/er/vocab.txt": "a", "logs/keep.log": "", "corpus.tar.gz": "data"}
    kept["handler.py"] = "class Model:\n def predict(self, x): return x"
    clutter = [".git/config", ".env", "deep/.env_prod", "env/pyvenv.cfg", "env/lib/x.py", "__pycache__/x.pyc"]
    ignore = {".emberletignore": "\ufeff# scratch\r\n*.log\r\n!keep.log\r\n/data/\r\n"}
    model = folder(kept | ignore | dict.fromkeys([*clutter, "old.mar", "logs/a.log", "data/train.csv"], ""))
    (tmp_path / "blob").write_text("linked")
    (model / "linked.txt").symlink_to(tmp_path / "blob")
    emberlet("pack", ".", "-o", "earlier.tar.gz", cwd=model)
    emberlet("pack", ".", "-o", "earlier.zip", cwd=model)
    emberlet("pack", ".", "-o", "earlier", "--format", "dir", cwd=model)
    for _ in range(2):
        emberlet("pack", ".", "-o", "out.zip", cwd=model)
    assert names_in(model / "out.zip") == {*kept, "linked.txt", "MAR-INF/MANIFEST.json"}


@pytest.mark.slow
@pytest.mark.parametrize("external", [False, True])
def test_weights_are_external_and_the_graph_stays_standard(tmp_path, external):
    text = "g (float[n, 40] x) => (float[n, 40] y) { t = Transpose(w) h = MatMul(x, t) y = Relu(h) }"
    source = write_graph(tmp_path / "source/net.onnx", text)
    model = onnx.load(source)
    weights = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, source, save_as_external_data=external, location="old.bin")

    for given in (source, source.parent):
        emberlet("pack", given, "-o", tmp_path / "packed", "--format", "dir")
        packed = tmp_path / "packed/net.onnx"
        assert {file.name for file in packed.parent.iterdir()} == {"MAR-INF", "net.onnx", "net.onnx.data"}
        onnx.checker.check_model(packed, full_check=True)
        graph = onnx.load(packed, load_external_data=False)
        assert [(node.domain, node.op_type) for node in graph.graph.node] == [("", "MatMul"), ("", "Relu")]
        assert [opset.domain for opset in graph.opset_import] == [""]
        [answer] = onnxruntime.InferenceSession(packed).run(None, {"x": weights})
        np.testing.assert_allclose(answer, np.maximum(weights @ weights.T, 0), atol=1e-4)


def test_a_file_that_a_handler_opens_itself_is_untouched(folder, tmp_path):
    original = (DIGITS / "model.onnx").read_bytes()
    model = folder({"model.onnx": original, "handler.py": "class Model:\n def predict(self, x): return x"})
    assert "no sample" in emberlet("pack", model, "-o", tmp_path / "out", "--format", "dir").stderr
    assert (tmp_path / "out/model.onnx").read_bytes() == original


@pytest.mark.slow
def test_a_mismatch_fails_and_leaves_the_earlier_archive(folder, tmp_path):
    model = folder({"model.onnx": DOUBLE, "emberlet.toml": SAMPLE, "in.json": "[1, 2, 3]", "out.json": "[2, 4, 6.01]"})
    archive = tmp_path / "out/m.mar"
    emberlet("pack", model, "-o", archive, "--no-verify")
    before = archive.read_bytes()
    (model / "more.txt").touch()
    assert "$[2] is 6.0, not 6.01" in emberlet("pack", model, "-o", archive, status=1).stderr
    assert (list(archive.parent.iterdir()), archive.read_bytes()) == ([archive], before)
    (model / "emberlet.toml").write_text(SAMPLE + "tolerance = 0.01")
    assert "matching: 1" in emberlet("pack", model, "-o", archive).stderr


@pytest.mark.slow
def test_record_writes_what_to_expect(folder, tmp_path):
    config = f'# mine\n{SAMPLE}\n[[samples]]\ninput = "rows.csv"\n'
    model = folder({"model.onnx": DOUBLE, "emberlet.toml": config, "in.json": "[1, 2, 3]", "rows.csv": "1,1,1"})
    assert "--record" in emberlet("pack", model, cwd=tmp_path, status=1).stderr
    emberlet("pack", model, "--record", cwd=tmp_path)
    assert (model / "emberlet.toml").read_text() == config + 'expect = "rows.out.csv"\n'
    assert [(model / name).read_text() for name in ("out.json", "rows.out.csv")] == ["[2.0,4.0,6.0]\n", "2.0,2.0,2.0\n"]
    (model / "rows.out.csv").write_text("2,2,3\n")
    assert "rows.out.csv" in emberlet("pack", model, cwd=tmp_path, status=1).stderr


@pytest.mark.slow
def test_flags_stand_in_for_the_config(tmp_path):
    graph = write_graph(tmp_path / "My net.onnx", DOUBLE)
    (tmp_path / "one.json").write_text("[1, 2, 3]")
    assert "matching: 1" in emberlet("pack", graph, "--sample", "one.json", cwd=tmp_path).stderr
    emberlet("pack", "mine=My-net.mar", "--requirement", "a>=1,<2", "--no-verify", cwd=tmp_path)
    report = json.loads(emberlet("inspect", tmp_path / "mine.mar", "--json").stdout)
    assert (report["name"], report["samples"], report["requirements"]) == ("mine", ["one.json"], ["a<2,>=1"])


@pytest.mark.slow
def test_samples_run_with_the_requirements_and_nothing_more(folder, tmp_path):
    source = "import iniconfig\nclass Model:\n def predict(self, x): return iniconfig.__file__.count('environments')"
    model = folder({"handler.py": source, "emberlet.toml": SAMPLE, "in.json": "1", "out.json": "1"})
    assert "No module named 'iniconfig'" in emberlet("pack", model, cwd=tmp_path, status=1).stderr
    (model / "requirements.txt").write_text("# needed\niniconfig==2.0.0  # pinned\nemberlet\n")
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_CACHE_DIR": os.path.expanduser("~/.cache/uv")}
    assert "Installing iniconfig==2.0.0 for" in emberlet("pack", model, cwd=tmp_path, env=env).stderr
    assert "Installing" not in emberlet("pack", model, cwd=tmp_path, env=env).stderr


@pytest.mark.slow
def test_the_output_never_replaces_the_users_own_files(folder):
    model, other = folder({"model.onnx": DOUBLE}), folder({"notes.txt": "mine"}, "other")
    for output in (model, model.parent, other):
        emberlet("pack", model, "-o", output, "--format", "dir", status=2)
    emberlet("pack", model, "-o", model / "model.onnx", status=2)
    emberlet("pack", model / "model.onnx", "-o", model / "model.onnx", status=2)
    assert (other / "notes.txt").read_text() == "mine"


def test_inspect_never_runs_the_models_code(folder, tmp_path):
    model = folder({"model.onnx": DOUBLE, "handler.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    assert "x  float32 [n, 3]" in emberlet("inspect", model).stdout
    assert not (tmp_path / "ran").exists()
