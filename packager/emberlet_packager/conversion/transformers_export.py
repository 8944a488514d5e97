"""Writes a checkpoint's graph, and holds it to the checkpoint's answers. It runs in a Python that has torch."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from emberlet.core.errors import EmberletError, ModelError
from emberlet.engines import Engine, Resources, load_engine
from emberlet.model.checkpoint import Checkpoint
from emberlet.model.config import Config, Sample
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile
from emberlet_packager.conversion.transformers_networks import LOCAL, Network
from emberlet_packager.conversion.transformers_probes import Feeds, Probe, image_probes, text_probes
from emberlet_packager.samples.torch_onnx import cause_of, quietly, write_graph

_TOLERANCE = 1e-3  # of the largest output; rounding alone stays a hundred times below it


def main(job: dict[str, Any]) -> tuple[int, float]:
    """Also writes the tokenizer or the labels, in the form that the task reads. A graph that is there is kept."""
    samples = tuple(Sample(Path(file), content_type=kind) for file, kind in job["samples"])
    config = Config(task=job["task"], samples=samples, task_tables={"image": job["image"]})
    model = ModelFolder(job["name"], Path(job["path"]), config)
    graph = model.path / job["graph"]
    with _stage("loaded", model):
        network = Network(Checkpoint(model.name, model.path), model.task)
        probes = (_for_images if model.task.reads_images else _for_texts)(model, network.transformer)
        network.inputs = list(probes[0].feeds)
    with _stage("exported", model):
        # Largest first, since a short text switches some networks, such as BigBird, to other code for good.
        by_size = sorted(probes, key=lambda probe: -_shape(probe)[1])
        with torch.no_grad():
            answers = [(probe, network.reference(*map(torch.from_numpy, probe.feeds.values()))) for probe in by_size]
        if not graph.exists():
            _write_graph(network, probes[0].feeds, graph)
    engine = load_engine(graph, Resources(threads=torch.get_num_threads()))
    differences = [
        _compare(model, engine, output, [(probe, tensors[place].numpy()) for probe, tensors in answers])
        for place, output in enumerate(network.outputs)
    ]
    return len(probes), max(differences)


@contextmanager
def _stage(done: str, model: ModelFolder) -> Iterator[None]:
    """Both libraries raise every kind of exception."""
    transformers.utils.logging.disable_progress_bar()
    try:
        with quietly():
            yield
    except EmberletError:
        raise
    except Exception as error:
        raise ModelError(f"{model.name} cannot be {done}: {cause_of(error)}") from None


def _for_texts(model: ModelFolder, network: Any) -> list[Probe]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.path, **LOCAL)
    # With no files to read, transformers makes one that knows no words.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens)) < 2:
        raise ModelError(f"{model.name} has no tokenizer: add it with tokenizer.save_pretrained(FOLDER)")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(f"{type(tokenizer).__name__} has no form as tokenizer.json, which the text tasks need")
    _replace(model.path / "tokenizer.json", tokenizer.backend_tokenizer.to_str())
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(getattr(network.config, "pad_token_id", None) or 0)
    taken = inspect.signature(network.forward).parameters
    given = ["input_ids", "attention_mask", *({"token_type_ids"} & set(tokenizer.model_input_names))]
    return text_probes(model, tokenizer, network.config, [name for name in given if name in taken])


def _for_images(model: ModelFolder, network: Any) -> list[Probe]:
    config, labels = network.config, network.config.id2label
    has_labels = SideFile(model, "config.json").values.keys() & {"id2label", "label_names"}
    if not has_labels and not (synset := model.path / "synset.txt").exists():  # timm keeps ImageNet's in its package
        _replace(synset, "".join(f"{labels[index]}\n" for index in range(len(labels))))
    channels = getattr(config, "pretrained_cfg", {}).get("input_size", [getattr(config, "num_channels", 3)])[0]
    return image_probes(model, channels)


def _replace(file: Path, text: str) -> None:
    file.unlink(missing_ok=True)  # it may be a hard link to the user's
    file.write_text(text, encoding="utf-8")


def _write_graph(module: Network, example: Feeds, target: Path) -> None:
    free = {0: "batch"} if "pixel_values" in example else {0: "batch", 1: "sequence"}
    options = {"input_names": module.inputs, "output_names": module.outputs}
    tensors = tuple(map(torch.from_numpy, example.values()))
    write_graph(module, tensors, target, {}, dynamic_shapes=((free,) * len(example),), **options)


def _compare(model: ModelFolder, engine: Engine, output: str, answers: list[tuple[Probe, np.ndarray]]) -> float:
    """Returns the largest difference, relative to the largest output."""
    scale = max(float(np.abs(expected).max()) for _, expected in answers) or 1
    worst = 0.0
    for probe, expected in answers:
        refusal = f"the graph of {model.name} does not match its checkpoint on {probe.title} {list(_shape(probe))}"
        try:
            actual = engine.run(probe.feeds, lambda _: None)[output]
        except EmberletError as failure:
            raise ModelError(f"{refusal}: {failure}") from None
        if actual.shape != expected.shape:
            raise ModelError(f"{refusal}: {output} is {list(actual.shape)}, not {list(expected.shape)}")
        differences = np.abs(actual - expected)
        if (expected.ndim == 3 or output.endswith("_logits")) and "attention_mask" in probe.feeds:
            differences = differences[probe.feeds["attention_mask"] == 1]  # nothing reads the padding's
        if not (error := float(differences.max()) / scale) <= _TOLERANCE:
            raise ModelError(f"{refusal}: {output} is off by {error:.2g} of its largest value (at most {_TOLERANCE})")
        worst = max(worst, error)
    return worst


def _shape(probe: Probe) -> tuple[int, ...]:
    shape: tuple[int, ...] = next(iter(probe.feeds.values())).shape
    return shape
