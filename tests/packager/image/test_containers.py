"""The whole job: a packed model becomes an image, and that image serves, locked down, both ways."""

import json
import runpy
import shutil
import ssl
import subprocess
import tempfile

import httpx
import numpy as np
import onnxruntime
import pytest

from support import bases, emf
from support.containers import run, unpacked
from support.ecr import docker_registry
from support.images import save_oci
from support.tools import ROOT, SAMPLE_MODELS, emberlet, free_port, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

EVERY_IMAGE = ["on_debian", "on_default_base", "from_dockerfile"]


@pytest.fixture(scope="module")
def held_out():
    """The held-out digits, and what onnxruntime makes of them."""
    pixels = runpy.run_path(str(SAMPLE_MODELS / "digits/train.py"))["split"]()[1]
    session = onnxruntime.InferenceSession(SAMPLE_MODELS / "digits/model.onnx")
    return pixels.tolist(), session.run(["label", "probabilities"], {"pixels": pixels})


@pytest.fixture(scope="module")
def storage(workspace):
    """Flags that keep podman and buildah out of this machine's own images."""
    bases.require_root()
    require("podman")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # podman refuses a run root of over 50 characters
        flags = ["--root", workspace / "storage", "--runroot", short]
        yield flags
        run("podman", *flags, "rmi", "--all", "--force")


@pytest.fixture(scope="module")
def built(build, digits, debian):
    return build(digits, "--base", debian, "--tag", "example.test/team/digits:v1")


@pytest.fixture(scope="module")
def on_debian(built):
    with unpacked(f"oci-archive:{built.path}") as image:
        yield image


@pytest.fixture(scope="module")
def on_default_base(build, digits, workspace):
    require("skopeo")
    stand_in = save_oci(workspace / "stand-in.tar", *bases.lambda_stand_ins())
    with docker_registry(workspace / "registry") as address:
        published = f"docker://{address}/lambda/python:3.12"
        run("skopeo", "copy", "--all", "--format=v2s2", "--dest-tls-verify=false", f"oci-archive:{stand_in}", published)
        built = build(digits, "--mirror", address, "--platform", f"linux/{bases.ARCHITECTURE}")
    with unpacked(f"docker-archive:{built.path}") as image:
        yield image


@pytest.fixture(scope="module")
def from_dockerfile(debian, storage, workspace):
    require("buildah")
    run("podman", *storage, "load", "--input", debian)
    trusted = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    run(
        *("buildah", *storage, "bud", "--isolation=chroot", "--pull-never", "--format=docker", "--volume", trusted),
        *("--build-arg", "BASE=localhost/base:1", "--build-arg", "MODELS=sample_models/digits"),
        *("--build-arg", "OPTIONS=--no-verify --requirement docopt==0.6.2"),
        *("--file", ROOT / "Dockerfile.cpu", "--tag", f"oci-archive:{workspace}/dockerfile.tar", ROOT),
    )
    with unpacked(f"oci-archive:{workspace}/dockerfile.tar") as image:
        yield image


@pytest.fixture(scope="module")
def with_no_model(build, debian, widget):
    built = build("--base", debian, "--requirement", widget, "--allow-missing-library", "libgadget.so.1")
    with unpacked(f"oci-archive:{built.path}") as image:
        yield image


def assert_same(reply, expected):
    labels, probabilities = expected
    assert reply["label"] == labels.tolist()
    np.testing.assert_array_equal(np.array(reply["probabilities"], np.float32), probabilities)


def post(url, document):
    return httpx.post(url, json=document, timeout=120, trust_env=False).raise_for_status().json()


def test_skopeo_accepts_the_tar_in_both_forms(built):
    require("skopeo")
    as_oci = json.loads(run("skopeo", "inspect", f"oci-archive:{built.path}"))
    as_docker = json.loads(run("skopeo", "inspect", f"docker-archive:{built.path}:example.test/team/digits:v1"))
    assert as_oci["Digest"] == built.report["digest"]
    assert as_docker["Layers"] == built.config["rootfs"]["diff_ids"]


@pytest.mark.parametrize("name", EVERY_IMAGE)
def test_as_a_server(name, request, held_out):
    pixels, expected = held_out
    port = free_port()
    with request.getfixturevalue(name).start(env={"EMBERLET_PORT": port}) as container:
        container.wait_for(f"http://127.0.0.1:{port}/ping", 200)
        assert_same(post(f"http://127.0.0.1:{port}/invocations", pixels), expected)
        assert_same(post(f"http://127.0.0.1:{port}/predictions/digits", pixels), expected)
        assert "/invocations" in httpx.get(f"http://127.0.0.1:{port}/openapi.json", timeout=120).json()["paths"]
        assert container.stop() == 0
        assert emf.total(emf.documents(container.stdout), "PredictTotal") == 2


@pytest.mark.parametrize("name", EVERY_IMAGE)
def test_under_lambdas_emulator(name, request, held_out):
    pixels, expected = held_out
    front, back = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    addresses = ["--runtime-interface-emulator-address", front, "--runtime-api-address", back]
    url = f"http://{front}/2015-03-31/functions/function/invocations"
    function_url_event = {
        "version": "2.0",
        "rawPath": "/invocations",
        "headers": {"content-type": "application/json"},
        "requestContext": {"http": {"method": "POST", "path": "/invocations", "sourceIp": "127.0.0.1"}},
        "body": json.dumps(pixels),
        "isBase64Encoded": False,
    }
    with request.getfixturevalue(name).start("lambda", *addresses) as container:
        container.wait_for(f"http://{front}/", 404)
        assert_same(post(url, pixels), expected)
        assert_same(json.loads(post(url, function_url_event)["body"]), expected)
        assert emf.total(emf.documents(container.stdout), "PredictTotal") == 2


@pytest.mark.parametrize("name", EVERY_IMAGE)
def test_nothing_is_compiled_at_start(name, request):
    sample = "/opt/emberlet/models/digits/samples/seven.json"
    command = request.getfixturevalue(name).command(
        ["predict", "/opt/emberlet/models/digits", sample], env={"PYTHONVERBOSE": "1"}
    )
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = [line for line in done.stderr.splitlines() if line.startswith("# code object from")]
    assert json.loads(done.stdout)["label"] == [7]
    assert any("/numpy/" in line for line in loaded)
    assert [line for line in loaded if not line.endswith(".pyc'")] == []


def test_the_dockerfile_gives_the_same_settings_and_packages(on_debian, from_dockerfile):
    def settings(image):
        variables = {setting for setting in image.settings["Env"] if not setting.endswith("=")}
        labels = {name: value for name, value in image.settings["Labels"].items() if "buildah" not in name}
        return image.settings | {"Env": variables, "Labels": labels}

    def packages(image):
        return {path.name for path in image.root.glob("opt/emberlet/lib/*/site-packages/*.dist-info")}

    assert settings(from_dockerfile) == settings(on_debian)
    assert packages(from_dockerfile) == packages(on_debian) | {"docopt-0.6.2.dist-info"}  # it has no wheel


def test_our_packages_come_before_those_of_the_base(on_default_base):
    found = on_default_base.python("import awslambdaric as a, only_in_base as b; print(a.__file__, b.__file__)").split()
    assert found == [
        "/opt/emberlet/lib/python3.12/site-packages/awslambdaric/__init__.py",
        "/var/lang/lib/python3.12/site-packages/only_in_base.py",
    ]


def test_scripts_and_pth_files_of_wheels_work(with_no_model):
    assert run(*with_no_model.command([], entry_point="widget")).strip().endswith("/widget_extras/on_pth.py")


def test_as_sagemaker_starts_it(with_no_model, held_out):
    pixels, expected = held_out
    model, port = with_no_model.root.parent / "model", free_port()
    emberlet("pack", SAMPLE_MODELS / "digits", "--format", "sagemaker", "-o", model.with_suffix(".tar.gz"))
    shutil.unpack_archive(model.with_suffix(".tar.gz"), model, filter="data")
    (with_no_model.root / "opt/ml/model").mkdir(parents=True)
    with with_no_model.start("serve", env={"SAGEMAKER_BIND_TO_PORT": port}, mounts={"/opt/ml/model": model}) as server:
        server.wait_for(f"http://127.0.0.1:{port}/ping", 200)
        assert_same(post(f"http://127.0.0.1:{port}/invocations", pixels), expected)


def test_lambda_says_when_the_base_has_no_emulator(on_debian):
    command = on_debian.command(["lambda"], env={"PATH": "/opt/emberlet/bin:/usr/bin"})
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot start Lambda's emulator")
    assert "mount it at /usr/local/bin/aws-lambda-rie" in done.stderr
