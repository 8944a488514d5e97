"""OpenAI's embeddings API, translated to and from a request to a text-embedding model."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable
from contextlib import suppress
from io import BytesIO
from time import monotonic
from typing import NamedTuple

import numpy as np
import orjson

from emberlet import codecs
from emberlet.api.exchange import Exchange
from emberlet.codecs.body import Body
from emberlet.core.errors import (
    EmberletError,
    InputError,
    NotFound,
    RequestTimeout,
    ResponseTooLarge,
    brief,
    unknown_name,
)
from emberlet.core.messages import Reply, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.service import DEFAULT_TIMEOUT_SECONDS, RequestOptions, Service
from emberlet.serving.workers import WorkerPool
from emberlet.settings import MEBIBYTE, Settings
from emberlet.tasks.handler import TOKEN_COUNT_HEADER

_ROUTE = "/v1/embeddings"
_KEYS = ("input", "model", "encoding_format", "dimensions", "user")
_INLINE_BYTES = 65_536  # more is converted off the event loop


class EmbeddingRequest(NamedTuple):
    body: bytes  # in the task's own form
    model: str | None
    as_base64: bool
    dimensions: int | None


async def embeddings(service: Service, exchange: Exchange) -> Reply:
    started, request, options = monotonic(), exchange.request, exchange.options
    try:
        order = await _read_order(service, exchange)
        model = _choose_model(service, order.model)
    except EmberletError as error:
        reply, seconds = Reply.of_error(error), monotonic() - started
        service.recorder.record_prediction(None, reply, seconds)
        service.log_reply("predict", request.id, reply, seconds)
    else:
        native = Request(b"", {"content-type": codecs.JSON, "accept": codecs.NPY}, id=request.id, path=request.path)
        translation = _Translation(order, model, options, service.settings, monotonic() - started)
        reply = await service.predict(native, model, None, _Caller(order.body, exchange), translation)
    return _as_their_error(reply) if reply.failure else reply


async def _read_order(service: Service, exchange: Exchange) -> EmbeddingRequest:
    """The body names the model, so until it has been read, the request waits in a queue of the route's own."""
    settings, headers = service.settings, exchange.request.headers
    seconds = min(settings.timeout_seconds or DEFAULT_TIMEOUT_SECONDS, exchange.options.seconds_left or float("inf"))
    ticket = service.manager.admission.admit(_ROUTE)
    try:
        async with asyncio.timeout(seconds):
            data = await exchange.read_body(ticket)
        if len(data) <= _INLINE_BYTES and "content-encoding" not in headers and not data.startswith(b"\x1f\x8b"):
            return _parse(data, headers, settings)
        return await asyncio.to_thread(_parse, data, headers, settings)
    except TimeoutError:
        raise RequestTimeout(f"the body did not come within {seconds:.3g} s (--timeout-seconds)") from None
    finally:
        ticket.release()


def _parse(data: bytes, headers: dict[str, str], settings: Settings) -> EmbeddingRequest:
    body = Body(data, headers.get("content-type", ""), settings, headers.get("content-encoding", ""))
    if body.format != codecs.JSON:
        raise body.unsupported((codecs.JSON,))
    value = body.decode()
    if type(value) is not dict:
        raise InputError('expected an object, such as {"input": "some text"}')
    for key in value.keys() - _KEYS:
        raise InputError(unknown_name("key", key, _KEYS))
    texts = value["input"] if type(value.get("input")) is list else [value.get("input")]
    if set(map(type, texts)) != {str}:
        ids = (
            "; token ids are refused, since they may be another tokenizer's"
            if {int, list} & set(map(type, texts))
            else ""
        )
        raise InputError(f"input must be a string or a list of strings, not {brief(value.get('input'))}{ids}")
    model, encoding, dimensions = (value.get(key) for key in ("model", "encoding_format", "dimensions"))
    if model is not None and type(model) is not str:
        raise InputError(f"model must be a string, not {brief(model)}")
    if encoding not in (None, "float", "base64"):
        raise InputError(f'encoding_format must be "float" or "base64", not {brief(encoding)}')
    if dimensions is not None and type(dimensions) is not int:
        raise InputError(f"dimensions must be a whole number, not {brief(dimensions)}")
    return EmbeddingRequest(orjson.dumps(texts), model, encoding == "base64", dimensions)


def _choose_model(service: Service, asked: str | None) -> str:
    manager = service.manager
    try:
        name, _ = manager.resolve(asked or None)
    except NotFound:
        if service.settings.lazy or len(manager.models()) != 1:
            raise
        name, _ = manager.resolve(None)  # clients must send some name, and many send a fixed one
    except InputError:
        raise InputError("several models are served, so the request must name one as its model") from None
    with suppress(NotFound):  # one that is not yet loaded is judged by its reply
        if (servable := manager.model(name).latest()) and servable.model.config.task != "text-embedding":
            raise _not_for_embedding(name)
    return name


def _not_for_embedding(model: str) -> InputError:
    return InputError(f"{model} is not served with the task text-embedding")


class _Caller:
    """One whose body has been read already."""

    def __init__(self, body: bytes, exchange: Exchange) -> None:
        self._body = body
        self._exchange = exchange

    async def read_body(self, ticket: Ticket) -> bytes:
        return self._body

    def leaves(self) -> Awaitable[None]:
        return self._exchange.leaves()


class _Translation(RequestOptions):
    """Rewrites the reply before the platform's own options measure it, and before it is counted."""

    def __init__(
        self, order: EmbeddingRequest, model: str, platform: RequestOptions, settings: Settings, seconds_spent: float
    ) -> None:
        self._order = order
        self._model = model
        self._platform = platform
        self._most_mb = settings.max_response_mb
        self.seconds_left = platform.seconds_left and max(0.001, platform.seconds_left - seconds_spent)

    def overran(self, pool: WorkerPool) -> None:
        self._platform.overran(pool)

    async def deliver(self, reply: Reply) -> None:
        if not reply.failure:
            small = len(reply.body) <= _INLINE_BYTES
            reply.body = self._translate(reply) if small else await asyncio.to_thread(self._translate, reply)
            reply.content_type = codecs.JSON
            if self._most_mb and len(reply.body) > self._most_mb * MEBIBYTE:
                raise ResponseTooLarge(f"the reply is over {self._most_mb:g} MiB (--max-response-mb)")
        if delivery := self._platform.deliver(reply):
            await delivery

    def _translate(self, reply: Reply) -> bytes:
        if reply.content_type != codecs.NPY or TOKEN_COUNT_HEADER not in reply.headers:
            raise _not_for_embedding(self._model)
        vectors = np.load(BytesIO(reply.body))
        if self._order.dimensions not in (None, vectors.shape[1]):
            raise InputError(f"dimensions must be {vectors.shape[1]}, since {self._model}'s vectors are not shortened")
        if self._order.as_base64:
            vectors = [b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        tokens = int(reply.headers[TOKEN_COUNT_HEADER])
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        answer = {"object": "list", "data": data, "model": self._model, "usage": usage}
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)


def _as_their_error(reply: Reply) -> Reply:
    assert reply.failure is not None
    error = {"message": reply.failure.message, "type": reply.failure.type, "param": None, "code": None}
    answer = Reply(orjson.dumps({"error": error}), codecs.JSON, reply.status)
    answer.headers = {"retry-after": "1"} if reply.status == 503 else {}
    return answer
