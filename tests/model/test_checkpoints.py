"""What is made of a `save_pretrained` folder from its configs alone."""

import json
import shutil
import sys

import pytest

from emberlet import create_app
from emberlet.core.errors import ModelError
from emberlet.model.config import Overrides
from emberlet.model.folder import open_model
from emberlet.model.specs import parse_spec
from emberlet.settings import Settings
from support.checkpoints import checkpoint, with_modules
from support.tasks import embedding, encoder
from support.tools import emberlet

NLI = ("CONTRADICTION", "NEUTRAL", "ENTAILMENT")
TIMM = {"config.json": '{"architecture": "resnet18", "pretrained_cfg": {}}', "model.safetensors": ""}
GRAPH = {"onnx/model.onnx": encoder()}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def opened(path, task=None):
    with open_model(parse_spec(str(path)), Settings(), Overrides(task=task)) as model:
        return model.config.task, model.needs_export


@pytest.mark.parametrize(
    ("files", "given", "task"),
    [
        (checkpoint(), None, "text-classification"),
        (checkpoint(labels=["LABEL_0"]), None, "rerank"),
        (checkpoint(labels=["LABEL_0"]), "text-classification", "text-classification"),
        (checkpoint(labels=NLI), None, "zero-shot-classification"),
        (checkpoint(labels=NLI), "text-classification", "text-classification"),
        (checkpoint("BertForTokenClassification", ["O"]), None, "token-classification"),
        (checkpoint("DistilBertForQuestionAnswering"), None, "question-answering"),
        (checkpoint("BertModel"), None, "text-embedding"),
        (checkpoint("T5EncoderModel", is_encoder_decoder=True), None, "text-embedding"),
        (checkpoint("BertForMaskedLM"), "text-embedding", "text-embedding"),
        (checkpoint() | with_modules("Pooling", "Dense"), None, "text-embedding"),
        (checkpoint(labels=["LABEL_0"]) | with_modules(), None, "rerank"),
        (checkpoint("ViTForImageClassification"), None, "image-classification"),
        (TIMM, None, "image-classification"),
        (checkpoint("BertModel") | with_modules("Pooling", "Dense") | GRAPH, None, "text-embedding"),
        (checkpoint() | {"optimizer.pt": "", "emberlet.toml": "[text]\nmax_tokens = 9"}, None, "text-classification"),
    ],
)
def test_the_task_comes_from_the_files(folder, files, given, task):
    assert opened(folder(files), given) == (task, True)


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        (checkpoint("BertForMaskedLM"), None, "--task text-embedding to use it without its head"),
        (checkpoint("BertForTokenClassification"), "rerank", "not trained for rerank, but token-classification"),
        (checkpoint(), "rerank", "has 2 labels, and rerank needs one score"),
        (checkpoint(), "zero-shot-classification", "no label for entailment"),
        (checkpoint("LlamaForCausalLM"), None, "generates text .* load it in handler.py"),
        (checkpoint("CLIPModel", vision_config={}), None, "no built-in task fits: .* handler.py"),
        (checkpoint("T5Model", is_encoder_decoder=True), "text-embedding", "no built-in task fits"),
        (checkpoint("WhisperForConditionalGeneration") | {"preprocessor_config.json": "{}"}, None, "generates text"),
        (checkpoint(auto_map={"AutoModel": "own.Model"}), None, "needs its own Python code"),
        (checkpoint(quantization_config={}), None, "quantized for another runtime"),
        (without(checkpoint(), "tokenizer.json"), None, r"has no tokenizer: .* tokenizer.save_pretrained"),
        (without(checkpoint(), "model.safetensors") | {"pytorch_model.bin": ""}, None, "pickled weights"),
        (checkpoint("BertModel") | with_modules("Dense"), None, "no single vector for a text"),
        (without(checkpoint() | with_modules("Pooling", "Dense"), "2_Dense/model.safetensors"), None, "no 2_Dense/"),
        (checkpoint() | {"modules.json": '[{"type": "own.Transformer"}]'}, None, "the module 'own.Transformer'"),
        (checkpoint() | {"config.json": "{}"}, None, "give --task"),
        (checkpoint() | {"config.json": "{"}, None, "config.json is not valid JSON"),
        (checkpoint() | {"emberlet.toml": "[image]\nsize = 9"}, None, r"\[image\] in emberlet.toml has no effect"),
    ],
)
def test_what_cannot_be_served_says_what_to_do(folder, files, given, cause):
    with pytest.raises(ModelError, match=cause):
        opened(folder(files), given)


@pytest.mark.parametrize("weights", [{}, {"model.safetensors": ""}])
def test_a_folders_own_graph_is_served_and_packed_with_its_task(client, tmp_path, weights):
    http = client(without(checkpoint("BertModel"), "model.safetensors") | GRAPH | weights)
    assert http.post("/invocations", json="good").json() == pytest.approx(embedding("good"), abs=1e-6)
    if weights:
        emberlet("pack", tmp_path / "m", "--no-verify", cwd=tmp_path)
        assert opened(tmp_path / "m.mar") == ("text-embedding", False)


@pytest.mark.parametrize(
    "others",
    [
        {"emberlet.toml": ""},
        checkpoint("BertForMaskedLM"),
        {"config.json": "[not transformers']"},
        {"config.json": '{"architecture": "mlp"}'},
    ],
)
def test_a_graph_that_is_configured_or_fits_no_task_takes_tensors(folder, others):
    assert opened(folder(checkpoint("BertModel") | GRAPH | others)) == (None, False)


def test_so_does_one_that_is_named_or_archived(folder, tmp_path):
    model = folder(checkpoint("BertModel") | GRAPH)
    assert opened(model / "onnx/model.onnx") == (None, False)
    assert opened(shutil.make_archive(tmp_path / "model", "gztar", model)) == (None, False)


def test_a_handlers_checkpoint_is_left_as_it_is(folder, tmp_path):
    model = folder(checkpoint("LlamaForCausalLM") | {"handler.py": "class Own:\n    def predict(self, x): ..."})
    assert opened(model) == (None, False)
    assert "has code that may predict" in emberlet("pack", model, "--to", "onnx", cwd=tmp_path, status=1).stderr


def test_lambda_never_exports(folder, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "f")
    monkeypatch.setenv("AWS_LAMBDA_RUNTIME_API", "127.0.0.1:1")
    with pytest.raises(ModelError, match=r"must be exported first\. Run: emberlet pack"):
        create_app(folder(checkpoint()), metrics_write_to="none")


def test_nor_does_an_image(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "emberlet_packager", None)
    with pytest.raises(ModelError, match="must be exported first"):
        create_app(folder(checkpoint()), metrics_write_to="none")


def test_nor_does_a_management_request(folder, managed):
    server = managed()
    folder(checkpoint(), "store/reviews")
    query = {"url": "reviews", "initial_workers": 1, "synchronous": "true"}
    assert "must be exported first" in json.dumps(server.http.post("/models", params=query).json())
