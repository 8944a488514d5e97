"""A ServeModel, as the three steps of a handler."""

import inspect
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

from emberlet.codecs.json import encode as encode_json
from emberlet.compat.mlchain.handler.conversion import Conversion
from emberlet.compat.mlchain.handler.description import describe
from emberlet.compat.mlchain.handler.function import Function
from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.project import in_folder, open_project
from emberlet.compat.mlchain.handler.results import own_reply
from emberlet.compat.mlchain.shim.batching import Batcher
from emberlet.compat.mlchain.shim.config import keeps_alpha, mlchain_context
from emberlet.compat.mlchain.shim.exceptions import MLChain404Error, MlChainError
from emberlet.compat.mlchain.wire import ERROR_HEADER, PROTOCOL, context_of
from emberlet.core.errors import ModelError, NotFound, listing, unknown_name
from emberlet.core.logs import log
from emberlet.core.messages import Description, Measurement
from emberlet.engines import Resources, mxnet_shim
from emberlet.handlers.base import Builder, Call
from emberlet.handlers.batching import choose_batching
from emberlet.handlers.native.loop import Loop
from emberlet.handlers.native.results import encode_result
from emberlet.model.config import BatchConfig
from emberlet.model.folder import ModelFolder
from emberlet.serving.keys import check_key
from emberlet.settings import Settings


class CallState(NamedTuple):
    function: Function
    started: float


class ServeModelHandler:
    """On its own it answers /invocations, as a native handler would. `protocols.mlchain` brings the /call routes."""

    may_change_inputs = True

    def __init__(self, model: ModelFolder, settings: Settings) -> None:
        self.cleanup = ExitStack()
        self.project = project = open_project(model, settings)
        self.images = Images(settings, keep_alpha=keeps_alpha())
        self._conversion = Conversion(self.images, model.config)
        self._loop = Loop()
        methods = project.serve_model.functions
        if not methods:
            raise ModelError(f"the ServeModel of {project.serve_model.name} has no method to serve")
        self._functions = {name: Function(name, method, self._conversion) for name, method in methods.items()}
        self._default = self._functions.get("predict" if len(methods) > 1 else next(iter(methods)))
        self._description = describe(model.name, project, self._functions, self._default, settings)
        sizes = [method.rules.max_size for method in methods.values() if isinstance(method, Batcher)]
        self.batching = choose_batching(settings, model.config.batch, BatchConfig(max(sizes))) if sizes else None
        if not sizes and (model.config.batch or (settings.max_batch_size or 1) > 1):
            log.warning("%s is not batched: none of its methods is marked with mlchain.base.batch", model.name)

    def begin(self, call: Call, name: str | None) -> Function:
        """Checks the key, and finds the function. With no name, it is the one that /invocations calls."""
        check_key(call.request, self.project.api_keys)  # here too, so that no route and no platform goes around it
        self.images.allowance.renew()
        served = self.project.serve_model
        if name is None and not self._default:
            raise NotFound(f"there is no `predict`, so name a method, as in /call/NAME: {listing(self._functions)}")
        function = self._default if name is None else self._functions.get(name or "__call__")
        if function is None and name in served.attributes:
            if name not in served.whitelist:
                raise MLChain404Error(f"{name!r} is an attribute, whose value is served only if it is in the whitelist")
            function = Function(name, lambda: getattr(served.model, name), self._conversion)
        if function is None:
            raise MLChain404Error(unknown_name("function", name, self._functions))
        call.state = CallState(function, perf_counter())
        return function

    def preprocess(self, call: Call) -> Any:
        return self.begin(call, None).bind_body(call.body, call.request.query)

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        for function in dict.fromkeys(call.state.function for call in calls):
            size = function.method.rules.max_size if isinstance(function.method, Batcher) else 1
            waiting = (call for call in calls if call.state.function is function)
            while group := list(islice(waiting, size)):
                yield group

    def predict(self, calls: list[Call]) -> list[Any]:
        method, first = calls[0].state.function.method, calls[0]
        mlchain_context.set(context_of(first.request))
        try:
            if isinstance(method, Batcher):
                results = method.run([call.value.arguments for call in calls], lambda job: self._loop.run(job, calls))
            else:
                results = [self._finished(method(*first.value.args, **first.value.kwargs), calls)]
            mxnet_shim.finish_pending()
        except MlChainError as error:
            if len(calls) > 1:
                raise
            results = [error]
        for call, result in zip(calls, results, strict=True):
            note_error(call, result)
        return results

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        result = call.value
        own = None if isinstance(result, type) or hasattr(result, "columns") else getattr(result, "to_json", None)
        return own_reply(call, self.project) or encode_result(call, own() if callable(own) else result)

    def take_metrics(self) -> list[Measurement]:
        return []

    def describe(self) -> Description:
        return self._description

    def close(self) -> None:
        self._loop.close()
        self.cleanup.close()

    def _finished(self, result: Any, calls: list[Call]) -> Any:
        async def gather() -> list[Any]:
            return [item async for item in result]

        if inspect.iscoroutine(result) or inspect.isasyncgen(result):
            return self._loop.run(result if inspect.iscoroutine(result) else gather(), calls)
        return list(result) if inspect.isgenerator(result) else result


def note_error(call: Call, error: object) -> None:
    """A failure has only a type and a message, so the rest of an MlChainError travels beside it."""
    if isinstance(error, MlChainError) and call.request.protocol == PROTOCOL:
        call.reply.headers[ERROR_HEADER] = encode_json({"error": error.msg, "code": error.code}).decode()


def load(builder: Builder, resources: Resources) -> ServeModelHandler:
    with builder.timing("load"), ExitStack() as stack:
        stack.enter_context(in_folder(builder.model, builder.settings))
        handler = ServeModelHandler(builder.model, builder.settings)
        handler.cleanup = stack.pop_all()
    return handler
