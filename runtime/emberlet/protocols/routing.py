"""What the protocols' routes share."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple

import orjson

from emberlet import codecs
from emberlet.api.endpoints import Answer, Endpoint
from emberlet.api.exchange import Exchange
from emberlet.core.errors import Unavailable
from emberlet.core.messages import Description, Reply
from emberlet.serving.servable import Servable
from emberlet.serving.service import RequestOptions, Service


class Found(NamedTuple):
    servable: Servable
    description: Description
    versions: list[int]  # all that are loaded, newest first


def endpoint(answer: Answer, service: Service) -> Endpoint:
    """It reports a failure as {"error": MESSAGE}."""

    async def with_error_body(service: Service, exchange: Exchange) -> Reply:
        reply = await answer(service, exchange)
        return error_reply(reply, {"error": reply.failure.message}) if reply.failure else reply

    return Endpoint(with_error_body, service)


def predict_by_task(
    service: Service, exchange: Exchange, protocol: str | None, tasks: Sequence[str]
) -> Awaitable[Reply]:
    """For a route whose path names no model."""
    exchange.request.protocol = protocol
    return service.predict(exchange.request, exchange.query("model_name"), None, exchange, exchange.options, tasks)


def error_reply(failed: Reply, document: Any) -> Reply:
    reply = as_json(document, failed.status)
    reply.headers = {"retry-after": "1"} if reply.status in (429, 503) else {}
    reply.queue_seconds, reply.step_seconds = failed.queue_seconds, failed.step_seconds
    return reply


def as_json(document: Any, status: int = 200) -> Reply:
    return Reply(orjson.dumps(document), codecs.JSON, status)


async def find(service: Service, options: RequestOptions, name: str, version: str | None) -> Found:
    """What a prediction would reach now. Like one, it loads a model that is loaded on first use."""
    manager = service.manager
    _, settings = manager.resolve(name)
    while not isinstance(servable := manager.acquire(name, version), Servable):
        seconds = min(settings.timeout_or_default, options.seconds_left or float("inf"))
        ticket = manager.admission.admit(name)  # a load with no request waiting is dropped
        try:
            await asyncio.wait_for(asyncio.wrap_future(servable), seconds)
        except TimeoutError:
            raise Unavailable(f"{name} is still loading") from None
        finally:
            ticket.release()
    try:
        versions = sorted(manager.model(name).servables, reverse=True)
        return Found(servable, await asyncio.to_thread(servable.pool.describe), versions)
    finally:
        servable.release()
