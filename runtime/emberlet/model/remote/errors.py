"""How a download fails, and when it is retried."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.model.remote.urls import public
from emberlet.settings import Settings

RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)

_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10

_Result = TypeVar("_Result")


class DownloadError(ModelError):
    """A scheme gives only the cause, and `errors_naming` adds the URL. `code` is the HTTP status, if there was one."""

    def __init__(self, message: str, code: int | None = None, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class NeedsExport(ModelError):
    """The source holds only a checkpoint, which must be exported before it can be served."""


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
            if not error.retryable:
                raise
            log.warning("Trying %s again: %s", public(url), error)
        time.sleep(wait * random.uniform(0.5, 1))  # jitter, so that a fleet does not retry all at once
        wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
    return attempt()
