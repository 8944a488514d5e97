"""/v1/embeddings: OpenAI's route, for text-embedding models."""

import asyncio

from emberlet.api.exchange import Exchange
from emberlet.codecs.body import Body
from emberlet.codecs.compression import GZIP_MAGIC
from emberlet.core.errors import InputError
from emberlet.core.messages import Reply, Request
from emberlet.protocols.openai.bodies import parse
from emberlet.protocols.routing import error_reply
from emberlet.serving.service import Service

_INLINE_BYTES = 65_536  # more is parsed off the event loop


async def embeddings(service: Service, exchange: Exchange) -> Reply:
    exchange.request.protocol = "openai"
    name_from_body = None if _has_one_model(service) else _name_from_body
    reply = await service.predict(exchange.request, None, None, exchange, exchange.options, name_from_body)
    if not reply.failure:
        return reply
    error = {"message": reply.failure.message, "type": reply.failure.type, "param": None, "code": None}
    return error_reply(reply, error)


def _has_one_model(service: Service) -> bool:
    """It answers to any name: clients must send one, and many send a fixed one."""
    return service.manager.ready and not service.settings.lazy and len(service.manager.models()) == 1


async def _name_from_body(service: Service, request: Request) -> str | None:
    data, encoding = request.body, request.headers.get("content-encoding", "")

    def read() -> str | None:
        return parse(Body(data, request.headers.get("content-type", ""), service.settings, encoding)).model

    is_small = len(data) <= _INLINE_BYTES and not encoding and not data.startswith(GZIP_MAGIC)
    name = read() if is_small else await asyncio.to_thread(read)
    try:
        return None if _has_one_model(service) else service.manager.resolve(name or None)[0]
    except InputError:
        raise InputError("several models are served, so the request must name one as its model") from None
