"""/v1/rerank and /v2/rerank."""

from emberlet.api.exchange import Exchange
from emberlet.core.messages import Reply
from emberlet.protocols.routing import error_reply, predict_by_task
from emberlet.protocols.shapes import RERANKERS
from emberlet.serving.service import Service


async def rerank(service: Service, exchange: Exchange) -> Reply:
    reply = await predict_by_task(service, exchange, "cohere", RERANKERS)
    return error_reply(reply, {"id": exchange.request.id, "message": reply.failure.message}) if reply.failure else reply
