"""Times `emberlet build --no-verify --push` after a one-line edit to a handler that sits beside large weights.

    python benchmarks/rebuild.py [--megabytes 500] [--runs 5] [--base REF_OR_TAR]

It needs docker-registry, which it starts on loopback. With no --base it uses the tests' Debian base, and needs root.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

HANDLERS = {
    "weights.bin": "class Handler:\n    def predict(self, value):\n        return {}\n",
    "model.onnx": "class Handler:\n    def postprocess(self, outputs):\n        return {}\n",
}
# A child's peak memory starts from its parent's size, so whatever is large is made in a process of its own.
MAKE_BASE = "import sys, pathlib; from support import bases; bases.debian().save(pathlib.Path(sys.argv[1]))"
MAKE_WEIGHTS = """
import os, sys
file, size = sys.argv[1], int(sys.argv[2])
if file.endswith(".bin"):
    with open(file, "wb") as weights:
        weights.writelines(os.urandom(10**6) for _ in range(size // 10**6))
else:
    from onnx import TensorProto, helper, save
    table = helper.make_tensor("table", TensorProto.UINT8, [size // 1000, 1000], os.urandom(size), raw=True)
    row = helper.make_tensor_value_info("row", TensorProto.INT64, ["n"])
    found = helper.make_tensor_value_info("found", TensorProto.UINT8, ["n", 1000])
    graph = helper.make_graph([helper.make_node("Gather", ["table", "row"], ["found"])], "g", [row], [found], [table])
    save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), file)
"""


@dataclass
class Run:
    wall_seconds: float
    cpu_seconds: float  # of the command and its children, and not of the registry
    peak_bytes: int
    uploaded_bytes: int
    compressed: list[str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--base", metavar="REF_OR_TAR")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="emberlet-benchmark-") as scratch:
        base = args.base or str(Path(scratch, "base.tar"))
        if not args.base:
            subprocess.run([sys.executable, "-c", MAKE_BASE, base], cwd=sys.path[0], check=True)
        print("| Weights | Build | Wall s (range) | CPU s | Peak MB | Uploaded kB | Compressed |\n" + "|---" * 7 + "|")
        for weights in HANDLERS:
            measure(weights, args.megabytes, args.runs, base, Path(scratch))


def measure(weights: str, megabytes: int, runs: int, base: str, scratch: Path) -> None:
    from support.ecr import docker_registry

    model = scratch / weights.replace(".", "-")
    model.mkdir()
    subprocess.run([sys.executable, "-c", MAKE_WEIGHTS, model / weights, str(megabytes * 10**6)], check=True)

    def edit_and_push(version: int, registry: str) -> Run:
        (model / "handler.py").write_text(HANDLERS[weights].format(version))
        return build([str(model), "--no-verify", "--base", base, "--push", "--tag", f"{registry}/model"], scratch)

    with docker_registry(scratch / f"{model.name}-registry") as registry:
        show(weights, "First", [edit_and_push(0, registry)])
        show(weights, "Handler edit", [edit_and_push(version + 1, registry) for version in range(runs)])
    with docker_registry(scratch / f"{model.name}-empty-registry") as registry:
        show(weights, "Cached, to an empty registry", [edit_and_push(runs, registry)])


def build(arguments: list[str], scratch: Path) -> Run:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    env = {"UV_CACHE_DIR": f"{user_cache}/uv", **os.environ, "XDG_CACHE_HOME": str(scratch / "cache")}
    command = [str(Path(sys.executable).with_name("emberlet")), "build", "--json", *arguments]
    with (scratch / "out").open("w") as out, (scratch / "log").open("w") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=out, stderr=log, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
    lines = (scratch / "log").read_text().splitlines()
    if process.returncode:
        sys.exit("\n".join(lines))
    return Run(
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        json.loads((scratch / "out").read_text())["pushed"]["uploaded_bytes"],
        [line.removeprefix("Compressing ").removesuffix(" ...") for line in lines if line.startswith("Compressing")],
    )


def show(weights: str, title: str, runs: list[Run]) -> None:
    """Median times, and the worst of the rest."""
    walls = [run.wall_seconds for run in runs]
    cells = [
        weights,
        title,
        f"{statistics.median(walls):.2f}" + (f" ({min(walls):.2f} to {max(walls):.2f})" if len(runs) > 1 else ""),
        f"{statistics.median(run.cpu_seconds for run in runs):.2f}",
        f"{max(run.peak_bytes for run in runs) / 1e6:.0f}",
        f"{max(run.uploaded_bytes for run in runs) / 1e3:,.1f}",
        ", ".join(dict.fromkeys(layer for run in runs for layer in run.compressed)) or "nothing",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
