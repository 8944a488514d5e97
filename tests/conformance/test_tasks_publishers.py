"""Holds the built-in tasks to the answers recorded from their publishers' pipelines, on real pretrained models."""

import json
import os
from base64 import b64encode

import numpy as np
import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.core.signature import Port, Signature
from emberlet.model.config import Config
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings
from emberlet.tasks.images import ImagePreprocessor
from support import tools
from support.publishers import (
    PAIRS,
    PHOTO_FOLDER,
    PROCESSORS,
    RECORDING,
    STRIDE,
    TEXT_CASES,
    TEXTS,
    photos,
    summary,
    worst_text_error,
)
from support.tasks import scores

pytestmark = pytest.mark.slow

RECORDED = json.loads(RECORDING.read_text())
TOLERANCE = 1e-4
TORCHVISION_TOLERANCE = 1e-2  # its resize rounds some pixels the other way from Pillow's

# Each with its inputs, and the environment that exports it.
MODELS = {
    "Xenova/all-MiniLM-L6-v2": (TEXTS, None),
    "cross-encoder/ms-marco-MiniLM-L6-v2": (PAIRS, "torch"),
}
TEXT_MODELS = {"cross-encoder/ms-marco-MiniLM-L6-v2": "torch"}
if os.environ.get("FULL_CONFORMANCE"):  # each export takes half a minute
    TEXT_MODELS = dict.fromkeys(TEXT_CASES, "publishers")
    MODELS |= {
        "sentence-transformers/all-MiniLM-L6-v2": (TEXTS, "publishers"),
        "sentence-transformers/all-mpnet-base-v2": (TEXTS, "publishers"),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (TEXTS, "publishers"),
        "timm/resnet18.a1_in1k": (None, "publishers"),
        "microsoft/resnet-50": (None, "publishers"),
        "google/vit-base-patch16-224": (None, "publishers"),
    }


def packed(repository, exporter, folder):
    options = ["--to", "onnx", "--format", "dir", "--no-verify", "-o", folder / "packed"]
    tools.emberlet("pack", f"hf://{repository}", *options, program=tools.environment(exporter) / "emberlet")
    return folder / "packed"


def worst_error(answers, recorded):
    if type(recorded[0]) is list:
        return np.abs(np.array(answers)[:, ::STRIDE] - recorded).max()
    pairs = list(zip(map(scores, answers), recorded, strict=True))
    assert [next(iter(ours)) for ours, _ in pairs] == [next(iter(theirs)) for _, theirs in pairs]
    return max(abs(ours[label] - score) for ours, theirs in pairs for label, score in theirs.items())


@pytest.mark.parametrize("repository", MODELS)
def test_a_task_answers_as_its_publishers_pipeline_does(repository, tmp_path):
    inputs, exporter = MODELS[repository]
    inputs = inputs or [b64encode(file).decode() for file in photos().values()]
    model, task = (
        (packed(repository, exporter, tmp_path), None) if exporter else (f"hf://{repository}", "text-embedding")
    )
    with TestClient(emberlet.create_app(model, task=task, metrics_write_to="none")) as client:
        together = client.post("/invocations", json=inputs).json()
        alone = [client.post("/invocations", json=[item]).json()[0] for item in inputs]
    for name, tolerance in ((repository, TOLERANCE), (f"{repository} on torchvision", TORCHVISION_TOLERANCE)):
        if name == repository or name in RECORDED:
            error = max(worst_error(answers, RECORDED[name]) for answers in (together, alone))
            print(f"{name}: {error:.1e}")
            assert error < tolerance


@pytest.mark.parametrize("repository", TEXT_MODELS)
def test_a_text_task_answers_as_its_publishers_pipeline_does(repository, tmp_path):
    model = packed(repository, TEXT_MODELS[repository], tmp_path)
    with TestClient(emberlet.create_app(model, metrics_write_to="none", timeout_seconds=600)) as client:
        print(f"{repository}: {(error := worst_text_error(client, repository)):.1e}")
    assert error < TOLERANCE


@pytest.mark.parametrize("name", PROCESSORS)
def test_pixels_are_prepared_as_the_publishers_processor_does(name, folder):
    """Through the preprocessor, since a reply cannot carry half a million scores cheaply."""
    file = "config.json" if "pretrained_cfg" in PROCESSORS[name] else "preprocessor_config.json"
    model = ModelFolder("m", folder({file: json.dumps(PROCESSORS[name])}), Config())
    preprocessor = ImagePreprocessor(model, Signature((Port("x", "float32", None),), ()), None, Settings())
    [pixels] = preprocessor.feeds(preprocessor.rows([(PHOTO_FOLDER / "china.jpg").read_bytes()]))["x"]
    np.testing.assert_allclose(summary(pixels), RECORDED[name], rtol=1e-5)
