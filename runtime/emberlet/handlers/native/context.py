"""What a handler is told about its model and the request in hand."""

from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path

from emberlet.handlers.base import Call
from emberlet.metrics.custom import CustomMetrics


class Headers(MutableMapping[str, str]):
    """Header names ignore case."""

    def __init__(self, by_lower_name: dict[str, str]) -> None:
        self._values = by_lower_name

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __setitem__(self, name: str, value: str) -> None:
        self._values[name.lower()] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Response:
    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def status(self) -> int:
        return self._call.status

    @status.setter
    def status(self, status: int) -> None:
        if not isinstance(status, int) or not 200 <= status <= 599:
            raise ValueError(f"a response's status must be a whole number from 200 to 599, not {status!r}")
        self._call.status = int(status)

    @property
    def headers(self) -> MutableMapping[str, str]:
        return Headers(self._call.headers)


class Context:
    """One for each handler instance, so the one that `load` is given can be kept: it follows the requests."""

    def __init__(self, model_name: str, model_dir: Path, device: str = "cpu") -> None:
        self.model_name = model_name
        self.model_dir = model_dir
        self.device = device  # "cpu" or "cuda:N"
        self.metrics = CustomMetrics()
        self._call: Call | None = None

    @property
    def request_id(self) -> str:
        return self._current().request.id

    @property
    def headers(self) -> Mapping[str, str]:
        return Headers(self._current().request.headers)

    @property
    def response(self) -> Response:
        return Response(self._current())

    def _current(self) -> Call:
        if self._call is None:
            raise RuntimeError("the context has no request here: only a step that handles one request has one")
        return self._call
