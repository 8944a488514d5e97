"""A model's tokenizer, with the truncation and padding that its files ask for."""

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


class Tokenizer:
    def __init__(
        self, model: ModelFolder, fixed_length: int | None, source: Any, compiled: Any, max_queue_mb: float
    ) -> None:
        self._max_queue_mb = max_queue_mb
        self._compiled = compiled
        config, options = SideFile(model, "config.json"), SideFile(model, "tokenizer_config.json")
        sentence_options = SideFile(model, "sentence_bert_config.json")
        self.has_offset_positions = any(name in (config.get("model_type", str) or "") for name in _OFFSET_POSITIONS)
        self.has_one_token_type = config.get("type_vocab_size", int) == 1
        self.attention_heads: int = next(filter(None, (config.get(key, int) for key in _HEAD_COUNTS)), 1)
        self.pads_left = "left" in (options.get("padding_side", str), source.padding and source.padding.direction)
        self.pad_id = self._pad_id(source, config, options)
        self._lower_case = sentence_options.get("do_lower_case", bool)
        self._prompt = _default_prompt(model)

        positions = config.get("max_position_embeddings", int) or config.get("n_positions", int) or 0
        model_limit = _least(positions - 2 * self.has_offset_positions, fixed_length)
        most = model.config.task_tables.get("text", {}).get("max_tokens")
        if most and model_limit and most > model_limit:
            raise ModelError(f"max_tokens is {most}, but the model takes at most {model_limit}")
        stated = sentence_options.get("max_seq_length", int) or options.get("model_max_length", int, float)
        most = most or _least(stated, model_limit) or (source.truncation and source.truncation.max_length)
        if not most:
            most = _DEFAULT_MAX_TOKENS
            log.warning("%s has no maximum length, so it gets %d tokens; set max_tokens under [text]", model.name, most)
        if most <= len(self._compiled.encode("", padding=None, truncation=None)):
            raise ModelError(f"a limit of {most} tokens leaves no room for text beside the special ones")
        self.most_tokens: int = most
        side = "left" if options.get("truncation_side", str) == "left" else "right"
        self._keeps_end = side == "left"
        self._truncation = tokenizers.Truncation(most, direction=side)

    def encode(self, texts: list[Text], cancellation: Cancellation | None) -> list[Any]:
        texts = [self._prepared(text, cancellation) for text in texts]
        try:
            encodings: list[Any] = self._compiled.encode_batch(texts, padding=None, truncation=self._truncation)
        except ValueError as error:
            raise InputError(f"the text cannot be tokenized: {error}") from None
        return encodings

    def some_words(self, start: int, count: int) -> str:
        """Taken from the vocabulary, since a tokenizer may refuse any others."""
        size = self._compiled.get_vocab_size(with_added_tokens=False)
        return " ".join(self._compiled.id_to_token((size // 2 + start + step) % size) or "" for step in range(count))

    def _prepared(self, text: Text, cancellation: Cancellation | None) -> Text:
        parts = [self._prompt + text] if isinstance(text, str) else [self._prompt + text[0], text[1]]
        if sum(map(len, parts)) > _LONG_TEXT:
            from emberlet.tasks.long_texts import Shortener

            added = self._compiled.added_tokens.values()
            stripping = [token.content for token in added if token.lstrip or token.rstrip]
            limits = self.most_tokens, self._max_queue_mb, cancellation
            parts = Shortener(self._bare_ids, stripping, *limits, keeps_end=self._keeps_end).shorten(parts)
        first, *second = map(str.lower, parts) if self._lower_case else parts
        return (first, second[0]) if second else first

    def _bare_ids(self, text: str) -> list[int]:
        text = text.lower() if self._lower_case else text
        ids: list[int] = self._compiled.encode(text, add_special_tokens=False, padding=None, truncation=None).ids
        return ids

    def _pad_id(self, source: Any, config: SideFile, options: SideFile) -> int | None:
        token = options.get("pad_token", str, dict)
        token = token.get("content") if type(token) is dict else token
        found = (
            config.get("pad_token_id", int),
            source.padding and source.padding.pad_id,
            *(self._compiled.token_to_id(name) for name in (token, "[PAD]", "<pad>") if type(name) is str),
        )
        return next((number for number in found if number is not None and number >= 0), None)


def read_tokenizer(model: ModelFolder) -> tuple[Any, Any]:
    """The tokenizer as parsed, and as compiled."""
    if not hasattr(tokenizers, "CompiledTokenizer"):
        raise ModelError(f"tokenizers {tokenizers.__version__} is too old. Run: pip install 'tokenizers>=1'")
    tokenizers.set_max_threads(1)  # its pool would be sized by the host's cores, for 1% of the work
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
        return source, source.compile()
    except ValueError as error:
        raise ModelError(f"tokenizer.json cannot be used: {error}") from None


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
