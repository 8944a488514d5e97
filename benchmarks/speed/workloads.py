"""The models, the requests, and the answers that every contender must give."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from environments import PEERS, QUIET, ROOT, WORK, programs, variables

MODELS = WORK / "models"
NOISE = 1e-4

_REQUESTS = 256
_WORDS = [
    "the",
    "a",
    "of",
    "to",
    "and",
    "in",
    "that",
    "it",
    "for",
    "with",
    "model",
    "server",
    "quick",
    "slow",
    "answer",
    "question",
    "customer",
    "order",
    "price",
    "shop",
    "city",
    "river",
    "music",
    "garden",
    "winter",
    "morning",
    "train",
    "people",
    "report",
    "number",
    "water",
    "light",
    "story",
    "market",
    "school",
    "friend",
    "paper",
    "window",
]  # each is one token
_TASKS = {"tiny": [], "text": ["--task", "text-embedding"], "image": ["--task", "image-classification"]}


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    kind: str  # of model: tiny, text or image
    inputs: list[Any]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """From the plain model file, one input at a time, by code that shares nothing with Emberlet."""
        import pickle

        code = (
            "import pickle, sys, predictors; predict = predictors.load(); "
            "pickle.dump([predict([item])[0] for item in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
        )
        environment = variables("fastapi") | {"BENCH_KIND": self.kind, "BENCH_MODEL": str(plain(self.kind))}
        answers = subprocess.check_output(
            [programs("fastapi") / "python", "-c", code], input=pickle.dumps(self.inputs), cwd=PEERS, env=environment
        )
        return [np.array(_numbers(answer)) for answer in pickle.loads(answers)]

    def check(self, index: int, reply: bytes | str, tolerance: float = NOISE) -> None:
        found, expected = np.array(_numbers(json.loads(reply))), self.expected[index]
        if found.shape != expected.shape or not np.abs(found - expected).max() <= tolerance:
            raise AssertionError(f"wrong answer to {self.name} request {index}: {reply[:200]!r}")


def _numbers(answer: Any) -> list[float]:
    """Each server wraps the same numbers in its own way."""
    if isinstance(answer, dict):
        return _numbers(next(answer[key] for key in ("outputs", "data", "score") if key in answer))
    return [number for item in answer for number in _numbers(item)] if isinstance(answer, list) else [answer]


@cache
def workload(name: str) -> Workload:
    chance = random.Random(0)
    if name == "tiny":
        return Workload(name, "tiny", [[[round(chance.gauss(), 4) for _ in range(32)]] for _ in range(_REQUESTS)])
    if name == "resnet":
        return Workload(name, "image", _photos(chance))
    # Equal is 19 tokens. Mixed has the same median, and the long tail of real text: 6 to 128.
    words = [
        17 if name == "equal" else min(126, max(4, round(chance.lognormvariate(2.83, 0.7)))) for _ in range(_REQUESTS)
    ]
    return Workload(name, "text", [" ".join(chance.choices(_WORDS, k=count)) for count in words])


def _photos(chance: random.Random) -> list[bytes]:
    """Crops of scikit-learn's two sample photos, at 640 x 480."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photos = []
    for pixels in load_sample_images().images * 8:
        left, top = chance.randrange(100), chance.randrange(20)
        crop = Image.fromarray(pixels).resize((640, 480), box=(left, top, left + 540, top + 405))
        crop.save(file := BytesIO(), "JPEG", quality=90)
        photos.append(file.getvalue())
    return photos


@cache
def plain(kind: str) -> Path:
    """The folder that peers load, and that Emberlet's is packed from."""
    if not (folder := MODELS / kind).exists():
        shutil.rmtree(draft := MODELS / "draft", ignore_errors=True)
        draft.mkdir(parents=True)
        {"tiny": _make_mlp, "text": _fetch_minilm, "image": _export_resnet}[kind](draft)
        draft.rename(folder)
    return folder


@cache
def packed(kind: str, *flags: str) -> Path:
    """As it lies in an image."""
    source, folder = plain(kind), MODELS / "-".join((kind, "packed", *flags[1::2]))
    first = workload({"text": "mixed", "image": "resnet"}.get(kind, kind)).inputs
    sample = MODELS / ("sample.jpg" if kind == "image" else "sample.json")
    sample.write_bytes(first[0] if kind == "image" else json.dumps({"inputs": first[0]}).encode())
    options = ["--format", "dir", "--output", folder, "--sample", sample, *_TASKS[kind], *flags]
    command = [programs("emberlet") / "emberlet", "pack", f"model={source}", *options]
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    subprocess.run(command, check=True, env=variables("emberlet"), stdout=subprocess.DEVNULL)
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)  # or its weights would be copied at each start
    return folder


def _make_mlp(folder: Path) -> None:
    import onnx.parser

    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        mlp (float[n, 32] x) => (float[n, 4] y) {
            hidden = Gemm(x, w1, b1)
            active = Relu(hidden)
            y = Gemm(active, w2, b2)
        }""")
    chance = np.random.default_rng(0)
    for name, shape in {"w1": (32, 64), "b1": (64,), "w2": (64, 4), "b2": (4,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(chance.normal(0, 0.2, shape).astype("f4"), name))
    onnx.save(model, folder / "model.onnx")


def _fetch_minilm(folder: Path) -> None:
    from emberlet.model import remote
    from emberlet.settings import read_settings

    with remote.fetch("hf://Xenova/all-MiniLM-L6-v2", read_settings(), None) as fetched:
        for file in (*fetched.glob("*.json"), fetched / "onnx/model.onnx"):
            shutil.copyfile(file, folder / file.name)


def _export_resnet(folder: Path) -> None:
    """It takes torch and timm, which get an environment of their own."""
    python, uv = WORK / "environments/export/bin/python", Path(sys.executable).with_name("uv")
    export = ["pack", "hf://timm/resnet18.a1_in1k", "--to", "onnx", "--no-verify", "--format", "dir", "-o", folder]
    for command in (
        [uv, "venv", "--quiet", "--allow-existing", "--seed", "--python", sys.executable, python.parents[1]],
        [python, "-m", "pip", "install", "--quiet", "--no-compile", "torch==2.14.1", "torchvision==0.29.1"],
        [uv, "pip", "install", "--quiet", "--python", python, "--editable", ROOT, "onnxscript", "timm", "transformers"],
        [python, "-m", "emberlet", *export],
    ):
        subprocess.run(command, check=True, env=os.environ | QUIET)
    shutil.rmtree(folder / "MAR-INF")
    shutil.rmtree(python.parents[1])  # several GB, since torchvision needs a CUDA build of torch
