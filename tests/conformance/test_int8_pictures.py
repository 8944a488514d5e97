"""Holds an int8 ResNet-18 to its float32 answers, on real pictures that did not calibrate it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest
from fastapi.testclient import TestClient

import emberlet
from support import tools
from support.publishers import PHOTO_FOLDER
from support.tasks import scores

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="it exports a real model: make conformance"),
]

PICTURES = (
    "astronaut brick camera cell chelsea clock_motion coffee coins grass gravel hubble_deep_field ihc moon "
    "motorcycle_left page retina rocket text"
)


@pytest.fixture
def pictures(tmp_path):
    """scikit-image's and scikit-learn's."""
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--no-deps", "--target", tmp_path / "wheel", "scikit-image==0.25.2"], check=True)
    theirs = (file for file in (tmp_path / "wheel/skimage/data").iterdir() if file.stem in PICTURES.split())
    (folder := tmp_path / "pictures").mkdir()
    return sorted(Path(shutil.copy(file, folder)) for file in (*theirs, *PHOTO_FOLDER.glob("*.jpg")))


@pytest.fixture
def resnet(tmp_path):
    options = ["--to", "onnx", "--format", "dir", "--no-verify", "-o", tmp_path / "float"]
    tools.emberlet("pack", "hf://timm/resnet18.a1_in1k", *options, program=tools.environment("publishers") / "emberlet")
    return tmp_path / "float"


def answers(model, files):
    with TestClient(emberlet.create_app(model, metrics_write_to="none")) as client:
        return [scores(client.post("/invocations?top_k=1000", content=file.read_bytes()).json()) for file in files]


def test_resnet_keeps_its_scores_on_the_pictures_that_were_held_out(resnet, pictures, tmp_path):
    options = ["--sample", pictures[0].parent, "--format", "dir", "-o", tmp_path / "int8", "--json"]
    done = tools.emberlet("pack", resnet, "--quantize", "int8", "--quantize-tolerance", "0.1", *options)
    assert "10 sample(s) held out from the 10 that calibrated it" in done.stderr
    pairs = zip(*(answers(model, pictures[::2]) for model in (resnet, tmp_path / "int8")), strict=True)
    errors = [max(abs(score - found[label]) for label, score in exact.items()) for exact, found in pairs]
    print(f"int8 ResNet-18: median error {median(errors):.2g}, largest {max(errors):.2g}")
    assert median(errors) < 0.015
    assert json.loads(done.stdout)["quantization_error"]["alone"] == pytest.approx(max(errors), abs=0.005)
