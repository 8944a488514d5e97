"""The start of the one request path. Every edge calls `Service.predict`."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from emberlet.core.errors import (
    CallerLeft,
    DeadlineExceeded,
    EmberletError,
    PredictionError,
    RequestTimeout,
    ResponseTooLarge,
    Unavailable,
)
from emberlet.core.logs import details, log, request_ids
from emberlet.core.machine import Machine
from emberlet.core.messages import Reply, Request
from emberlet.metrics.recorder import Recorder
from emberlet.serving.admission import Ticket
from emberlet.serving.deadline import finish_by
from emberlet.serving.keys import STYLES_WITH_KEYS, check_model_key
from emberlet.serving.loader import Loader
from emberlet.serving.managed import ManagedModel
from emberlet.serving.manager import Manager
from emberlet.serving.servable import Servable
from emberlet.serving.streaming import Write
from emberlet.serving.workers import WorkerPool
from emberlet.settings import DEFAULT_TIMEOUT_SECONDS, MEBIBYTE, Settings

_HOLD_SECONDS = 1  # as long as a refusal would ask the caller to wait
STOPPED = "the server stopped before the answer was ready"

# Called after each prediction, with its model, if it found one, and its seconds. It must not block or raise.
Observer = Callable[[Request, str | None, Reply, float], None]


class Caller(Protocol):
    """The far end of a connection, for an edge that has one."""

    def read_body(self, ticket: Ticket) -> Coroutine[Any, Any, bytes]: ...

    def wait_for_disconnect(self) -> Awaitable[None]:
        """Ends when the caller has gone. Awaited only after the body has been read."""


class RequestOptions:
    """A platform's own deadline and reply limits for one request."""

    seconds_left: float | None = None
    rule = "the invocation's remaining time"  # names that deadline in a timeout's message
    write: Write | None = None  # takes each piece of a streamed reply; without it, they are joined

    def deliver(self, reply: Reply) -> Awaitable[object] | None:
        """Raises EmberletError for a reply that the platform cannot take. May return more to do within the deadline."""
        return None

    def on_timeout(self, pool: WorkerPool) -> None:
        """The deadline has passed, and one of this pool's workers may still be in the call."""
        pool.watch_for_hangs()


_DEFAULT_OPTIONS = RequestOptions()


class Service:
    def __init__(self, settings: Settings, *, warm_up: bool = True) -> None:
        machine = Machine(settings.cpus)
        self.settings = settings
        self.cpus = machine.cpus
        self.recorder = Recorder(settings, machine)
        warm_up = warm_up and not settings.batch_transform  # a sample need not keep to a job's stricter rules
        self.loader = Loader(settings, machine.cpus, self.recorder, warm_up=warm_up)
        self.manager = Manager(settings, self.loader, machine, self.recorder)
        self.observers: list[Observer] = []
        self.loaded: asyncio.Event | None = None  # of a server, which listens before its models are loaded

    def check_health(self) -> None:
        """Raises if the platform should keep traffic away, or replace this process."""
        if not self.manager.ready:
            raise Unavailable("the models are still loading")
        if self.loader.runner.is_stuck():
            raise Unavailable(
                "calls are stuck in native code, far past their deadline; --isolation process would end them"
            )

    async def predict(
        self,
        request: Request,
        name: str | None = None,
        version: str | None = None,
        caller: Caller | None = None,
        options: RequestOptions | None = None,
        tasks: Sequence[str] | None = None,
    ) -> Reply:
        """Admits, reads, runs, counts and logs one prediction. A failure is a reply.

        With `tasks` and no `name`, the body may choose among several models: those for these tasks, or any if empty.
        """
        started, model, reply, ticket, manager = monotonic(), None, None, None, self.manager
        options, request.is_unread = options or _DEFAULT_OPTIONS, caller is not None
        try:
            if not manager.ready and self.loaded:
                await self._hold_until(self.loaded, options)
            found = manager.find(name)
            if name is None and tasks is not None and (self._may_be_another(found, tasks) if found else manager.ready):
                from emberlet.serving.choice import choose_by_body

                timeout = self.settings.timeout_or_default
                timeout = min(timeout, options.seconds_left or timeout)
                ticket = manager.admission.admit("the choice of a model")
                if caller:
                    request.body, request.is_unread = (
                        await finish_by(started + timeout, caller.read_body(ticket)),
                        False,
                    )
                ticket.reserve(len(request.body))
                found = manager.find(name := await choose_by_body(manager, self.settings, request, tasks, ticket))
            model, settings = (found.name, found.settings) if found else manager.resolve(name)
            request.model = model
            if found and found.style in STYLES_WITH_KEYS:
                check_model_key(request, manager, model)
            timeout = settings.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
            request.hang_seconds = timeout
            if left := options.seconds_left:
                request.hang_seconds = settings.timeout_seconds or max(left, timeout)
                timeout = min(left, settings.timeout_seconds or left)
            request.timeout_seconds, request.deadline = timeout, started + timeout
            if ticket:
                ticket.move_to(model)
            else:
                ticket = manager.admission.admit(model)
            reply = await finish_by(request.deadline, self._answer(request, model, version, caller, options, ticket))
            if (limit := settings.max_response_mb) and len(reply.body) > limit * MEBIBYTE:
                raise ResponseTooLarge(
                    f"the reply is {len(reply.body):,} bytes, over {limit:g} MiB (--max-response-mb)"
                )
            if delivery := options.deliver(reply):
                async with asyncio.timeout(request.deadline - monotonic()):
                    await delivery
        except EmberletError as error:
            reply = (reply or Reply()).fail(error)
        except TimeoutError:
            late, what = (RequestTimeout, "the body") if request.is_unread else (DeadlineExceeded, f"{model}'s answer")
            rule = options.rule if timeout == options.seconds_left else "--timeout-seconds"
            reply = Reply.of_error(late(f"{what} did not come within {timeout:.3g} s ({rule})"))
        except Exception:
            failure = PredictionError("internal error; the log has the details")
            reply = Reply.of_error(failure.with_details(traceback.format_exc()))
        finally:
            if ticket:
                ticket.release()
            reply = reply or Reply.of_error(Unavailable(STOPPED))
            seconds = monotonic() - started
            self.recorder.record_prediction(model, reply, seconds)
            for observe in self.observers:
                observe(request, model, reply, seconds)
            if reply.status >= 400 or self.settings.access_log:
                self.log_reply(f"predict {model}" if model else "predict", request, reply, seconds)
        return reply

    def log_reply(self, action: str, request: Request, reply: Reply, seconds: float) -> None:
        if reply.status < 400 and not self.settings.access_log:
            return
        level = logging.INFO if reply.status < 400 else logging.WARNING if reply.status < 500 else logging.ERROR
        extra = details(**request_ids(request), status=reply.status, milliseconds=round(seconds * 1000, 3))
        cause = f" {reply.failure.type}: {reply.failure.message}" if reply.failure else f" in {seconds * 1000:.1f} ms"
        extra["traceback"] = reply.failure and reply.failure.traceback
        log.log(level, "%s: %d%s", action, reply.status, cause, extra=extra)

    def close(self) -> None:
        self.manager.close()
        self.recorder.close()

    def _may_be_another(self, default: ManagedModel, tasks: Sequence[str]) -> bool:
        """A sole model answers to any name. So does a default that is no task, since `model` may be its input."""
        reads_model = bool(tasks) or default.style == "task"
        return reads_model and (self.settings.lazy or len(self.manager.models()) > 1)

    async def _hold_until(self, loaded: asyncio.Event, options: RequestOptions) -> None:
        """Most starts are over in a moment, and refusing a caller who keeps asking would only prolong them."""
        seconds = min(filter(None, (_HOLD_SECONDS, self.settings.timeout_seconds, options.seconds_left)))
        ticket = self.manager.admission.admit("the starting server")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await loaded.wait()
        finally:
            ticket.release()

    async def _answer(
        self,
        request: Request,
        name: str,
        version: str | None,
        caller: Caller | None,
        options: RequestOptions,
        ticket: Ticket,
    ) -> Reply:
        if caller and request.is_unread:
            request.body, request.is_unread = await caller.read_body(ticket), False
        if len(request.body) > ticket.size:
            ticket.reserve(len(request.body))
        # The version is chosen only now, so that a slow upload keeps no old one loaded.
        while not isinstance(servable := self.manager.acquire(name, version), Servable):
            await _wait_for_load(servable, caller)
        request.version = servable.version
        try:
            reply = servable.pool.answer_inline(request) or await servable.answer(
                request, caller.wait_for_disconnect if caller else None, options.write
            )
        except asyncio.CancelledError:
            options.on_timeout(servable.pool)
            raise
        finally:
            servable.release()
        if servable.headers:
            reply.headers |= servable.headers
        return reply


async def _wait_for_load(load: Future[None], caller: Caller | None) -> None:
    loaded = asyncio.wrap_future(load)
    either = [loaded, *([asyncio.ensure_future(caller.wait_for_disconnect())] if caller else [])]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not loaded.done():
            raise CallerLeft("the caller left while the model was loading")
        loaded.result()
    finally:
        for future in either:
            future.cancel()
