"""Java's properties files. The library is slow to import, and most starts read no such file."""

from collections.abc import Mapping

from emberlet.core.text import decode_text


def parse_properties(data: bytes) -> dict[str, str]:
    """Raises ValueError with the line and the cause."""
    import javaproperties

    properties, line = {}, 1
    try:
        for element in javaproperties.parse(decode_text(data)):
            if isinstance(element, javaproperties.KeyValue):
                (element.key + element.value).encode()  # refuses half of a surrogate pair
                properties[element.key] = element.value
            line += len(element.source.encode().splitlines())
    except (javaproperties.InvalidUEscapeError, UnicodeEncodeError):
        raise ValueError(f"line {line} has a malformed \\uXXXX escape; write a backslash as \\\\") from None
    return properties


def format_properties(properties: Mapping[str, str]) -> bytes:
    import javaproperties

    return javaproperties.dumps(properties, timestamp=False).encode()
