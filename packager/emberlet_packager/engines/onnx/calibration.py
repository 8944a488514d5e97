"""Measures, on some of a model's samples, the inputs of its convolutions."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from emberlet.core.scratch import scratch_folder
from emberlet.engines import Resources
from emberlet.engines.onnx.engine import open_session, session_options
from emberlet.model.config import Sample
from emberlet.model.folder import ModelFolder
from emberlet_packager.archive.config_edits import unused_path
from emberlet_packager.engines.onnx.int8_rounding import Moments
from emberlet_packager.engines.onnx.weights import read_graph
from emberlet_packager.samples.environment import Environment
from emberlet_packager.samples.isolation import isolated
from emberlet_packager.samples.running import request_for, run_script

Feeds = dict[str, Any]


def feeds_of(model: ModelFolder, samples: Sequence[Sample], environment: Environment) -> Iterator[Feeds]:
    requests = list(map(request_for, samples))
    with scratch_folder() as folder, isolated(model.path, model.name) as copy:
        for index, request in enumerate(requests):
            (folder / f"{index}.in").write_bytes(request.body)
        job = {"model": str(copy), "name": model.name, "headers": [request.headers for request in requests]}
        child = Path(__file__).with_name("recording_child.py")
        run_script(child, job, folder, environment, f"{model.name} crashed while running its samples")
        for file in sorted(folder.glob("*.feeds")):
            yield pickle.loads(file.read_bytes())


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
