"""Finds where in a text each of its tokens lies, which tokenizers 1 does not tell.

A second tokenizer has the model's normaliser and pre-tokenizer, but a token for each byte. So it shows the text as the
model's vocabulary meets it, word by word. The real tokens are found in that text, and its characters in the caller's.
"""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import orjson

from emberlet.core.errors import PredictionError
from emberlet.tasks.tokenizer import Tokenizer, compile_tokenizer

# The characters that stand for bytes in a byte-level vocabulary.
_PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))}
_INSIDE_WORD, _ADDED = 256, 512  # where such ids begin, in the second tokenizer
_VOCABULARY = _BYTES | {f"##{name}": _INSIDE_WORD + byte for name, byte in _BYTES.items()}
_ALIAS = "\ufdd0\ufdd1\ufdd2"  # noncharacters
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_BLANK = re.compile(r"[\s▁]")
_SPACES = (b" ", "▁".encode())
_MOST_JOINED = 4  # characters that a normaliser makes one of, apart from combining marks
_MOST_MARKS = 256


class Located(NamedTuple):
    """A text's tokens. Offsets count its characters, and leave out the whitespace that a token may hold."""

    text: str
    ids: Sequence[int]
    starts: np.ndarray
    ends: np.ndarray
    begins_word: np.ndarray


class _Normalized(NamedTuple):
    data: bytes
    word_starts: bytes  # 1 at the first byte of each word
    added: dict[int, int]  # the size of each added token, by its first byte


class Locator:
    def __init__(self, tokenizer: Tokenizer, tokenizer_json: str) -> None:
        self._tokenizer = tokenizer
        file = orjson.loads(tokenizer_json)
        model = file["model"]
        self._is_byte_level = model.get("byte_level") or b'"ByteLevel"' in orjson.dumps(file.get("pre_tokenizer"))
        self._has_byte_tokens = model.get("byte_fallback")
        self._prefix = (model.get("continuing_subword_prefix") or "").encode()
        self._suffix = model.get("end_of_word_suffix") or ""
        unknown = model.get("unk_token")
        self._unknown = tokenizer.compiled.token_to_id(unknown) if unknown else model.get("unk_id")
        self._unknown_is_word = "merges" not in model and "unk_id" not in model
        self._unknown_is_character = "merges" in model and not model.get("fuse_unk")
        self._added = [token["content"] for token in file.get("added_tokens") or ()]
        self._by_byte = compile_tokenizer(orjson.dumps(_by_byte(file, self._is_byte_level)).decode())
        self._visible = lru_cache(maxsize=8192)(self._visible_alone)
        self._spelling = lru_cache(maxsize=8192)(self._spell)

    def locate(self, text: str) -> Located:
        """Raises ValueError for a text that the tokenizer refuses."""
        ids = array("I", self._tokenizer.whole(text).ids)
        normalized = self._normalize(text)
        spans = np.fromiter(self._token_spans(ids, normalized), (np.int64, 3), len(ids))
        characters = normalized.data.decode()
        edges = np.flatnonzero(np.frombuffer(normalized.data + b" ", np.uint8) & 0xC0 != 0x80)
        visible = np.delete(np.arange(len(characters)), [blank.start() for blank in _BLANK.finditer(characters)])
        starts, ends = self._origins(text, _BLANK.sub("", characters))
        # A token may hold only some bytes of a character, and then has the offsets of all of it.
        first = np.searchsorted(edges[visible + 1], spans[:, 0], "right")
        last = np.searchsorted(edges[visible], spans[:, 1])
        return Located(text, ids, np.append(starts, len(text))[first], np.append(0, ends)[last], spans[:, 2] > 0)

    def _normalize(self, text: str, *, is_alone: bool = False) -> _Normalized:
        if (ids := np.array(self._by_byte.encode(text).ids, np.int64)).max(initial=0) < _ADDED:
            return _Normalized(ids.astype(np.uint8).tobytes(), (ids < _INSIDE_WORD).tobytes() + b"\1", {})
        data, word_starts, added = bytearray(), bytearray(), {}
        for token in ids.tolist():
            if token < _ADDED:
                data.append(token % _INSIDE_WORD)
                word_starts.append(token < _INSIDE_WORD)
                continue
            content = self._added[token - _ADDED]
            piece = (content if is_alone else "".join(map(self._visible, content)) or " ").encode()
            added[len(data)] = len(piece)
            data += piece
            word_starts += b"\1".ljust(len(piece), b"\0")
        return _Normalized(bytes(data), bytes(word_starts) + b"\1", added)

    def _visible_alone(self, characters: str) -> str:
        """Whitespace is left out, since what becomes of it depends on what is around it."""
        return _BLANK.sub("", self._normalize(characters, is_alone=True).data.decode())

    def _token_spans(self, ids: Sequence[int], normalized: _Normalized) -> Iterator[tuple[int, int, bool]]:
        """Each token's bytes in the normalised text, and whether it begins a word."""
        data, word_starts, added = normalized
        end = word_end = 0
        for index, token in enumerate(ids):
            start = end
            if start in added:
                end = start + added[start]
            elif token != self._unknown:
                spelling = self._spelling(token, is_first=bool(word_starts[start]))
                # With no unknown token, what the vocabulary lacks is skipped.
                if (start := data.find(spelling, start)) < 0:
                    raise _lost()
                end = start + len(spelling)
            elif self._unknown_is_character:
                end = start + len(data[start : start + 4].decode(errors="ignore")[:1].encode())
            else:
                end = word_end = word_end if word_end > start else word_starts.find(1, start + 1)
                if not self._unknown_is_word and index + 1 < len(ids):
                    end = max(data.find(self._spelling(ids[index + 1], is_first=False), start + 1, end), 0) or end
            if end < start:
                raise _lost()
            yield start, end, bool(word_starts[start]) or data.startswith(_SPACES, start)

    def _spell(self, token: int, *, is_first: bool) -> bytes:
        name = self._tokenizer.compiled.id_to_token(token).removesuffix(self._suffix)
        if self._has_byte_tokens and (byte := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        spelling: bytes = bytes(_BYTES.get(each, 0) for each in name) if self._is_byte_level else name.encode()
        return spelling if is_first else spelling.removeprefix(self._prefix)

    def _origins(self, text: str, visible: str) -> tuple[np.ndarray, np.ndarray]:
        """For each of the normalised text's visible characters, the start and the end of what it was made from."""
        if "".join(alone := list(map(self._visible, text))) == visible:  # as usual, no character depends on another
            return _origins_by_size(text, np.fromiter(map(len, alone), np.int64, len(text)))
        starts, ends, start, misses = list[int](), list[int](), 0, 0
        while start < len(text):
            for end in _possible_ends(text, start):
                if visible.startswith(made := self._visible(text[start:end]), len(starts)):
                    misses = 0 if made else misses
                    break
            else:  # it was dropped, for what is beside it
                end, made, misses = start + 1, "", misses + 1
                if misses > _MOST_MARKS:
                    raise _lost()
            if not made and ends and ends[-1] == start and _is_mark(text[start]):
                ends[-1] = end  # an accent stays with its letter, though the model does not see it
            starts += [start] * len(made)
            ends += [end] * len(made)
            start = end
        if len(starts) < len(visible):
            raise _lost()
        return np.array(starts, np.int64), np.array(ends, np.int64)


def _origins_by_size(text: str, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`sizes` are how many visible characters each of the text's became."""
    starts = np.arange(len(text)).repeat(sizes)
    ends = starts + 1
    if marks := set(filter(_is_mark, set(text))):
        lasts = sizes.cumsum() - 1
        for place in np.flatnonzero((sizes == 0) & (lasts >= 0)).tolist():
            if text[place] in marks and ends[lasts[place]] == place:
                ends[lasts[place]] += 1  # an accent stays with its letter
    return starts, ends


def _possible_ends(text: str, start: int) -> Iterator[int]:
    yield from range(start + 1, min(start + _MOST_JOINED, len(text)) + 1)
    yield start + 1 + len(list(takewhile(_is_mark, text[start + 1 : start + _MOST_MARKS])))  # marks get sorted


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _lost() -> PredictionError:
    return PredictionError("this tokenizer changes the text so that its tokens cannot be found in it")


def _by_byte(file: dict[str, Any], is_byte_level: bool) -> dict[str, Any]:
    """The second tokenizer's file."""
    added = [token | {"id": number} for number, token in enumerate(file.get("added_tokens") or (), _ADDED)]
    normalizer = file.get("normalizer")
    # An added token such as "ß" would get the id of the byte that it stands for, so it goes under an alias.
    if clashing := [token for token in added if token["content"] in _VOCABULARY]:
        for token in clashing:
            token |= {"content": _ALIAS + token["content"], "normalized": True}
        unalias = {"type": "Replace", "pattern": {"String": _ALIAS}, "content": ""}
        normalizer = {"type": "Sequence", "normalizers": [unalias, normalizer] if normalizer else [unalias]}
    vocabulary = _VOCABULARY | {token["content"]: token["id"] for token in added}
    model: dict[str, Any] = {"type": "BPE", "vocab": vocabulary, "merges": [], "continuing_subword_prefix": "##"}
    split = file.get("pre_tokenizer")
    if file.get("version") == "2.0":  # as tokenizers 1 writes it
        model["byte_level"] = True
    elif not is_byte_level:
        to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        split = {
            "type": "Sequence",
            "pretokenizers": [*(split.get("pretokenizers", [split]) if split else ()), to_bytes],
        }
    kept = {key: file[key] for key in ("version", "piece_normalizer") if key in file}
    return kept | {"added_tokens": added, "normalizer": normalizer, "pre_tokenizer": split, "model": model}
