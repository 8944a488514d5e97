"""Bytes to text, however an editor or a spreadsheet saved them."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def decode_text(data: bytes, charset: str | None = None) -> str:
    """A byte-order mark beats `charset`, which beats UTF-8. Raises ValueError with the place and the cause."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), charset or "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {encoding.upper()}; save it as UTF-8") from None
    except LookupError:
        raise ValueError(f"unknown charset {encoding!r}") from None
