"""A model's tokenizer, and what its files say of truncation and padding."""

import os
from typing import Any

from emberlet.core.errors import ModelError
from emberlet.core.extras import requires_extra
from emberlet.core.logs import log
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile, read_text

with requires_extra("text", "a text task"):
    import tokenizers

Text = str | tuple[str, str]

_DEFAULT_MAX_TOKENS = 512
_HEAD_COUNTS = ("num_attention_heads", "n_heads", "n_head", "num_heads")
_NO_LIMIT = 10**9  # transformers writes a huge number where it knows none
# These count positions from after the padding's id, so two of max_position_embeddings cannot be used.
_OFFSET_POSITIONS = ("roberta", "camembert", "mpnet", "longformer", "xmod", "luke", "ibert", "data2vec-text")
# tokenizers 1 is quicker, but transformers 5 and cohere need an older one.
_IS_VERSION_1 = hasattr(tokenizers, "CompiledTokenizer")


class Tokenizer:
    def __init__(self, model: ModelFolder, fixed_length: int | None, compiled: Any, saved: dict[str, Any]) -> None:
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


def compile_tokenizer(text: str) -> Any:
    """From a tokenizer.json that neither pads nor truncates. Raises ValueError."""
    try:
        source = tokenizers.Tokenizer.from_str(text)
        return source.compile() if _IS_VERSION_1 else source
    except Exception as error:
        raise ValueError(str(error)) from None


def _least(*limits: float | None) -> int | None:
    return min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)
