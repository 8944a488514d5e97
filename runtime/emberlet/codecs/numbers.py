"""Numbers as people write them in a cell or a form."""

import math
import re

from emberlet.core.errors import brief

COMMA_NUMBER = re.compile(r"[+-]?[\d.]*\d,\d+(?:[eE][+-]?\d+)?")
MISSING = ("", "na", "n/a", "#n/a", "null", "none")

# Possessive, or a long run of digits before a letter would take time by its square.
_NUMBER = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_BOOLEANS = {"true": True, "false": False}


def parse_number(text: str) -> int | float | bool:
    """Keeps whole numbers exact. Raises ValueError, also for forms that only Python reads, such as 1_000."""
    if len(text) < 40 and text.isascii() and text.isdecimal():  # the commonest, and much quicker
        return int(text)
    text = text.strip()
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{brief(text)} is not a number")
    if len(text) < 40 and text.lstrip("+-").isdecimal():
        return int(text)
    number = float(text)
    if math.isinf(number) and "inf" not in text.lower():
        raise ValueError(f"{brief(text)} is out of range")
    return number


def is_number(text: str) -> bool:
    text = text.strip()
    return bool(_NUMBER.fullmatch(text) or COMMA_NUMBER.fullmatch(text)) or text.lower() in _BOOLEANS
