"""How a download fails, and when it is retried."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from emberlet.core.errors import ModelError
from emberlet.model.remote.progress import notify
from emberlet.model.remote.urls import public
from emberlet.settings import Settings

RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)

_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10
_LONGEST_ASKED_WAIT_SECONDS = 300  # the hub's limits last five minutes

_Result = TypeVar("_Result")


class DownloadError(ModelError):
    """A scheme gives only the cause, and `errors_naming` adds the URL. `code` is the HTTP status, if there was one.

    `wait_seconds` is how long the server asked to be left alone.
    """

    def __init__(
        self, message: str, code: int | None = None, *, retryable: bool = False, wait_seconds: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable
        self.wait_seconds = wait_seconds


def timeout_error(settings: Settings) -> DownloadError:
    seconds = settings.download_timeout_seconds
    return DownloadError(f"nothing came for {seconds:g} s (--download-timeout-seconds)", retryable=True)


@contextmanager
def errors_naming(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (DownloadError, OSError, ValueError) as cause:
        raise DownloadError(f"cannot {verb} {public(url)}: {cause}", getattr(cause, "code", None)) from None


def retrying(url: str, settings: Settings, attempt: Callable[[], _Result]) -> _Result:
    import random

    wait = _FIRST_WAIT_SECONDS
    for _ in range(settings.download_retries):
        try:
            return attempt()
        except DownloadError as error:
            asked = error.wait_seconds or 0
            if not error.retryable or asked > _LONGEST_ASKED_WAIT_SECONDS:
                raise
            notify(f"Trying {public(url)} again{f' in {asked} s' if asked else ''}: {error}", logging.WARNING)
        jitter = random.uniform(0.5, 1)  # so that a fleet does not retry all at once
        time.sleep(asked + 2 * jitter if asked else wait * jitter)  # the server rounds its wait down
        wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
    return attempt()
