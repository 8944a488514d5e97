"""A request's body: which format it is really in, and its decoded value."""

import re
from typing import TYPE_CHECKING, Any

from emberlet import codecs
from emberlet.codecs.compression import GZIP_MAGIC, Unpacker
from emberlet.codecs.media import parse_media_type
from emberlet.codecs.part import Part
from emberlet.core.errors import InputError, RequestTooLarge, UnsupportedMediaType, brief
from emberlet.core.text import decode_lossy, is_plain_utf8, is_utf16
from emberlet.settings import MEBIBYTE, Settings

if TYPE_CHECKING:
    from emberlet.codecs.selection import Selection

# Types that clients send when their user named none. curl's is the form type.
_DEFAULT_TYPES = ("", codecs.FORM, codecs.BYTES)
_LINE_FORMATS = (codecs.JSON_LINES, codecs.CSV)
_NEVER_START_AS_GZIP = (codecs.JSON, *_LINE_FORMATS, codecs.TEXT, codecs.NPY, codecs.MSGPACK)
# The least memory that a line and its answer take, however short it was.
_LINE_BYTES = 32
_BATCH_TRANSFORM_LINE_BYTES = 256
_LARGE_BYTES = 1 << 16
_NPY_MAGIC = b"\x93NUMPY"
_JSON_START = rb'\s*(?:[\[{"]|(?:-?\d[\d.eE+-]*|true|false)\s*\Z)'
_FORM_START = rb"[\w.~%+\[\]:/*-]+="


class Body:
    __slots__ = ("_settings", "data", "format", "is_guess", "media", "parsed", "part", "selection")

    def __init__(
        self, data: bytes, content_type: str, settings: Settings, encoding: str = "", unpacker: Unpacker | None = None
    ) -> None:
        self._settings = settings
        self.media = parse_media_type(content_type)
        self.format = codecs.format_of(self.media.name)
        if encoding or (self.format in _NEVER_START_AS_GZIP and data.startswith(GZIP_MAGIC)):
            data = (unpacker or Unpacker(settings)).unpack(data, encoding.strip().lower() or "gzip")
        self.data = data
        self.part: Part | None = None  # in batch transform, once lines have been decoded
        self.parsed: Any = None  # left by whoever had to look into it first, for the next `decode`
        self.selection: Selection | None = None  # of a CSV that is being scored
        self.is_guess = self.format in _DEFAULT_TYPES
        if self.is_guess:
            self.format = _guess_format(data, self.format)

    def decode(self) -> Any:
        """Formats with no codec come back as bytes."""
        if self.parsed is not None:
            value, self.parsed = self.parsed, None
            return value
        known = self.format if codecs.has_codec(self.format) else codecs.BYTES
        if known in _LINE_FORMATS:
            _check_line_count(self.data, self._settings)
            if self._settings.batch_transform:
                self.part = Part(self.text(), self.reply_type())
        value = codecs.codec(known).decode(self.data, self.media, self._settings)
        if known == codecs.CSV:
            value.part, value.selection = self.part, self.selection
        return value

    def decode_numbers(self) -> Any:
        """As `decode`, but a large body that is only rows of numbers gives an array in place of lists."""
        if len(self.data) < _LARGE_BYTES:
            return self.decode()
        from emberlet.codecs import json, numeric

        value, settings = None, self._settings
        if self.format == codecs.MSGPACK:
            value = numeric.read_msgpack(self.data, settings)
        elif self.format == codecs.JSON:
            value = numeric.read_json(json.as_utf8(self.data, self.media, settings), settings)
        elif self.format == codecs.JSON_LINES and not settings.batch_transform:
            value = numeric.read_json_lines(json.as_utf8(self.data, self.media, settings), settings)
        return self.decode() if value is None else value

    def expect_table(self) -> None:
        """For a reader that takes no plain text. Excel saves UTF-16 only as "Unicode Text", in a .txt file."""
        if self.format == codecs.TEXT and is_utf16(self.data):
            self.format = codecs.CSV

    def line_for_line(self, reply: bytes, media_type: str) -> bytes:
        """The reply to this body, as batch transform needs it."""
        return self.part.align(reply, media_type) if self.part else reply

    def text(self) -> str:
        text: str = codecs.codec(codecs.TEXT).decode(self.data, self.media, self._settings)
        return text

    def reply_type(self) -> str:
        """The media type that mirrors this body."""
        if self.format == codecs.CSV:
            return codecs.CSV
        return self.media.name if self.format in (codecs.JSON_LINES, codecs.MSGPACK) else codecs.JSON

    def unsupported(self, supported: tuple[str, ...]) -> InputError | UnsupportedMediaType:
        if not self.data:
            return InputError("the request has no body")
        sent = (
            "a body that is not JSON needs a Content-Type" if self.is_guess else f"cannot read {brief(self.media.name)}"
        )
        return UnsupportedMediaType(f"{sent}; supported: {', '.join(supported)}")


def _check_line_count(data: bytes, settings: Settings) -> None:
    line_bytes = _BATCH_TRANSFORM_LINE_BYTES if settings.batch_transform else _LINE_BYTES
    most = int(settings.max_queue_mb * MEBIBYTE / line_bytes)
    if len(data) > most and max(data.count(b"\n"), data.count(b"\r")) > most:
        raise RequestTooLarge(
            f"the body has more than {most:,} lines, which is all that fit in memory (--max-queue-mb)"
        )


def _guess_format(data: bytes, declared: str) -> str:
    if data.startswith(_NPY_MAGIC):
        return codecs.NPY
    if declared == codecs.BYTES:
        return codecs.BYTES
    if re.match(_JSON_START, data if is_plain_utf8(data) else decode_lossy(data[:4096]).encode()):
        return codecs.JSON
    return codecs.FORM if declared == codecs.FORM and re.match(_FORM_START, data) else codecs.BYTES
