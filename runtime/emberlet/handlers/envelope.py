"""The {"instances": …} or {"inputs": …} around a request's value, which is answered with a key of its own."""

from collections.abc import Container, Iterable
from typing import Any

REPLY_KEYS = {"inputs": "outputs", "instances": "predictions"}


def unwrap(document: Any, keys: Iterable[str] = REPLY_KEYS) -> tuple[Any, str | None, dict[str, Any]]:
    """The value, the reply's key and the envelope's other members. With no envelope, the value is the document."""
    for key in keys if isinstance(document, dict) else ():
        if key in document:
            others = dict(document)
            return others.pop(key), REPLY_KEYS[key], others
    return document, None, {}


def unwrap_unless_input(document: Any, input_names: Container[str]) -> tuple[Any, str | None]:
    """For a model whose inputs go by name: only a lone key that names none of them is an envelope."""
    if type(document) is dict and len(document) == 1 and next(iter(document)) not in input_names:
        return unwrap(document)[:2]
    return document, None
