"""A model's tokenizer, with the truncation and padding that its files ask for."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from emberlet.core.errors import InputError, ModelError
from emberlet.core.extras import requires_extra
from emberlet.core.logs import log
from emberlet.core.messages import Cancellation
from emberlet.model.folder import ModelFolder
from emberlet.tasks.side_files import SideFile, read_text

with requires_extra("text", "a text task"):
    import tokenizers

Text = str | tuple[str, str]

_DEFAULT_MAX_TOKENS = 512
_LONG_TEXT = 16_384  # characters; up to here, tokenizing all of a text costs little
_HEAD_COUNTS = ("num_attention_heads", "n_heads", "n_head", "num_heads")
_NO_LIMIT = 10**9  # transformers writes a huge number where it knows none
# These count positions from after the padding's id, so two of max_position_embeddings cannot be used.
_OFFSET_POSITIONS = ("roberta", "camembert", "mpnet", "longformer", "xmod", "luke", "ibert", "data2vec-text")
# tokenizers 1 is quicker, but transformers 5 and cohere need an older one.
_IS_VERSION_1 = hasattr(tokenizers, "CompiledTokenizer")


@dataclass(slots=True)
class Tokens:
    ids: list[int]
    type_ids: list[int]
    is_cut: bool = False

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer:
    def __init__(
        self, model: ModelFolder, fixed_length: int | None, compiled: Any, saved: dict[str, Any], max_queue_mb: float
    ) -> None:
        self._max_queue_mb = max_queue_mb
        self.compiled = compiled
        config, options = SideFile(model, "config.json"), SideFile(model, "tokenizer_config.json")
        sentence_options = SideFile(model, "sentence_bert_config.json")
        self.has_offset_positions = any(name in (config.get("model_type", str) or "") for name in _OFFSET_POSITIONS)
        self.has_one_token_type = config.get("type_vocab_size", int) == 1
        self.attention_heads: int = next(filter(None, (config.get(key, int) for key in _HEAD_COUNTS)), 1)
        self.pads_left = "left" in (options.get("padding_side", str), saved["direction"])
        self.pad_id = self._pad_id(saved["pad_id"], config, options)
        self.lower_case = sentence_options.get("do_lower_case", bool)
        added = compiled.added_tokens if _IS_VERSION_1 else compiled.get_added_tokens_decoder()
        self.stripping = [token.content for token in added.values() if token.lstrip or token.rstrip]
        self._prompt = _default_prompt(model)

        positions = config.get("max_position_embeddings", int) or config.get("n_positions", int) or 0
        model_limit = _least(positions - 2 * self.has_offset_positions, fixed_length)
        most = model.config.task_tables.get("text", {}).get("max_tokens")
        if most and model_limit and most > model_limit:
            raise ModelError(f"max_tokens is {most}, but the model takes at most {model_limit}")
        stated = sentence_options.get("max_seq_length", int) or options.get("model_max_length", int, float)
        most = most or _least(stated, model_limit) or saved["max_length"]
        if not most:
            most = _DEFAULT_MAX_TOKENS
            log.warning("%s has no maximum length, so it gets %d tokens; set max_tokens under [text]", model.name, most)
        if most <= len(compiled.encode("")):
            raise ModelError(f"a limit of {most} tokens leaves no room for text beside the special ones")
        self.most_tokens: int = most
        self.keeps_end = options.get("truncation_side", str) == "left"

    def encode(self, texts: list[Text], cancellation: Cancellation | None, prompt: str | None = None) -> list[Tokens]:
        """Cuts each to `most_tokens`. `prompt` goes before each, in place of the model's default one."""
        texts = [self._prepared(text, cancellation, self._prompt if prompt is None else prompt) for text in texts]
        try:
            return [self._cut(text, self.whole(text, special=True)) for text in texts]
        except ValueError as error:
            raise InputError(f"the text cannot be tokenized: {error}") from None

    def whole(self, text: Text, *, special: bool = False) -> Any:
        """Its `ids` and `type_ids`, neither truncated nor padded. Raises ValueError."""
        if _IS_VERSION_1:
            return self.compiled.encode(text, add_special_tokens=special)
        try:
            return self.compiled.encode_batch_fast([text], add_special_tokens=special)[0]  # it leaves the GIL free
        except Exception as error:  # it raises no narrower kind
            raise ValueError(str(error)) from None

    def some_words(self, start: int, count: int) -> str:
        """Taken from the vocabulary, since a tokenizer may refuse any others."""
        size = self.compiled.get_vocab_size(with_added_tokens=False)
        return " ".join(self.compiled.id_to_token((size // 2 + start + step) % size) or "" for step in range(count))

    def _prepared(self, text: Text, cancellation: Cancellation | None, prompt: str) -> Text:
        parts = [prompt + text] if isinstance(text, str) else [prompt + text[0], text[1]]
        if sum(map(len, parts)) > _LONG_TEXT:
            from emberlet.tasks.long_texts import Shortener

            limits = self.most_tokens, self._max_queue_mb, cancellation
            parts = Shortener(self._bare_ids, self.stripping, *limits, keeps_end=self.keeps_end).shorten(parts)
        first, *second = map(str.lower, parts) if self.lower_case else parts
        return (first, second[0]) if second else first

    def _bare_ids(self, text: str) -> list[int]:
        text = text.lower() if self.lower_case else text
        ids: list[int] = self.whole(text).ids
        return ids

    def _cut(self, text: Text, whole: Any) -> Tokens:
        if len(whole) <= self.most_tokens:
            return Tokens(whole.ids, whole.type_ids)
        if _IS_VERSION_1:
            truncation = tokenizers.Truncation(self.most_tokens, direction="left" if self.keeps_end else "right")
            cut = self.compiled.encode(text, truncation=truncation)
            return Tokens(cut.ids, cut.type_ids, is_cut=True)
        # Before version 1, the library's own truncation builds every pairing of the two parts' remainders.
        ids, type_ids, parts = whole.ids, whole.type_ids, whole.sequence_ids
        counts = Counter(parts)  # a special token is in part None
        left = _shares(counts[0], counts[1], self.most_tokens - counts[None]) | {None: counts[None]}
        kept = []
        for place in reversed(range(len(ids))) if self.keeps_end else range(len(ids)):
            if left[parts[place]] > 0:
                left[parts[place]] -= 1
                kept.append(place)
        kept.sort()
        return Tokens([ids[place] for place in kept], [type_ids[place] for place in kept], is_cut=True)

    def _pad_id(self, saved: int | None, config: SideFile, options: SideFile) -> int | None:
        token = options.get("pad_token", str, dict)
        token = token.get("content") if type(token) is dict else token
        found = (
            config.get("pad_token_id", int),
            saved,
            *(self.compiled.token_to_id(name) for name in (token, "[PAD]", "<pad>") if type(name) is str),
        )
        return next((number for number in found if number is not None and number >= 0), None)


def read_tokenizer(model: ModelFolder) -> tuple[Any, dict[str, Any]]:
    """The library's tokenizer with its padding and truncation off, and what its file said of those."""
    # Its pool would be sized by the host's cores, for 1% of the work.
    if _IS_VERSION_1:
        tokenizers.set_max_threads(1)
    else:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if (text := read_text(model, "tokenizer.json")) is None:
        where = "in the model's folder"
        if model.is_bare_file:
            where = "beside the model file, or its repository's folder as the model"
        raise ModelError(
            f"{model.config.task} needs tokenizer.json {where}. transformers writes one with "
            "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
        )
    try:
        source = tokenizers.Tokenizer.from_str(text)
        settings = {"direction": source.padding, "pad_id": source.padding, "max_length": source.truncation}
        if _IS_VERSION_1:
            source.padding = source.truncation = None
            return source.compile(), {key: getattr(part, key, None) for key, part in settings.items()}
        source.no_padding()
        source.no_truncation()
        return source, {key: part and part[key] for key, part in settings.items()}
    except Exception as error:  # before version 1, it raises no narrower kind
        raise ModelError(f"tokenizer.json cannot be used: {error}") from None


def _shares(first: int, second: int, room: int) -> dict[int | None, int]:
    """How many tokens each part of a pair keeps. The longer is cut first, and gets the odd token."""
    shorter = min(first, second, room // 2)
    return {0: room - shorter, 1: shorter} if first > second else {0: shorter, 1: room - shorter}


def _default_prompt(model: ModelFolder) -> str:
    """What sentence-transformers puts before every text."""
    file = SideFile(model, "config_sentence_transformers.json")
    name = file.get("default_prompt_name", str)
    prompt = (file.get("prompts", dict) or {}).get(name) if name else ""
    if type(prompt) is not str:
        raise ModelError(f"{file.name} names the default prompt {name!r}, but does not hold it")
    if prompt and SideFile(model, "1_Pooling/config.json").get("include_prompt", bool) is False:
        raise ModelError("1_Pooling/config.json leaves the prompt out of the pooling, which needs a handler")
    return prompt


def _least(*limits: float | None) -> int | None:
    return min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)
