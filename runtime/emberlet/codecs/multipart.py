"""multipart/form-data, read in memory."""

import logging

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from emberlet.codecs.compression import Unpacker
from emberlet.codecs.form import Field, Form, too_many_parts
from emberlet.codecs.media import MediaType, parse_media_type
from emberlet.core.errors import InputError
from emberlet.settings import Settings

logging.getLogger("python_multipart").setLevel(logging.ERROR)  # it logs what it also raises


def decode(data: bytes, media: MediaType, settings: Settings) -> Form:
    boundary = media.parameters.get("boundary")
    if not boundary:
        raise InputError("the multipart Content-Type names no boundary")
    collector = _Collector(settings)
    try:
        MultipartParser(
            boundary,
            {
                "on_header_field": lambda chunk, start, end: collector.header_name.extend(chunk[start:end]),
                "on_header_value": lambda chunk, start, end: collector.header_value.extend(chunk[start:end]),
                "on_header_end": collector.end_header,
                "on_part_data": lambda chunk, start, end: collector.chunks.append(chunk[start:end]),
                "on_part_end": collector.end_part,
                "on_end": collector.end,
            },
        ).write(data)
    except (FormParserError, UnicodeError) as error:
        raise InputError(f"invalid multipart body: {error}") from None
    if not collector.ended:
        raise InputError("the multipart body ends before its closing boundary")
    return collector.form


class _Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._headers: dict[str, str] = {}
        self._parts = 0
        self._unpacker = Unpacker(settings)
        self.header_name, self.header_value = bytearray(), bytearray()
        self.chunks: list[bytes] = []
        self.form = Form()
        self.ended = False

    def end_header(self) -> None:
        self._headers[self.header_name.decode("latin-1").lower()] = self.header_value.decode(errors="replace")
        self.header_name.clear()
        self.header_value.clear()

    def end_part(self) -> None:
        self._parts += 1
        if self._parts > self._settings.max_form_parts:
            raise too_many_parts(self._settings)
        disposition = parse_media_type(self._headers.get("content-disposition", "")).parameters
        if "name" not in disposition:
            raise InputError(f"part {self._parts} of the multipart body has no name")
        content_type = self._headers.get("content-type", "")
        field = Field(b"".join(self.chunks), content_type, disposition.get("filename"), self._unpacker)
        self.form.setdefault(disposition["name"], []).append(field)
        self._headers.clear()
        self.chunks.clear()

    def end(self) -> None:
        self.ended = True
