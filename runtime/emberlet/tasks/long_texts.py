"""Cuts a long text down to a part that gives the same tokens, before the tokenizer spends memory on all of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from emberlet.core.errors import CallerLeft, RequestTooLarge
from emberlet.core.messages import Cancellation
from emberlet.settings import MEBIBYTE

_BLOCK = 4096  # characters that are read at a time
_CONTEXT = 256  # characters beside a block that are tokenized with it
_SPARE_TOKENS = 256  # between those that are kept and the cut, which may split a word
_MEMORY_PER_BYTE = 200  # the most that a tokenizer was seen to take


def most_bytes(max_queue_mb: float) -> int:
    """Of a text that is tokenized whole."""
    return int(max_queue_mb * MEBIBYTE / _MEMORY_PER_BYTE)


def fits(text: str, size: int) -> bool:
    return len(text) <= size and len(text.encode(errors="replace")) <= size


class Shortener:
    """`tokenize` gives a text's ids, with no special tokens and no truncation.

    `stripping` are the added tokens that absorb all the whitespace beside them, as RoBERTa's <mask> does.
    """

    def __init__(
        self,
        tokenize: Callable[[str], list[int]],
        stripping: Sequence[str],
        most_tokens: int,
        max_queue_mb: float,
        cancellation: Cancellation | None,
        *,
        keeps_end: bool,
    ) -> None:
        self._tokenize = tokenize
        self._tokenize_blocks = lru_cache(maxsize=8)(tokenize)  # a run of one character repeats the same block
        self._stripping = stripping
        self._most_tokens = most_tokens
        self._most_bytes = most_bytes(max_queue_mb)
        self._cancellation = cancellation
        self._order = slice(None, None, -1 if keeps_end else 1)
        self._keeps_end = keeps_end

    def shorten(self, parts: list[str]) -> list[str]:
        """A text, or a pair. Of a pair the longer part gets the odd token, so it must stay the longer."""
        with suppress(ValueError):  # a tokenizer with no unknown token refuses a word that is cut
            if len(parts) == 1:
                return [self._part(parts[0], self._most_tokens)]
            shorter, longer = parts[order := slice(None, None, -1 if self._has_more_tokens(*parts) else 1)]
            shorter = self._part(shorter, self._most_tokens)
            return [shorter, self._part(longer, max(self._most_tokens, len(self._tokenize(shorter))))][order]
        for part in parts:
            self._check_size(part)
        return parts

    def _part(self, text: str, tokens: int) -> str:
        blocks, count, wanted = [], 0, tokens + _SPARE_TOKENS
        is_unstable = False
        for block, more in self._blocks(text):
            blocks.append(block)
            if (count := count + more) >= wanted:
                part = self._joined(blocks)
                if is_unstable:
                    self._check_size(part)
                if self._is_stable(part, text, tokens):
                    return part
                is_unstable, wanted = True, wanted * 4
        part = self._joined(blocks)
        if is_unstable:
            self._check_size(part)
        return part

    def _is_stable(self, part: str, text: str, tokens: int) -> bool:
        """Within one word, such as a run of a letter, every token can depend on where the word is cut."""
        ids = self._tokenize(part)[self._order]
        others = [part[size:] if self._keeps_end else part[:-size] for size in (1, 2, 3)]
        others += [self._joined([part, token]) for token in self._stripping if token in text]
        kept = ids[: self._most_tokens]
        return len(ids) >= tokens + _SPARE_TOKENS and all(
            self._tokenize(other)[self._order][: self._most_tokens] == kept for other in others
        )

    def _has_more_tokens(self, first: str, second: str) -> bool:
        """Counts by blocks, no further than the shorter goes. That can be slightly off within very long words."""
        blocks, counts = (self._blocks(first), self._blocks(second)), [0, 0]
        while block := next(blocks[behind := counts[0] > counts[1]], None):
            counts[behind] += block[1]
        if 3 * min(counts) > self._most_tokens and all(fits(text, self._most_bytes) for text in (first, second)):
            counts = [len(self._tokenize(first)), len(self._tokenize(second))]
        return counts[0] > counts[1]

    def _blocks(self, text: str) -> Iterator[tuple[str, int]]:
        """From the side that is kept, with how many tokens each adds.

        Those that make no difference, such as more spaces or more of a word that is unknown already, are left out.
        """
        before = ""
        for start in range(0, len(text), _BLOCK):
            if self._cancellation and self._cancellation.cancelled:
                raise CallerLeft("the request was cancelled")
            block, after = self._span(text, start, _BLOCK), self._span(text, start + _BLOCK, _CONTEXT)
            more = len(self._ids(before, block)) - len(self._ids(before)) if start else len(self._ids(block))
            if (
                more
                or not (start and after)
                or self._ids(before, block, after) != self._ids(before, after)
                or self._ids("a", before, block, "a") != self._ids("a", before, "a")  # it may separate two words
            ):
                yield block, more
                before = block[:_CONTEXT] if self._keeps_end else block[-_CONTEXT:]

    def _span(self, text: str, start: int, size: int) -> str:
        if self._keeps_end:
            return text[max(0, len(text) - start - size) : max(0, len(text) - start)]
        return text[start : start + size]

    def _ids(self, *blocks: str) -> list[int]:
        return self._tokenize_blocks(self._joined(list(blocks)))

    def _joined(self, blocks: list[str]) -> str:
        return "".join(blocks[self._order])

    def _check_size(self, text: str) -> None:
        if not fits(text, self._most_bytes):
            raise RequestTooLarge(
                f"this text's tokens depend on more than {self._most_bytes:,} bytes of it, which is all that can be "
                "tokenized within --max-queue-mb: send a shorter one"
            )
