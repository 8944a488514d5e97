"""The worker's part of the one request path: decode and preprocess, predict, postprocess and encode."""

import traceback
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import cast

from emberlet.codecs.part import NoRecords
from emberlet.core import registry
from emberlet.core.errors import CallerLeft, EmberletError, OutOfMemory, PredictionError, ResponseTooLarge
from emberlet.core.messages import Description, Reply, Request
from emberlet.handlers.base import LAZY, Call, Handler, Pieces, Translator, safe_headers
from emberlet.handlers.parts import Parts
from emberlet.serving.snapshot_restore import RestoreHooks
from emberlet.settings import MEBIBYTE, Settings


def _translator(protocol: str) -> Translator:
    return cast(Translator, registry.load(registry.PROTOCOLS[protocol].translator))


class Pipeline:
    """The worker that runs a handler on the calling thread."""

    pid = None
    alive = True

    def __init__(self, handler: Handler, settings: Settings, gpu: int | None, hooks: RestoreHooks) -> None:
        self._hooks = hooks
        self.gpu = gpu
        self._handler = handler
        self._settings = settings
        self.batching = handler.batching
        self.load_metrics = handler.take_metrics()

    def run(self, requests: Sequence[Request], are_parts: bool = False) -> list[Reply]:
        replies = [Reply() for _ in requests]
        calls = [call for call in map(self._preprocess, requests, replies) if call]
        for group in self._handler.group(calls) if len(calls) > 1 else [calls] * len(calls):
            self._predict(group)
        for call in calls:
            if not call.reply.failure:
                self._postprocess(call)
        if not are_parts:  # theirs go with the whole
            replies[-1].metrics = self._handler.take_metrics()
        return replies

    def describe(self) -> Description:
        return self._handler.describe()

    def kill(self) -> bool:
        return False

    def close(self) -> None:
        self._handler.close()

    def _answer_parts(self, call: Call, parts: Parts) -> None:
        reply = call.reply
        call.value = parts.answer(partial(self.run, are_parts=True), self.batching, reply)
        if not reply.failure:
            self._postprocess(call)
            reply.step_seconds[2:] = [sum(reply.step_seconds[2:])]

    def _preprocess(self, request: Request, reply: Reply) -> Call | None:
        started = perf_counter()
        try:
            self._hooks.run_if_restored()
            call = Call(request, reply, self._settings)
            if request.protocol:
                call.value = _translator(request.protocol).preprocess(self._handler, call)
                if type(call.value) is Parts:
                    self._answer_parts(call, call.value)
                    return None
            else:
                call.value = self._handler.preprocess(call)
        except NoRecords as empty:
            reply.body, reply.content_type = empty.answer(request.headers.get("accept", ""))
            return None
        except BaseException as error:  # a handler's sys.exit() must not end its worker
            _fail(reply, error, "preprocess")
            return None
        reply.step_seconds.append(perf_counter() - started)
        return call

    def _predict(self, calls: list[Call]) -> None:
        started = perf_counter()
        try:
            results = self._handler.predict(calls)
        except BaseException as error:
            if len(calls) == 1 or all(call.request.cancellation.cancelled for call in calls):
                results = [error] * len(calls)
            else:
                results = []
        seconds = perf_counter() - started
        for call, result in zip(calls, results, strict=False):
            if isinstance(result, BaseException):
                _fail(call.reply, result, "predict")
            else:
                call.value = result
                call.reply.step_seconds.append(seconds)
        for call in () if results else calls:  # the batch failed as a whole: alone, only those at fault will
            if self._handler.may_change_inputs:
                call.reply.step_seconds.clear()
                if not (again := self._preprocess(call.request, call.reply)):
                    continue
                call.value, call.state, call.protocol_state = again.value, again.state, again.protocol_state
            self._predict([call])

    def _postprocess(self, call: Call) -> None:
        started, reply = perf_counter(), call.reply
        try:
            if call.request.protocol:
                body, reply.content_type = _translator(call.request.protocol).postprocess(self._handler, call)
            else:
                body, reply.content_type = self._handler.postprocess(call)
            if call.body.part and not isinstance(body, bytes):  # lines can be matched only once all are known
                body = call.body.line_for_line(b"".join(body), reply.content_type)
            reply.status = call.status
            if call.headers or not reply.content_type.isprintable():
                reply.headers = safe_headers(call.headers, reply.content_type)
            reply.body = body if isinstance(body, bytes) else self._stream(call, body)
        except BaseException as error:
            _fail(reply, error, "predict" if isinstance(call.value, LAZY) else "postprocess")
        else:
            reply.step_seconds.append(perf_counter() - started)
            if isinstance(call.value, LAZY):  # a `predict` that yields has done its work only now
                reply.step_seconds[1:] = sum(reply.step_seconds[1:]), 0.0

    def _stream(self, call: Call, pieces: Pieces) -> bytes:
        """Returns what the edge has not been given: nothing, or for one that cannot stream, all of it."""
        request, reply, settings = call.request, call.reply, self._settings
        limit, flag = (settings.max_response_mb, "--max-response-mb")
        if not (limit or request.send_piece):
            limit, flag = settings.max_queue_mb, "--max-queue-mb"
        held, size = [], 0
        with closing(pieces):
            for data in pieces:
                if limit and (size := size + len(data)) > limit * MEBIBYTE:
                    raise ResponseTooLarge(f"the reply is over {limit:g} MiB ({flag})")
                piece = Reply(data, reply.content_type, reply.status)
                piece.headers = reply.headers
                if request.cancellation.cancelled or (request.send_piece and not request.send_piece(piece)):
                    raise CallerLeft("the caller left during the reply")
                held += [] if request.send_piece else [data]
        return b"".join(held)


def _fail(reply: Reply, error: BaseException, step: str) -> None:
    if not isinstance(error, EmberletError):
        kind = OutOfMemory if isinstance(error, MemoryError) else PredictionError
        details = "".join(traceback.format_exception(error))
        error = kind(f"{step} raised {type(error).__name__}; the log has the details").with_details(details)
    reply.fail(error)
