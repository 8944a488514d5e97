"""Texts and pairs of texts, as the inputs that transformers' graphs take."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import CallerLeft, InputError, ModelError, RequestTooLarge, brief, listing
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port, Signature
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.folder import ModelFolder
from emberlet.settings import MEBIBYTE, Settings
from emberlet.tasks.parts import Row, place
from emberlet.tasks.tokenizer import Text, Tokenizer

_ROLES = {
    "input_ids": "ids",
    "input_word_ids": "ids",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "types",
    "input_type_ids": "types",
    "segment_ids": "types",
    "position_ids": "positions",
}
_TEXTS_AT_ONCE = 32
_TOKEN_BYTES = 16  # a queued token takes five bytes; the rest is for the body and its texts
_ATTENTION_BYTES = 32  # for each head and pair of tokens: a few copies of a score, and as much again to spare
_STRING: Schema = {"type": "string"}
_PAIR_SCHEMAS = object_of({"text": _STRING, "text_pair": _STRING}, ["text"]), array_of(_STRING, 2)


class _Tokens(NamedTuple):
    """Smaller than an encoding, which keeps memory for the truncated tokens too."""

    ids: Sequence[int]
    types: bytes


class TextPreprocessor:
    batch_size = 32
    row_bytes = 512
    formats: tuple[str, ...] = (codecs.TEXT,)
    example = '{"inputs": "A short sentence to try."}'

    def __init__(
        self, model: ModelFolder, signature: Signature, read: Callable[[], tuple[Any, Any]], settings: Settings
    ) -> None:
        self._most_held_tokens = int(settings.max_queue_mb * MEBIBYTE / _TOKEN_BYTES)
        self._ports = _by_role(signature.inputs)
        sizes = (port.shape[1] for port in signature.inputs if port.shape)
        self.padded_length = next((size for size in sizes if type(size) is int), None)
        self._tokenizer = tokenizer = Tokenizer(model, self.padded_length, *read(), settings.max_queue_mb)
        self._takes_pairs = model.task.takes_pairs
        self.item_schema = {"anyOf": [_STRING, *_PAIR_SCHEMAS]} if self._takes_pairs else _STRING

        chosen = model.config.batch.pad_value if model.config.batch else None
        if chosen is not None and not (chosen >= 0 and float(chosen).is_integer()):
            raise ModelError(f"pad_value must be the id of a token, not {chosen}")
        pad_id = tokenizer.pad_id if chosen is None else int(chosen)
        self._pad_id = pad_id or 0
        self.can_pad = "mask" in self._ports or chosen is not None or self.padded_length is not None
        if self.padded_length and pad_id is None and "mask" not in self._ports:
            raise ModelError("the model takes one length and no mask: set its padding's id as pad_value under [batch]")
        if self.padded_length and tokenizer.pads_left:
            raise ModelError("the model takes one length and is padded on the left: export it with a free length")
        if "positions" in self._ports and tokenizer.has_offset_positions:
            raise ModelError("this kind of model numbers its own positions: export it without position_ids")

    def item_of(self, body: Body) -> str | None:
        return body.text() if body.format == codecs.TEXT else None

    def rows(self, items: Sequence[Any], cancellation: Cancellation | None = None) -> list[Row]:
        texts = [self._text(index, items) for index in range(len(items))]
        rows: list[Row] = []
        tokens = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            if cancellation and cancellation.cancelled:
                raise CallerLeft("the request was cancelled")
            for encoding in self._tokenizer.encode(texts[start : start + _TEXTS_AT_ONCE], cancellation):
                rows.append(Row(_Tokens(array("I", encoding.ids), bytes(encoding.type_ids)), len(encoding)))
                tokens += len(encoding)
            if tokens > self._most_held_tokens:
                raise RequestTooLarge(
                    f"the texts have over the {self._most_held_tokens:,} tokens that fit in memory (--max-queue-mb)"
                )
        for index, row in enumerate(rows):
            if not row.length:
                raise InputError(f"{place(index, items)}the text is empty")
            if row.length > self._tokenizer.most_tokens:
                raise InputError(f"{place(index, items)}a pair does not fit in {self._tokenizer.most_tokens} tokens")
        return rows

    def activation_bytes(self, length: int) -> int:
        return self._tokenizer.attention_heads * length**2 * _ATTENTION_BYTES

    def trial_rows(self) -> list[Row]:
        counts = enumerate((2, 12, 1, 1, 3, 3, 5, 5))
        return self.rows([self._tokenizer.some_words(number * 101, count) for number, count in counts])

    def rows_of_one_length(self) -> tuple[list[Row], list[Row]]:
        rows = self.rows([self._tokenizer.some_words(number * 1013, 4) for number in range(10)])
        length = min(row.length for row in rows)
        rows = [Row(_Tokens(row.data.ids[:length], row.data.types[:length]), length) for row in rows]
        repeats = [Row(row.data._replace(ids=[row.data.ids[length // 2]] * length), length) for row in rows[-2:]]
        return rows[:6], [*rows[6:8], *repeats]

    def feeds(self, rows: Sequence[Row]) -> dict[str, np.ndarray]:
        lengths = np.array([row.length for row in rows])
        positions = np.arange(self.padded_length or lengths.max())
        mask = positions < lengths[:, np.newaxis]
        ids, types = np.full(mask.shape, self._pad_id), np.zeros(mask.shape, np.int64)
        ids[mask] = [token for row in rows for token in row.data.ids]
        if "types" in self._ports and not self._tokenizer.has_one_token_type:
            types[mask] = [kind for row in rows for kind in row.data.types]
        arrays = {"ids": ids, "mask": mask, "types": types, "positions": positions * mask}
        return {port.name: arrays[role].astype(port.dtype, copy=False) for role, port in self._ports.items()}

    def _text(self, index: int, items: Sequence[Any]) -> Text:
        item = items[index]
        if type(item) is dict and item.keys() == {"text"}:
            item = item["text"]
        if type(item) is str:
            return item
        is_named_pair = type(item) is dict and item.keys() == {"text", "text_pair"}
        pair = [item["text"], item["text_pair"]] if is_named_pair else item
        if self._takes_pairs and type(pair) is list and [type(part) for part in pair] == [str, str]:
            return pair[0], pair[1]
        pairs = ' or a pair, {"text": ..., "text_pair": ...}' if self._takes_pairs else ""
        advice = '; send {"inputs": TEXT or LIST}' if len(items) == 1 else ""
        raise InputError(f"{place(index, items)}expected text{pairs}, but got {brief(item)}{advice}")


def _by_role(ports: Sequence[Port]) -> dict[str, Port]:
    found: dict[str, Port] = {}
    for port in ports:
        role = "ids" if len(ports) == 1 else _ROLES.get(port.name)
        is_grid = port.is_tensor and port.dtype != "string" and (port.shape is None or len(port.shape) == 2)
        if role is None or role in found or not is_grid:
            expected = "input_ids, attention_mask, token_type_ids and position_ids, each [batch, tokens]"
            raise ModelError(f"a text task cannot fill the input {port.name!r} ({port}); it fills {expected}")
        found[role] = port
    if "ids" not in found:
        names = listing(port.name for port in ports)
        raise ModelError(f"a text task needs an input called input_ids, but the model has {names}")
    return found
