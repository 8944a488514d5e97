"""An MXNet image on a base that has neither libgomp nor libquadmath."""

import subprocess

import httpx
import numpy as np
import pytest

from support.containers import unpacked
from support.mms_servers import real_tool
from support.mxnet_models import make_checkpoints
from support.tools import SAMPLE_MODELS, environment, free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

MODELS = "/opt/emberlet/models"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("mxnet")


@pytest.fixture(scope="module")
def vision(models):
    return make_checkpoints(environment("mxnet") / "python", models)["vision"][1]


@pytest.fixture(scope="module")
def built(build, debian, models, vision):
    """Beside a checkpoint, an archive that the real model-archiver made, with nothing of Emberlet's in it."""
    (source := models / "source").mkdir()
    for file in (SAMPLE_MODELS / "mms_char_cnn").glob("char_*"):
        (source / file.name).write_bytes(file.read_bytes())
    flags = ["--model-name", "lines", "--model-path", source, "--handler", "char_service:handle"]
    subprocess.run([real_tool("model-archiver"), *flags], cwd=models, check=True)
    (config := models / "config.properties").write_text("job_queue_size=5\nmax_request_size=$$LIMIT$$")
    return build(models / "vision", models / "lines.mar", "--mms-config", config, "--base", debian, "--no-verify")


@pytest.fixture(scope="module")
def image(built):
    with unpacked(f"oci-archive:{built.path}") as image:
        yield image


def test_the_image_brings_the_libraries_that_its_base_lacks(built, image, vision):
    inputs, expected = vision
    assert "mxnet==1.9.1" in built.report["packages"]
    assert not built.packages & {"onnxruntime", "scikit-learn"}
    assert "Taking libgomp.so.1, which the base lacks, from the wheel of scikit-learn==" in built.log

    port = free_port()
    with image.start(env={"EMBERLET_PORT": port, "EMBERLET_MODELS": f"{MODELS}/vision", "LIMIT": 10**6}) as container:
        assert not [file for name in ("gomp", "quadmath") for file in (image.root / "usr").rglob(f"lib{name}*.so*")]
        container.wait_for(f"http://127.0.0.1:{port}/ping", 200)
        reply = httpx.post(f"http://127.0.0.1:{port}/invocations", json=inputs, timeout=120, trust_env=False)
    np.testing.assert_allclose(reply.json()["softmax"], expected["softmax"], atol=1e-5)


def test_an_mms_handler_answers_under_lambdas_emulator(image):
    front, back = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    addresses = ["--runtime-interface-emulator-address", front, "--runtime-api-address", back]
    url = f"http://{front}/2015-03-31/functions/function/invocations"
    with image.start("lambda", *addresses, env={"EMBERLET_MODELS": f"{MODELS}/lines", "LIMIT": 100}) as container:
        container.wait_for(f"http://{front}/", 404)
        events = ("x = max(items, key=len)", "We should have left before the rain", [1], "x" * 100)
        code, prose, refusal, too_long = (
            httpx.post(url, json=event, timeout=120, trust_env=False).json() for event in events
        )
        assert "job_queue_size has no effect on Lambda" in container.stdout + container.stderr
    assert (code["label"], prose["label"]) == ("code", "prose")
    assert refusal["errorMessage"] == "send one line of text"
    assert too_long["errorType"] == "RequestTooLarge"
