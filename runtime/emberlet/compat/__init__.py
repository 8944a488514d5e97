"""The old servers' command lines, settings files and import names, translated into Emberlet's own."""

import os
from collections.abc import Callable
from typing import Any

from emberlet.core.errors import UsageError, brief


def parsed(name: str, value: Any, parse: Callable[[Any], Any]) -> Any:
    try:
        return parse(value)
    except ValueError as expected:
        raise UsageError(f"{name} must be {expected}, not {brief(value)}") from None


def variable(setting: str) -> str | None:
    return os.environ.get(f"EMBERLET_{setting.upper()}")
