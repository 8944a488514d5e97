"""Reads graph.json into layers, in the order in which they run."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from emberlet.compat.angel.engine.functions import ACTIVATIONS, LOSSES, Activation, Loss
from emberlet.core.errors import ModelError, brief, listing, unknown_name
from emberlet.core.logs import log
from emberlet.core.text import decode_text

_LEAVES = ("SimpleInputLayer", "Embedding")
_OF_ONE = ("FCLayer", "BiInnerSumCross", "BiInteractionCross", "BiInnerCross")
_OF_SEVERAL = ("SumPooling", "MulPooling", "DotPooling", "ConcatLayer")
_LOSS_LAYERS = ("LossLayer", "SimpleLossLayer")
_TYPES = (*_LEAVES, *_OF_ONE, *_OF_SEVERAL, *_LOSS_LAYERS)

_Width = Annotated[int, msgspec.Meta(le=2**31 - 1)]


class _Function(msgspec.Struct):
    type: str
    proba: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5


class _Entry(msgspec.Struct):
    type: str
    name: str = ""
    inputlayer: str | None = None
    inputlayers: list[str] = []
    outputdim: _Width = 0
    outputdims: list[_Width] = []
    numfactors: _Width = 0
    transfunc: str | _Function | None = None
    transfuncs: list[str | _Function] = []
    lossfunc: str | _Function = "LogLoss"


class _Data(msgspec.Struct):
    indexrange: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
    format: str = "libsvm"


class _Model(msgspec.Struct):
    modeltype: str = "T_FLOAT_DENSE"


class _File(msgspec.Struct):
    data: _Data
    layers: list[_Entry] | dict[str, _Entry]
    model: _Model = msgspec.field(default_factory=_Model)
    default_trandfunc: str | _Function = "Relu"  # Angel's spelling


class Layer(NamedTuple):
    name: str
    type: str
    inputs: tuple[str, ...]
    width: int  # as declared, which only some types need
    factors: int
    activation: Activation


class Graph(NamedTuple):
    features: int
    dtype: str
    has_long_keys: bool
    is_dense: bool
    layers: list[Layer]  # the last one gives the scores
    loss: Loss


def read_graph(file: Path) -> Graph:
    try:
        return _graph(msgspec.json.decode(decode_text(file.read_bytes()), type=_File, strict=False))
    except (OSError, ValueError, RecursionError, msgspec.DecodeError, ModelError) as error:
        raise ModelError(f"{file.name}: {error}") from None


def _graph(file: _File) -> Graph:
    keyed = file.layers.items() if isinstance(file.layers, dict) else ((entry.name, entry) for entry in file.layers)
    layers: dict[str, Layer] = {}
    losses: dict[str, _Entry] = {}
    for name, entry in keyed:
        if not name:
            raise ModelError(f"a layer of type {brief(entry.type)} has no name")
        try:
            made = list(_layers(name, entry, file.default_trandfunc))
        except ModelError as error:
            raise ModelError(f"layer {brief(name)}: {error}") from None
        for layer in made:
            if layers.setdefault(layer.name, layer) is not layer:
                raise ModelError(f"two layers are called {brief(layer.name)}")
        if made[-1].type in _LOSS_LAYERS:
            losses[name] = entry
    if len(losses) != 1:
        raise ModelError(f"it needs one LossLayer, but has {listing(losses) or 'none'}")
    [(name, entry)] = losses.items()
    kind = file.model.modeltype.upper()
    return Graph(
        features=file.data.indexrange,
        dtype="float64" if "DOUBLE" in kind else "float32",
        has_long_keys="LONGKEY" in kind,
        is_dense=file.data.format.lower() == "dense",
        layers=_in_order(layers, name)[:-1],
        loss=_loss(entry.lossfunc),
    )


def _layers(name: str, entry: _Entry, default: str | _Function) -> Iterator[Layer]:
    """An FCLayer with several `outputdims` is a chain, whose last link has the entry's own name."""
    if not (kind := _spelled(entry.type, _TYPES)):
        raise ModelError(f"Emberlet does not run the type {brief(entry.type)}; it runs {', '.join(_TYPES)}")
    inputs = tuple(entry.inputlayers if kind in _OF_SEVERAL else filter(None, [entry.inputlayer]))
    if kind in _LEAVES:
        inputs = ()
    elif not inputs:
        raise ModelError(f"it has no {'inputlayers' if kind in _OF_SEVERAL else 'inputlayer'}")
    widths, functions = [entry.outputdim], [entry.transfunc or default]
    if kind == "FCLayer" and entry.outputdims:
        widths, functions = entry.outputdims, entry.transfuncs or functions * len(entry.outputdims)
        if len(functions) != len(widths):
            raise ModelError(f"it has {len(widths)} outputdims but {len(functions)} transfuncs")
    if kind in ("SimpleInputLayer", "FCLayer") and min(widths) < 1:
        raise ModelError("it needs an outputdim of 1 or more")
    if kind == "Embedding" and entry.numfactors < 1:
        raise ModelError("it needs a numfactors of 1 or more")
    for number, (width, function) in enumerate(zip(widths, functions, strict=True)):
        link = name if number == len(widths) - 1 else f"{name}_{number}"
        yield Layer(link, kind, inputs, width, entry.numfactors, _activation(function))
        inputs = (link,)


def _in_order(layers: dict[str, Layer], last: str) -> list[Layer]:
    """Those that `last` depends on, and itself."""
    needed, waiting = {}, [last]
    while waiting:
        layer = layers[waiting.pop()]
        needed[layer.name] = layer.inputs
        for name in layer.inputs:
            if name not in layers:
                raise ModelError(f"layer {brief(layer.name)}: {unknown_name('input layer', name, layers)}")
            if name not in needed:
                waiting.append(name)
    try:
        return [layers[name] for name in TopologicalSorter(needed).static_order()]
    except CycleError as error:
        raise ModelError(f"the layers {listing(error.args[1][1:])} feed one another") from None


def _activation(given: str | _Function) -> Activation:
    function = _Function(given) if isinstance(given, str) else given
    if not (name := _spelled(function.type, ACTIVATIONS)):
        raise ModelError(unknown_name("transfunc", function.type, ACTIVATIONS))
    plain, kept = ACTIVATIONS[name], 1 - function.proba
    return (lambda scores: plain(scores) * kept) if "Dropout" in name else plain


def _loss(given: str | _Function) -> Loss:
    written = given if isinstance(given, str) else given.type
    if not (name := _spelled(written, LOSSES)):  # the model was then trained with LogLoss too
        log.warning(
            "graph.json: %s. Like Angel, Emberlet takes it for LogLoss", unknown_name("lossfunc", written, LOSSES)
        )
    return LOSSES[name or "LogLoss"]


def _spelled(name: str, known: Iterable[str]) -> str | None:
    return next((each for each in known if each.lower() == name.lower()), None)
