"""Loads a checkpoint, writes its graph, and holds the graph to the checkpoint's answers."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from emberlet.core.errors import EmberletError, ModelError, listing
from emberlet.core.registry import TaskRow
from emberlet.engines import Resources, load_engine
from emberlet.model.folder import ModelFolder
from emberlet.tasks.side_files import SideFile
from emberlet_packager import progress
from emberlet_packager.conversion.transformers_probes import Feeds, Probe, image_probes, text_probes

_TOLERANCE = 1e-3  # of the largest output; rounding alone stays a hundred times below it
_OPSET = 18
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class _OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any, inputs: list[str], output: str) -> None:
        super().__init__()
        self.network, self.inputs, self.output = network, inputs, output

    def forward(self, *tensors: Any) -> Any:
        return self.network(**dict(zip(self.inputs, tensors, strict=True)), return_dict=True)[self.output]


def export(model: ModelFolder, task: TaskRow, target: Path) -> None:
    """Also writes the tokenizer or the labels, in the form that the task reads."""
    with _stage("Loading", "loaded", model):
        network = _load(model, task)
        probes = _for_images(model, network) if task.reads_images else _for_texts(model, network)
    module = _OneOutput(network, list(probes[0].feeds), task.output).eval()
    with _stage("Exporting", "exported", model):
        # Largest first, since a short text switches some networks, such as BigBird, to other code for good.
        by_size = sorted(probes, key=lambda probe: -_shape(probe)[1])
        with torch.no_grad():
            answers = [(probe, module(*map(torch.from_numpy, probe.feeds.values())).numpy()) for probe in by_size]
        _write_graph(module, probes[0].feeds, target)
    error = _compare(model, target, task.output, answers)
    progress.say(f"The graph matches the checkpoint on {len(probes)} inputs, to {error:.1g} of the largest output")


@contextmanager
def _stage(title: str, done: str, model: ModelFolder) -> Iterator[None]:
    """Both libraries talk a great deal, and raise every kind of exception."""
    transformers.utils.logging.disable_progress_bar()
    with progress.step(f"{title} {model.name}"), warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        logging.disable(logging.CRITICAL)
        try:
            yield
        except EmberletError:
            raise
        except Exception as error:
            cause = error.__cause__ or error  # torch wraps it in a page of advice
            summary = str(cause).strip().partition("\n")[0]
            raise ModelError(f"{model.name} cannot be {done}: {type(cause).__name__}: {summary}") from None
        finally:
            logging.disable(logging.NOTSET)


def _load(model: ModelFolder, task: TaskRow) -> Any:
    network, report = getattr(transformers, task.auto_class).from_pretrained(
        model.path,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",  # config.json could otherwise name a kernel to download and run
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **_LOCAL,
    )
    # transformers fills these with random numbers. An embedding never passes through the pooler.
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if absent := {key for key in absent if task.architecture or not key.startswith("pooler.")}:
        raise ModelError(
            f"{model.name} was not trained for {task.name}, or does not fit its config.json: "
            f"its weights lack {listing(sorted(absent), 4)}"
        )
    return network


def _for_texts(model: ModelFolder, network: Any) -> list[Probe]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.path, **_LOCAL)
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


def _write_graph(module: _OneOutput, example: Feeds, target: Path) -> None:
    free = {0: "batch"} if "pixel_values" in example else {0: "batch", 1: "sequence"}
    program = torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, example.values())),
        input_names=module.inputs,
        output_names=[module.output],
        dynamic_shapes=(tuple(free for _ in example),),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
    for file in (target, target.with_name(f"{target.name}.data")):
        file.unlink(missing_ok=True)
    program.save(target, external_data=True)


def _compare(model: ModelFolder, graph: Path, output: str, answers: list[tuple[Probe, np.ndarray]]) -> float:
    """Returns the largest difference, relative to the largest output."""
    engine = load_engine(graph, Resources(threads=torch.get_num_threads()))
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
        if output == "last_hidden_state" and "attention_mask" in probe.feeds:  # nothing reads the padding's vectors
            differences = differences[probe.feeds["attention_mask"] == 1]
        if not (error := float(differences.max()) / scale) <= _TOLERANCE:
            raise ModelError(f"{refusal}: {output} is off by {error:.2g} of its largest value (at most {_TOLERANCE})")
        worst = max(worst, error)
    return worst


def _shape(probe: Probe) -> tuple[int, ...]:
    shape: tuple[int, ...] = next(iter(probe.feeds.values())).shape
    return shape
