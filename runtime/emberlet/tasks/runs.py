"""Runs a graph on rows, in batches that waste little on padding and fit in memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, PredictionError
from emberlet.engines import Engine, OnCancel
from emberlet.handlers.batching import Batching, choose_batching
from emberlet.model.config import BatchConfig
from emberlet.settings import MEBIBYTE, Settings
from emberlet.tasks.parts import Outputs, Preprocessor, Row

_MOST_TOKENS = 4096  # in one run; memory grows with this, and speed has long stopped growing
_TOKENS_WORTH_A_RUN = 12  # a run has a fixed cost of about this many, so less padding than that is a saving
_UNPADDED_TOKENS = 512  # in one run; more no longer fit a core's cache, and cost a tenth more each


class Graph:
    def __init__(
        self, engine: Engine, preprocessor: Preprocessor, config: BatchConfig | None, settings: Settings
    ) -> None:
        self._engine = engine
        self._preprocessor = preprocessor
        batching = choose_batching(settings, config, BatchConfig(preprocessor.batch_size))
        assert batching is not None
        fixed = tuple({port.shape[0] for port in engine.signature.inputs if port.shape and type(port.shape[0]) is int})
        if len(fixed) > 1:
            raise ModelError("the model's inputs differ in the size of their first axis, so it is not a batch axis")
        self.batching = Batching(fixed[0], batching.max_delay_ms, fixed, batching.pad_value) if fixed else batching
        self._is_fixed = bool(fixed)
        self._more_inputs: Mapping[str, Any] = {}
        # The activations of a run stay within the budget, unless they are on a GPU or its sizes were given.
        is_bounded = not (self.batching.allowed_sizes or engine.on_gpu)
        self._most_bytes = settings.max_queue_mb * MEBIBYTE if is_bounded else float("inf")

    def trials(self) -> Iterator[Outputs]:
        """The outputs that a head could use, for one made-up row after another."""
        size = self._size(1, fill=False)
        for row in self._preprocessor.trial_rows():
            try:
                outputs = self._run([row], size, lambda stop: None)
            except (InputError, PredictionError) as error:
                raise ModelError(f"a trial of its task failed: {error}") from None
            yield {name: value[:1] for name, value in outputs.items() if _has_rows(value, size)}

    def read_first_token(self) -> None:
        """From now on, an output may have only that one for each text."""
        self._more_inputs = self._engine.for_first_token()

    def run(self, rows: Sequence[Row], names: Sequence[str], on_cancel: OnCancel, *, fill: bool) -> np.ndarray:
        """`fill` makes the rows up to an allowed size. They are always made up to a fixed one."""
        size = self._size(len(rows), fill=fill)
        outputs = self._run(rows, size, on_cancel)
        for name in names:
            if not _has_rows(outputs[name], size):
                raise PredictionError(f"output {name!r} does not have a row for each input")
        value: np.ndarray = outputs[names[0]] if len(names) == 1 else np.stack([outputs[name] for name in names], -1)
        return value[: len(rows)].astype(np.float32, copy=False)

    def trial_size(self, row: Row) -> int:
        """The most rows that could share a run, or 0 if the graph's structure shows that a few are trial enough."""
        feeds = self._preprocessor.feeds([row])
        if self._engine.keeps_rows_apart(feeds, feeds.keys()):
            return 0
        return int(min(self.batching.max_size, self._most_bytes / max(1, self._preprocessor.activation_bytes(1))))

    def fills_one_row(self) -> bool:
        """Whether a row that is alone would be made up to an allowed size that the graph does not need."""
        return self._size(1, fill=True) > self._size(1, fill=False)

    def plan(self, rows: Sequence[Row], *, pad: bool) -> Iterator[list[int]]:
        """The indices of the rows in each run. Rows of like length go together."""
        padded_length = None if self._engine.skips_padding else self._preprocessor.padded_length
        lengths = [padded_length or row.length for row in rows]
        pad = pad or self._preprocessor.padded_length is not None
        run: list[int] = []
        tokens = 0
        for index in sorted(range(len(rows)), key=lengths.__getitem__):
            if rows[index].runs_alone:
                yield [index]
                continue
            length = lengths[index]
            if run and not self._has_room(len(run), tokens, length, pad):
                yield run
                run, tokens = [], 0
            run.append(index)
            tokens += length
        if run:
            yield run

    def _has_room(self, rows: int, held: int, length: int, pad: bool) -> bool:
        """Whether a row of `length` should join `rows` others, which hold that many real tokens."""
        padding = length * rows - held
        if rows >= self.batching.max_size or (padding and not pad):
            return False
        if (rows + 1) * self._preprocessor.activation_bytes(length) > self._most_bytes:
            return False
        if self.batching.filled_size(rows) > rows:  # its place would go to a filler
            return length * self.batching.filled_size(rows) <= _MOST_TOKENS or not padding
        tokens = (self._preprocessor.padded_length or length) * self.batching.filled_size(rows + 1)
        if self._engine.skips_padding:
            return tokens <= _MOST_TOKENS and held + length <= _UNPADDED_TOKENS
        return tokens <= _MOST_TOKENS and padding <= max(_TOKENS_WORTH_A_RUN, tokens // 16)

    def _size(self, rows: int, *, fill: bool) -> int:
        return self.batching.filled_size(rows) if fill or self._is_fixed else rows

    def _run(self, rows: Sequence[Row], size: int, on_cancel: OnCancel) -> dict[str, Any]:
        fillers = [rows[-1]] * (size - len(rows))
        return self._engine.run({**self._preprocessor.feeds([*rows, *fillers]), **self._more_inputs}, on_cancel)


def _has_rows(value: Any, rows: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape[:1] == (rows,)
