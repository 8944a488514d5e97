"""`build --gpu`. NVIDIA's wheels take gigabytes, so they are only resolved, and stand-ins are built with."""

import re
from importlib import metadata

import pytest

from emberlet.core.errors import UsageError
from emberlet_packager.image import wheels
from emberlet_packager.image.layout import Python
from emberlet_packager.image.requirements import image_requirements
from support.containers import run
from support.images import write_wheel
from support.tools import ROOT, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

LAMBDA_BASE = wheels.Target(Python("/var/lang/bin/python3.12", (3, 12, 0), ()), "x86_64", (2, 34))
RELEASE = metadata.version("onnxruntime").rpartition(".")[0]


def resolved(*requirements):
    locked = wheels.lock_wheels(image_requirements([], requirements, gpu=True), LAMBDA_BASE, {})
    return {re.split("==| @", pin)[0]: pin.partition("==")[2] for pin in wheels.pins_in(locked)}


def test_cuda_and_cudnn_follow_onnxruntime_and_its_cpu_build_stays_out(tmp_path):
    wants_cpu_build = write_wheel(tmp_path, "widget", "1.0", {}, "Requires-Dist: onnxruntime")
    current, older = resolved(f"widget @ {wants_cpu_build.as_uri()}"), resolved("onnxruntime==1.26.0")
    assert current["onnxruntime-gpu"].startswith(f"{RELEASE}.")
    assert current["nvidia-cuda-runtime"].startswith("13.")
    assert current["nvidia-cudnn-cu13"].startswith("9.")
    assert older["onnxruntime-gpu"] == "1.26.0"
    assert {"nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu12"} <= set(older)
    assert "onnxruntime" not in {*current, *older}


def test_another_build_of_onnxruntime_is_refused():
    with pytest.raises(UsageError, match="cannot be installed beside onnxruntime-openvino"):
        resolved("onnxruntime-openvino")


def test_a_gpu_image(build, digits, skeleton, tmp_path):
    require("gcc")

    def library(name, *linked):
        options = ["-shared", f"-Wl,-soname,{name}", "-Wl,--no-as-needed", *linked]
        run("gcc", *options, "-o", name, "-xc", "/dev/null", cwd=tmp_path)
        return (tmp_path / name).read_bytes()

    library("libcuda.so.1")
    library("libnvinfer.so.10")
    cudnn = {"nvidia/cudnn/lib/libcudnn.so.9": library("libcudnn.so.9"), "nvidia/cudnn/kernels": bytes(128 << 20)}
    providers = {
        f"onnxruntime/capi/{name}": library(name, needed, "libcudnn.so.9")
        for name, needed in (
            ("libonnxruntime_providers_cuda.so", "libcuda.so.1"),
            ("libonnxruntime_providers_tensorrt.so", "libnvinfer.so.10"),
        )
    }
    write_wheel(tmp_path, "nvidia-cudnn-cu13", "9.999", cudnn)
    extras = ["Provides-Extra: cuda", "Provides-Extra: cudnn", "Requires-Dist: nvidia-cudnn-cu13; extra == 'cudnn'"]
    write_wheel(tmp_path, "onnxruntime-gpu", f"{RELEASE}.999", providers, *extras)

    built = build(digits, "--no-verify", "--base", skeleton, "--gpu", env={"UV_FIND_LINKS": str(tmp_path)})
    assert {f"onnxruntime-gpu=={RELEASE}.999", "nvidia-cudnn-cu13==9.999"} <= set(built.report["packages"])
    assert "onnxruntime" not in built.packages
    with built.layer("package nvidia-cudnn-cu13") as large, built.layer("dependencies") as rest:
        assert any(name.endswith("/libcudnn.so.9") for name in large.getnames())
        assert not any("/nvidia" in name for name in rest.getnames())
        assert any(name.endswith("/libonnxruntime_providers_cuda.so") for name in rest.getnames())

    variables = "NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility EMBERLET_DEVICE=cuda"
    assert built.config["config"]["Env"][-3:] == variables.split()
    # The CPU's Dockerfile is built and run by other tests, so the GPU's is held to it.
    cpu, gpu = (re.sub(r"(?m)^#.*\n", "", (ROOT / f"Dockerfile.{kind}").read_text()) for kind in ("cpu", "gpu"))
    assert gpu == cpu.replace("in_place ", "in_place --gpu ").replace("LABEL", f"ENV {variables}\nLABEL")
