"""Reads all of a long text, in windows that overlap."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emberlet.core.errors import InputError, ModelError, PredictionError, RequestTooLarge
from emberlet.core.signature import Signature
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import read_text
from emberlet.settings import Settings
from emberlet.tasks.long_texts import fits, most_bytes
from emberlet.tasks.offsets import Located, Locator
from emberlet.tasks.parts import Row
from emberlet.tasks.texts import TextPreprocessor
from emberlet.tasks.tokens import Template

OVERLAP = 128  # tokens


class Window(NamedTuple):
    """A row's source: some of a text's tokens."""

    whole: Located
    tokens: slice
    place: slice  # of those tokens, in the row


class WindowPreprocessor(TextPreprocessor):
    def __init__(
        self, model: ModelFolder, signature: Signature, read: Callable[[], tuple[Any, Any]], settings: Settings
    ) -> None:
        super().__init__(model, signature, read, settings)
        self._most_text_bytes = most_bytes(settings.max_queue_mb)
        try:
            self._locator = Locator(self._tokenizer, read_text(model, "tokenizer.json") or "")
            self._locator.locate(self._tokenizer.some_words(0, 12))
        except (ValueError, PredictionError) as error:
            raise ModelError(
                f"tokenizer.json does not give the offsets that {model.task.name} needs: {error}"
            ) from None

    def _locate(self, text: str) -> Located:
        if not fits(text, self._most_text_bytes):
            raise RequestTooLarge(
                f"the text is over the {self._most_text_bytes:,} bytes that can be tokenized within --max-queue-mb: "
                "send it in parts"
            )
        try:
            return self._locator.locate(text)
        except ValueError as error:
            raise InputError(f"the text cannot be tokenized: {error}") from None


def windows(whole: Located, template: Template, size: int, overlap: int, *before: Sequence[int]) -> Iterator[Row]:
    """Each has `size` of the text's tokens, but for the last. `before` is the first text of a pair."""
    count, place = len(whole.ids), template.start(*before)
    if count > size and overlap >= size:
        raise InputError(f"windows hold {size} tokens of the text, so they cannot overlap by {overlap}")
    for start in range(0, count - overlap, size - overlap) if count > size else [0]:
        ids = whole.ids[start : start + size]
        window = Window(whole, slice(start, start + len(ids)), slice(place, place + len(ids)))
        yield template.row(*before, ids)._replace(source=window)


def by_token(output: np.ndarray, rows: Sequence[Row]) -> list[np.ndarray]:
    if output.ndim != 3 or output.shape[1] < max(row.length for row in rows):
        raise PredictionError("the model's output does not have scores for each token")
    return [scores[: row.length].copy() for scores, row in zip(output, rows, strict=True)]
