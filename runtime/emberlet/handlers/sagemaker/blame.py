"""Whose fault a failure is. It is the caller's, and so a 400, only where the body itself can be shown to be wrong."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, PredictionError


class UnreadableError(InputError):
    """A helper could not read what the script gave it, which may or may not have been the request's body."""

    def __init__(self, message: str, data: bytes, formats: tuple[str, ...]) -> None:
        super().__init__(message)
        self.data, self.formats = data, formats


@contextmanager
def reading(given: str | bytes, *formats: str) -> Iterator[bytes]:
    """Around a helper's work on what a script gave it."""
    data = _as_bytes(given)
    try:
        yield data
    except InputError as error:
        raise UnreadableError(str(error), data, formats) from None


def of_decoding(
    error: UnreadableError | json.JSONDecodeError, function: str, body: Body, given: str | bytes
) -> Exception:
    """The caller's, if the script tried to read the whole body as the type that it was sent as."""
    if isinstance(error, json.JSONDecodeError):
        error = UnreadableError(f"invalid JSON: {error}", _as_bytes(error.doc), (codecs.JSON,))
    if (body.format in error.formats or body.is_guess) and error.data.strip() == _as_bytes(given).strip():
        return InputError(str(error))
    return script_fault(f"{function} could not decode what it made of the request")


def _as_bytes(given: str | bytes) -> bytes:
    return given.encode(errors="replace") if isinstance(given, str) else bytes(memoryview(given))


def script_fault(what: str) -> PredictionError:
    """For the exception that is being handled, whose message may hold the script's own data."""
    return PredictionError(f"{what}; the log has the details").with_details(traceback.format_exc())


def ran_own_code(error: BaseException | None, folder: Path) -> bool:
    """Whether it was raised in or under the model's own code. A virtual environment in its folder is not that."""
    files = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(getattr(error, "__traceback__", None)))
    return any(file.is_relative_to(folder) and "site-packages" not in file.relative_to(folder).parts for file in files)


def are_same(made: Any, sent: Any) -> bool:
    """Whether they hold the same values, in whatever container and precision."""
    with suppress(ValueError, TypeError):
        if type(made) in (list, dict) and type(sent) is type(made):
            return bool(made == sent)
        made, sent = np.asarray(made).squeeze(), np.asarray(sent).squeeze()
        if made.dtype.kind in "iuf" and sent.dtype.kind in "iuf":
            return made.shape == sent.shape and np.allclose(made, sent, atol=0, equal_nan=True)
        return bool(made.tolist() == sent.tolist())
    return False
