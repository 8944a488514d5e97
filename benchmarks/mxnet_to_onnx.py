"""Measures what `pack --to onnx` saves on a ResNet-18: cold start, memory, time a request and image size.

    python benchmarks/mxnet_to_onnx.py [--runs 5] [--base REF_OR_TAR]

Both forms are served from the tests' MXNet environment. With no --base it uses the tests' Debian base, and needs root.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

SHAPE = [3, 224, 224]
REQUESTS = 20
# The weights are random, which changes none of the costs.
MAKE_CHECKPOINT = f"""
import sys
from emberlet.engines.mxnet_shim import import_mxnet
mx = import_mxnet()
mx.random.seed(0)
network = mx.gluon.model_zoo.vision.resnet18_v1()
network.initialize(mx.init.Xavier())
network.hybridize()
network(mx.nd.ones([1, *{SHAPE}]))
network.export(sys.argv[1])
"""


def main() -> None:
    from support import bases
    from support.tools import emberlet, environment

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--base", metavar="REF_OR_TAR")
    args = parser.parse_args()

    programs = environment("mxnet")
    with tempfile.TemporaryDirectory(prefix="emberlet-benchmark-") as name:
        scratch = Path(name)
        forms = {"MXNet": scratch / "mxnet", "ONNX": scratch / "onnx"}
        forms["MXNet"].mkdir()
        subprocess.run([programs / "python", "-c", MAKE_CHECKPOINT, forms["MXNet"] / "resnet"], check=True)
        signature = {"inputs": [{"data_name": "data", "data_shape": [0, *SHAPE]}]}
        (forms["MXNet"] / "signature.json").write_text(json.dumps(signature))
        packed = emberlet("pack", forms["MXNet"], "--to", "onnx", "--format", "dir", "-o", forms["ONNX"])
        print(packed.stderr, file=sys.stderr)

        runs: dict[str, list[tuple[float, ...]]] = {form: [] for form in forms}
        for _ in range(args.runs + 1):  # in turns, so that other load falls on both; the first fills the page cache
            for form, model in forms.items():
                runs[form].append(serve(programs / "emberlet", model, scratch))

        base = args.base or bases.debian().save(scratch / "base.tar")
        print(
            "| Form | Cold start s | Its CPU s | Memory MB | Request ms | Image MB | Packages MB |\n" + "|---" * 7 + "|"
        )
        for form, model in forms.items():
            start, cpu, memory, request = map(statistics.median, zip(*runs[form][1:], strict=True))
            built = emberlet("build", model, "--no-verify", "--base", base, "-o", scratch / "image.tar", "--json")
            image, packages = sizes(json.loads(built.stdout))
            print(f"| {form} | {start:.2f} | {cpu:.2f} | {memory:.0f} | {request:.0f} | {image:.0f} | {packages:.0f} |")


def serve(program: Path, model: Path, scratch: Path) -> tuple[float, ...]:
    """Seconds to the first answer, the CPU seconds in those, resident megabytes, and milliseconds a later request."""
    from support.servers import Server

    np.save(body := io.BytesIO(), np.random.default_rng(0).random([1, *SHAPE], np.float32))

    def answered() -> bool:
        with suppress(httpx.TransportError):
            reply = server.http.post(
                "/invocations", content=body.getvalue(), headers={"content-type": "application/x-npy"}
            )
            return reply.status_code != 503 and reply.raise_for_status().is_success
        assert server.process.poll() is None, server.stderr
        return False

    started = time.monotonic()
    server = Server([model, "--threads", 1], scratch / "server", program=program)
    try:
        while not answered():
            time.sleep(0.01)
        start, process = time.monotonic() - started, psutil.Process(server.process.pid)
        cpu = sum(process.cpu_times()[:2])
        durations = []
        for _ in range(REQUESTS):
            started = time.monotonic()
            assert answered()
            durations.append(time.monotonic() - started)
        return start, cpu, process.memory_info().rss / 1e6, statistics.median(durations) * 1e3
    finally:
        server.kill()


def sizes(report: dict[str, Any]) -> tuple[float, float]:
    """Compressed megabytes: of the whole image, and of its Python packages."""
    layers = report["layers"]
    packages = (layer for layer in layers if layer["holds"].startswith(("package ", "dependencies")))
    return sum(layer["size_bytes"] for layer in layers) / 1e6, sum(layer["size_bytes"] for layer in packages) / 1e6


if __name__ == "__main__":
    main()
