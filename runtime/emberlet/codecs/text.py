"""Plain text."""

from encodings import aliases, normalize_encoding
from functools import cache

from emberlet.codecs.media import MediaType
from emberlet.core.errors import InputError, brief
from emberlet.core.text import decode_text
from emberlet.settings import Settings

# Python's codecs that are no way to save a text. They take time by the square of its length, or give lone surrogates.
_NOT_CHARSETS = {"idna", "punycode", "raw_unicode_escape", "unicode_escape", "utf_7"}


def decode(data: bytes, media: MediaType, settings: Settings) -> str:
    try:
        return decode_text(data, _charset(media.parameters.get("charset")))
    except ValueError as error:
        raise InputError(f"the body cannot be read as text: {error}") from None


def _charset(label: str | None) -> str | None:
    """Python remembers every name that it is asked for, so a caller's own never reaches it."""
    if not label or label.lower() == "utf-8":
        return None
    name = normalize_encoding(label[:60].lower())
    if (name := aliases.aliases.get(name, name)) not in _charsets():
        raise ValueError(f"unknown charset {brief(label)}")
    return name.replace("_", "-")


@cache
def _charsets() -> set[str]:
    import encodings
    import pkgutil

    return {module.name for module in pkgutil.iter_modules(encodings.__path__)} - _NOT_CHARSETS


def encode(value: str) -> bytes:
    return value.encode()
