"""The tasks on engines other than ONNX."""

import json
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from support.tasks import VECTORS, embedder, embedding, image_file, scores, softmax
from support.tools import environment

pytestmark = pytest.mark.slow

CHECKPOINT = """
from emberlet.engines.mxnet_shim import import_mxnet

mx = import_mxnet()
means = mx.sym.Pooling(mx.sym.var("data"), global_pool=True, pool_type="avg", kernel=(1, 1))
symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(means, num_hidden=3, no_bias=True, name="fc"), name="softmax")
mx.model.save_checkpoint("net", 0, symbol, {"fc_weight": mx.nd.eye(3)}, {})
"""
TRACE = f"""
import torch

class Encoder(torch.nn.Module):
    def forward(self, input_ids, attention_mask):
        return torch.tensor({VECTORS.tolist()})[input_ids] * attention_mask.unsqueeze(2)

torch.jit.trace(Encoder(), (torch.ones(2, 3, dtype=torch.int64),) * 2).save("model.pt")
"""


def predict(name, program, model, request):
    """One process writes the model and then runs the command, since importing the framework is most of the cost."""
    program += f"from emberlet.cli import main; main(['predict', {str(model)!r}, {request!r}])"
    command = [environment(name) / "python", "-Wignore", "-c", program]
    return json.loads(subprocess.run(command, cwd=model, check=True, stdout=subprocess.PIPE).stdout)


def test_an_mxnet_classifier_keeps_its_own_softmax(folder):
    signature = {
        "inputs": [{"data_name": "data", "data_shape": [0, 3, 8, 8]}],
        "outputs": [{"data_name": "softmax", "data_shape": [0, 3]}],
    }
    files = {
        "emberlet.toml": 'task = "image-classification"\n[image]\nscale = "1/255"',
        "signature.json": json.dumps(signature),
        "synset.txt": "red\ngreen\nblue\n",
        "photo.png": image_file(Image.new("RGB", (30, 20), (50, 100, 200))),
    }
    answer = scores(predict("mxnet", CHECKPOINT, folder(files), "photo.png"))
    assert list(answer) == ["blue", "green", "red"]
    assert_allclose(list(answer.values()), softmax(np.array([200, 100, 50]) / 255), atol=1e-6)


def test_a_torchscript_encoder_embeds(folder):
    texts = ["good", "not very good film"]
    files = {name: file for name, file in embedder().items() if name != "model.onnx"} | {"in.json": json.dumps(texts)}
    assert_allclose(predict("torch", TRACE, folder(files), "in.json"), list(map(embedding, texts)), atol=1e-6)
