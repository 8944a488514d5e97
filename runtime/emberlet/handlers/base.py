"""What every handler style is adapted to, and what it is given."""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple, Protocol, TypeVar

from emberlet.codecs.body import Body
from emberlet.core.errors import CallerLeft, PredictionError, ResponseTooLarge, brief
from emberlet.core.messages import Description, Measurement, Reply, Request
from emberlet.engines import Engine, Resources
from emberlet.handlers.batching import Batching
from emberlet.model.folder import ModelFolder
from emberlet.settings import MEBIBYTE, Settings

Schema = dict[str, Any]
Pieces = Generator[bytes, None, None]
LAZY = (GeneratorType, AsyncGeneratorType)

_Made = TypeVar("_Made")
_HEADER_NAME = r"[a-z0-9!#$%&'*+.^_`|~-]+"
_EDGE_HEADERS = ("content-length", "transfer-encoding", "connection", "x-request-id")


class Call:
    """One request on its way through a handler."""

    __slots__ = (
        *("body", "headers", "protocol_state", "reply", "request"),
        *("settings", "state", "status", "translator", "value"),
    )

    def __init__(self, request: Request, reply: Reply, settings: Settings, translator: "Translator | None") -> None:
        headers = request.headers
        self.request = request
        self.reply = reply
        self.settings = settings
        self.translator = translator
        self.body = Body(request.body, headers.get("content-type", ""), settings, headers.get("content-encoding", ""))
        self.status = 200
        self.headers: dict[str, str] = {}
        self.value: Any = None  # what the step before returned
        self.state: Any = None  # the handler's own, from one step to the next
        self.protocol_state: Any = None  # and its translator's


def on_all_cancelled(calls: Sequence[Call], stop: Callable[[], object]) -> None:
    """Work that several calls share is stopped only when all of them are cancelled."""
    cancellations = [call.request.cancellation for call in calls]
    for cancellation in cancellations:
        cancellation.on_cancel(lambda: all(each.cancelled for each in cancellations) and stop())


class Handler(Protocol):
    """What every handler style is adapted to. An EmberletError's message reaches the caller; no other's does."""

    may_change_inputs: bool  # whether `predict` may change them, so that a retry must preprocess again

    @property
    def batching(self) -> Batching | None: ...

    def preprocess(self, call: Call) -> Any: ...

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        """Which of the calls in a batch can share one `predict`."""

    def predict(self, calls: list[Call]) -> list[Any]:
        """One result for each call. A result that is an exception fails its call alone."""

    def postprocess(self, call: Call) -> tuple[bytes | Pieces, str]:
        """The reply's body, whole or to be streamed, and its media type."""

    def take_metrics(self) -> list[Measurement]:
        """Custom metrics recorded since the last time."""

    def describe(self) -> Description:
        """May be called from any thread."""

    def close(self) -> None: ...


class ValueHandler(Protocol):
    """A handler's first and last steps on plain values, for a translator that does the decoding and the encoding."""

    def preprocess_value(self, call: Call, value: Any) -> Any: ...

    def postprocess_value(self, call: Call) -> Any: ...


class Translator(Protocol):
    """Takes the place of a handler's first and last steps, for a request in another server's protocol."""

    def preprocess(self, handler: Handler, call: Call) -> Any: ...

    def postprocess(self, handler: Handler, call: Call) -> tuple[bytes | Pieces, str]: ...


class Rows(NamedTuple):
    """What a translator's `preprocess` returns for a handler with code, which may be called once for each row."""

    request: Request  # what the handler sees of the request
    translators: Iterable[Translator]  # one for each call
    numbered: bool  # whether an error names its row


def send_stream(call: Call, pieces: Pieces) -> bytes:
    """Returns what the edge has not been given: nothing, or for one that cannot stream, all of it."""
    request, reply, settings = call.request, call.reply, call.settings
    limit, flag = (settings.max_response_mb, "--max-response-mb")
    if not (limit or request.send_chunk):
        limit, flag = settings.max_queue_mb, "--max-queue-mb"
    held, size = [], 0
    with closing(pieces):
        for data in pieces:
            if limit and (size := size + len(data)) > limit * MEBIBYTE:
                raise ResponseTooLarge(f"the reply is over {limit:g} MiB ({flag})")
            piece = Reply(data, reply.content_type, reply.status)
            piece.headers = reply.headers
            if request.cancellation.cancelled or (request.send_chunk and not request.send_chunk(piece)):
                raise CallerLeft("the caller left during the reply")
            held += [] if request.send_chunk else [data]
    return b"".join(held)


def safe_headers(headers: dict[str, Any], content_type: str) -> dict[str, str]:
    texts = {name: str(value).strip(" ") for name, value in headers.items() if name not in _EDGE_HEADERS}
    for name, text in (*texts.items(), ("content-type", content_type)):
        if not (re.fullmatch(_HEADER_NAME, name) and text.isascii() and text.isprintable()):
            raise PredictionError(f"the handler's response header {brief(name)} is not printable ASCII")
    return texts


def object_of(properties: dict[str, Any], required: Iterable[str] | None = None) -> Schema:
    """All the properties are required, unless some are named."""
    return {"type": "object", "properties": properties, "required": list(properties if required is None else required)}


def array_of(items: Schema, size: int | None = None) -> Schema:
    return {"type": "array", "items": items} | ({} if size is None else {"minItems": size, "maxItems": size})


class Builder(Protocol):
    """What a style's `load` is given. It builds all the workers of one model in one process."""

    model: ModelFolder
    settings: Settings

    def timing(self, phase: str) -> AbstractContextManager[None]: ...

    def once(self, make: Callable[[ModelFolder], _Made]) -> _Made:
        """The same for every worker."""

    def for_engine(self, resources: Resources, make: Callable[[Engine], _Made]) -> _Made:
        """Loads the model's file. Workers that share an engine share the result, and so what its trials have found."""
