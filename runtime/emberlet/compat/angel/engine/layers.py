"""A graph's layers with their weights, each as a function of a whole batch."""

import os
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emberlet.compat.angel.engine.graph import Graph, Layer
from emberlet.compat.angel.engine.matrix import Entries, read_dense, read_rows, split_row
from emberlet.compat.angel.engine.table import Table
from emberlet.core.errors import ModelError, brief
from emberlet.engines.sparse import SparseRows

Rows = np.ndarray | SparseRows
Step = tuple[int, Callable[..., Any]]  # the output's width, and what makes it of the inputs


class _Embedded(NamedTuple):
    """An Embedding's output: for each entry of `rows`, its value times its feature's vector."""

    rows: SparseRows
    vectors: np.ndarray

    def interactions(self) -> np.ndarray:
        """The sum of the products of all pairs, for each factor, in time that is linear in the entries."""
        halves: np.ndarray = (self.rows.sum_by_row(self.vectors) ** 2 - self.rows.sum_by_row(self.vectors**2)) / 2
        return halves


class Network:
    """Checks at load that the layers fit one another and their matrices."""

    def __init__(self, graph: Graph, folder: Path) -> None:
        self._graph, self._folder = graph, folder
        self._layers = {layer.name: layer for layer in graph.layers}
        self._steps: dict[str, Step] = {}
        self.fields: int | None = None  # how many features an instance must have, if a layer depends on it
        self.values_per_entry = 1
        builders: dict[str, Callable[[Layer], Step]] = {
            "SimpleInputLayer": self._linear,
            "Embedding": self._embedding,
            "FCLayer": self._fully_connected,
            "BiInnerSumCross": self._inner_sum,
            "BiInteractionCross": lambda layer: (self._embedding_of(layer).factors, _Embedded.interactions),
            "BiInnerCross": self._inner_products,
            "ConcatLayer": self._concatenation,
        }
        for layer in graph.layers:
            try:
                self._steps[layer.name] = builders.get(layer.type, self._pooling)(layer)
            except ModelError as error:
                raise ModelError(f"layer {brief(layer.name)}: {error}") from None
        self._last = graph.layers[-1].name
        if (width := self._width(self._last)) != 1 and not graph.loss.takes_classes:
            raise ModelError(f"layer {brief(self._last)} gives {width} scores, but only SoftmaxLoss takes several")
        self.values_per_row = sum(width for width, _ in self._steps.values())

    def run(self, rows: Rows) -> np.ndarray:
        outputs: dict[str, Any] = {}
        for name, (_, function) in self._steps.items():
            outputs[name] = function(*([outputs[source] for source in self._layers[name].inputs] or [rows]))
        return _flat(outputs[self._last])

    def _linear(self, layer: Layer) -> Step:
        width, features = layer.width, self._graph.features
        if self._graph.is_dense and width > 1:  # all its rows are then saved as one
            [row] = self._read(f"{layer.name}_weight", 1, width * features, exactly=True)
            table = Table(split_row(row, width, features))
        else:
            table = Table(self._read(f"{layer.name}_weight", width, features))
        bias = self._read_dense(f"{layer.name}_bias", width)
        self.values_per_entry += width

        def run(rows: Rows) -> np.ndarray:
            if isinstance(rows, SparseRows):
                return layer.activation(rows.sum_by_row(table.look_up(rows.indices) * rows.values[:, None]) + bias)
            return layer.activation(table.multiply(rows) + bias)

        return width, run

    def _embedding(self, layer: Layer) -> Step:
        table = Table(self._read(f"{layer.name}_embedding", layer.factors, self._graph.features))
        self.values_per_entry += layer.factors

        def run(rows: Rows) -> _Embedded:
            rows = rows if isinstance(rows, SparseRows) else SparseRows.from_dense(rows)
            return _Embedded(rows, table.look_up(rows.indices) * rows.values[:, None])

        return max(layer.width, 0), run

    def _fully_connected(self, layer: Layer) -> Step:
        if not (taken := self._width(layer.inputs[0])):
            raise ModelError(f"its input, {brief(layer.inputs[0])}, gives no values")
        weights = self._read_dense(f"{layer.name}_weight", layer.width * taken, exactly=True).reshape(-1, taken).T
        bias = self._read_dense(f"{layer.name}_bias", layer.width)
        return layer.width, lambda given: layer.activation(_flat(given) @ weights + bias)

    def _inner_sum(self, layer: Layer) -> Step:
        self._embedding_of(layer)
        return 1, lambda given: given.interactions().sum(axis=1, keepdims=True)

    def _inner_products(self, layer: Layer) -> Step:
        embedding = self._embedding_of(layer)
        fields = self._width(embedding.name) // embedding.factors

        def run(given: _Embedded) -> np.ndarray:
            vectors = given.vectors.reshape(-1, fields, embedding.factors)
            firsts, seconds = np.triu_indices(fields, 1)
            products: np.ndarray = (vectors @ vectors.transpose(0, 2, 1))[:, firsts, seconds]
            return products

        return fields * (fields - 1) // 2, run

    def _concatenation(self, layer: Layer) -> Step:
        return sum(map(self._width, layer.inputs)), lambda *given: np.concatenate(list(map(_flat, given)), axis=1)

    def _pooling(self, layer: Layer) -> Step:
        widths = list(map(self._width, layer.inputs))
        if len(set(widths)) > 1:
            raise ModelError(f"its inputs must be of one width, but are {widths}")
        if layer.type == "DotPooling":
            return 1, lambda *given: reduce(np.multiply, map(_flat, given)).sum(axis=1, keepdims=True)
        combine = np.add if layer.type == "SumPooling" else np.multiply
        return widths[0], lambda *given: reduce(combine, map(_flat, given))

    def _embedding_of(self, layer: Layer) -> Layer:
        source = self._layers[layer.inputs[0]]
        if source.type != "Embedding":
            raise ModelError(f"its input must be an Embedding, but {brief(source.name)} is a {source.type}")
        return source

    def _width(self, name: str) -> int:
        """Of a layer whose output is taken as a matrix. For an Embedding, that fixes the number of features."""
        layer, (width, _) = self._layers[name], self._steps[name]
        if layer.type == "Embedding":
            fields, rest = divmod(width, layer.factors)
            if rest or not 1 <= fields <= self._graph.features or self.fields not in (None, fields):
                count = self.fields or "the number of fields"
                raise ModelError(f"the outputdim of {brief(name)} is {layer.width}, not {count} times its numfactors")
            self.fields = fields
        return width

    def _read(self, name: str, rows: int, columns: int, *, exactly: bool = False) -> list[Entries]:
        return read_rows(self._matrix(name), rows, columns, self._graph.dtype, exactly=exactly)

    def _read_dense(self, name: str, size: int, *, exactly: bool = False) -> np.ndarray:
        return read_dense(self._matrix(name), size, self._graph.dtype, exactly=exactly)

    def _matrix(self, name: str) -> Path:
        if Path(name).name != name or not os.path.isdir(self._folder / name):
            raise ModelError(f"its matrix {brief(name)} is not a folder beside graph.json")
        return self._folder / name


def _flat(output: np.ndarray | _Embedded) -> np.ndarray:
    return output.vectors.reshape(len(output.rows), -1) if isinstance(output, _Embedded) else output
