"""Admission control: a limit on each model's requests in flight, and one on the bytes that all callers hold."""

import threading
from collections.abc import Callable
from time import monotonic

from emberlet.core.errors import RequestTooLarge, Unavailable
from emberlet.settings import MEBIBYTE, Settings

STALLED_AFTER_SECONDS = 2


class Admission:
    """The totals. Tickets change them, under the lock."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._max_bytes = settings.max_queue_mb * MEBIBYTE
        self._max_body_bytes = min(settings.max_request_bytes, self._max_bytes)
        self._lock = threading.Lock()
        self._requests: dict[str, int] = {}
        self._bytes = 0
        self._transfers: dict[Ticket, tuple[float, Callable[[], object]]] = {}  # last progress, and how to drop it

    def admit(self, model: str) -> "Ticket":
        with self._lock:
            self._enter(model)
        return Ticket(self, model)

    def hold(self, size: int) -> "Ticket":
        """Counts bytes that cannot be refused because they exist already, such as a reply's."""
        with self._lock:
            self._bytes += size
        return Ticket(self, None, size)

    def count(self, model: str) -> int:
        return self._requests.get(model, 0)

    def _enter(self, model: str) -> None:
        waiting = self._requests.get(model, 0)
        if waiting >= self._settings.max_queue_requests:
            raise Unavailable(f"{model} already has {waiting} requests waiting (--max-queue-requests)")
        self._requests[model] = waiting + 1

    def _leave(self, model: str | None) -> None:
        if model is not None:
            if others := self._requests[model] - 1:
                self._requests[model] = others
            else:
                del self._requests[model]

    def _drop_stalled(self, keep: "Ticket") -> bool:
        """Frees memory by dropping the transfer that has been stalled longest, if there is one."""
        others = (ticket for ticket in self._transfers if ticket is not keep)
        ticket = min(others, key=lambda each: self._transfers[each][0], default=None)
        if not ticket or self._transfers[ticket][0] > monotonic() - STALLED_AFTER_SECONDS:
            return False
        self._transfers.pop(ticket)[1]()
        self._bytes -= ticket.size
        ticket.size = 0
        return True


class Ticket:
    """One caller's share of the limits. It must be released."""

    __slots__ = ("_admission", "_model", "size")

    def __init__(self, admission: Admission, model: str | None, size: int = 0) -> None:
        self._admission = admission
        self._model = model
        self.size = size

    def check_declared(self, size: int) -> None:
        """Refuses a body that could never fit. It reserves nothing, since the bytes may never come."""
        if size > self._admission._max_body_bytes:
            settings = self._admission._settings
            if size > settings.max_request_bytes:
                raise RequestTooLarge(f"the body is larger than {settings.max_request_mb:g} MiB (--max-request-mb)")
            raise RequestTooLarge(f"the body is larger than {settings.max_queue_mb:g} MiB (--max-queue-mb)")

    def reserve(self, size: int) -> None:
        """Reserves `size` bytes in total, or raises for the limit that they would exceed."""
        if size <= self.size:
            return
        self.check_declared(size)
        admission = self._admission
        with admission._lock:
            while admission._bytes + size - self.size > admission._max_bytes:
                if not admission._drop_stalled(self):
                    limit = admission._settings.max_queue_mb
                    raise Unavailable(f"waiting requests and replies already fill {limit:g} MiB (--max-queue-mb)")
            admission._bytes += size - self.size
            self.size = size

    def hold(self, size: int) -> None:
        """Counts this many more bytes, which exist already."""
        with self._admission._lock:
            self._admission._bytes += size
            self.size += size

    def move_to(self, model: str) -> None:
        """For a request whose body had to be read to know its model."""
        with self._admission._lock:
            self._admission._enter(model)
            self._admission._leave(self._model)
            self._model = model

    def note_progress(self, drop: Callable[[], object]) -> None:
        """For an upload or a reply in progress. If it stalls and its memory is needed, `drop` must free it."""
        with self._admission._lock:
            self._admission._transfers[self] = monotonic(), drop

    def end_transfer(self) -> None:
        with self._admission._lock:
            self._admission._transfers.pop(self, None)

    def release(self) -> None:
        admission = self._admission
        with admission._lock:
            admission._bytes -= self.size
            if admission._transfers:
                admission._transfers.pop(self, None)
            admission._leave(self._model)
