"""A page for trying the models in a browser, and the two routes that it reads."""

import asyncio

import orjson

from emberlet import codecs
from emberlet.api.endpoints import logged
from emberlet.api.exchange import Exchange
from emberlet.api.playground.catalogue import catalogue, sample_body
from emberlet.api.playground.document import document
from emberlet.core.messages import Reply
from emberlet.core.registry import DIALECTS
from emberlet.serving.keys import check_any_key, check_model_key
from emberlet.serving.service import Service


async def _page(service: Service, exchange: Exchange) -> Reply:
    dialect = DIALECTS.get(service.settings.dialect)
    html, policy = document(dialect.playground if dialect else "/")
    reply = _reply(html, "text/html; charset=utf-8")
    reply.headers |= {"content-security-policy": policy, "referrer-policy": "no-referrer"}
    return reply


async def _models(service: Service, exchange: Exchange) -> Reply:
    check_any_key(exchange.request, service.manager)
    return _reply(orjson.dumps({"models": await asyncio.to_thread(catalogue, service)}), codecs.JSON)


async def _sample(service: Service, exchange: Exchange) -> Reply:
    named = exchange.scope["path_params"]
    check_model_key(exchange.request, service.manager, named["model"])
    body = await asyncio.to_thread(sample_body, service.manager.model(named["model"]), named["number"])
    # Under its own type, a sample of HTML would run as a page of this server.
    try:
        body.decode()
    except UnicodeDecodeError:
        return _reply(body, codecs.BYTES)
    return _reply(body, "text/plain; charset=utf-8")  # a REST API passes that on without `binaryMediaTypes`


def _reply(body: bytes, content_type: str) -> Reply:
    reply = Reply(body, content_type)
    reply.headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return reply


page = logged("show the playground", _page)
models = logged("list models for the playground", _models)
sample = logged("get a sample", _sample)
