"""One part of a batch transform's file. The job joins the replies, so each needs a line for every line of its part."""

from collections.abc import Sequence
from typing import Any

from emberlet import codecs
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import InputError, PredictionError

# What answers a line that holds no record, such as the header.
_FILLERS = {codecs.CSV: b"", codecs.JSON_LINES: b"null"}


class Part:
    def __init__(self, text: str, reply_type: str) -> None:
        lines = text.encode(errors="replace").splitlines()  # a string would also split at form feeds and their like
        self.line_count = len(lines)
        self.reply_type = reply_type
        self.keep([number for number, line in enumerate(lines, 1) if line.strip()])

    def keep(self, record_lines: Sequence[int]) -> None:
        """Notes which lines hold the records, counting from 1."""
        self.record_lines = record_lines
        if not record_lines:
            raise NoRecords(self)

    def by_record(self, items: list[Any]) -> list[Any]:
        """Several items for a sole record, such as its probabilities, are one result."""
        return [items] if len(self.record_lines) == 1 and len(items) > 1 else items

    def align(self, reply: bytes, media_type: str) -> bytes:
        """Puts each record's answer on that record's line. A reply that is not made of lines stays as it is."""
        if (filler := _FILLERS.get(_format_of(media_type))) is None:
            return reply
        answers = reply.splitlines()
        if len(answers) != len(self.record_lines):
            raise PredictionError(
                f"batch transform needs one result for each record, but {len(self.record_lines)} gave {len(answers)}"
            )
        by_line = dict(zip(self.record_lines, answers, strict=True))
        return b"".join(by_line.get(line, filler) + b"\n" for line in range(1, self.line_count + 1))


class NoRecords(InputError):
    """A part is only a header or blank lines. It is answered without the model."""

    def __init__(self, part: Part) -> None:
        super().__init__("this part of the file holds no records")
        self._part = part

    def answer(self, accept: str) -> tuple[bytes, str]:
        wanted = _format_of(accept)
        if wanted == codecs.JSON:
            return b"null", wanted
        media_type = parse_media_type(accept).name if wanted in _FILLERS else self._part.reply_type
        return (_FILLERS[_format_of(media_type)] + b"\n") * self._part.line_count, media_type


def _format_of(media_type: str) -> str:
    return codecs.format_of(parse_media_type(media_type).name)
