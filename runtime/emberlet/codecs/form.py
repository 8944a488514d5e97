"""URL-encoded forms and query strings, and the fields that multipart bodies share with them."""

from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.compression import Unpacker
from emberlet.codecs.media import MediaType
from emberlet.core.errors import RequestTooLarge
from emberlet.settings import Settings

_PIECE_BYTES = 65_536
_VAGUE_TYPES = ("", codecs.BYTES, codecs.TEXT, "application/vnd.ms-excel", "application/gzip", "application/x-gzip")


class Field(NamedTuple):
    data: bytes
    content_type: str = ""
    filename: str | None = None
    unpacker: Unpacker | None = None  # its form's

    @property
    def is_text(self) -> bool:
        return self.filename is None and self.content_type.partition(";")[0] in ("", codecs.TEXT)

    def body(self, settings: Settings) -> Body:
        """Clients label most uploads as plain bytes, and Windows labels CSV as Excel's, so the file's name counts."""
        vague = self.content_type in _VAGUE_TYPES
        by_name = codecs.media_type_of_file(self.filename) if vague and self.filename else None
        return self.body_as(by_name or self.content_type, settings)

    def body_as(self, content_type: str, settings: Settings) -> Body:
        return Body(self.data, content_type, settings, unpacker=self.unpacker)


class Form(dict[str, list[Field]]):
    def sole_upload(self) -> Field | None:
        """The file, if the form is nothing but one file."""
        fields = [field for repeated in self.values() for field in repeated]
        return fields[0] if len(fields) == 1 and not fields[0].is_text else None


def decode(data: bytes, media: MediaType, settings: Settings) -> Form:
    return parse_fields(data, settings)


def parse_fields(data: bytes, settings: Settings) -> Form:
    if data.count(b"&") >= settings.max_form_parts:
        raise too_many_parts(settings)
    form, unpacker = Form(), Unpacker(settings)
    for pair in filter(None, data.replace(b"+", b" ").split(b"&")):
        name, _, value = pair.partition(b"=")
        form.setdefault(_unquote(name).decode(errors="replace"), []).append(Field(_unquote(value), "", None, unpacker))
    return form


def _unquote(data: bytes) -> bytes:
    """In pieces, since urllib takes some hundred bytes of memory for each escape."""
    pieces, start = [], 0
    while (end := data.find(b"%", start + _PIECE_BYTES)) > 0:
        pieces.append(unquote_to_bytes(data[start:end]))
        start = end
    return b"".join([*pieces, unquote_to_bytes(data[start:])]) if pieces else unquote_to_bytes(data)


def too_many_parts(settings: Settings) -> RequestTooLarge:
    return RequestTooLarge(f"the form has more than {settings.max_form_parts:,} fields (--max-form-parts)")
