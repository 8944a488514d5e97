"""SQS messages and S3 notifications. Each is one prediction, whose result is stored before it counts as done."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import orjson

from emberlet.api.endpoints import reject
from emberlet.aws_lambda.invocation import Invocation, InvocationOptions, bare_result, invocation_error, trace_headers
from emberlet.aws_lambda.notifications import objects_in_message
from emberlet.aws_lambda.storage import S3Object, Storage, StorageError
from emberlet.core.errors import DeadlineExceeded, EmberletError, InputError, ResponseTooLarge
from emberlet.core.logs import details, log, request_ids, write_record
from emberlet.core.messages import Reply, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.service import Service

_LARGEST_LOGGED_BYTES = 250_000  # CloudWatch splits a longer line

_Message = dict[str, Any]
_Group = deque[_Message]  # messages that must be answered in order. On a standard queue, a group is one message


class Records:
    """The records of one invocation."""

    def __init__(self, service: Service, invocation: Invocation) -> None:
        self._service = service
        self._invocation = invocation
        self._last_seconds = 0.0
        self._done: set[str] = set()
        self._timed_out: deque[_Group] = deque()

    async def answer_queue(self, messages: list[_Message]) -> dict[str, Any]:
        if not all(isinstance(message.get("messageId"), str) and message["messageId"] for message in messages):
            raise InputError("an SQS message has no messageId, so only the whole batch can be reported as failed")
        is_fifo = any(str(message.get("eventSourceARN")).endswith(".fifo") for message in messages)
        waiting = _groups(messages, is_fifo=is_fifo)
        capacity, is_batched = (1, False) if is_fifo else self._capacity()
        consumers = min(len(waiting), capacity)
        batched = is_batched and consumers > 1
        await asyncio.gather(*(self._consume(waiting, batched=batched) for _ in range(consumers)))
        if batched and len(self._timed_out) > 1:  # one hung message times out its whole batch, so retry each alone
            await self._consume(self._timed_out.copy(), batched=False)
        if untried := sum(map(len, waiting)):
            log.warning("%d of %d messages were not tried, and go back to the queue", untried, len(messages))
        failed = (message["messageId"] for message in messages if message["messageId"] not in self._done)
        return {"batchItemFailures": [{"itemIdentifier": identifier} for identifier in failed]}

    async def answer_bucket(self, objects: list[S3Object]) -> dict[str, Any]:
        """Tries every object, and then fails the invocation if any failed, so that Lambda retries it."""
        replies = await self._answer_objects(objects, self._invocation.id, share_time=False)
        for source, reply in replies.items():
            if reply.status >= 400:
                raise invocation_error(reply, f"{source.url}: ")
        return {"predicted": [source.url for source in replies]}

    async def _consume(self, waiting: deque[_Group], *, batched: bool) -> None:
        # A call that times out costs a worker, so none starts with less time left than the last one took.
        while waiting and self._invocation.seconds_left() > self._last_seconds:
            group, started = waiting.popleft(), monotonic()
            share_time = (batched or bool(waiting)) and not _gets_full_time(group)
            status = await self._answer_message(group[0], share_time=share_time)
            if status < 400:
                self._last_seconds = monotonic() - started
                self._done.add(group.popleft()["messageId"])
                waiting.extendleft([group] if group else [])
            elif status == DeadlineExceeded.status:
                self._timed_out.append(group)

    async def _answer_message(self, message: _Message, *, share_time: bool) -> int:
        """The worst status of its predictions."""
        identifier = message["messageId"]
        try:
            body, headers = _read_message(message)
            objects = objects_in_message(message["body"])
        except InputError as error:
            return self._refuse(error, Request(b"", {}, id=identifier)).status
        if objects is not None:
            replies = await self._answer_objects(objects, identifier, share_time=share_time)
            return max((reply.status for reply in replies.values()), default=200)
        queue = str(message.get("eventSourceARN", "queue")).rpartition(":")[2]
        request = Request(body, headers, id=identifier)
        return (await self._predict(request, f"sqs/{queue}/{identifier}", None, share_time=share_time)).status

    async def _answer_objects(
        self, objects: list[S3Object], request_id: str | None, *, share_time: bool
    ) -> dict[S3Object, Reply]:
        replies, storage = {}, self._invocation.storage
        for number, source in enumerate(objects, 1):
            request = Request(b"", trace_headers(), id=request_id)
            try:
                source = await self._locate(source)
            except EmberletError as error:
                reply = self._refuse(error, request)
            else:
                if storage.is_result(source):
                    log.warning("%s is a result, so it is skipped; keep the trigger off --output-prefix", source.url)
                    continue
                name = f"s3/{source.bucket}/{source.key}" + (f".{source.version}" if source.version else "")
                download = _Download(source, request, storage)
                reply = await self._predict(request, name, download, share_time=share_time or number < len(objects))
            if reply.status >= 400:
                log.warning("%s has no result", source.url, extra=details(**request_ids(request)))
            replies[source] = reply
        return replies

    async def _locate(self, source: S3Object) -> S3Object:
        if (seconds := self._invocation.seconds_left()) > 0:
            if not source.may_be_encoded:
                return source
            with suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.to_thread(self._invocation.storage.locate, source), seconds)
        raise DeadlineExceeded("the invocation had no time left for it")

    def _refuse(self, error: EmberletError, request: Request) -> Reply:
        reply = reject(self._service, "predict", request, error)
        self._service.recorder.record_prediction(None, reply, 0)
        return reply

    async def _predict(self, request: Request, name: str, download: "_Download | None", *, share_time: bool) -> Reply:
        self._invocation.replace_timed_out()
        options = _StoreResult(self._invocation, request, name, download)
        left = options.seconds_left
        # A timeout that the user set, and that fits, already leaves the others time.
        if share_time and left and left <= (self._service.settings.timeout_seconds or inf):
            options.seconds_left = min(left, max(left / 2, 2 * self._last_seconds))
            options.rule = "its share of the invocation's remaining time"
        return await self._service.predict(
            request, request.headers.get("model_name"), None, download, options, tasks=()
        )

    def _capacity(self) -> tuple[int, bool]:
        """How many messages fill the workers' batches (more would only queue), and whether any model batches."""
        manager = self._service.manager
        pools = [servable.pool for servable in manager.servables()] if manager.ready else []
        sizes = (len(pool.statuses()) * (pool.queue.batching.max_size if pool.queue.batching else 1) for pool in pools)
        is_batched = any(pool.queue.batching for pool in pools)
        return min(max([1, *sizes]), self._service.settings.max_queue_requests), is_batched


class _Download:
    """Presents an S3 object as a `Caller`, so that it is admitted, limited and counted like any body."""

    def __init__(self, source: S3Object, request: Request, storage: Storage) -> None:
        self._source = source
        self._request = request
        self._storage = storage
        self._etag = ""

    async def read_body(self, ticket: Ticket) -> bytes:
        body, headers, self._etag = await asyncio.to_thread(self._storage.read, self._source, ticket.reserve)
        self._request.headers = {**self._request.headers, **headers}
        return body

    def is_outdated(self) -> bool:
        """The newer object has a notification of its own, whose result may be written already."""
        return self._storage.has_changed(self._source, self._etag)

    def wait_for_disconnect(self) -> Awaitable[None]:
        return asyncio.get_running_loop().create_future()


class _StoreResult(InvocationOptions):
    def __init__(self, invocation: Invocation, request: Request, name: str, download: _Download | None) -> None:
        super().__init__(invocation, None)
        self._request = request
        self._download = download
        self._name = name

    def deliver(self, reply: Reply) -> Awaitable[object] | None:
        if reply.status >= 400:
            return None
        return asyncio.to_thread(self._store if self.invocation.storage.output_prefix else self._log, reply)

    def _store(self, reply: Reply) -> None:
        if not (self._download and self._download.is_outdated()):
            self.invocation.storage.write(self._name, reply)

    def _log(self, reply: Reply) -> None:
        result = bare_result(reply)
        if (size := len(orjson.dumps(result))) > _LARGEST_LOGGED_BYTES:
            raise ResponseTooLarge(f"the result is {size:,} bytes, too long for the log: set EMBERLET_OUTPUT_PREFIX")
        line = {"name": "emberlet.results", "levelname": "INFO", "msg": f"Result of {self._name}"}
        record = logging.makeLogRecord(line | details(source=self._name, result=result))
        try:
            write_record(record, self._request.deadline - monotonic())
        except OSError as error:
            raise StorageError(f"cannot write the result to the log: {error}") from None


def _groups(messages: list[_Message], *, is_fifo: bool) -> deque[_Group]:
    """Groups that get the full time go last, and in reverse: the later ones had less time on the last delivery."""
    groups: dict[object, _Group] = {}
    for number, message in enumerate(messages):
        groups.setdefault(_attribute(message, "MessageGroupId") if is_fifo else number, deque()).append(message)
    limited = [group for group in groups.values() if not _gets_full_time(group)]
    return deque([*limited, *filter(_gets_full_time, reversed(groups.values()))])


def _gets_full_time(group: _Group) -> bool:
    """True on every second delivery, so that a slow but valid message does not time out every time."""
    count = _attribute(group[0], "ApproximateReceiveCount")
    return count.isdecimal() and int(count) % 2 == 0


def _attribute(message: _Message, name: str) -> str:
    attributes = message.get("attributes")
    return str(attributes.get(name)) if isinstance(attributes, dict) else ""


def _read_message(message: dict[str, Any]) -> tuple[bytes, dict[str, str]]:
    """Its string attributes stand in for headers."""
    try:
        attributes = (message.get("messageAttributes") or {}).items()
        texts = {name.lower(): value.get("stringValue") for name, value in attributes}
        texts.setdefault("x-amzn-trace-id", (message.get("attributes") or {}).get("AWSTraceHeader"))
        return message["body"].encode(), {name: text for name, text in texts.items() if isinstance(text, str)}
    except (KeyError, AttributeError, UnicodeError):
        raise InputError("the SQS message cannot be read: it needs a body of text") from None
