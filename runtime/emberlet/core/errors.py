"""Failures that Emberlet explains in one message, with no traceback.

`status` uses HTTP's numbers because every edge can translate from them. The class name is the `type` of an error reply.
"""

from collections.abc import Iterable
from typing import Self


class EmberletError(Exception):
    """A failure whose message tells the user all that they need. A command exits 1."""

    status = 500
    traceback: str | None = None  # where a model's own code failed; for the log, never for the caller

    def with_details(self, traceback: str | None) -> Self:
        self.traceback = traceback
        return self


class UsageError(EmberletError):
    """A flag or variable is wrong. A command exits 2."""


class ModelError(EmberletError):
    """A model's files or config cannot be used."""


class InputError(EmberletError, ValueError):
    """The request is at fault. Raise it in a handler to answer 400 with this message."""

    status = 400
    row: tuple[str, int, str] | None = None  # the number of the row that the message names, and the text around it

    @classmethod
    def in_row(cls, before: str, row: int, after: str) -> "InputError":
        """Whoever cut the rows into parts can then give the row its number in the whole."""
        error = cls(f"{before} row {row}{after}")
        error.row = before, row, after
        return error


class EmptyInput(InputError):
    pass


class WrongTask(InputError):
    """The route or the body is for another kind of model."""


class Unauthorized(EmberletError):
    status = 401


class Forbidden(EmberletError):
    status = 403


class NotFound(EmberletError):
    status = 404


class MethodNotAllowed(EmberletError):
    status = 405


class NotAcceptable(EmberletError):
    status = 406


class RequestTimeout(EmberletError):
    status = 408


class Conflict(EmberletError):
    status = 409


class RequestTooLarge(EmberletError):
    status = 413


class UnsupportedMediaType(EmberletError):
    status = 415


class HeadersTooLarge(EmberletError):
    status = 431


class CallerLeft(EmberletError):
    status = 499


class WorkerDied(EmberletError):
    pass


class PredictionError(EmberletError):
    """The model or its handler failed."""


class ResponseTooLarge(EmberletError):
    pass


class Unavailable(EmberletError):
    """The same request may succeed soon."""

    status = 503


class DeadlineExceeded(EmberletError):
    status = 504


class OutOfMemory(EmberletError):
    status = 507


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_folded_name = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=cutoff)
    return by_folded_name[matches[0]] if matches else None


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`. It suggests the nearest one, or else lists them."""
    choices = list(known)
    if match := nearest(str(name)[:100], choices):
        return f"unknown {kind} {brief(name)}; did you mean {match!r}?"
    return f"unknown {kind} {brief(name)}; expected {listing(choices) if choices else 'none'}"


def listing(names: Iterable[object], most: int = 12) -> str:
    quoted = [brief(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def brief(value: object, most: int = 60) -> str:
    """A caller's value, cut short enough to quote in a message."""
    text = repr(value[: most + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= most else text[:most] + "..."
