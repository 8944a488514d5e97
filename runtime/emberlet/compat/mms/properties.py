"""Java's properties syntax, as java.util.Properties reads it."""

import re
from collections.abc import Iterator, Mapping

from emberlet.core.text import decode_text

_BLANKS = " \t\f"
_PAIR = re.compile(r"((?:[^\\=: \t\f]|\\.)*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u.{0,4}|.)", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def parse_properties(data: bytes) -> dict[str, str]:
    """Raises ValueError with the line and the cause."""
    try:
        text = decode_text(data)
    except ValueError:
        text = data.decode("latin-1")  # Java's own choice
    properties = {}
    for number, line in _logical_lines(text):
        pair = _PAIR.fullmatch(line)
        assert pair is not None
        try:
            properties[_unescape(pair[1])] = _unescape(pair[2])
        except ValueError:
            raise ValueError(f"line {number} has a malformed \\uXXXX escape; write a backslash as \\\\") from None
    return properties


def format_properties(properties: Mapping[str, str]) -> bytes:
    lines = (f"{_escape(key, '=:#! ')}={_escape(value, '')}\n" for key, value in properties.items())
    return "".join(lines).replace("= ", "=\\ ").encode()


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    begun = ""
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = line.lstrip(_BLANKS)
        if not begun and line.startswith(("#", "!")):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += line[:-1]
        elif whole := begun + line:
            begun = ""
            yield number, whole


def _unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if escape[1][0] != "u":
            return _CONTROLS.get(escape[1], escape[1])
        if not re.fullmatch("u[0-9a-fA-F]{4}", escape[1]):
            raise ValueError
        return chr(int(escape[1][1:], 16))

    # Java's escapes are UTF-16 units, so two of them may make one character.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16")


def _escape(text: str, separators: str) -> str:
    escapes = {control: f"\\{letter}" for letter, control in _CONTROLS.items()}
    escapes["\ufeff"] = "\\ufeff"  # at the start of the file it would be a byte-order mark
    return text.translate(str.maketrans(escapes | {each: f"\\{each}" for each in "\\" + separators}))
