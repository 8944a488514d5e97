"""The gRPC listener. Messages stay bytes here, so that a prediction's is decoded on its worker."""

import asyncio
import os
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

from emberlet.api.endpoints import error_reply
from emberlet.api.grpc import health
from emberlet.api.grpc.call import Call, Method
from emberlet.api.grpc.reading import MessageReader
from emberlet.core import registry
from emberlet.core.errors import EmberletError, InputError, RequestTimeout, Unauthorized
from emberlet.core.extras import requires_extra
from emberlet.core.messages import Reply, Request
from emberlet.serving.keys import has_key
from emberlet.serving.service import Service
from emberlet.settings import MEBIBYTE

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines on stderr are not JSON, and repeat what is raised
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # workers are spawned
with requires_extra("grpc", "gRPC"):
    import grpc

_CHECK, _WATCH = f"/{health.NAME}/Check", f"/{health.NAME}/Watch"
_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ALREADY_EXISTS",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    507: "RESOURCE_EXHAUSTED",
}
_LONGEST_DETAILS = 2000  # bytes. They travel percent-encoded in a header, of which clients take 8 KiB


class Listener:
    """Routes each call to its method."""

    def __init__(self, service: Service) -> None:
        self._service = service
        methods: dict[str, Method] = {}
        for protocol in registry.PROTOCOLS.values():
            methods |= registry.load(protocol.grpc) if protocol.grpc else {}
        self._health = health.Health(service, {path.split("/")[1] for path in methods})
        # Unary calls are registered as streams of one message, so that none is read before its key is checked.
        handlers = {
            path: grpc.stream_stream_rpc_method_handler(partial(self._answer, path, method))
            for path, method in (methods | {_CHECK: self._health.check}).items()
        }
        handlers[_WATCH] = grpc.stream_stream_rpc_method_handler(self._watch)
        largest = min(service.settings.max_request_bytes, 2**31 - 1)
        # Reads may fill half of the budget. Health checks need no key, so they cannot take the others' slots.
        budget = int(service.settings.max_queue_mb * MEBIBYTE / 2)
        slots = max(2, budget // largest)
        self._reader = MessageReader(service.manager.admission, slots - 1, budget // slots)
        self._health_reader = MessageReader(service.manager.admission, 1, budget // slots)
        options = [
            ("grpc.max_receive_message_length", largest),
            ("grpc.so_reuseport", 0),
            ("grpc.http2.bdp_probe", 0),  # or it widens the window, and takes in messages before they are asked for
            ("grpc.keepalive_time_ms", min(int(self._timeout_seconds * 1000), 2**31 - 1)),  # finds dead connections
        ]
        self.server = grpc.aio.server(handlers=[_MethodTable(handlers)], options=options)
        self._answering: set[asyncio.Task[Reply]] = set()

    async def stop(self, drain_seconds: float) -> None:
        self._health.stopping.set()
        await self.server.stop(drain_seconds)

    async def _answer(self, path: str, method: Method, _: object, context: Any) -> None:
        metadata = [(name, value) for name, value in context.invocation_metadata() or () if type(value) is str]
        request, started = Request(b"", dict(metadata), path=path), monotonic()
        request.headers.pop("content-encoding", None)  # gRPC has its own compression, and has undone it
        try:
            if path != _CHECK:
                self._check_key(metadata)
            request.body = await self._read(context, self._health_reader if path == _CHECK else self._reader)
            reply = await self._run(method, request, context)
        except Exception as error:  # a prediction logs and returns its own failure; other methods raise
            reply = error_reply(error)
            self._service.log_reply(path, request, reply, monotonic() - started)
        version = reply.headers.get("x-model-version")
        trailers = (("x-request-id", request.id), *([("x-model-version", version)] if version else []))
        if reply.status >= 400:
            code = _CODES.get(reply.status, "INVALID_ARGUMENT" if reply.status < 500 else "INTERNAL")
            message = reply.failure.message.encode() if reply.failure else reply.body
            await context.abort(grpc.StatusCode[code], message[:_LONGEST_DETAILS].decode(errors="ignore"), trailers)
        context.set_trailing_metadata(trailers)
        unread = self._service.manager.admission.hold(len(reply.body))
        try:
            await context.write(reply.body)
        finally:
            unread.release()

    def _check_key(self, metadata: list[tuple[str, str]]) -> None:
        keys = self._service.settings.api_keys
        if keys and not has_key([(name.encode(), value.encode()) for name, value in metadata], keys):
            raise Unauthorized("send a valid API key, as the metadata `authorization: Bearer KEY` or `x-api-key: KEY`")

    async def _read(self, context: Any, reader: MessageReader) -> bytes:
        try:
            async with asyncio.timeout(self._timeout_seconds):
                message = await reader.read(context)
        except TimeoutError:
            raise RequestTimeout("the message did not come in time (--timeout-seconds)") from None
        if not isinstance(message, bytes):
            limit = self._service.settings.max_request_mb
            raise InputError(f"no message came, or one larger than {limit:g} MiB (--max-request-mb)")
        return message

    async def _run(self, method: Method, request: Request, context: Any) -> Reply:
        """gRPC cancels this on a disconnect. The method is shielded, so that it can tell that from a shutdown."""
        call, seconds = Call(request.body, context.peer()), context.time_remaining()
        if seconds is not None and seconds < self._timeout_seconds:
            call.seconds_left = max(0.001, seconds)
        task = asyncio.ensure_future(method(self._service, request, call))
        self._answering.add(task)  # the loop holds a task only weakly
        task.add_done_callback(self._answering.discard)
        try:
            return await asyncio.shield(task)
        finally:
            call.abandoned.set()

    async def _watch(self, _: object, context: Any) -> None:
        try:
            async for response in self._health.watch(await self._read(context, self._health_reader)):
                await context.write(response)
        except EmberletError as error:
            await context.abort(grpc.StatusCode[_CODES[error.status]], str(error))

    @property
    def _timeout_seconds(self) -> float:
        return self._service.settings.timeout_or_default


class _MethodTable(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, handlers: Mapping[str, Any]) -> None:
        self._handlers = handlers

    def service(self, call: Any) -> Any:
        return self._handlers.get(call.method)


async def start_grpc(service: Service) -> tuple[Listener, str]:
    """The running listener, and its address. It uses the HTTP listener's host and TLS files."""
    settings, listener = service.settings, Listener(service)
    host = "127.0.0.1" if settings.host.startswith("unix:") else settings.host
    address = f"[{host}]:{settings.grpc_port}" if ":" in host else f"{host}:{settings.grpc_port}"
    try:
        if certificate := settings.tls_certificate_file:
            with open(settings.tls_key_file or certificate, "rb") as key, open(certificate, "rb") as chain:
                listener.server.add_secure_port(address, grpc.ssl_server_credentials([(key.read(), chain.read())]))
        else:
            listener.server.add_insecure_port(address)
    except RuntimeError:
        raise EmberletError(f"cannot listen on {address} for gRPC: the address is in use, or not this host's") from None
    await listener.server.start()
    return listener, address
