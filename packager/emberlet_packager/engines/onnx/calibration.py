"""Measures, on some of a model's samples, the inputs of its convolutions."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from emberlet.engines import Resources
from emberlet.engines.onnx.engine import open_session, session_options
from emberlet.model.config import Sample
from emberlet.model.folder import ModelFolder
from emberlet_packager.archive.config_edits import unused_path
from emberlet_packager.engines.onnx.int8_rounding import Moments
from emberlet_packager.engines.onnx.weights import read_graph
from emberlet_packager.samples.environment import Environment
from emberlet_packager.samples.running import run_samples

Feeds = dict[str, Any]


def feeds_of(model: ModelFolder, samples: Sequence[Sample], environment: Environment) -> Iterator[Feeds]:
    child = Path(__file__).with_name("recording_child.py")
    for answer in run_samples(model.path, model.name, samples, environment, child=child):
        yield from pickle.loads(answer.body)


def measure(file: Path, names: list[str], runs: Iterable[Feeds]) -> dict[str, Moments]:
    """`names` are of tensors whose second axis has the channels."""
    probe = read_graph(file)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    beside = unused_path(file)  # it shares the weights files
    try:
        beside.write_bytes(probe.SerializeToString())
        session = open_session(beside, session_options(Resources()))
    finally:
        beside.unlink(missing_ok=True)
    found: dict[str, Moments] = {}
    for feeds in runs:
        for name, values in zip(names, session.run(names, feeds), strict=True):
            channels = values.swapaxes(0, 1).reshape(values.shape[1], -1)
            products, pixels = found.get(name, (0, 0))
            found[name] = Moments(products + channels @ channels.T, pixels + channels.shape[1])
    return found
