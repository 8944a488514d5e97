"""One call of a ServeModel's function, from HTTP or gRPC."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

import orjson

from emberlet.compat.mlchain.wire import ERROR_HEADER, PROTOCOL, Metadata
from emberlet.core.errors import (
    CallerLeft,
    EmberletError,
    InputError,
    NotFound,
    PredictionError,
    Unauthorized,
    listing,
)
from emberlet.core.messages import Reply, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.service import Caller, RequestOptions, Service

_pending: Counter[tuple[Service, str, str]] = Counter()  # by model and function, for those that are batched


def choose_model(service: Service, name: str | None) -> tuple[str, Metadata]:
    """With no name, the only ServeModel. The metadata are empty while it is not loaded."""
    manager = service.manager
    if name is None:
        manager.servables()  # raises while the models are loading
        names = [model.name for model in manager.models() if model.style == PROTOCOL]
        if not names:
            raise NotFound("no model here is a ServeModel: use /invocations")
        if len(names) > 1:
            raise InputError(f"name one of the models, as in /models/NAME/call/FUNCTION: {listing(names)}")
        [name] = names
    manager.resolve(name)
    with suppress(NotFound):
        if servable := manager.model(name).latest():
            return name, servable.pool.describe().metadata.get(PROTOCOL, Metadata())
    return name, Metadata()


async def call_function(
    service: Service, request: Request, model: str, metadata: Metadata, caller: Caller | None, options: RequestOptions
) -> Reply:
    """`request.parameters` are those of `compat.mlchain.bodies`."""
    request.protocol = PROTOCOL
    function = request.parameters["function"]
    if function not in metadata.batched:
        request.parameters = {**request.parameters, "alone": "yes"}
        return await service.predict(request, model, None, caller, options)

    (max_queue, timeout), key = metadata.batched[function], (service, model, function)
    if _pending[key] > max_queue:
        reply = _failed(Reply(), "Serve busy", "T003", 429)
        service.recorder.record_prediction(model, reply, 0)
        service.log_reply(f"predict {model}", request, reply, 0)
        return reply
    timed = _TimedCaller(request, caller, timeout) if timeout else None
    _pending[key] += 1
    try:
        reply = await service.predict(request, model, None, timed or caller, options)
    finally:
        _pending[key] -= 1
        if not _pending[key]:
            del _pending[key]
    if timed and timed.timed_out and reply.status == CallerLeft.status:
        return _failed(reply, "Timeout batch", "T002", 408)
    return reply


def take_error(reply: Reply) -> dict[str, Any] | None:
    """The `error` and `code` of a failed call, as ML-Chain had them."""
    noted = reply.headers.pop(ERROR_HEADER, None)
    if not reply.failure:
        return None
    if noted:
        return dict(orjson.loads(noted))
    if reply.failure.type == PredictionError.__name__:  # where ML-Chain listed the traceback's lines
        return {"error": [reply.failure.message]}
    code = {Unauthorized.__name__: "unauthorized", NotFound.__name__: "404"}.get(reply.failure.type, "exception")
    return {"error": reply.failure.message, "code": code}


def _failed(reply: Reply, message: str, code: str, status: int) -> Reply:
    reply.fail(EmberletError(message)).status = status
    reply.headers[ERROR_HEADER] = orjson.dumps({"error": message, "code": code}).decode()
    return reply


class _TimedCaller:
    """A caller that leaves after @batch's timeout, which takes its call out of the queue unless it has begun."""

    def __init__(self, request: Request, caller: Caller | None, seconds: float) -> None:
        self._request = request
        self._caller = caller
        self._seconds = seconds
        self.timed_out = False

    async def read_body(self, ticket: Ticket) -> bytes:
        return await self._caller.read_body(ticket) if self._caller else self._request.body

    async def wait_for_disconnect(self) -> None:
        try:
            async with asyncio.timeout(self._seconds):
                await (self._caller.wait_for_disconnect() if self._caller else asyncio.Event().wait())
        except TimeoutError:
            self.timed_out = True
