"""TEI's routes, and its form of error."""

from collections.abc import Sequence
from functools import partial

from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import Exchange
from emberlet.api.routes import ping
from emberlet.core.messages import Reply
from emberlet.protocols.routing import error_reply, predict_by_task
from emberlet.protocols.shapes import EMBEDDERS, RERANKERS, TAKE_PAIRS
from emberlet.serving.service import Service

_BY_TYPE = {"EmptyInput": (400, "Empty"), "WrongTask": (424, "Backend")}
_BY_STATUS = {400: (422, "Validation"), 500: (424, "Backend"), 503: (429, "Overloaded")}


def routes(service: Service) -> list[Route]:
    from emberlet.protocols.tei.info import info

    async def describe(service: Service, exchange: Exchange) -> Reply:
        return _in_its_form(service, await logged("describe a model", info)(service, exchange))

    return [
        Route(("GET", "HEAD"), "/health", Endpoint(health, service), "Health check, as TEI's"),
        Route(("GET",), "/info", Endpoint(describe, service), "Describe a model, as TEI does", ("model_name",)),
    ]


async def health(service: Service, exchange: Exchange) -> Reply:
    reply = await ping(service, exchange)
    return error_reply(reply, {"error": reply.failure.message, "error_type": "Unhealthy"}) if reply.failure else reply


async def _answer(route: str, tasks: Sequence[str], service: Service, exchange: Exchange) -> Reply:
    exchange.request.parameters = {"tei": route}
    return _in_its_form(service, await predict_by_task(service, exchange, "tei" if route else None, tasks))


embed = partial(_answer, "embed", EMBEDDERS)
similarity = partial(_answer, "similarity", EMBEDDERS)
rerank = partial(_answer, "rerank", RERANKERS)
predict = partial(_answer, "predict", TAKE_PAIRS)
root = partial(_answer, "", ())  # the model's task and the body's form decide


def _in_its_form(service: Service, reply: Reply) -> Reply:
    if not (failure := reply.failure):
        return reply
    if reply.status == 503 and not service.manager.ready:
        kind = "Unhealthy"
    else:
        other = reply.status, "Validation" if reply.status < 500 else "Backend"
        reply.status, kind = _BY_TYPE.get(failure.type) or _BY_STATUS.get(reply.status, other)
    return error_reply(reply, {"error": failure.message, "error_type": kind})
