"""OpenAI's routes: /v1/embeddings, for text-embedding models, and the list of models."""

import asyncio

from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import Exchange
from emberlet.core.messages import Reply
from emberlet.protocols.routing import as_json, error_reply, predict_by_task
from emberlet.protocols.shapes import EMBEDDERS
from emberlet.serving.keys import check_any_key
from emberlet.serving.service import Service


def routes(service: Service) -> list[Route]:
    async def models(service: Service, exchange: Exchange) -> Reply:
        return _in_its_form(await logged("list the models", _models)(service, exchange))

    return [Route(("GET",), "/v1/models", Endpoint(models, service), "List the models, as OpenAI's API does")]


async def embeddings(service: Service, exchange: Exchange) -> Reply:
    return _in_its_form(await predict_by_task(service, exchange, "openai", EMBEDDERS))


async def _models(service: Service, exchange: Exchange) -> Reply:
    manager = service.manager
    manager.servables()  # raises while they are loading
    check_any_key(exchange.request, manager)
    names = {model.name for model in manager.models()}
    if service.settings.lazy and manager.store:
        names |= {spec.name for spec in await asyncio.to_thread(manager.store.specs) if spec.name}
    data = [{"id": name, "object": "model", "created": 0, "owned_by": "emberlet"} for name in sorted(names)]
    return as_json({"object": "list", "data": data})


def _in_its_form(reply: Reply) -> Reply:
    if not (failure := reply.failure):
        return reply
    error = {"message": failure.message, "type": failure.type, "param": None, "code": None}
    return error_reply(reply, {"error": error})
