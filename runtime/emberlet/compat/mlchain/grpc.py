"""MLChainService."""

import asyncio
from functools import partial
from typing import Any

from emberlet.api.grpc.call import Call, Method
from emberlet.codecs.footprint import surely_fits
from emberlet.compat.mlchain.calls import call_function, choose_model, take_error
from emberlet.compat.mlchain.wire import ERROR_HEADER, SERIALIZERS, stamp
from emberlet.core.errors import PredictionError
from emberlet.core.messages import Reply, Request
from emberlet.protos import decode, message_class
from emberlet.serving.service import Service


async def _call(service: Service, request: Request, call: Call) -> Reply:
    read = partial(decode, "Message", request.body, service.settings)
    message = read() if surely_fits(request.body, service.settings) else await asyncio.to_thread(read)
    serializer = message.header.serializer.removeprefix("application/") or "json"
    model, metadata = choose_model(service, request.headers.get("model-name"))
    request.headers |= {name.lower(): value for name, value in message.headers.items()}
    request.headers.pop("content-encoding", None)
    request.parameters = {"function": message.function_name, "serializer": serializer, "split": str(len(message.args))}
    arguments = Call(message.args + message.kwargs, call.peer)
    arguments.abandoned = call.abandoned
    reply = await call_function(service, request, model, metadata, arguments, call)
    # What the function or its arguments caused goes in the envelope. What the server did is a status.
    if reply.failure and not (ERROR_HEADER in reply.headers or reply.failure.type == PredictionError.__name__):
        return reply
    if error := take_error(reply):
        envelope = error | {"time": 0} | stamp(request, metadata.version)
        reply.body = await asyncio.to_thread(_encode, serializer if serializer in SERIALIZERS else "json", envelope)
    return Reply(message_class("Output")(output=reply.body).SerializeToString())


async def _ping(service: Service, request: Request, call: Call) -> Reply:
    service.check_health()
    return Reply(message_class("Byte")(value=b"pong").SerializeToString())


def _encode(serializer: str, envelope: dict[str, Any]) -> bytes:
    from emberlet.compat.mlchain.handler.serializers import encode

    return encode(serializer, envelope)


METHODS: dict[str, Method] = {"/MLChainService/call": _call, "/MLChainService/ping": _ping}
