"""Python literals, which some clients send in a form's fields."""

import ast
from typing import Any

from emberlet.codecs.json import too_deep
from emberlet.core.errors import InputError, RequestTooLarge, brief
from emberlet.settings import Settings

LONGEST_LITERAL = 200_000  # Python's parser takes hundreds of bytes for each character

_CONTAINERS = (list, tuple, set, dict)


class NotALiteral(InputError):
    """As against one that is past a limit."""


def parse_literal(text: str, settings: Settings) -> Any:
    if len(text) > LONGEST_LITERAL:
        raise RequestTooLarge(f"text of over {LONGEST_LITERAL:,} characters must be JSON, and {brief(text)} is not")
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError) as error:
        if "too many nested" in str(error):
            raise too_deep(min(settings.max_nesting_levels, 200)) from None
        raise NotALiteral(f"{brief(text)} is neither JSON nor a Python literal") from None
    level = [value]
    for _ in range(settings.max_nesting_levels + 1):
        if not (containers := [each for each in level if type(each) in _CONTAINERS]):
            return value
        level = [item for each in containers for item in ((*each, *each.values()) if type(each) is dict else each)]
    raise too_deep(settings.max_nesting_levels)
