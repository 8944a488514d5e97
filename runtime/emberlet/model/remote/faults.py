"""How a download fails, and when it is tried again."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.model.remote.urls import public
from emberlet.settings import Settings

PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10

_Result = TypeVar("_Result")


class DownloadError(ModelError):
    """`url` holds no secrets. `code` is the HTTP status, if there was one."""

    def __init__(self, message: str, url: str = "", code: int | None = None) -> None:
        super().__init__(message)
        self.url = url
        self.code = code


class OnlyACheckpoint(ModelError):
    """The source holds nothing that can be served until it is exported."""


class Fault(Exception):
    """A cause, in words that can follow the URL. One that is `passing` may be gone at the next try."""

    def __init__(self, cause: str, code: int | None = None, *, passing: bool = False) -> None:
        super().__init__(cause)
        self.code = code
        self.passing = passing


def stalled(settings: Settings) -> Fault:
    return Fault(f"nothing came for {settings.download_timeout_seconds:g} s (--download-timeout-seconds)", passing=True)


@contextmanager
def explained(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (Fault, OSError, ValueError) as cause:
        code = cause.code if isinstance(cause, Fault) else None
        raise DownloadError(f"cannot {verb} {public(url)}: {cause}", public(url), code) from None


def retrying(url: str, settings: Settings, attempt: Callable[[], _Result]) -> _Result:
    import random

    wait = _FIRST_WAIT_SECONDS
    for _ in range(settings.download_retries):
        try:
            return attempt()
        except Fault as fault:
            if not fault.passing:
                raise
            log.warning("Trying %s again: %s", public(url), fault)
        time.sleep(wait * random.uniform(0.5, 1))  # so that a fleet does not come back in step
        wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
    return attempt()
