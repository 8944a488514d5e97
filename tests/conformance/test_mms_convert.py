"""The old packers turn ONNX into MXNet, and the real Multi Model Server runs the result."""

import json
import os
import subprocess
import zipfile

import numpy as np
import onnxruntime
import pytest

from support.mms_handlers import signature
from support.mms_servers import MmsServer, real_tool
from support.tools import emberlet, environment, require

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="it installs MXNet: make conformance"),
]

# The old archiver saved a normalisation's statistics where MXNet does not look for them.
GRAPH = """
g (float[n, 2] x) => (float[n, 2] y)
<float[2] scale = {2, 3}, float[2] shift = {1, 0}, float[2] mean = {5, -1}, float[2] spread = {4, 9}> {
    normal = BatchNormalization(x, scale, shift, mean, spread)
    y = Tanh(normal)
}
"""
ROW = [[4.0, 1.0]]


def test_the_archiver_converts(folder, tmp_path):
    model = folder({"net.onnx": GRAPH} | signature("wrong", shape=[1, 9]))
    before = (model / "signature.json").read_text()
    emberlet("model-archiver", "--model-name", "x", "--model-path", model, "--handler", "h", "--convert", cwd=tmp_path)
    assert (model / "signature.json").read_text() == before
    with zipfile.ZipFile(tmp_path / "x.mar") as archive:
        assert set(archive.namelist()) == {"MAR-INF/MANIFEST.json", "signature.json", "x-symbol.json", "x-0000.params"}
        assert json.loads(archive.read("signature.json"))["inputs"] == [{"data_name": "x", "data_shape": [1, 2]}]


def test_what_mxnet_cannot_run_is_refused(folder, tmp_path):
    model = folder({"net.onnx": GRAPH.replace("Tanh", "Mish")} | signature("x"))
    done = emberlet("mxnet-model-export", "--model-name", "x", "--model-path", model, cwd=tmp_path, status=1)
    assert "MXNet cannot import net.onnx" in done.stderr
    assert os.listdir(tmp_path) == ["m"]


def test_both_servers_run_what_the_old_packer_converts(folder, start, tmp_path):
    require("java")
    model, mxnet = folder({"net.onnx": GRAPH} | signature("x")), environment("mxnet")
    [expected] = onnxruntime.InferenceSession(model / "net.onnx").run(None, {"x": ROW})
    emberlet("mxnet-model-export", "--model-name", "net", "--model-path", model, cwd=tmp_path)
    ours = emberlet("predict", tmp_path / "net.model", "-", input=json.dumps(ROW), program=mxnet / "emberlet")
    np.testing.assert_allclose(json.loads(ours.stdout), expected, atol=1e-5)

    # The real server's workers borrow MXNet, which needs this one name back from NumPy.
    hook = folder({"sitecustomize.py": "import numpy\nnumpy.bool = bool"}, "hook")
    packages = subprocess.check_output(
        [mxnet / "python", "-c", "import site; print(*site.getsitepackages())"], text=True
    )
    command = real_tool("multi-model-server")
    env = {"PYTHONPATH": f"{hook}:{packages.split()[0]}", "PATH": f"{command.parent}:{os.environ['PATH']}"}
    arguments = ["--model-store", tmp_path, "--models", "net.model"]
    real = start(MmsServer, arguments, properties="default_workers_per_model=1", command=[command], env=env)
    np.testing.assert_allclose(real.wait_ready().http.post("/predictions/net", json=ROW).json(), expected, atol=1e-5)
