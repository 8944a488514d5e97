"""Flags that take NAME=VALUE and may be repeated."""

import re
from collections.abc import Sequence

from emberlet.core.errors import UsageError, brief


def read_pairs(flag: str, texts: Sequence[str] | None) -> dict[str, str]:
    for text in texts or ():
        if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
            name, has_value, _ = text.partition("=")
            found = f", not {brief(name)}" if has_value else ""  # the rest may be a password
            raise UsageError(f"{flag} takes NAME=VALUE, with a name of letters, digits and '_'{found}")
    return dict(text.split("=", 1) for text in texts or ())
