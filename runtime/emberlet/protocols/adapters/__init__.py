"""Makes any handler look like what the tensor protocols expect: rows or named tensors in, and the same out."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from emberlet.handlers.base import Call, Handler
from emberlet.handlers.graph import GraphHandler
from emberlet.protocols.adapters.code import CodeAdapter
from emberlet.protocols.adapters.graph import GraphAdapter
from emberlet.protocols.adapters.task import TaskAdapter
from emberlet.tasks.handler import TaskHandler


class Adapter(Protocol):
    """For one call. Each `take` returns what a translator's `preprocess` should, or raises InputError."""

    def take_rows(self, rows: Any) -> Any:
        """Bare values, or objects keyed by input name. There is at least one."""

    def take_columns(self, value: Any) -> Any:
        """One value, or an object of them, of any shapes."""

    def take_tensors(self, tensors: dict[str, np.ndarray], parameters: Mapping[str, Any]) -> Any:
        """Parameters that the model does not have are ignored: they may be meant for the server."""

    def rows(self) -> list[Any]:
        """One for each row taken: a sole output's value, or else an object keyed by output name."""

    def columns(self) -> Any:
        """A sole output, or else an object keyed by output name."""

    def outputs(self) -> dict[str, Any]:
        """By name."""


def adapter_for(handler: Handler, call: Call) -> Adapter:
    if isinstance(handler, GraphHandler):
        return GraphAdapter(handler, call)
    return TaskAdapter(handler, call) if isinstance(handler, TaskHandler) else CodeAdapter(handler, call)
