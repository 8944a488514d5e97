"""The two halves that a task is made of. Both keep no state between calls."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from emberlet.codecs.body import Body
from emberlet.core.errors import ModelError, listing, unknown_name
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema
from emberlet.tasks.options import Options

Outputs = Mapping[str, np.ndarray]


class Row(NamedTuple):
    """One text or image, ready for the graph."""

    data: Any
    length: int = 1  # in tokens
    runs_alone: bool = False
    is_cut: bool = False
    source: Any = None  # what the head needs to know of where it came from


class Item(NamedTuple):
    """One of a request's items, once its rows have run."""

    sources: Sequence[Any]
    results: Sequence[np.ndarray]


class Preprocessor(Protocol):
    """Turns a request's items into a graph's inputs."""

    batch_size: int  # unless the user sets one
    row_bytes: int  # about what a row takes while it waits
    padded_length: int | None  # where the graph takes only one length
    can_pad: bool
    formats: tuple[str, ...]  # of a body that is one item
    ports: tuple[Port, ...]  # the parts of an item, for the protocols that deal in tensors
    example: str
    info: Mapping[str, Any]

    @property
    def item_schema(self) -> Schema: ...

    def item_of(self, body: Body) -> Any:
        """The one item that a body is, or None if it is in none of `formats`."""

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        """At least one, made as they are taken, since there may be too many. Raises InputError."""

    def activation_bytes(self, length: int) -> int:
        """About what the graph takes to run one row."""

    def trial_rows(self) -> list[Row]:
        """A few made-up rows, as unlike as may be. If lengths vary, the second is longer than the first."""

    def rows_of_one_length(self) -> tuple[list[Row], list[Row]]:
        """Made-up rows for the trial of independence: some ordinary ones, and some outliers."""

    def feeds(self, rows: Sequence[Row]) -> dict[str, np.ndarray]: ...


class Head(Protocol):
    """Turns a graph's outputs into answers."""

    outputs: tuple[str, ...]  # several are stacked on a last axis
    formats: tuple[str, ...]  # of a reply, beyond those that every task offers
    answer_schema: Schema
    ports: tuple[Port, ...]
    info: Mapping[str, Any]
    token_bytes: int  # what a row's result takes for each token
    reads_first_token: bool  # and no other, of an output that has a vector for each

    def reduce(self, output: np.ndarray, rows: Sequence[Row]) -> Iterable[np.ndarray]:
        """A result for each row, without its padding."""

    def answer_bytes(self, options: Options) -> int:
        """About what one row adds to the answer. Raises InputError if the options do not fit the model."""

    def answers(self, items: Sequence[Item], options: Options) -> Any:
        """One for each item: an array's row, a record, or a list of records."""


def choose_output(
    trial: Outputs, table: Mapping[str, Any], title: str, usual_names: Sequence[str], key: str = "output"
) -> str:
    name: str | None = table.get(key) or next((name for name in usual_names if name in trial), None)
    if name is None and len(trial) != 1:
        found = f"several outputs ({listing(trial)})" if trial else "no output with a row of numbers for each input"
        raise ModelError(f'the model has {found}: set {key} = "NAME" under [{title}] in emberlet.toml')
    if name is not None and name not in trial:
        raise ModelError(unknown_name("output", name, trial))
    return name or next(iter(trial))
