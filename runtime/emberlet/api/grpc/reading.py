"""Bounds the messages being read.

gRPC shows nothing of a message until it is whole, so each read counts as one of the largest size, and only a few run at
once. Flow control holds back the callers that wait for a slot.
"""

import asyncio
from time import monotonic
from typing import Any

from emberlet.core.errors import Unavailable
from emberlet.serving.admission import STALLED_AFTER_SECONDS, Admission

_QUEUE = "the gRPC listener"


class MessageReader:
    def __init__(self, admission: Admission, slots: int, slot_bytes: int) -> None:
        self._admission = admission
        self._slots = slots
        self._slot_bytes = slot_bytes
        self._reading: dict[asyncio.Timeout, float] = {}  # when each began, oldest first
        self._waiting: list[asyncio.Event] = []

    async def read(self, context: Any) -> Any:
        if len(self._reading) >= self._slots:
            await self._wait_for_slot()
        ticket = self._admission.hold(self._slot_bytes)
        try:
            async with asyncio.timeout(None) as interruption:
                self._reading[interruption] = monotonic()
                return await context.read()
        except TimeoutError:
            raise Unavailable("the message came too slowly, and others needed its memory (--max-queue-mb)") from None
        finally:
            del self._reading[interruption]
            ticket.release()
            self._wake_newest()

    async def _wait_for_slot(self) -> None:
        ticket, woken = self._admission.admit(_QUEUE), asyncio.Event()
        self._waiting.append(woken)
        try:
            while len(self._reading) >= self._slots:
                oldest, began = next(iter(self._reading.items()))
                if (left := began + STALLED_AFTER_SECONDS - monotonic()) <= 0 and oldest.when() is None:
                    oldest.reschedule(0)
                woken.clear()
                timer = asyncio.get_running_loop().call_later(max(left, 0.01), self._wake_newest)
                try:
                    await woken.wait()
                finally:
                    timer.cancel()
        finally:
            self._waiting.remove(woken)
            ticket.release()
            self._wake_newest()

    def _wake_newest(self) -> None:
        """Newest first, so that a queue of stalled callers delays a healthy one by one stall at most."""
        if self._waiting:
            self._waiting[-1].set()
