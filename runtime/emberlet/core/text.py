"""Bytes to text, however an editor or a spreadsheet saved them. Charsets have the names that browsers know."""

from codecs import BOM_UTF32_LE

from emberlet.core.errors import brief


def decode_text(data: bytes, charset: str | None = None) -> str:
    """A byte-order mark beats `charset`, which beats UTF-8. Raises ValueError with the place and the cause."""
    if data.startswith(BOM_UTF32_LE):  # it begins with UTF-16's mark, and would be misread
        raise ValueError("UTF-32 is not read; save it as UTF-8")
    try:
        return _decode(data, charset, "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        encoding = charset if error.encoding == "charmap" else error.encoding.upper()
        raise ValueError(f"line {line} is not valid {encoding}; save it as UTF-8") from None
    except LookupError:
        raise ValueError(f"unknown charset {brief(charset)}") from None


def decode_lossy(data: bytes) -> str:
    """For what may be cut short, or not be text at all. An invalid byte becomes U+FFFD."""
    return _decode(data, None, "replace")[0]


def is_utf16(data: bytes) -> bool:
    return _decode(data[:2], None, "replace")[1].startswith("utf-16")


def is_plain_utf8(data: bytes, charset: str | None = None) -> bool:
    """Whether there is nothing to convert. No byte-order mark begins with an ASCII byte."""
    return data[:1].isascii() and (not charset or charset.lower() == "utf-8")


def _decode(data: bytes, charset: str | None, errors: str) -> tuple[str, str]:
    if is_plain_utf8(data, charset):  # keeps the import off the cold path
        return data.decode(errors=errors), "utf-8"
    import webencodings

    text, encoding = webencodings.decode(data, charset or "utf-8", errors)
    return text, encoding.name
