"""`emberlet check --image`: the form of an image, and its real entry point in the sandbox."""

import gzip
import json
import os
import tarfile
from dataclasses import replace

import pytest

from emberlet.cli import main
from emberlet_packager import targets
from emberlet_packager.check.rootfs import RootFolder
from emberlet_packager.image.saved import read_saved_image
from emberlet_packager.image.store import Store
from support import bases
from support.images import Base, hard_link, oci_blobs, save_oci, symlink, tar_of
from support.models import write_folder
from support.registries import PublicRegistry
from support.tools import SAMPLE_MODELS, emberlet, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

SETTINGS = {"Entrypoint": ["/start"], "Env": ["EMBERLET_HOST=0.0.0.0"]}
FOREIGN = Base([tar_of({"start": b"x" * 2000})], SETTINGS, bases.OTHER_ARCHITECTURE)
NOT_RUN = ("warning", "not-enforced")
FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}


@pytest.fixture
def check(build_environment):
    """Gives the report, and the level and code of each finding."""

    def run(image, target, *flags, status=0, env=None):
        arguments = ("--image", image, "--target", target, *flags, "--json")
        report = json.loads(emberlet("check", *arguments, status=status, env=build_environment | (env or {})).stdout)
        return report, [(finding["level"], finding["code"]) for finding in report["findings"]]

    return run


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_built_image_runs_from_its_own_entry_point(check, build, digits, debian, tmp_path):
    require("bwrap")
    image = build(digits, "--base", debian, "--no-verify").path
    (tmp_path / "blank.csv").write_text(",".join("0" * 64))
    report, findings = check(image, "lambda", "--sample", tmp_path / "blank.csv")
    assert findings == []
    assert {s["name"]: s["outcome"] for s in report["samples"]} == {"seven.json": "matches", "blank.csv": "answered"}

    # The handler needs Pillow, which an image for a bare graph leaves out.
    handler = "import PIL\nclass Handler:\n    def predict(self, value): return value"
    report, findings = check(image, "sagemaker", write_folder(tmp_path / "m", {"handler.py": handler}), status=1)
    assert findings == [("failure", "missing-requirement")]
    assert "pillow" in report["findings"][0]["fix"]


def test_a_foreign_image_gets_only_the_static_checks(build_environment, tmp_path):
    done = emberlet("check", "--image", FOREIGN.save(tmp_path / "i.tar"), "--target", "lambda", env=build_environment)
    words = " ".join(done.stdout.split())
    assert f"because it is for linux/{bases.OTHER_ARCHITECTURE}" in words
    assert "does not show the form that a push will give" in words
    assert words.endswith("Not run, but passed the static checks with 2 warnings.")


def test_an_image_is_not_run_without_the_sandbox(check, tmp_path):
    image = replace(FOREIGN, architecture=bases.ARCHITECTURE).save(tmp_path / "image.tar")
    report, findings = check(image, "fargate", env={"PATH": str(tmp_path)})
    assert findings == [NOT_RUN]
    assert "bubblewrap is not installed" in report["findings"][0]["message"]


def test_an_index_and_an_oci_manifest(check, tmp_path):
    indexed = save_oci(tmp_path / "index.tar", FOREIGN)
    assert check(indexed, "lambda", status=1)[1] == [("failure", "image-form"), NOT_RUN]
    assert check(indexed, "fargate")[1] == [NOT_RUN]

    registry = PublicRegistry(FOREIGN)
    try:
        index, blobs = oci_blobs(FOREIGN)
        single = f"{registry.name}@{json.loads(blobs[index['digest']])['manifests'][0]['digest']}"
        assert check(single, "lambda")[1] == [NOT_RUN]
        report, _ = check(single, "sagemaker", status=1)
        assert "SageMaker takes only Docker schema 2" in report["findings"][0]["message"]
    finally:
        registry.close()


def test_zstd_layers_whatever_their_label(check, tmp_path):
    image = save_oci(tmp_path / "image.tar", FOREIGN, compress=lambda layer: b"\x28\xb5\x2f\xfd" + gzip.compress(layer))
    report, findings = check(image, "lambda", status=1)
    assert findings == [("failure", "image-form")]
    assert "zstd" in report["findings"][0]["message"]


def test_settings_that_the_target_cannot_use(check, tmp_path):
    image = replace(FOREIGN, settings={"Cmd": ["serve"], "User": "app"}).save(tmp_path / "image.tar")
    report, findings = check(image, "sagemaker", status=1)
    assert [code for level, code in findings if level == "failure"] == ["environment", "entry-point"]
    assert "SageMaker expects root" in report["findings"][-1]["fix"]


@pytest.mark.usefixtures("cache")
def test_an_image_that_is_too_large(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(targets.RULES, "lambda", replace(targets.RULES["lambda"], image_bytes=1000))
    assert main(["check", "--image", str(FOREIGN.save(tmp_path / "image.tar")), "--target", "lambda"]) == 1
    assert "unpacks to 2.0 kB, and Lambda takes at most 1.0 kB" in capsys.readouterr().out


def test_a_file_that_is_not_an_image(build_environment):
    image = SAMPLE_MODELS / "digits/model.onnx"
    done = emberlet("check", "--image", image, "--target", "lambda", env=build_environment, status=1)
    assert done.stderr == f"error: cannot use the image {image}: it is not a whole tar file\n"


def test_no_entry_of_a_layer_reaches_this_machines_files(check, tmp_path):
    require("bwrap")
    outside = write_folder(tmp_path / "outside", {"kept": "mine", "hidden": "mine"})
    layers = [
        {"door": symlink(str(outside)), "up": symlink("../" * 20), "file": symlink(str(outside / "kept"))},
        {
            "door/kept": b"theirs",
            "door/.wh.hidden": b"",
            "door/.wh...": b"",
            f"up{outside}/new": b"theirs",
            f"{'../' * 20}{outside}/other": b"theirs",
            "file": b"theirs",
            "twin": hard_link(str(outside / "kept")),
            "tmp": symlink(str(outside / "mount")),
        },
    ]
    before = {path: (path.read_bytes(), path.stat()[:4]) for path in outside.iterdir()}
    image = Base([tar_of(layer) for layer in layers], SETTINGS, bases.ARCHITECTURE).save(tmp_path / "image.tar")
    (tmp_path / "temp").mkdir()
    report, _ = check(image, "lambda", status=1, env={"TMPDIR": str(tmp_path / "temp")})
    assert "no python3" in report["findings"][-1]["message"]
    assert {path: (path.read_bytes(), path.stat()[:4]) for path in outside.iterdir()} == before
    assert not list((tmp_path / "temp").iterdir())


@pytest.mark.usefixtures("cache")
def test_layers_stack_as_in_a_container_and_a_stranger_gets_only_others_rights(tmp_path):
    lower = {"usr/lib": FOLDER, "lib": symlink("usr/lib"), "a/gone": b"", "b/deep/old": b"", "c/kept": b"1"}
    upper = {
        "lib/through": b"2",
        "a/.wh.gone": b"",
        "b/deep/new": b"3",
        "b/.wh..wh..opq": b"",
        "c/twin": hard_link("c/kept"),
        "secret": {"mode": 0o4750},
    }
    store, root = Store(), RootFolder(tmp_path / "root")
    root.unpack(
        read_saved_image(Base([tar_of(lower), tar_of(upper)]).save(tmp_path / "i.tar"), None, store).layers, store
    )
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(root.path) for name in names)
    files = {os.path.relpath(path, root.path) for path in paths}
    assert files == {"usr/lib/through", "b/deep/new", "c/kept", "c/twin", "secret"}
    root.disown()
    assert [root.find(name).stat().st_mode & 0o7777 for name in ("secret", "lib/through", "lib")] == [0, 0o444, 0o555]
