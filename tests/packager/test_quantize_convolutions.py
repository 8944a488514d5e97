"""`pack --quantize int8` on convolutions."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits

from emberlet_packager.engines.onnx.int8 import has_large_convolutions, quantize_file
from support.tasks import image_file, scores
from support.tools import emberlet

HANDLER = """import numpy as np
from PIL import Image

class Handler:
    def preprocess(self, photo: Image.Image):
        return np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
"""
CLASSIFIER = """stem = Conv(x, widen)
    active = Relu(stem)
    features = Conv<pads = [1, 1, 1, 1]>(active, square, bias)
    pooled = GlobalAveragePool(features)
    y = Flatten(pooled)"""
_CHANCE = np.random.default_rng(0)
WEIGHTS = {
    "widen": _CHANCE.normal(0, 1, (128, 3, 1, 1)),
    "square": _CHANCE.normal(0, 0.03, (128, 128, 3, 3)),
    "oblong": _CHANCE.normal(0, 0.03, (256, 128, 2, 5)),
    "grouped": _CHANCE.normal(0, 0.03, (256, 64, 5, 5)),
    "bias": _CHANCE.normal(size=128),
}


def network(steps, opset=19, output="float[n, c, a, b]"):
    text = f'<ir_version: 9, opset_import: ["" : {opset}]> g (float[n, 3, h, w] x) => ({output} y) {{ {steps} }}'
    model = onnx.parser.parse_model(text)
    used = {name: values.astype(np.float32) for name, values in WEIGHTS.items() if name in steps}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in used.items())
    return model.SerializeToString()


def pictures(count, seed, size=(12, 12)):
    noise = np.random.default_rng(seed).normal(size=(count, 3, *size))
    return (0.5 + gaussian_filter(noise, (0, 0, 1, 1))).clip(0, 1).astype(np.float32)


def run(graph, x):
    return onnxruntime.InferenceSession(graph).run(None, {"x": x})[0]


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.fixture
def quantized(folder):
    def make(graph, calibration, name="m"):
        file = folder({"model.onnx": graph}, name) / "model.onnx"
        assert quantize_file(file, file.parent, [{"x": x} for x in calibration]) > 0.99
        return file

    return make


@pytest.mark.parametrize(
    ("activation", "convolution", "opset"),
    [
        ("Relu", "Conv<pads = [1, 1, 1, 1]>(active, square, bias)", 11),
        ("Tanh", "Conv<pads = [2, 0, 1, 3], dilations = [2, 1]>(active, square)", 13),
        ("Tanh", "Conv<pads = [0, 2, 1, 2], strides = [2, 3], dilations = [1, 2]>(active, oblong)", 19),
        ("Relu", 'Conv<auto_pad = "VALID", strides = [3, 1]>(active, oblong)', 19),
    ],
)
def test_any_geometry_on_pictures_of_any_size(quantized, activation, convolution, opset):
    graph = network(f"stem = Conv(x, widen) active = {activation}(stem) y = {convolution}", opset)
    file = quantized(graph, [pictures(4, seed=1)])
    for size in ((11, 14), (16, 9)):
        x = pictures(2, seed=2, size=size)
        found, exact = run(file, x), run(graph, x)
        assert found.shape == exact.shape
        assert 1e-4 < error(found, exact) < 0.02


@pytest.mark.parametrize(
    "convolution", ["Conv<group = 2>(stem, grouped)", 'Conv<auto_pad = "SAME_UPPER">(stem, square)']
)
def test_other_convolutions_are_left(folder, convolution):
    assert not has_large_convolutions(
        folder({"m.onnx": network(f"stem = Conv(x, widen) y = {convolution}")}) / "m.onnx"
    )


def test_a_picture_is_neither_clipped_nor_touched_by_its_neighbours(quantized):
    graph = network("stem = Conv(x, widen) y = Conv(stem, square, bias)")
    file = quantized(graph, [pictures(4, seed=1)])
    x = pictures(4, seed=2) * np.float32([1, 1000, 0, 1])[:, None, None, None]
    x[3, 0, 5, 5] = np.nan
    together = run(file, x)
    assert (together[0] == run(file, x[:1])[0]).all()
    assert error(together[1], run(graph, x)[1]) < 0.02
    assert together[2, :, 0, 0] == pytest.approx(WEIGHTS["bias"])
    assert np.isnan(together[3]).all()


def test_black_and_broken_pictures_spoil_neither_the_calibration_nor_their_batch(quantized):
    graph, x = network(CLASSIFIER, output="float[n, 128]"), pictures(4, seed=2)
    x[1], x[2, 0, 0, 0] = 0, np.nan
    found, exact = run(quantized(graph, [x, np.zeros_like(x)]), x), run(graph, x)
    assert np.isnan(found[2]).all()
    assert all(error(found[row], exact[row]) < 0.02 for row in (0, 1, 3))


def test_no_two_products_can_overflow_without_vnni(quantized):
    tensors = onnx.load(quantized(network(CLASSIFIER, output="float[n, 128]"), [pictures(4, seed=1)])).graph.initializer
    (matrix,) = (onnx.numpy_helper.to_array(each) for each in tensors if each.data_type == each.INT8)
    assert 2 * 255 * np.abs(matrix.astype(int)).max() < 2**15


def test_calibration_lessens_the_error_on_other_pictures(quantized):
    graph, x = network(CLASSIFIER, output="float[n, 128]"), pictures(8, seed=2)
    files = quantized(graph, [pictures(8, seed=1)]), quantized(graph, [np.zeros_like(x)], "blank")
    calibrated, blank = (error(run(file, x), run(graph, x)) for file in files)
    assert calibrated < blank / 2 < 0.01


def photos(folder, count, copies=0):
    pixels = (pictures(count, seed=3) * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    files = {f"{number:02}.png": image_file(each) for number, each in enumerate([*pixels, *pixels[:copies]])}
    return folder(files | {".DS_Store": "", "Thumbs.db": ""}, "photos"), pixels.transpose(0, 3, 1, 2) / np.float32(255)


def pack(model, samples, status=0):
    flags = ("--quantize", "int8", "--sample", samples, "--format", "dir", "--json")
    return emberlet("pack", model, *flags, "-o", model.with_name("int8"), status=status)


@pytest.mark.slow
def test_the_error_is_that_of_the_samples_which_did_not_calibrate(folder, quantized, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # its threads change the last digits, and so some roundings
    graph, (samples, x) = network(CLASSIFIER, output="float[n, 128]"), photos(folder, 16, copies=3)
    done = pack(model := folder({"model.onnx": graph, "handler.py": HANDLER}), samples)
    assert "8 sample(s) held out from the 8 that calibrated it" in done.stderr
    found, exact = run(model.with_name("int8") / "model.onnx", x), run(graph, x)
    with threadpool_limits(1):
        assert (found == run(quantized(graph, x[1::2, None], "by-hand"), x)).all()
    worst = (abs(found - exact) / np.maximum(1, np.maximum(abs(found), abs(exact))))[::2].max()
    assert json.loads(done.stdout)["quantization_error"] == pytest.approx({"alone": worst, "in_batches": worst}, 1e-2)


def classifier(folder):
    config = 'task = "image-classification"\n[image]\nsize = 12\nscale = "1/255"'
    return folder({"model.onnx": network(CLASSIFIER, output="float[n, 128]"), "emberlet.toml": config})


@pytest.mark.slow
def test_an_image_task_shrinks_and_keeps_its_answers(folder):
    model, (samples, _) = classifier(folder), photos(folder, 16)
    assert "int8 holds 100% of the weights" in pack(model, samples).stderr
    packed = model.with_name("int8")
    exact, found = (
        scores(json.loads(emberlet("predict", each, samples / "00.png").stdout)) for each in (model, packed)
    )
    assert found == pytest.approx(exact, abs=1e-3)
    assert (packed / "model.onnx.data").stat().st_size < (model / "model.onnx").stat().st_size / 3
    assert sorted(file.name for file in packed.glob("*.onnx*")) == ["model.onnx", "model.onnx.data"]


@pytest.mark.slow
def test_with_too_few_different_samples_it_says_how_many(folder):
    done = pack(classifier(folder), photos(folder, 9, copies=8)[0], status=1)
    assert "They need 16 different samples, half to calibrate and half to judge, and the model has 9" in done.stderr
