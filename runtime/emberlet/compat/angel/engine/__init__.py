"""Angel models: a graph.json, beside a folder for each matrix. NumPy runs them, with no JVM."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emberlet.compat.angel.engine.graph import read_graph
from emberlet.compat.angel.engine.layers import Network, Rows
from emberlet.core.errors import InputError
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources, RowForm
from emberlet.engines.sparse import SparseRows

_MAX_WORKING_VALUES = 1 << 22  # in one layer's output; a larger batch is run in parts


class AngelEngine(Engine):
    """`input` is a matrix or `SparseRows`. Sums are in float64, so that neither form nor batch moves an answer."""

    def __init__(self, file: Path, resources: Resources) -> None:
        graph = read_graph(file)
        self._dtype, self._loss = graph.dtype, graph.loss
        self._network = Network(graph, file.parent)
        self.signature = Signature(
            (Port("input", graph.dtype, ("n", graph.features)),),
            tuple(Port(name, "float64", ("n",)) for name in graph.loss.outputs),
        )
        types = {
            "value": "double" if graph.dtype == "float64" else "float",
            "key": "long" if graph.has_long_keys else "integer",
        }
        self.row_form = RowForm("sparse", "angel", types, range(self._network.fields or 1))

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        rows: Rows = inputs["input"]
        counts = rows.counts if isinstance(rows, SparseRows) else np.full(len(rows), rows.shape[1])
        if (fields := self._network.fields) and (wrong := counts != fields).any():
            number = int(wrong.argmax())
            advice = "" if isinstance(rows, SparseRows) else ", so it must be sparse"
            raise InputError(
                f"instance {number} has {counts[number]} features, but the model takes exactly {fields}, "
                f"one for each field{advice}"
            )
        with np.errstate(all="ignore"):  # as in Java, what overflows is infinite
            parts = list(map(self._predict, self._parts(rows, counts)))
        return dict(zip(self._loss.outputs, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def _predict(self, rows: Rows) -> list[np.ndarray]:
        """Copies, since a view would keep every class's score until the whole batch is done."""
        scores = self._network.run(rows).astype(self._dtype).astype(np.float64)
        return [result.copy() for result in self._loss.predict(scores)]

    def _parts(self, rows: Rows, counts: np.ndarray) -> Iterator[Rows]:
        work = (counts * self._network.values_per_entry + self._network.values_per_row).cumsum()
        cuts = (np.flatnonzero(np.diff(work // _MAX_WORKING_VALUES)) + 1).tolist()
        for first, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
            yield rows.part(first, stop) if isinstance(rows, SparseRows) else rows[first:stop]


load = AngelEngine
