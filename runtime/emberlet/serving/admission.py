"""Who is let in: a bound on each model's unanswered requests, and one on the bytes that all callers hold."""

import threading
from collections.abc import Callable
from time import monotonic

from emberlet.core.errors import RequestTooLarge, Unavailable
from emberlet.settings import MEBIBYTE, Settings

STALLED_AFTER_SECONDS = 2


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._most_bytes = settings.max_queue_mb * MEBIBYTE
        self._lock = threading.Lock()
        self._requests: dict[str, int] = {}
        self._bytes = 0
        self._transfers: dict[Ticket, tuple[float, Callable[[], object]]] = {}  # last progress, and how to drop it

    def admit(self, model: str) -> "Ticket":
        with self._lock:
            waiting = self._requests.get(model, 0)
            if waiting >= self._settings.max_queue_requests:
                raise Unavailable(f"{model} already has {waiting} requests waiting (--max-queue-requests)")
            self._requests[model] = waiting + 1
        return Ticket(self, model)

    def hold(self, size: int) -> "Ticket":
        """Counts bytes that cannot be refused because they exist already, such as a reply's."""
        ticket = Ticket(self, None)
        with self._lock:
            self._bytes += size
            ticket.size = size
        return ticket

    def count(self, model: str) -> int:
        return self._requests.get(model, 0)

    def _check_size(self, size: int) -> None:
        settings = self._settings
        if size > settings.max_request_bytes:
            raise RequestTooLarge(f"the body is larger than {settings.max_request_mb:g} MiB (--max-request-mb)")
        if size > self._most_bytes:
            raise RequestTooLarge(f"the body is larger than {settings.max_queue_mb:g} MiB (--max-queue-mb)")

    def _grow(self, ticket: "Ticket", size: int) -> None:
        self._check_size(size)
        with self._lock:
            while self._bytes + size - ticket.size > self._most_bytes:
                if not self._drop_stalled(ticket):
                    limit = self._settings.max_queue_mb
                    raise Unavailable(f"waiting requests and replies already fill {limit:g} MiB (--max-queue-mb)")
            self._bytes += size - ticket.size
            ticket.size = size

    def _drop_stalled(self, keep: "Ticket") -> bool:
        """Makes room at the cost of the caller that has been silent longest."""
        others = (ticket for ticket in self._transfers if ticket is not keep)
        ticket = min(others, key=lambda each: self._transfers[each][0], default=None)
        if not ticket or self._transfers[ticket][0] > monotonic() - STALLED_AFTER_SECONDS:
            return False
        self._transfers.pop(ticket)[1]()
        self._bytes -= ticket.size
        ticket.size = 0
        return True

    def _note_transfer(self, ticket: "Ticket", drop: Callable[[], object] | None) -> None:
        with self._lock:
            if drop:
                self._transfers[ticket] = monotonic(), drop
            else:
                self._transfers.pop(ticket, None)

    def _leave(self, ticket: "Ticket", model: str | None) -> None:
        with self._lock:
            self._bytes -= ticket.size
            self._transfers.pop(ticket, None)
            if model is not None:
                self._requests[model] -= 1
                if not self._requests[model]:
                    del self._requests[model]


class Ticket:
    """One caller's share of the limits. It must be released."""

    __slots__ = ("_admission", "_model", "size")

    def __init__(self, admission: Admission, model: str | None) -> None:
        self._admission = admission
        self._model = model
        self.size = 0

    def check_declared(self, size: int) -> None:
        """Refuses a body that could never fit. It takes no room, since the bytes may never come."""
        self._admission._check_size(size)

    def reserve(self, size: int) -> None:
        """Makes room for `size` bytes in all, or raises the limit that they would pass."""
        if size > self.size:
            self._admission._grow(self, size)

    def note_progress(self, drop: Callable[[], object]) -> None:
        """For an upload or a reply under way. If it stalls and its room is needed, `drop` must free its bytes."""
        self._admission._note_transfer(self, drop)

    def end_transfer(self) -> None:
        self._admission._note_transfer(self, None)

    def release(self) -> None:
        self._admission._leave(self, self._model)
