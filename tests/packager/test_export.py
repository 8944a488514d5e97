"""`pack --to onnx` on tiny transformers models with random weights. tests/conformance has real ones."""

import json
import os
import shlex
import subprocess
import zipfile

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from emberlet import create_app
from support.models import write_folder
from support.tools import emberlet, environment

pytestmark = pytest.mark.slow

TEXTS = ["good", "a very dull film , not good", "bad film " * 40]

# Importing torch and transformers takes longer than an export, so one process makes every model and packs it.
MAKE_AND_PACK = """
import contextlib, json, pathlib, shutil, sys
from emberlet.cli import main
from emberlet_packager.conversion.transformers_packages import provide_packages

provide_packages()
import torch, transformers as t

texts, commands = json.load(sys.stdin)
torch.manual_seed(0)
words = "[PAD] [UNK] [CLS] [SEP] [MASK] a very dull film , not good bad".split()
tokenizer = t.BertTokenizer(vocab={word: number for number, word in enumerate(words)}, model_max_length=64)
small = dict(vocab_size=len(words), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
small |= dict(initializer_range=0.5, id2label={0: "low", 1: "middle", 2: "high"})

def save(name, network, *others):
    for part in (network.eval(), *others):
        part.save_pretrained(name)
    return network

save("my reviews", t.BertForSequenceClassification(t.BertConfig(**small)).half(), tokenizer)
save("untokenized", t.BertForSequenceClassification(t.BertConfig(**small)))
encoder = save("encoder", t.DistilBertModel(t.DistilBertConfig(hidden_dim=16, **small)), tokenizer)
pathlib.Path("encoder/tokenizer.json").unlink()
pathlib.Path("encoder/vocab.txt").write_text("\\n".join(words))
shutil.copytree("encoder", "headless")
config = pathlib.Path("headless/config.json")
config.write_text(config.read_text().replace("DistilBertModel", "DistilBertForSequenceClassification"))
# Its attention turns sparse above 14 tokens, which a graph traced on a short text does not.
sparse = t.BigBirdConfig(block_size=2, num_random_blocks=1, sep_token_id=3, **small)
save("sparse", t.BigBirdModel(sparse), t.BertTokenizer(vocab=tokenizer.get_vocab(), model_max_length=64))
resnet = t.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=small["id2label"])
save("photos", t.ResNetForImageClassification(resnet), t.ConvNextImageProcessorPil(size={"shortest_edge": 32}))

tokens = [encoder(tokenizer(text, truncation=True, return_tensors="pt").input_ids)[0][0] for text in texts]
classify = t.pipeline(task="text-classification", model="my reviews", dtype=torch.float32)
results = {
    "labels": classify(texts, top_k=None, truncation=True),
    "vectors": [torch.nn.functional.normalize(each.mean(0), dim=0).tolist() for each in tokens],
    "photo": t.pipeline(task="image-classification", model="photos")("photo.png"),
    "files": sorted(map(str, pathlib.Path("my reviews").rglob("*"))),
}
for name, arguments in commands.items():
    with open("said", "w") as said, contextlib.redirect_stderr(said):
        status = main(arguments)
    results[name] = {"status": status, "said": pathlib.Path("said").read_text()}
pathlib.Path("results.json").write_text(json.dumps(results))
"""


def checkpoint(architecture="BertForSequenceClassification", **config):
    """Enough to be refused before any weights are read."""
    return {"config.json": json.dumps({"architectures": [architecture], **config}), "model.safetensors": b""}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.fixture(scope="module")
def results(workspace):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)).save(workspace / "photo.png")
    (workspace / "texts.json").write_text(json.dumps({"inputs": TEXTS}))
    left_by_trainer = {"optimizer.pt": b"", "checkpoint-5/model.safetensors": b"", "requirements.txt": "torch"}
    reviews = write_folder(workspace / "my reviews", checkpoint() | left_by_trainer)
    refusal = json.loads(emberlet("serve", reviews, "--port", 0, status=1).stderr.splitlines()[-1])["message"]
    program, *printed = shlex.split(refusal.partition("Run: ")[2])
    assert program == "emberlet"

    commands = {"printed": printed, "photos": ["pack", "photos", "--to", "onnx", "--sample", "photo.png"]}
    for name in ("encoder", "headless", "sparse", "untokenized"):
        commands[name] = ["pack", name, "--to", "onnx", "--sample", "texts.json", "--no-verify"]
    done = subprocess.run(
        [environment("torch") / "python", "-c", MAKE_AND_PACK],
        input=json.dumps([TEXTS, commands]),
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        cwd=workspace,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((workspace / "results.json").read_text())


def predict(archive, **request):
    """In this environment, which has no torch."""
    with TestClient(create_app(archive, metrics_write_to="none")) as client:
        return client.post("/invocations", **request).raise_for_status().json()


def assert_same_labels(actual, expected):
    assert [each["label"] for each in actual] == [each["label"] for each in expected]
    assert [each["score"] for each in actual] == pytest.approx([each["score"] for each in expected], abs=1e-5)


def test_the_command_that_serve_prints_makes_a_classifier_that_answers_as_the_pipeline_does(results, workspace):
    assert results["printed"]["status"] == 0, results["printed"]["said"]
    answers = predict(workspace / "my-reviews.mar", json={"inputs": TEXTS})["outputs"]
    for actual, expected in zip(answers, results["labels"], strict=True):
        assert_same_labels(actual, expected)


def test_the_archive_has_free_axes_and_nothing_of_torch_and_the_folder_is_untouched(results, workspace):
    report = json.loads(emberlet("inspect", workspace / "my-reviews.mar", "--json").stdout)
    assert (report["task"], report["requirements"]) == ("text-classification", ["tokenizers>=0.22"])
    assert [port["shape"] for port in report["signature"]["inputs"]] == [["batch", "sequence"]] * 3
    kept = {"config.json", "emberlet.toml", "model.onnx", "model.onnx.data", "tokenizer.json", "tokenizer_config.json"}
    assert {file["path"] for file in report["files"]} == kept
    assert b"site-packages" not in zipfile.ZipFile(workspace / "my-reviews.mar").read("model.onnx")
    assert sorted(str(file.relative_to(workspace)) for file in workspace.glob("my reviews/**/*")) == results["files"]


def test_an_encoder_with_only_a_vocabulary_becomes_an_embedding_model(results, workspace):
    assert "matches the checkpoint on 5 inputs" in results["encoder"]["said"]
    vectors = predict(workspace / "encoder.mar", json={"inputs": TEXTS})["outputs"]
    np.testing.assert_allclose(vectors, results["vectors"], atol=1e-5)


def test_an_image_classifier_answers_as_the_pipeline_does(results, workspace):
    assert "matches the checkpoint on 3 inputs" in results["photos"]["said"]
    photo = {"content": (workspace / "photo.png").read_bytes(), "headers": {"content-type": "image/png"}}
    assert_same_labels(predict(workspace / "photos.mar", **photo), results["photo"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sparse", "does not match its checkpoint on a long made-up text [2, 64]: last_hidden_state is off by"),
        ("headless", "its weights lack 'classifier.bias', 'classifier.weight'"),
        ("untokenized", "has no tokenizer"),
    ],
)
def test_what_would_answer_wrongly_is_refused(results, workspace, name, cause):
    assert results[name]["status"] == 1
    assert cause in results[name]["said"]
    assert not (workspace / f"{name}.mar").exists()


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        (checkpoint(), [], "needs torch, which is not installed. Run: pip install 'torch"),
        (checkpoint("BertForMaskedLM") | {"vocab.txt": ""}, [], "--task text-embedding exports it without its head"),
        (checkpoint("BertForTokenClassification"), ["--task", "text-classification"], "not trained for text-class"),
        (checkpoint(auto_map={"AutoModel": "own.Model"}), [], "needs its own Python code"),
        (checkpoint() | {"handler.py": "class Own:\n    def predict(self, x): ..."}, [], "has code that may predict"),
    ],
)
def test_what_cannot_be_exported_says_why(folder, tmp_path, files, flags, cause):
    assert cause in emberlet("pack", folder(files), "--to", "onnx", *flags, cwd=tmp_path, status=1).stderr
