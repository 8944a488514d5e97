"""Predictions with no server, on the same path as those with one."""

import asyncio
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from emberlet.core.logs import log
from emberlet.core.messages import Reply, Request
from emberlet.model.specs import ModelSpec
from emberlet.serving.servable import Servable
from emberlet.serving.service import RequestOptions, Service
from emberlet.serving.startup import configure

NO_DEADLINE_SECONDS = 7 * 24 * 3600


class OfflineModel:
    """Call it, from any thread, to answer some requests all at once."""

    def __init__(self, service: Service) -> None:
        self.service = service

    def __call__(self, *requests: Request, patient: bool = False) -> list[Reply]:
        """A `patient` request has no deadline but one that the user has set."""
        options = RequestOptions()
        options.seconds_left = NO_DEADLINE_SECONDS if patient else None

        async def answer() -> list[Reply]:
            return await asyncio.gather(*(self.service.predict(request, options=options) for request in requests))

        return asyncio.run(answer())

    @property
    def servable(self) -> Servable:
        return self.service.manager.servables()[0]


@contextmanager
def offline_model(spec: ModelSpec, **flags: Any) -> Iterator[OfflineModel]:
    """Meanwhile, whatever the model prints goes to stderr, which leaves stdout to the result."""
    _, settings = configure([spec], flags | {"metrics_write_to": "none", "poll_seconds": 0, "version_policy": "latest"})
    service = Service(settings, warm_up=False)
    log.setLevel(logging.WARNING)
    log.addFilter(lambda record: "status" not in getattr(record, "details", ()))  # the caller reports a failed request

    with _stdout_to_stderr():
        try:
            service.manager.start([spec])
            yield OfflineModel(service)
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
