"""Texts and pairs of texts, as the inputs that transformers' graphs take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, ModelError, brief
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port, Signature
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Row
from emberlet.tasks.prompts import Prompts
from emberlet.tasks.text_inputs import ports_by_role
from emberlet.tasks.tokenizer import Tokenizer
from emberlet.tasks.tokens import Encoder, Tokens

_ATTENTION_BYTES = 32  # for each head and pair of tokens: a few copies of a score, and as much again to spare
STRING: Schema = {"type": "string"}
PAIR_SCHEMAS = object_of({"text": STRING, "text_pair": STRING}, ["text"]), array_of(STRING, 2)


class TextPreprocessor:
    """The other text tasks' preprocessors extend it, with their own items."""

    batch_size = 32
    row_bytes = 512
    formats: tuple[str, ...] = (codecs.TEXT,)
    example = '{"inputs": "A short sentence to try."}'
    ports: tuple[Port, ...] = (Port("text", "string", (None,)),)
    expected = ""  # an item, in a message
    makes_pairs = False

    def __init__(
        self, model: ModelFolder, signature: Signature, read: Callable[[], tuple[Any, Any]], settings: Settings
    ) -> None:
        self._ports = ports_by_role(signature.inputs)
        sizes = (port.shape[1] for port in signature.inputs if port.shape)
        self.padded_length = next((size for size in sizes if type(size) is int), None)
        self._tokenizer = tokenizer = Tokenizer(model, self.padded_length, *read())
        self._takes_pairs = model.task.takes_pairs
        self._encoder = Encoder(tokenizer, settings.max_queue_mb, reads_pairs=self._takes_pairs or self.makes_pairs)
        self._prompts = Prompts(model)
        self.info: Mapping[str, Any] = {"max_tokens": tokenizer.most_tokens}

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

    @property
    def item_schema(self) -> Schema:
        return {"anyOf": [STRING, *PAIR_SCHEMAS]} if self._takes_pairs else STRING

    def item_of(self, body: Body) -> str | None:
        return body.text() if body.format in self.formats else None

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        yield self._row(self._texts(item), options, cancellation)

    def activation_bytes(self, length: int) -> int:
        return self._tokenizer.attention_heads * length**2 * _ATTENTION_BYTES

    def trial_rows(self) -> list[Row]:
        counts = enumerate((2, 12, 1, 1, 3, 3, 5, 5))
        return [self._made_up(number * 101, count) for number, count in counts]

    def rows_of_one_length(self) -> tuple[list[Row], list[Row]]:
        rows = [self._made_up(number * 1013, 4) for number in range(10)]
        length = min(row.length for row in rows)
        # Each keeps its last token, since some models look for it.
        parts = [[values[: length - 1] + values[-1:] for values in row.data] for row in rows]
        rows = [Row(Tokens(*part), length) for part in parts]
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

    def _row(self, texts: list[str], options: Options, cancellation: Cancellation | None) -> Row:
        prompt = self._prompts.get(options.prompt_name)
        row = self._encoder.row(
            self._encoder.enough_ids([prompt + texts[0], *texts[1:]], options, cancellation), options
        )
        if prompt and not self._prompts.are_pooled:  # its source is then how many tokens the pooling skips
            return row._replace(source=self._encoder.single.start() + len(self._encoder.ids(prompt)))
        return row

    def _made_up(self, start: int, words: int) -> Row:
        return self._row([self._tokenizer.some_words(start, words)], Options(), None)

    def _texts(self, item: Any) -> list[str]:
        if type(item) is dict and item.keys() == {"text"}:
            item = item["text"]
        if type(item) is str:
            return [item]
        is_named_pair = type(item) is dict and item.keys() == {"text", "text_pair"}
        pair = [item["text"], item["text_pair"]] if is_named_pair else item
        if self._takes_pairs and type(pair) is list and [type(part) for part in pair] == [str, str]:
            return pair
        raise self._unexpected(item)

    def _unexpected(self, item: Any) -> InputError:
        plain = 'text or a pair, {"text": ..., "text_pair": ...}' if self._takes_pairs else "text"
        advice = '; send {"inputs": TEXT or LIST}' if type(item) is dict and not self.expected else ""
        return InputError(f"expected {self.expected or plain}, but got {brief(item)}{advice}")
