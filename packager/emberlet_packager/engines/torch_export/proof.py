"""Holds a compiled graph to its program: in what it answers, and in what it refuses."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from emberlet.core.errors import EmberletError
from emberlet.core.signature import Port
from emberlet.engines import Engine
from emberlet.engines.torch_export.contract import Contract
from emberlet.engines.torch_export.engine import ExportedEngine
from emberlet.model.folder import ModelFolder
from emberlet.model.specs import ModelSpec
from emberlet.serving.offline import offline_model
from emberlet.serving.samples import sample_request
from emberlet_packager.hooks import CannotCompile

_TOLERANCE = 1e-5
_SIZES = (1, 2, 3, 4, 7, 16, 33)

Feeds = Mapping[str, np.ndarray]


class Probe(NamedTuple):
    title: str
    feeds: Feeds


def sample_probes(model: ModelFolder) -> list[Probe]:
    """What the program is given for each sample, once a request has been decoded."""
    probes: list[Probe] = []
    if model.config.samples:
        spy = patch.object(ExportedEngine, "run", autospec=True, side_effect=ExportedEngine.run)
        with spy as run, offline_model(ModelSpec(str(model.path), model.name)) as predict:
            for sample in model.config.samples:
                run.reset_mock()
                predict(sample_request(sample))
                probes += [Probe(f"the sample {sample.input.name}", call.args[1]) for call in run.call_args_list]
    return probes


def made_up_probes(contract: Contract) -> Iterator[Probe]:
    random = np.random.default_rng(0)
    # Inputs usually agree in their rows and their tokens, even where the program does not insist on it.
    usual = {axis.symbol: axis.place for axis in contract.axes}
    unlike = {symbol: number for number, symbol in enumerate(usual)}

    def feeds(turn: int, most: int = 1, groups: Mapping[str, int] = usual) -> dict[str, np.ndarray]:
        """Each group of free axes takes another of the sizes, so that no two can be mistaken for each other."""
        sizes = {symbol: _SIZES[(turn + 2 * group) % len(_SIZES)] for symbol, group in groups.items()}
        return {
            port.name: _values(random, port, _shape(contract, port, sizes), most) for port in contract.signature.inputs
        }

    for turn in range(len(_SIZES) if usual else 3):
        yield Probe("made-up inputs", feeds(turn))
        if len(set(usual.values())) < len(usual):
            yield Probe("made-up inputs", feeds(turn, groups=unlike))
    for port in contract.signature.inputs:
        odd: dict[str, Any] = {}
        if port.dtype.startswith("int"):
            odd = {"a negative number": -1, "a large number": min(10**9, np.iinfo(port.dtype).max)}
            for most in (9, 99):
                yield Probe(f"numbers up to {most} in {port.name!r}", feeds(2) | {port.name: feeds(2, most)[port.name]})
        elif port.dtype.startswith("float"):
            yield Probe(f"zeros in {port.name!r}", (zeros := feeds(1)) | {port.name: 0 * zeros[port.name]})
            odd = {"NaN": np.nan} if contract.handles_nan else {}
        for title, value in odd.items():
            (given := feeds(1))[port.name].flat[-1:] = value
            yield Probe(f"{title} in {port.name!r}", given)


def prove(library: Engine, graph: Engine, probes: list[Probe]) -> None:
    """Raises CannotCompile."""
    answered = 0
    for title, feeds in probes:
        expected, actual = _outcome(library, feeds), _outcome(graph, feeds)
        shapes = ", ".join(str(list(value.shape)) for value in feeds.values())
        if isinstance(expected, str) or isinstance(actual, str):
            said = [outcome if isinstance(outcome, str) else "an answer" for outcome in (expected, actual)]
            if said[0] != said[1]:
                raise CannotCompile(f"for {title} {shapes}, torch gives: {said[0]}; and the graph: {said[1]}")
            continue
        answered += 1
        for name, values in expected.items():
            if difference := _difference(values, actual[name]):
                raise CannotCompile(f"for {title} {shapes}, the graph's {name!r} {difference}")
    if not answered:
        raise CannotCompile("it refuses every made-up input, so the proof needs a sample")


def _shape(contract: Contract, port: Port, sizes: Mapping[str, int]) -> list[int]:
    shape = [size if type(size) is int else 2 for size in port.shape or ()]
    for axis in contract.axes:
        if axis.input == port.name:
            number = axis.low - 1 + sizes[axis.symbol]
            shape[axis.place] = axis.step * min(number, axis.high or number) + axis.offset
    return shape


def _values(random: np.random.Generator, port: Port, shape: list[int], most: int) -> np.ndarray:
    """Whole numbers are small, since they may be ids or a mask."""
    if port.dtype.startswith("float"):
        return np.array(random.standard_normal(shape), port.dtype)
    values = np.array(random.integers(0, 255 if port.dtype == "uint8" else most, shape, endpoint=True), port.dtype)
    if values.ndim > 1:
        values[..., :1] = 1  # so that no row of a mask is empty
    return values


def _outcome(engine: Engine, feeds: Feeds) -> dict[str, np.ndarray] | str:
    try:
        return engine.run(feeds, lambda _: None)
    except EmberletError as error:
        return str(error)


def _difference(expected: np.ndarray, actual: np.ndarray) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(actual, expected) else "is not torch's"
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(float) - expected) / np.maximum(np.abs(expected), 1)
    errors = np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, errors)
    worst = errors.max(initial=0)
    return None if worst <= _TOLERANCE else f"is off by {worst:.2g}, and {_TOLERANCE:g} is allowed"
