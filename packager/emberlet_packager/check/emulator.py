"""What the targets' emulators share. Each starts the process and calls it by its target's protocol.

Their `start` and `call` raise Exited, RuntimeFailure or TimeoutError. `finish` ends the process as the target would,
and says what went wrong beyond the calls themselves.
"""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from emberlet.model.config import Sample
from emberlet_packager.check.sandbox import Sandbox


class ServedModel(NamedTuple):
    name: str
    folder: str  # as the process sees it
    samples: Sequence[Sample]


class Span(NamedTuple):
    """Time on this machine. Where CPU time cannot be read, it is None."""

    seconds: float
    cpu_seconds: float | None


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes
    size_bytes: int  # as the target counts it
    span: Span

    @property
    def error(self) -> str:
        with suppress(ValueError, LookupError, TypeError):
            fields = json.loads(self.body)
            return f"{self.status} {fields['type']}: {fields['message']}"
        return f"{self.status} {self.body[:300].decode(errors='replace')}"


class RuntimeFailure(Exception):
    """The process is alive, but has reported that it cannot go on."""


class Stopwatch:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._cpu_seconds = sandbox.state().cpu_seconds or 0
        self._started = time.monotonic()

    def until(self, moment: float) -> Span:
        cpu_seconds = self._sandbox.state().cpu_seconds
        return Span(moment - self._started, None if cpu_seconds is None else cpu_seconds - self._cpu_seconds)


def prediction_path(model: str, served: Sequence[ServedModel]) -> str:
    return "/invocations" if len(served) == 1 else f"/predictions/{model}"
