"""Exports of tiny transformers models with random weights. tests/conformance has real ones."""

import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import onnxruntime
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from uv import find_uv_bin

from emberlet import create_app
from support.models import write_folder
from support.tools import emberlet, environment

pytestmark = pytest.mark.slow

TEXTS = ["good", "a very dull film , not good", "bad film " * 40]

# Importing torch and transformers takes longer than an export, so one process makes every model and exports it.
MAKE_AND_PACK = """
import contextlib, importlib, json, pathlib, shutil, sys
import torch, transformers as t
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as m
from emberlet.cli import main
from emberlet_packager.samples import tools

tools.run_tool = lambda module, job, *_: importlib.import_module(module).main(job)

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
save("entities", t.BertForTokenClassification(t.BertConfig(**small | {"id2label": {0: "B-A", 1: "B-B"}})), tokenizer)
answers = save("answers", t.BertForQuestionAnswering(t.BertConfig(**small | {"id2label": {0: "a", 1: "b"}})), tokenizer)
halves = [(f"{half}_{size}", 1 if size == "layers" else 2) for half in ("encoder", "decoder")
          for size in ("layers", "attention_heads", "ffn_dim")]
nli = dict(id2label={0: "contradiction", 1: "neutral", 2: "ENTAILMENT"}, pad_token_id=0, eos_token_id=3, init_std=0.5)
nli["label2id"] = {label: number for number, label in nli["id2label"].items()}
bart = t.BartConfig(vocab_size=len(words), d_model=16, max_position_embeddings=64, **nli, **dict(halves))
save("nli", t.BartForSequenceClassification(bart), tokenizer)
steps = [m.Transformer("encoder"), m.Pooling(16, ["cls", "mean"]), m.Dense(32, 6), m.LayerNorm(6), m.Dropout(0.5)]
(dense := SentenceTransformer(modules=[*steps, m.Normalize()])).save("dense", create_model_card=False)

tokens = [encoder(tokenizer(text, truncation=True, return_tensors="pt").input_ids)[0][0] for text in texts]
classify = t.pipeline(task="text-classification", model="my reviews", dtype=torch.float32)
results = {
    "labels": classify(texts, top_k=None, truncation=True),
    "vectors": [torch.nn.functional.normalize(each.mean(0), dim=0).tolist() for each in tokens],
    "photo": t.pipeline(task="image-classification", model="photos")("photo.png"),
    "spans": t.pipeline(task="token-classification", model="entities", aggregation_strategy="simple")(texts[1]),
    "logits": [each[0].tolist() for each in answers(**tokenizer(*texts[:2], return_tensors="pt")).values()],
    "topics": t.pipeline(task="zero-shot-classification", model="nli")(texts[:2], ["good", "dull film"]),
    "projected": dense.encode(texts).tolist(),
    "files": sorted(map(str, pathlib.Path("my reviews").rglob("*"))),
}
for name, arguments in commands.items():
    with open("said", "w") as said, contextlib.redirect_stderr(said):
        status = main(arguments)
    results[name] = {"status": status, "said": pathlib.Path("said").read_text()}
pathlib.Path("results.json").write_text(json.dumps(results, default=float))
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.fixture(scope="module")
def results(workspace):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)).save(workspace / "photo.png")
    (workspace / "texts.json").write_text(json.dumps({"inputs": TEXTS}))
    left_by_trainer = {"optimizer.pt": b"", "checkpoint-5/model.safetensors": b"", "requirements.txt": "torch"}
    write_folder(workspace / "my reviews", left_by_trainer)
    commands = {
        "reviews": ["pack", "my reviews"],
        "photos": ["pack", "photos", "--to", "onnx", "--sample", "photo.png"],
    }
    for name in ("encoder", "headless", "sparse", "entities", "answers", "nli", "dense"):
        commands[name] = ["pack", name, "--no-verify"]
    commands["sampled"] = ["pack", "encoder", "--sample", "texts.json", "--no-verify", "-o", "sampled.mar"]
    done = subprocess.run(
        [environment("torch") / "python", "-c", MAKE_AND_PACK],
        input=json.dumps([TEXTS, commands]),
        env=os.environ | {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(workspace / "cache")},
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


def test_a_classifier_answers_as_the_pipeline_does(results, workspace):
    assert results["reviews"]["status"] == 0, results["reviews"]["said"]
    answers = predict(workspace / "my-reviews.mar", json={"inputs": TEXTS})["outputs"]
    for actual, expected in zip(answers, results["labels"], strict=True):
        assert_same_labels(actual, expected)


def test_the_archive_has_free_axes_and_nothing_of_torch_and_the_folder_is_untouched(results, workspace):
    report = json.loads(emberlet("inspect", workspace / "my-reviews.mar", "--json").stdout)
    assert (report["task"], report["requirements"]) == ("text-classification", ["tokenizers>=0.22"])
    assert [port["shape"] for port in report["signature"]["inputs"]] == [["batch", "sequence"]] * 3
    kept = {"config.json", "emberlet.toml", "model.onnx", "model.onnx.data", "tokenizer.json", "tokenizer_config.json"}
    assert {file["path"] for file in report["files"]} == kept | {"model.onnx.unpadded"}
    assert b"site-packages" not in zipfile.ZipFile(workspace / "my-reviews.mar").read("model.onnx")
    assert sorted(str(file.relative_to(workspace)) for file in workspace.glob("my reviews/**/*")) == results["files"]


def test_an_encoder_with_only_a_vocabulary_becomes_an_embedding_model(results, workspace):
    assert "matches the checkpoint on 4 inputs" in results["encoder"]["said"]
    assert "matches the checkpoint on 5 inputs" in results["sampled"]["said"]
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
    ],
)
def test_what_would_answer_wrongly_is_refused(results, workspace, name, cause):
    assert results[name]["status"] == 1
    assert cause in results[name]["said"]
    assert not (workspace / f"{name}.mar").exists()


def test_the_modules_after_a_transformer_are_in_its_graph(results, workspace):
    assert results["dense"]["status"] == 0, results["dense"]["said"]
    vectors = predict(workspace / "dense.mar", json={"inputs": TEXTS})["outputs"]
    np.testing.assert_allclose(vectors, results["projected"], atol=1e-5)
    [unscaled] = predict(workspace / "dense.mar", json={"inputs": TEXTS[:1], "normalize": False})["outputs"]
    assert np.linalg.norm(unscaled) == pytest.approx(6**0.5, rel=1e-3)  # as LayerNorm leaves it
    assert not [name for name in zipfile.ZipFile(workspace / "dense.mar").namelist() if "Dense" in name]


def test_an_entity_model_answers_as_the_pipeline_does(results, workspace):
    spans = predict(workspace / "entities.mar", json={"inputs": TEXTS[1]})["outputs"]
    assert spans == [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in results["spans"]]


def test_a_question_model_has_both_outputs(results, workspace):
    assert json.loads(emberlet("inspect", workspace / "answers.mar", "--json").stdout)["task"] == "question-answering"
    zipfile.ZipFile(workspace / "answers.mar").extractall(workspace / "unpacked")
    ids = np.array([[2, 11, 3, 5, 6, 7, 8, 9, 10, 11, 3]])
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": np.array([[0] * 3 + [1] * 8])}
    logits = onnxruntime.InferenceSession(workspace / "unpacked/model.onnx").run(["start_logits", "end_logits"], feeds)
    np.testing.assert_allclose(np.concatenate(logits), results["logits"], atol=1e-4)


def test_bart_answers_as_the_zero_shot_pipeline_does_whatever_else_is_in_its_batch(results, workspace):
    assert results["nli"]["status"] == 0, results["nli"]["said"]
    texts = [*TEXTS[:2], "good [SEP] bad"]  # transformers fails a batch whose texts differ in their count of these
    request = {"inputs": texts, "parameters": {"candidate_labels": ["good", "dull film"]}}
    for actual, expected in zip(
        predict(workspace / "nli.mar", json=request)["outputs"], results["topics"], strict=False
    ):
        assert [each["score"] for each in actual] == pytest.approx(expected["scores"], abs=1e-5)


def test_a_server_uses_the_export_that_pack_made_with_its_folders_own_settings(results, workspace, serve, tmp_path):
    folder = shutil.copytree(workspace / "my reviews", tmp_path / "reviews")
    (folder / "emberlet.toml").write_text("[classification]\ntop_k = 1")
    server = serve(folder, env={"XDG_CACHE_HOME": str(workspace / "cache"), "UV_OFFLINE": "1"})
    assert_same_labels(server.http.post("/invocations", json=TEXTS[0]).json(), results["labels"][0][:1])
    assert not [line for line in server.logs() if line["message"].startswith(("Installing", "Exporting"))]


@pytest.mark.skipif("PIP_FIND_LINKS" not in os.environ, reason="it would download torch")
def test_a_python_with_no_torch_exports_once_in_an_environment_of_its_own(results, workspace, tmp_path):
    folder = shutil.copytree(workspace / "my reviews", tmp_path / "reviews")
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("middle", "fair"))
    uvs_cache = subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()
    env = {"XDG_CACHE_HOME": str(workspace / "cache"), "UV_CACHE_DIR": uvs_cache}
    first, second = (emberlet("predict", folder, workspace / "texts.json", env=env) for _ in range(2))
    assert "Installing torch, onnxscript, transformers" in first.stderr
    assert "Exporting reviews for text-classification" in first.stderr
    assert second.stdout == first.stdout
    assert "Installing" not in second.stderr
    assert "Exporting" not in second.stderr
    expected = json.loads(json.dumps(results["labels"][0]).replace("middle", "fair"))
    assert_same_labels(json.loads(first.stdout)["outputs"][0], expected)
    assert not list(workspace.glob("cache/emberlet/environments/*/lib/*/site-packages/nvidia*"))
