"""The two halves that a task is made of. Both keep no state between calls."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from emberlet.codecs.body import Body
from emberlet.core.errors import ModelError, listing, unknown_name
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema

Outputs = Mapping[str, np.ndarray]


class Row(NamedTuple):
    """One text or image, ready for the graph."""

    data: Any
    length: int = 1  # in tokens


class Preprocessor(Protocol):
    """Turns a request's items into a graph's inputs."""

    batch_size: int  # unless the user sets one
    row_bytes: int  # about what a row takes while it waits
    padded_length: int | None  # where the graph takes only one length
    can_pad: bool
    formats: tuple[str, ...]  # of a body that is one item
    item_schema: Schema
    example: str

    def item_of(self, body: Body) -> Any:
        """The one item that a body is, or None if it is in none of `formats`."""

    def rows(self, items: Sequence[Any], cancellation: Cancellation | None = None) -> list[Row]:
        """Raises InputError."""

    def activation_bytes(self, length: int) -> int:
        """About what the graph takes to run one row."""

    def trial_rows(self) -> list[Row]:
        """A few made-up rows, as unlike as may be. If lengths vary, the second is longer than the first."""

    def rows_of_one_length(self) -> tuple[list[Row], list[Row]]:
        """Made-up rows for the trial of independence: some ordinary ones, and some outliers."""

    def feeds(self, rows: Sequence[Row]) -> dict[str, np.ndarray]: ...


class Head(Protocol):
    """Turns a graph's outputs into answers."""

    output: str
    parameters: Mapping[str, Schema]
    formats: tuple[str, ...]  # of a reply, beyond those that every task offers
    answer_schema: Schema
    ports: tuple[Port, ...]  # of `tensors`

    def reduce(self, output: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
        """One vector for each row."""

    def answer_bytes(self, parameters: Mapping[str, Any]) -> int:
        """About what one item's answer takes."""

    def answers(self, vectors: np.ndarray, parameters: Mapping[str, Any]) -> Any:
        """A list or an array, with an item for each vector."""

    def tensors(self, vectors: np.ndarray, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The same answers as named arrays, with a row for each vector."""


def choose_output(trial: Outputs, table: Mapping[str, Any], title: str, usual_names: Sequence[str]) -> str:
    name: str | None = table.get("output") or next((name for name in usual_names if name in trial), None)
    if name is None and len(trial) != 1:
        found = f"several outputs ({listing(trial)})" if trial else "no output with a row of numbers for each input"
        raise ModelError(f'the model has {found}: set output = "NAME" under [{title}] in emberlet.toml')
    if name is not None and name not in trial:
        raise ModelError(unknown_name("output", name, trial))
    return name or next(iter(trial))


def place(index: int, items: Sequence[Any]) -> str:
    """The start of a message about one of a request's items."""
    return f"item {index}: " if len(items) > 1 else ""
