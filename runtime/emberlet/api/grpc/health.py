"""The standard health service, which says what /ping says."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from emberlet.api.grpc.call import Call
from emberlet.core.errors import EmberletError, InputError, NotFound, unknown_name
from emberlet.core.messages import Reply, Request
from emberlet.protos import decode, message_class
from emberlet.serving.service import Service

NAME = "grpc.health.v1.Health"

_WATCH_SECONDS = 0.1
_MOST_BYTES = 4096


class Health:
    def __init__(self, service: Service, services: Collection[str]) -> None:
        self.stopping = asyncio.Event()
        self._service = service
        self._services = {NAME, *services}

    async def check(self, service: Service, request: Request, call: Call) -> Reply:
        name = _service_named(request.body)
        if (status := self._status(name)) == "SERVICE_UNKNOWN":
            raise NotFound(unknown_name("service", name, sorted(self._services)))
        return Reply(_response(status))

    async def watch(self, message: bytes) -> AsyncIterator[bytes]:
        """Gives the status, and then each change. It ends when the server stops, so as not to hold up the drain."""
        name, last_sent = _service_named(message), None
        while True:
            is_last = self.stopping.is_set()
            if (status := self._status(name)) != last_sent:
                yield _response(last_sent := status)
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), _WATCH_SECONDS)

    def _status(self, name: str) -> str:
        if name and name not in self._services:
            return "SERVICE_UNKNOWN"
        try:
            self._service.check_health()
        except EmberletError:
            return "NOT_SERVING"
        return "NOT_SERVING" if self.stopping.is_set() else "SERVING"


def _service_named(message: bytes) -> str:
    if len(message) > _MOST_BYTES:
        raise InputError(f"a health check's message is at most {_MOST_BYTES:,} bytes")
    return str(decode("grpc.health.v1.HealthCheckRequest", message).service)


def _response(status: str) -> bytes:
    return bytes(message_class("grpc.health.v1.HealthCheckResponse")(status=status).SerializeToString())
