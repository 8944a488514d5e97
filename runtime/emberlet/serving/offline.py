"""Predictions with no server, on the same path as those with one."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from emberlet.core.logs import log
from emberlet.core.messages import Reply, Request
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.serving.startup import configure


@contextmanager
def offline_model(spec: ModelSpec, **flags: Any) -> Iterator[Callable[..., list[Reply]]]:
    """Gives a function that answers the requests that it is given, all at once.

    Meanwhile, whatever the model prints goes to stderr, which leaves stdout to the result.
    """
    _, settings = configure([spec], flags | {"metrics_write_to": "none", "poll_seconds": 0, "version_policy": "latest"})
    service = Service(settings, warm_up=False)
    log.setLevel(logging.WARNING)
    log.addFilter(lambda record: "status" not in getattr(record, "details", ()))  # the caller reports a failed request

    async def answer(requests: tuple[Request, ...]) -> list[Reply]:
        return await asyncio.gather(*map(service.predict, requests))

    with _stdout_to_stderr():
        try:
            service.manager.start([spec])
            yield lambda *requests: asyncio.run(answer(requests))
        finally:
            service.close()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
