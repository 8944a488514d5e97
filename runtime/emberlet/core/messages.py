"""What passes between an edge and a worker. All of it is plain data."""

import os
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from emberlet.core.errors import EmberletError
from emberlet.core.signature import Signature

# The only part of a SageMaker call, beside its body, that a caller can fill.
ATTRIBUTES_HEADER = "x-amzn-sagemaker-custom-attributes"


def new_request_id() -> str:
    text = os.urandom(16).hex()  # a UUID's shape, without the import or the cost of `uuid`
    return f"{text[:8]}-{text[8:12]}-4{text[13:16]}-a{text[17:20]}-{text[20:]}"


class Cancellation:
    """Lets the side that stops waiting tell the work in progress, from another thread."""

    __slots__ = ("_stop", "cancelled")

    def __init__(self) -> None:
        self.cancelled = False
        self._stop: Callable[[], object] | None = None

    def on_cancel(self, stop: Callable[[], object]) -> None:
        self._stop = stop
        if self.cancelled:
            stop()

    def cancel(self) -> None:
        self.cancelled = True
        if self._stop:
            self._stop()


class Request:
    __slots__ = (
        *("body", "cancellation", "deadline", "headers", "id", "parameters", "path", "protocol", "query"),
        *("hang_seconds", "is_unread", "model", "parsed_body", "send_chunk", "timeout_seconds", "version"),
    )

    def __init__(
        self,
        body: bytes,
        headers: dict[str, str],
        query: bytes = b"",
        id: str | None = None,
        path: str = "",
        protocol: str | None = None,
        parameters: Mapping[str, str] = {},
        model: str | None = None,
        version: int | None = None,
    ) -> None:
        self.path = path  # empty where the edge has none
        self.protocol = protocol  # its translator reads the body and writes the reply
        self.parameters = parameters  # what the edge has to tell that translator, or the handler's adapter
        self.body = body
        self.is_unread = False  # its body is still to come from the caller
        self.parsed_body: Any = None  # its JSON, if the edge had to read it. Another process parses it again
        self.headers = headers  # by lower-case name; content-type, content-encoding and accept steer the codecs
        self.query = query
        self.id = id or new_request_id()
        self.model = model  # set once its name is resolved
        self.version = version  # set once a version of that model has taken the request
        self.cancellation = Cancellation()
        # Set where the edge can stream. It blocks, and is False once the request is cancelled.
        self.send_chunk: Callable[[Reply], bool] | None = None
        self.timeout_seconds = self.deadline = inf  # the second is on the monotonic clock
        self.hang_seconds = inf  # how long its call may run, whatever deadline its caller chose

    def as_arguments(self) -> tuple[Any, ...]:
        """The constructor's arguments, for a copy in another process."""
        content = self.body, self.headers, self.query, self.id, self.path
        return *content, self.protocol, self.parameters, self.model, self.version


class Measurement(NamedTuple):
    name: str
    value: float
    unit: str
    is_counter: bool


class Failure(NamedTuple):
    type: str
    message: str
    traceback: str | None = None  # for the log alone


class Reply:
    __slots__ = ("body", "content_type", "failure", "headers", "metrics", "queue_seconds", "status", "step_seconds")

    def __init__(self, body: bytes = b"", content_type: str = "", status: int = 200) -> None:
        self.body = body
        self.content_type = content_type
        self.status = status
        self.headers: dict[str, str] = {}
        self.failure: Failure | None = None
        self.queue_seconds: float | None = None
        self.step_seconds: list[float] = []  # preprocess, predict and postprocess, as far as they succeeded
        self.metrics: Sequence[Measurement] = ()

    @classmethod
    def of_error(cls, error: EmberletError) -> "Reply":
        return cls().fail(error)

    def fail(self, error: EmberletError) -> "Reply":
        self.body, self.content_type, self.status = b"", "", error.status
        self.failure = Failure(
            type(error).__name__, str(error).encode(errors="backslashreplace").decode(), error.traceback
        )
        return self


class Description(NamedTuple):
    """What a model takes and gives, in JSON Schema."""

    request: Mapping[str, Any] = {}
    request_formats: Sequence[str] = ()
    query: Mapping[str, Any] = {}
    response: Mapping[str, Any] = {}
    response_formats: Sequence[str] = ()
    named: Mapping[str, Any] = {}  # the schemas that `#/components/schemas/NAME` refers to
    example: str = "{}"  # JSON text, or a Python expression for a value too long to print
    signature: Signature | None = None  # where a request is the model file's own inputs
    metadata: Mapping[str, Any] = {}  # what one protocol or handler style needs its edge to know
