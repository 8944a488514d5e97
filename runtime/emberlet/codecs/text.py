"""Plain text."""

from emberlet.codecs.media import MediaType
from emberlet.core.errors import InputError
from emberlet.core.text import decode_text
from emberlet.settings import Settings


def decode(data: bytes, media: MediaType, settings: Settings) -> str:
    try:
        return decode_text(data, media.parameters.get("charset"))
    except ValueError as error:
        raise InputError(f"the body cannot be read as text: {error}") from None


def encode(value: str) -> bytes:
    return value.encode()
