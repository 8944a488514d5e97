"""`--device`. A stand-in for NVIDIA's driver counts GPUs; the tests that compute on one skip where there is none."""

import os
import signal
import subprocess

import onnxruntime
import pytest

from support.models import DOUBLE
from support.mxnet_models import make_checkpoints
from support.servers import wait_for
from support.tools import SAMPLE_MODELS, emberlet, environment, require

DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return atoi(getenv("GPUS")) ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = atoi(getenv("GPUS")); return 0; }
int cuGetErrorString(int status, const char **words) { *words = "no CUDA-capable device is detected"; return 0; }
"""
SAYS_DEVICE = """
class Model:
    def load(self, context): print("loaded on", context.device, flush=True)
    def predict(self, x, context): return context.device
"""
HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()

needs_gpu = pytest.mark.skipif(
    not (HAS_CUDA and os.path.exists("/dev/nvidiactl")), reason="needs a GPU and onnxruntime-gpu"
)


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    """The environment of a machine with that many."""
    require("gcc")
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", "-xc", "-"], input=DRIVER.encode(), check=True
    )
    return lambda count: {"LD_LIBRARY_PATH": str(folder), "GPUS": str(count)}


def devices(server):
    return [line.split()[-1] for line in server.stdout.splitlines() if line.startswith("loaded on")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "flags", "expected"),
    [
        (0, [], ["cpu"]),
        (2, [], ["cuda:0"]),
        (2, ["--device", "cpu"], ["cpu"]),
        (3, ["--device", "cuda"], ["cuda:0", "cuda:1", "cuda:2"]),
        (2, ["--workers", "3"], ["cuda:0", "cuda:1", "cuda:0"]),
        (2, ["--device", "cuda:1", "--workers", "2"], ["cuda:1", "cuda:1"]),
    ],
)
def test_workers_are_dealt_across_gpus(serve, folder, gpus, count, flags, expected):
    server = serve(folder({"handler.py": SAYS_DEVICE}), *flags, env=gpus(count))
    assert devices(server) == expected
    assert server.http.post("/invocations", json=1).json() in expected


@pytest.mark.slow
def test_a_replaced_worker_takes_the_gpu_that_fell_free(managed, folder, gpus):
    server = managed(folder({"handler.py": SAYS_DEVICE}), "--device", "cuda", env=gpus(2))
    workers = server.http.get("/models/m").json()["workers"]
    assert [worker["gpu"] for worker in workers] == [True, True]
    os.kill(workers[1]["pid"], signal.SIGKILL)
    wait_for(lambda: len(devices(server)) == 3)
    assert devices(server) == ["cuda:0", "cuda:1", "cuda:1"]


def test_models_are_spread_over_gpus(serve, folder, gpus):
    server = serve(*(folder({"handler.py": SAYS_DEVICE}, name) for name in "ab"), env=gpus(2))
    assert [server.http.post(f"/predictions/{name}", json=1).json() for name in "ab"] == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("count", "device", "status", "words"),
    [
        (0, "cuda", 1, "needs a GPU, but NVIDIA's driver reports error 100: no CUDA-capable device"),
        (2, "cuda:2", 1, "the last here is cuda:1"),
        (2, "gpu", 2, "--device must be auto, cpu, cuda or cuda:N"),
    ],
)
def test_a_gpu_that_is_not_there_is_an_error(folder, gpus, count, device, status, words):
    model = folder({"handler.py": SAYS_DEVICE})
    assert words in emberlet("serve", model, "--port", 0, "--device", device, env=gpus(count), status=status).stderr


@pytest.mark.slow
@pytest.mark.skipif(HAS_CUDA, reason="needs the CPU build of onnxruntime")
def test_a_graph_stays_on_the_cpu_only_if_that_is_allowed(folder, gpus):
    model = folder({"model.onnx": DOUBLE})
    assert emberlet("predict", model, "-", input="[1,2,3]", env=gpus(1)).stdout == "[2.0,4.0,6.0]\n"
    said = emberlet("predict", model, "-", "--device", "cuda", input="[1,2,3]", env=gpus(1), status=1).stderr
    assert "model.onnx cannot run on cuda:0: this onnxruntime is built for the CPU" in said


@pytest.mark.slow
def test_a_graph_that_settled_for_the_cpu_is_not_listed_as_on_a_gpu(managed, gpus, tmp_path):
    programs = environment("mxnet")
    make_checkpoints(programs / "python", tmp_path)
    server = managed(tmp_path / "one_row", program=programs / "emberlet", env=gpus(1))
    assert "runs on the CPU" in server.stdout + server.stderr
    assert [worker["gpu"] for worker in server.http.get("/models/one_row").json()["workers"]] == [False]


@pytest.mark.slow
@needs_gpu
def test_a_gpu_gives_the_cpus_answer(serve):
    sample = (SAMPLE_MODELS / "digits/samples/seven.json").read_bytes()
    on_cpu, on_gpu = (
        serve(SAMPLE_MODELS / "digits", "--device", device).http.post("/invocations", content=sample).json()
        for device in ("cpu", "cuda")
    )
    assert on_gpu["label"] == on_cpu["label"]
    assert on_gpu["probabilities"][0] == pytest.approx(on_cpu["probabilities"][0], abs=1e-4)


@pytest.mark.slow
@needs_gpu
def test_a_graph_with_no_gpu_operator_is_refused(folder):
    graph = 'g (string[n] x) => (string[m] y) { y = StringNormalizer<locale = "C">(x) }'
    said = emberlet("serve", folder({"model.onnx": graph}), "--port", 0, "--device", "cuda", status=1).stderr
    assert "would all run on the CPU" in said
