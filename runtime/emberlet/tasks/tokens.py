"""Makes a text or a pair into a row: its tokens, cut to fit, among the model's special ones."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from emberlet.core.errors import InputError, ModelError
from emberlet.core.messages import Cancellation
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Row
from emberlet.tasks.tokenizer import Tokenizer

_LONG_TEXT = 16_384  # characters; up to here, tokenizing all of a text costs little
_WORDS_TRIED = 64


class Tokens(NamedTuple):
    ids: Sequence[int]
    types: bytes


class Template:
    """The special tokens around one text, or two. They are found by trial, since releases describe them differently."""

    def __init__(self, tokenizer: Tokenizer, texts: int) -> None:
        try:
            self._find(tokenizer, texts)
        except ValueError as error:
            raise ModelError(f"tokenizer.json cannot be used: {error}") from None
        self.special_tokens = sum(len(gap.ids) for gap in self._gaps)
        self.room = tokenizer.most_tokens - self.special_tokens

    def start(self, *earlier: Sequence[int]) -> int:
        """Where a text's tokens begin, after those of any earlier one."""
        return sum(map(len, earlier)) + sum(len(gap.ids) for gap in self._gaps[: len(earlier) + 1])

    def row(self, *parts: Sequence[int]) -> Row:
        ids, types = array("I", self._gaps[0].ids), self._gaps[0].types
        for part, kind, gap in zip(parts, self._kinds, self._gaps[1:], strict=True):
            ids.extend(part)
            ids.extend(gap.ids)
            types += kind * len(part) + gap.types
        if not ids:
            raise InputError("the text is empty")
        # BART and T5 find each row's answer by counting the closing tokens of the whole batch.
        runs_alone = any(closing in part for closing in self._gaps[-1].ids[-1:] for part in parts)
        return Row(Tokens(ids, types), len(ids), runs_alone)

    def _find(self, tokenizer: Tokenizer, texts: int) -> None:
        def whole(first: str, second: str) -> Tokens:
            encoding = tokenizer.whole(first if texts == 1 else (first, second), special=True)
            return Tokens(encoding.ids, bytes(encoding.type_ids))

        special = set(whole("", "").ids)
        words = (tokenizer.some_words(number, 1) for number in range(_WORDS_TRIED))
        word = next((word for word in words if (ids := tokenizer.whole(word).ids) and special.isdisjoint(ids)), "")
        sample = whole(word, f"{word} {word}")
        parts = [tokenizer.whole(text).ids for text in (word, f"{word} {word}")[:texts]]
        self._gaps, self._kinds, end = list[Tokens](), list[bytes](), 0
        for part in (*parts, list[int]()):
            start = next((n for n in range(end, len(sample.ids)) if sample.ids[n] not in special), len(sample.ids))
            self._gaps.append(Tokens(sample.ids[end:start], sample.types[end:start]))
            self._kinds += [sample.types[start : start + 1]] if part else []
            end = start + len(part)
        if not word or self.row(*parts).data != (array("I", sample.ids), sample.types):
            raise ValueError("its special tokens do not go around its texts in order")


class Encoder:
    def __init__(self, tokenizer: Tokenizer, max_queue_mb: float, *, reads_pairs: bool) -> None:
        self._tokenizer = tokenizer
        self._max_queue_mb = max_queue_mb
        self.single = Template(tokenizer, 1)
        if reads_pairs:
            self.pair = Template(tokenizer, 2)

    def ids(self, text: str) -> list[int]:
        try:
            return self._ids(text)
        except ValueError as error:
            raise InputError(f"the text cannot be tokenized: {error}") from None

    def enough_ids(self, texts: list[str], options: Options, cancellation: Cancellation | None) -> list[list[int]]:
        """Of a text or a pair: all that could be kept and, if there are more, some of the rest."""
        if sum(map(len, texts)) > _LONG_TEXT:
            from emberlet.tasks.long_texts import Shortener

            limits = self._tokenizer.most_tokens, self._max_queue_mb, cancellation
            shortener = Shortener(self._ids, self._tokenizer.stripping, *limits, keeps_end=self._keeps_end(options))
            texts = shortener.shorten(texts)
        return [self.ids(text) for text in texts]

    def row(self, parts: list[list[int]], options: Options, *, spares_second: bool = False) -> Row:
        """Of a pair the longer is cut first, as in transformers."""
        template, most = self.single if len(parts) == 1 else self.pair, self._tokenizer.most_tokens
        room = template.room
        if sum(map(len, parts)) <= room:
            return template.row(*parts)
        if not options.truncate:
            raise InputError(f"the input is over the model's {most} tokens, and truncate is false")
        if room < len(parts):
            raise InputError(f"a pair does not fit in {most} tokens")
        sizes = [room]
        if len(parts) == 2:
            first, second = map(len, parts)
            shorter = min(first, second, room // 2)
            second = second if spares_second else shorter if first > second else room - shorter
            sizes = [room - second, second]
        keeps_end = self._keeps_end(options)
        kept = (part[len(part) - size :] if keeps_end else part[:size] for part, size in zip(parts, sizes, strict=True))
        return template.row(*kept)._replace(is_cut=True)

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.whole(text.lower() if self._tokenizer.lower_case else text).ids
        return ids

    def _keeps_end(self, options: Options) -> bool:
        return options.truncation_direction == "left" if options.truncation_direction else self._tokenizer.keeps_end
