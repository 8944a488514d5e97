"""Cuts CSV and JSON Lines into chunks of whole records."""

import gzip
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import webencodings

from emberlet import codecs
from emberlet.cli.scoring.formats import format_of
from emberlet.cli.scoring.source import Source
from emberlet.codecs.csv_split import LINE_END, are_quotes_closed, record_pattern
from emberlet.codecs.csv_text import likely_delimiter
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import InputError, RequestTooLarge
from emberlet.core.text import decode_text
from emberlet.settings import MEBIBYTE, Settings

CHUNK_BYTES = 2 * MEBIBYTE

_READ_BYTES = MEBIBYTE // 4
_HEAD_RECORDS = 16  # a title's lines, the header and the record below it
_LONG_RECORD = 1 << 16  # no title is, so two such are the header and that record
_BLANKS = " \t,;|"  # all that a line of empty cells can hold, but for pairs of quotes
_END = r"(?:\r\n?|\n)"


class Chunk(NamedTuple):
    body: bytes
    lines: range  # of the body, which this chunk is to answer
    shift: int = 0  # from one of those lines to the file's
    progress: float | None = None  # the share of the file that has been read, if its size is known
    unit: str = "line"

    @property
    def place(self) -> str:
        return f"{self.unit}s {self.lines[0] + self.shift} to {self.lines[-1] + self.shift}"


class TextChunks:
    """Iterate it once. `rows` may be changed meanwhile."""

    def __init__(self, source: Source, content_type: str, rows: int, settings: Settings) -> None:
        self.rows = rows
        media = parse_media_type(content_type)
        self.content_type = media.name + "".join(f"; {k}={v}" for k, v in media.parameters.items() if k != "charset")
        self._source = source
        self._settings = settings
        self._is_csv = format_of(content_type) == codecs.CSV
        self._pieces = _decoded(source, media.parameters.get("charset"))
        self._text = ""  # read, and not yet in a chunk
        self._line_count = 0  # before that text
        self._has_ended = False

    def __iter__(self) -> Iterator[Chunk]:
        self._fill(_LONG_RECORD)
        delimiter = likely_delimiter(self._text) if self._is_csv else ""
        head = self._take_head(delimiter) if self._is_csv else ""
        head_lines = self._line_count
        for start in range(1, head_lines + 1, rows := self.rows):
            yield self._chunk(head, range(start, min(start + rows, head_lines + 1)), 0)
        while text := self._take(self.rows, delimiter):  # see codecs.selection for why the head comes again
            count, shift = _count_lines(text), self._line_count - head_lines
            self._line_count += count
            yield self._chunk(head + text, range(head_lines + 1, head_lines + count + 1), shift)

    def _chunk(self, text: str, lines: range, shift: int) -> Chunk:
        source = self._source
        return Chunk(text.encode(), lines, shift, source.position / source.size if source.size else None)

    def _take_head(self, delimiter: str) -> str:
        records: list[str] = []
        while len(records) < _HEAD_RECORDS and sum(len(record) > _LONG_RECORD for record in records) < 2:
            records.append(self._take(1, delimiter))
            self._line_count += _count_lines(records[-1])
        return "".join(records)

    def _take(self, rows: int, delimiter: str) -> str:
        """Up to that many records. Blank lines go with the record below them, since at a CSV's end they are dropped."""
        size = CHUNK_BYTES
        while True:
            self._fill(size)
            if (end := _cut(self._text, size, rows, delimiter)) or (self._has_ended and size >= len(self._text)):
                text, self._text = (self._text[:end], self._text[end:]) if end else (self._text, "")
                return text
            if size >= self._settings.max_request_bytes:
                cause = ", or a quote is never closed" * self._is_csv
                limit = f"{self._settings.max_request_mb:g} MiB (EMBERLET_MAX_REQUEST_MB)"
                raise RequestTooLarge(f"line {self._line_count + 1}: the record is larger than {limit}{cause}")
            size *= 2

    def _fill(self, size: int) -> None:
        """Reads past that many characters, which shows whether a line feed follows a carriage return."""
        pieces, length = [self._text], len(self._text)
        try:
            while length <= size and not self._has_ended:
                piece = next(self._pieces, None)
                self._has_ended = piece is None
                pieces.append(piece or "")
                length += len(pieces[-1])
        except UnicodeDecodeError as error:
            pieces.append(error.object[: error.start].decode(error.encoding, "replace"))
            line = self._line_count + _count_lines("".join(pieces) + ".")
            raise InputError(f"line {line} is not valid {error.encoding.upper()}; save the file as UTF-8") from None
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"cannot read {self._source.name}: {error}") from None
        self._text = "".join(pieces)


def _decoded(source: Source, charset: str | None) -> Iterator[str]:
    stream: Any = gzip.GzipFile(fileobj=cast(Any, source)) if source.is_gzip else source
    data = stream.read(_READ_BYTES)
    decode_text(data[:4] if data[:4].endswith(b"\xfe\0\0") else b" ", charset)  # refuses what it cannot read
    decoder = webencodings.IncrementalDecoder(charset or "utf-8", "strict")
    while data:
        yield decoder.decode(data)
        data = stream.read(_READ_BYTES)
    yield decoder.decode(b"", final=True)


def _cut(text: str, size: int, rows: int, delimiter: str) -> int:
    """Where the last of those records ends that fit in that size and have their line's end. 0 if there is none."""
    size = min(size + text.startswith("\r\n", size - 1), len(text))
    end = max(text.rfind("\n", 0, size), text.rfind("\r", 0, size)) + 1
    blank = rf'(?:[{_BLANKS}]|"")*+{_END}' if delimiter else rf"[ \t]*+{_END}"
    last = max(text.rfind("\n", 0, max(0, end - 2)), text.rfind("\r", 0, max(0, end - 2))) + 1
    if (
        re.compile(rf"(?!{blank})[^\r\n]*+{_END}").fullmatch(text, last, end)
        and _count_lines(text[:end]) <= rows
        and (not delimiter or text.find('"', 0, end) < 0 or are_quotes_closed(text, 0, end, delimiter))
    ):
        return end  # the usual case, without the cost of matching each record
    record = record_pattern(delimiter) if delimiter else r"[^\r\n]*+"
    match = re.compile(rf"(?:(?:{blank})*+{record}{_END}){{1,{rows}}}+").match(text, 0, end)
    return match.end() if match else 0


def _count_lines(text: str) -> int:
    ends = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
    return ends + bool(text and not LINE_END.match(text[-1]))
