"""The interface between the gRPC listener and its methods."""

import asyncio
from collections.abc import Awaitable, Callable

from emberlet.core.messages import Reply, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.service import RequestOptions, Service


class Call(RequestOptions):
    """One call. It is both the `caller` and the `options` of `Service.predict`."""

    rule = "the call's deadline"

    def __init__(self, message: bytes, peer: str) -> None:
        self.peer = peer  # as in ipv4:127.0.0.1:50000
        self.abandoned = asyncio.Event()
        self._message = message

    async def read_body(self, ticket: Ticket) -> bytes:
        return self._message

    async def wait_for_disconnect(self) -> None:
        await self.abandoned.wait()


# Takes the message as a request's body, and its metadata as the headers. A failure becomes the call's status.
Method = Callable[[Service, Request, Call], Awaitable[Reply]]
