"""The `mms` modules that use MXNet, against the real ones, and the samples that need them."""

import json

import pytest

from support.mms_handlers import manifest
from support.mms_servers import real_tool
from support.tools import SAMPLE_MODELS, emberlet, environment

pytestmark = pytest.mark.slow

GLUON = SAMPLE_MODELS / "mms_gluon_digits"

# Runs one trial on the modules that the handler is given, and again on the real ones.
COMPARISON = """
import importlib, json, sys
import mxnet as mx

def trial(photo):
    image, ndarray, nlp = (importlib.import_module("mms.utils.mxnet." + name) for name in ("image", "ndarray", "nlp"))
    from mms.model_service import gluon_vision_service, mxnet_model_service, mxnet_vision_service
    pixels = image.resize(image.read(photo), 6, 4)
    batch = nlp.pad_sentence([4, 5, 6], [2, 5, 9], invalid_label=0, data_name="words")
    found = {
        "is_real": "site-packages" in image.__file__,
        "crop": image.fixed_crop(pixels, 1, 1, 3, 2, (2, 2)),
        "normal": image.color_normalize(pixels, mx.nd.array([1, 2, 3]), mx.nd.array([4, 5, 6])),
        "shapes": [image.transform_shape(pixels), image.transform_shape(pixels, "NHWC")],
        "files": [image.write(pixels.transpose((2, 0, 1))), image.write(image.read(photo, 0), 0, "png", "HWC")],
        "top": ndarray.top_probability(mx.nd.array([[[[0.2]], [[0.7]], [[0.1]]]]), "abc", top=2),
        "new words": nlp.encode_sentences([["a", "b", "\\n"], ["b", "c"]], invalid_label=1),
        "known words": nlp.encode_sentences([["a", "z"]], {"a": 3}),
        "padded": [batch.data, batch.bucket_key, str(batch.provide_data)],
    }
    model = {"Signature": "signature.json", "Symbol": "net-symbol.json", "Parameters": "net-0003.params"}
    found["vision"] = mxnet_vision_service.MXNetVisionService("net", ".", {"Model": model}).inference([photo])
    base = mxnet_model_service.MXNetBaseService("net", ".", {"Model": model})
    found["base"] = base._postprocess(base._inference(list(base._preprocess([mx.nd.ones((2, 3, 6, 8)).asnumpy()]))))
    gluon = {"Model": model | {"Parameters": "gluon.params"}}
    service = gluon_vision_service.GluonVisionService("net", ".", gluon, mx.gluon.nn.Dense(6))
    found["gluon"] = service._inference(service._preprocess([photo]))  # the real _postprocess fails on MXNet 1.9
    try:
        base._inference([mx.nd.ones((1, 3, 8, 6))])
    except AssertionError:
        found["wrong shape"] = "refused"
    return json.loads(json.dumps(found, default=lambda array: array.asnumpy().tolist()))

def handle(data, context):
    if data:
        net = mx.gluon.nn.Dense(6, in_units=3 * 6 * 8)
        net.initialize(mx.init.Normal(0.1))
        net.save_parameters("gluon.params")
        net.hybridize()
        net(mx.nd.ones((1, 3, 6, 8)))
        net.export("net", 3)
        ours = trial(data[0]["body"])
        sys.meta_path[:] = [finder for finder in sys.meta_path if "Shim" not in repr(finder)]
        for name in [name for name in sys.modules if name.partition(".")[0] == "mms"]:
            del sys.modules[name]
        sys.path.append(open("real.txt").read())
        return [[ours, trial(data[0]["body"])]]
"""


@pytest.fixture
def program():
    return environment("mxnet") / "emberlet"


def test_the_modules_answer_as_the_real_ones_do(folder, program):
    [real] = real_tool("multi-model-server").parents[1].glob("lib/*/site-packages")
    inputs = {"inputs": [{"data_name": "data", "data_shape": [0, 3, 6, 8]}]}
    files = {"real.txt": str(real), "signature.json": json.dumps(inputs), "synset.txt": "a \nb\r\n\nd\ne\nf\n"}
    model = folder(files | {"svc.py": COMPARISON} | manifest("svc"))
    ours, theirs = json.loads(emberlet("predict", model, SAMPLE_MODELS / "inputs/cat.jpg", program=program).stdout)
    assert (ours.pop("is_real"), theirs.pop("is_real")) == (False, True)
    assert ours == theirs


def test_the_samples(serve, program, tmp_path):
    flags = ["--model-name", "digits", "--model-path", GLUON, "--service-file-path", "gluon_service.py"]
    emberlet("mxnet-model-export", *flags, cwd=tmp_path)
    post = serve(tmp_path / "digits.model", SAMPLE_MODELS / "mms_char_cnn", program=program).http.post
    best, *others = post("/predictions/digits", files={"data": (GLUON / "samples/seven.png").read_bytes()}).json()
    assert (best["class"], len(others)) == ("seven", 4)
    for text, label in (("x = max(items, key=len)", "code"), ("We should have left before the rain", "prose")):
        assert post("/predictions/mms-char-cnn", data={"data": text}).json()["label"] == label
    assert post("/predictions/mms-char-cnn", json=[1]).status_code == 400
