"""The worker's part of the one request path: decode and preprocess, predict, postprocess and encode."""

import traceback
from collections.abc import Iterable, Sequence
from itertools import islice
from time import perf_counter

from emberlet.codecs.part import NoRecords
from emberlet.core import registry
from emberlet.core.errors import CallerLeft, EmberletError, OutOfMemory, PredictionError
from emberlet.core.logs import current_request
from emberlet.core.messages import Description, Reply, Request
from emberlet.handlers.base import LAZY, Call, Handler, Rows, Translator, safe_headers, send_stream
from emberlet.serving.snapshot_restore import RestoreHooks
from emberlet.settings import Settings


class Pipeline:
    """The worker that runs a handler on the calling thread."""

    pid = None
    alive = True

    def __init__(
        self, handler: Handler, settings: Settings, gpu: int | None, hooks: RestoreHooks, task: str | None = None
    ) -> None:
        self._task = task
        self._hooks = hooks
        self.gpu = gpu
        self._handler = handler
        self._settings = settings
        self.batching = handler.batching
        self.load_metrics = handler.take_metrics()

    def run(self, requests: Sequence[Request]) -> list[Reply]:
        if len(requests) == 1:
            replies = [Reply()]
            if call := self._preprocess(requests[0], replies[0]):
                self._predict([call])
                if not call.reply.failure:
                    self._postprocess(call)
        else:
            replies = [Reply() for _ in requests]
            self._finish(map(self._preprocess, requests, replies))
        current_request.set(None)
        replies[-1].metrics = self._handler.take_metrics()
        return replies

    def describe(self) -> Description:
        return self._handler.describe()

    def kill(self) -> bool:
        return False

    def close(self) -> None:
        self._handler.close()

    def _finish(self, preprocessed: Iterable[Call | None]) -> None:
        calls = [call for call in preprocessed if call]
        for group in self._handler.group(calls) if len(calls) > 1 else [calls] * len(calls):
            current_request.set(group[0].request if len({call.request.id for call in group}) == 1 else None)
            self._predict(group)
        for call in calls:
            if not call.reply.failure:
                current_request.set(call.request)
                self._postprocess(call)

    def _run_rows(self, call: Call, rows: Rows) -> None:
        """The first to fail fails the request. Unless the handler batches, each row ends before the next begins."""
        waiting, done, seconds = iter(rows.translators), 0, [0.0, 0.0, 0.0]
        while batch := [(Reply(), row) for row in islice(waiting, self.batching.max_size if self.batching else 1)]:
            if call.request.cancellation.cancelled:
                raise CallerLeft("request cancelled")
            self._finish(self._preprocess(rows.request, reply, row) for reply, row in batch)
            for number, (reply, _) in enumerate(batch, done):
                if failure := reply.failure:
                    message = f"row {number}: {failure.message}" if rows.numbered else failure.message
                    call.reply.status, call.reply.failure = reply.status, failure._replace(message=message)
                    return
            before, shared, after = zip(*(reply.step_seconds for reply, _ in batch), strict=True)
            seconds = [seconds[0] + sum(before), seconds[1] + max(shared), seconds[2] + sum(after)]
            done += len(batch)
        call.reply.step_seconds = seconds
        self._postprocess(call)
        seconds[2:] = [sum(seconds[2:])]

    def _preprocess(self, request: Request, reply: Reply, translator: Translator | None = None) -> Call | None:
        started = perf_counter()
        try:
            current_request.set(request)
            self._hooks.run_if_restored()
            call, protocol = Call(request, reply, self._settings, translator), request.protocol
            if self._task:  # it takes other servers' bodies on any route
                call.body.parsed, request.parsed_body = request.parsed_body, None
                protocol = protocol or registry.load("protocols.shapes:protocol_of")(call, self._task)
            if protocol:
                translator = call.translator = registry.load(registry.PROTOCOLS[protocol].translator)
            call.value = translator.preprocess(self._handler, call) if translator else self._handler.preprocess(call)
            if translator and type(call.value) is Rows:
                self._run_rows(call, call.value)
                return None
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
        for index, result in enumerate(results):
            call = calls[index]
            if isinstance(result, BaseException):
                _fail(call.reply, result, "predict")
            else:
                call.value = result
                call.reply.step_seconds.append(seconds)
        for call in () if results else calls:  # the whole batch failed: retry each alone, to find those at fault
            current_request.set(call.request)
            if self._handler.may_change_inputs:
                call.reply.step_seconds.clear()
                if not (again := self._preprocess(call.request, call.reply, call.translator)):
                    continue
                call.value, call.state, call.protocol_state = again.value, again.state, again.protocol_state
            self._predict([call])

    def _postprocess(self, call: Call) -> None:
        started, reply = perf_counter(), call.reply
        try:
            if call.translator:
                body, reply.content_type = call.translator.postprocess(self._handler, call)
            else:
                body, reply.content_type = self._handler.postprocess(call)
            if call.body.part and not isinstance(body, bytes):  # lines can be matched only once all are known
                body = call.body.line_for_line(b"".join(body), reply.content_type)
            reply.status = call.status
            if call.headers or not reply.content_type.isprintable():
                reply.headers = safe_headers(call.headers, reply.content_type)
            reply.body = body if isinstance(body, bytes) else send_stream(call, body)
        except BaseException as error:
            _fail(reply, error, "predict" if isinstance(call.value, LAZY) else "postprocess")
        else:
            reply.step_seconds.append(perf_counter() - started)
            if isinstance(call.value, LAZY):  # a `predict` that yields has done its work only now
                reply.step_seconds[1:] = sum(reply.step_seconds[1:]), 0.0


def _fail(reply: Reply, error: BaseException, step: str) -> None:
    if not isinstance(error, EmberletError):
        from emberlet.model.hints import MARK, hint_for

        kind = OutOfMemory if isinstance(error, MemoryError) else PredictionError
        details = "".join(traceback.format_exception(error))
        if hint := hint_for(details):
            details += f"{MARK}{hint.advice}\n"
        error = kind(f"{step} raised {type(error).__name__}; the log has the details").with_details(details)
    reply.fail(error)
