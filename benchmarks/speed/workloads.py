"""The models, the requests, and the answers that every contender must give."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from environments import PEERS, ROOT, WORK, programs, run, variables

MODELS = WORK / "models"
NOISE = 1e-4
INT8, REDUCED = "int8", "reduced"  # other ways to pack
NO_TYPES = "no types"
FEATURES = ("a", "b", "c")  # of the narrow model

_REQUESTS = 256
_VOCABULARY = """the a of to and in that it for with model server quick slow answer question customer order price shop
city river music garden winter morning train people report number water light story market school friend paper window"""
_WORDS = _VOCABULARY.split()  # each is one token
_TASKS = {"text": "text-embedding", "rerank": "rerank", "image": "image-classification"}
# How far an answer may be from the plain file's: in float32, and with int8 or reduced decoding. A reranker's scores are
# logits of about 10, and the others' are at most 1.
_TOLERANCES = {"rerank": (10 * NOISE, 1), "image": (NOISE, 0.1)}
_SAMPLES = {
    "tiny": [[0.5] * 32],
    "narrow": [[0.5] * len(FEATURES)],
    "text": "The parcel came two weeks late, and nobody at the shop could say why.",
    "rerank": {"query": "Who wrote Emma?", "texts": ["Paris is the capital of France.", "Jane Austen wrote Emma."]},
}
_CALIBRATION_PHOTOS = 16
_ANSWER_KEYS = ("outputs", "predictions", "results", "data", "embedding", "score", "relevance_score", "y")


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    kind: str  # of model: tiny, narrow, text, rerank or image
    inputs: list[Any]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        return self._reference()

    @cached_property
    def expected_without_types(self) -> list[np.ndarray]:
        """Infinity gives a reranker no token types, which changes its scores and not its work."""
        return self._reference(BENCH_NO_TYPES="1")

    def check(self, index: int, reply: bytes | str, variant: str = "") -> float:
        untyped = variant == NO_TYPES and self.kind == "rerank"
        expected = (self.expected_without_types if untyped else self.expected)[index]
        request = f"{self.name} request {index}: {reply[:200]!r}"
        return largest_error(np.array(numbers(json.loads(reply))), expected, tolerance(self.kind, variant), request)

    def _reference(self, **extra: str) -> list[np.ndarray]:
        """From the plain model file, one input at a time, by code that shares nothing with Emberlet."""
        code = (
            "import pickle, sys, predictors; predict = predictors.load(); "
            "pickle.dump([predict([item])[0] for item in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
        )
        environment = variables("fastapi") | {"BENCH_KIND": self.kind, "BENCH_MODEL": str(plain(self.kind)), **extra}
        answers = subprocess.check_output(
            [programs("fastapi") / "python", "-c", code], input=pickle.dumps(self.inputs), cwd=PEERS, env=environment
        )
        return [np.array(numbers(answer)) for answer in pickle.loads(answers)]


def largest_error(found: np.ndarray, expected: np.ndarray, allowed: float, request: str) -> float:
    error = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    if not error <= allowed:
        raise AssertionError(f"the answer is out by {error:.2g} for {request}")
    return float(error)


def tolerance(kind: str, variant: str) -> float:
    return _TOLERANCES.get(kind, (NOISE, 0.05))[variant in (INT8, REDUCED)]


def numbers(answer: Any) -> list[float]:
    """Each server wraps the same numbers in its own way. Ranked passages go back to the order of the request."""
    if isinstance(answer, dict):
        return numbers(next(answer[key] for key in _ANSWER_KEYS if key in answer))
    if not isinstance(answer, list):
        return [answer]
    if answer and isinstance(answer[0], dict) and "index" in answer[0]:
        answer = sorted(answer, key=lambda item: item["index"])
    return [number for item in answer for number in numbers(item)]


@cache
def workload(name: str) -> Workload:
    chance = random.Random(0)

    def rows(count: int, width: int) -> list[list[float]]:
        return [[round(chance.gauss(), 4) for _ in range(width)] for _ in range(count)]

    def text(words: int) -> str:
        return " ".join(chance.choices(_WORDS, k=words))

    def length(median: int, spread: float, most: int) -> int:
        """With the long tail of real text."""
        return min(most, max(4, round(median * chance.lognormvariate(0, spread))))

    kind, count, make = {
        "tiny": ("tiny", _REQUESTS, lambda _: rows(1, 32)),
        "narrow": ("narrow", 1, lambda _: rows(10_000, len(FEATURES))),
        "equal": ("text", _REQUESTS, lambda _: text(17)),  # 19 tokens
        "mixed": ("text", _REQUESTS, lambda _: text(length(17, 0.7, 126))),
        "rerank": ("rerank", 8, lambda _: {"query": text(6), "texts": [text(length(50, 0.6, 240)) for _ in range(32)]}),
        "resnet": ("image", 16, lambda number: _photo(number, chance)),
        "photos": ("image", 4, lambda number: _photo(number, chance, (4000, 3000), grain=4)),
    }[name]
    return Workload(name, kind, [make(number) for number in range(count)])


def _photo(number: int, chance: random.Random, size: tuple[int, int] = (640, 480), grain: float = 0) -> bytes:
    """A crop of one of scikit-learn's two photos. Grain gives an enlarged one the bytes of a camera's."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    left, top = chance.randrange(100), chance.randrange(20)
    crop = Image.fromarray(load_sample_images().images[number % 2]).resize(size, box=(left, top, left + 540, top + 405))
    if grain:
        noise = grain * np.random.default_rng(number).standard_normal((size[1], size[0], 1), np.float32)
        crop = Image.fromarray((np.asarray(crop) + noise).clip(0, 255).astype(np.uint8))
    crop.save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


@cache
def plain(kind: str) -> Path:
    """The folder that peers load, and that Emberlet's is packed from."""
    if not (folder := MODELS / kind).exists():
        shutil.rmtree(draft := MODELS / f"{kind}.draft", ignore_errors=True)
        draft.mkdir(parents=True)
        makers = {"tiny": _make_mlp, "narrow": _make_linear, "text": _fetch_minilm}
        (makers | {"rerank": _export_reranker, "image": _export_resnet})[kind](draft)
        draft.rename(folder)
    return folder


@cache
def packed(kind: str, variant: str = "") -> Path:
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        source = shutil.copytree(plain(kind), Path(scratch, "model"), copy_function=os.link)
        options = [f"--sample={file}" for file in _samples(kind, variant, Path(scratch, "samples"))]
        options += ["--task", _TASKS[kind]] if kind in _TASKS else []
        if variant == INT8:
            options += ["--quantize", "int8", "--quantize-tolerance", tolerance(kind, INT8)]
        if variant == REDUCED:
            config = tomlkit.parse((file := source / "emberlet.toml").read_text())
            config.setdefault("image", {})["reduced_decoding"] = True
            file.unlink()  # it is a link to the peers' copy
            file.write_text(tomlkit.dumps(config))
        return pack(source, "-".join(filter(None, (kind, "packed", variant))), *options)


def pack(source: Path, name: str, *options: object) -> Path:
    """As it lies in an image: a folder whose weights are read-only, and so are mapped in place."""
    if (folder := MODELS / name).exists():
        run("chmod", "-R", "u+w", folder)
        shutil.rmtree(folder)
    command = [programs("emberlet") / "emberlet", "pack", f"model={source}", "--format", "dir", "--output", folder]
    run(*command, *options, env=variables("emberlet"))
    run("chmod", "-R", "a-w", folder)
    return folder


def _samples(kind: str, variant: str, folder: Path) -> list[Path]:
    """One request, or the photos that calibrate int8. No request holds any of those."""
    folder.mkdir()
    if kind != "image":
        (folder / "sample.json").write_text(json.dumps({"inputs": _SAMPLES[kind]}))
    else:
        chance = random.Random(1)
        for number in range(_CALIBRATION_PHOTOS if variant == INT8 else 1):
            (folder / f"{number:02}.jpg").write_bytes(_photo(number, chance))
    return sorted(folder.iterdir())


def _make_mlp(folder: Path) -> None:
    graph = """mlp (float[n, 32] x) => (float[n, 4] y) {
        hidden = Gemm(x, w1, b1)
        active = Relu(hidden)
        y = Gemm(active, w2, b2)
    }"""
    _save_graph(folder, graph, w1=(32, 64), b1=(64,), w2=(64, 4), b2=(4,))


def _make_linear(folder: Path) -> None:
    _save_graph(folder, "linear (float[n, 3] x) => (float[n, 2] y) { y = Gemm(x, w, b) }", w=(3, 2), b=(2,))
    (folder / "emberlet.toml").write_text(tomlkit.dumps({"features": FEATURES}))


def _save_graph(folder: Path, graph: str, **weights: tuple[int, ...]) -> None:
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}')
    chance = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(chance.normal(0, 0.2, shape).astype("f4"), name))
    onnx.save(model, folder / "model.onnx")


def _fetch_minilm(folder: Path) -> None:
    from emberlet.model import remote
    from emberlet.settings import read_settings

    with remote.fetch("hf://Xenova/all-MiniLM-L6-v2", read_settings(), None) as fetched:
        for file in (*fetched.glob("*.json"), fetched / "onnx/model.onnx"):
            shutil.copyfile(file, folder / file.name)


def _export_reranker(folder: Path) -> None:
    """By Optimum, whose graphs Infinity's optimiser knows best."""
    model = ["--model", "cross-encoder/ms-marco-MiniLM-L6-v2", "--library-name", "transformers"]
    exporter = programs("infinity") / "optimum-cli"
    run(exporter, "export", "onnx", *model, "--task", "text-classification", folder, seconds=None)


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
        run(*command, seconds=None)
    shutil.rmtree(folder / "MAR-INF")
    shutil.rmtree(python.parents[1])  # several GB, since torchvision needs a CUDA build of torch
