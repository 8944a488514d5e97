"""Emberlet inside a program of the user's own."""

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI

from emberlet.api.app import build_app
from emberlet.api.endpoints import shares_listener
from emberlet.api.exchange import Asgi, Receive, Scope, Send
from emberlet.api.router import wrapped
from emberlet.api.routes import inference_routes, protocol_routes
from emberlet.core.errors import UsageError
from emberlet.core.logs import configure_logging
from emberlet.core.machine import on_lambda
from emberlet.metrics.recorder import Recorder
from emberlet.model.config import check_name
from emberlet.model.discovery import choose_models
from emberlet.serving.service import Service
from emberlet.serving.startup import configure

Location = str | os.PathLike[str]


def create_app(models: Location | Iterable[Location] | Mapping[str, Location] = (), **settings: Any) -> FastAPI:
    """Loads the models and returns the FastAPI app that serves them.

    `models` is one `[NAME=]MODEL`, several, or a mapping from names; with none, they are chosen as `serve` chooses.
    Keyword arguments are `serve`'s flags, such as `timeout_seconds=5`.
    """
    if isinstance(models, Mapping):
        named = [f"{check_name(name)}={os.fspath(location)}" for name, location in models.items()]
    else:
        named = [os.fspath(location) for location in ([models] if isinstance(models, str | os.PathLike) else models)]
    wanted, chosen = configure(named, settings)
    service = Service(chosen)
    given = service.settings
    configure_logging(given.log_level, given.log_file, given.log_rotation_time, whole_process=False)
    try:
        if service.settings.management_address and not shares_listener(service):
            raise UsageError("an app has no listener of its own: management_address must equal host and port")
        if service.settings.grpc_port:
            raise UsageError("an app has no listener of its own, so it cannot take grpc_port")
        routes = inference_routes(service) + protocol_routes(service)
        service.manager.start(choose_models(wanted, service.settings)[0])
    except BaseException:
        service.close()
        raise
    service.recorder.count("ColdStart")
    app = build_app(service, routes)
    app.add_middleware(wrapped, service=service)
    if on_lambda():
        app.add_middleware(_FlushAfterEachRequest, recorder=service.recorder)
    else:
        service.recorder.start_timer()
    weakref.finalize(app, service.close)
    return app


class _FlushAfterEachRequest:
    """Lambda freezes a timer between invocations."""

    def __init__(self, app: Asgi, recorder: Recorder) -> None:
        self._app = app
        self._recorder = recorder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        finally:
            self._recorder.flush()
