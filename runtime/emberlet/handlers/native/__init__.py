"""A user's plain class, with any of load, preprocess, predict and postprocess."""

import inspect
from collections.abc import Callable, Generator, Iterable
from copy import deepcopy
from typing import Any

from emberlet.codecs.values import Records, plain
from emberlet.core.errors import ModelError, PredictionError
from emberlet.core.logs import log
from emberlet.core.messages import Description, Measurement
from emberlet.engines import Resources, mxnet_shim
from emberlet.handlers.base import LAZY, Builder, Call, Pieces
from emberlet.handlers.batching import choose_batching, mark_of
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph import load as load_graph
from emberlet.handlers.graph.layout import OutputArranger, check_size, encoded_bytes, whole
from emberlet.handlers.importing import import_handler
from emberlet.handlers.native.binding import ENCODED, binder_for, own_parameters
from emberlet.handlers.native.context import Context
from emberlet.handlers.native.loop import Loop
from emberlet.handlers.native.results import encode_result
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings

_END = object()


class _Step:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        declared = own_parameters(function)
        self.parameters = [found.name for found in declared]
        self.wants_context = "context" in self.parameters
        values = [found for found in declared if found.name != "context" and found.kind is not found.VAR_KEYWORD]
        optional = (found.default is not found.empty or found.kind is found.VAR_POSITIONAL for found in values[1:])
        self.takes_one_value = bool(values) and all(optional)


class NativeHandler:
    """One instance of the user's class. It is made, loaded, called and closed on one thread."""

    def __init__(
        self, instance: Any, model: ModelFolder, settings: Settings, graph: GraphHandler | None, device: str
    ) -> None:
        self._settings = settings
        self._context = Context(model.name, model.path, device)
        self._loop = Loop()
        load, self._preprocess, self._predict, self._postprocess = (
            _Step(function) if (function := getattr(instance, name, None)) else None
            for name in ("load", "preprocess", "predict", "postprocess")
        )
        mark = self._predict and mark_of(self._predict.function)
        self._takes_lists = mark is not None
        self.may_change_inputs = graph is None
        self.batching = choose_batching(settings, model.config.batch, mark) if mark else None
        # A batch interleaves these two steps, which may keep state between them. Only their author knows.
        if graph and (model.config.batch or not (self._preprocess and self._postprocess)):
            self.batching = graph.batching
        if self.batching is None and (settings.max_batch_size or 1) > 1:
            remedy = "a [batch] table in emberlet.toml" if graph else "@emberlet.batch on `predict`"
            log.warning("%s is not batched: its handler must allow that, with %s", model.name, remedy)
        if self.batching is None and model.config.batch:
            raise ModelError(
                "[batch] needs `predict` to be marked with @emberlet.batch, or to be left to the model file"
            )
        if any(step and mark_of(step.function) for step in (load, self._preprocess, self._postprocess)):
            raise ModelError("@emberlet.batch can mark only `predict`")
        first = self._preprocess or self._predict
        one_item = self._takes_lists and first is self._predict
        self._binder = binder_for(first.function, model.config, settings, one_item=one_item) if first else None
        for later in (self._predict, self._postprocess):
            if later and later is not first and not later.takes_one_value:
                raise ModelError(f"{later.function.__name__} must take one value: the result of the step before it")
        self._graph = graph  # runs in place of `predict`
        if load and load.parameters and not load.wants_context:
            self._run(load, [], self._context)
        elif load:
            self._run(load, [])

    def preprocess(self, call: Call) -> Any:
        return self.preprocess_value(call, ENCODED)

    def preprocess_value(self, call: Call, value: Any) -> Any:
        if type(value) in (list, dict):  # a copy: rows may share parts, and a failed batch is retried
            value = plain(value)
        if self._binder is None:
            assert self._graph is not None
            return self._graph.preprocess(call) if value is ENCODED else self._graph.adopt(call, value)
        arguments = self._binder.bind(call.body, call.request.query, value)
        if self._preprocess is None:
            return next(iter(arguments.values())) if self._takes_lists else arguments
        inputs = self._run(self._preprocess, [call], **arguments)
        return self._graph.adopt(call, inputs) if self._graph else inputs

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        if self._graph:
            return self._graph.group(calls)
        return [calls] if self._takes_lists else ([call] for call in calls)

    def predict(self, calls: list[Call]) -> list[Any]:
        if self._graph:
            return self._graph.predict(calls)
        assert self._predict is not None
        if self._takes_lists:
            return self._predict_list(self._predict, calls)
        if self._preprocess:
            return [self._pass_on(self._predict, calls, calls[0].value)]
        return [self._run(self._predict, calls, **calls[0].value)]

    def postprocess(self, call: Call) -> tuple[bytes | Pieces, str]:
        if self._graph and not self._postprocess:
            return self._graph.postprocess(call)
        return self._encode(call, self._result(call))

    def postprocess_value(self, call: Call) -> Any:
        result = self._result(call)
        if isinstance(result, LAZY) or call.status >= 400 or "content-type" in call.headers:
            from emberlet.handlers.encoded import decode_reply

            return decode_reply(call, *self._encode(call, result))  # these mean what their bytes say
        return plain(result)

    def take_metrics(self) -> list[Measurement]:
        return self._context.metrics._take()

    def describe(self) -> Description:
        from emberlet.handlers.native.schema import Describer

        describer = Describer(self._context.model_name, self._settings)
        description = self._graph.describe() if self._graph else Description()
        if self._binder:
            description = describer.with_request(description, self._binder)
        if self._takes_lists:
            description = description._replace(metadata={"batches_requests": True})
        if not (last := self._postprocess or self._predict):
            return description
        return describer.with_response(description, last.function, one_item=self._takes_lists and last is self._predict)

    def close(self) -> None:
        self._loop.close()

    def _result(self, call: Call) -> Any:
        result = call.value
        if self._graph and not self._postprocess:
            layout, rows = call.state
            check_size(sum(map(encoded_bytes, result.values())), rows, self._settings.max_queue_mb)
            return OutputArranger(self._graph.engine.signature).mirror(result, layout, rows)
        if self._graph:
            result = whole({name: list(each) if type(each) is Records else each for name, each in result.items()})
        return self._pass_on(self._postprocess, [call], result) if self._postprocess else result

    def _encode(self, call: Call, result: Any) -> tuple[bytes | Pieces, str]:
        if isinstance(result, LAZY):
            from emberlet.handlers.native.streams import encode_stream

            return encode_stream(call, self._items(call, result))
        return encode_result(call, result)

    def _predict_list(self, step: _Step, calls: list[Call]) -> list[Any]:
        assert self.batching is not None
        items = [call.value for call in calls]
        size = self.batching.filled_size(len(items))
        results = self._pass_on(step, calls, items + [deepcopy(items[-1]) for _ in range(size - len(items))])
        is_list = isinstance(results, list | tuple) or (
            hasattr(results, "shape") and results.shape and not hasattr(results, "columns")
        )
        if not is_list or len(results) != size:
            got = f"{len(results)} results" if is_list else f"a {type(results).__name__}"
            raise PredictionError(f"a batching `predict` must return a list as long as its input ({size}), not {got}")
        return list(results)[: len(calls)]

    def _items(self, call: Call, generator: Any) -> Generator[Any, None, None]:
        """The handler's code runs as this is read, so the context must be the request's until then."""

        async def advance() -> Any:
            return await anext(generator, _END)

        async def close() -> None:
            await generator.aclose()

        self._context._call = call
        try:
            if inspect.isgenerator(generator):
                yield from generator
            else:
                try:
                    while (item := self._loop.run(advance(), [call])) is not _END:
                        yield item
                finally:
                    self._loop.run(close(), [])
        finally:
            self._context._call = None

    def _pass_on(self, step: _Step, calls: list[Call], value: Any) -> Any:
        if step.parameters[0] == "context":
            return self._run(step, calls, **{step.parameters[1]: value})
        return self._run(step, calls, value)

    def _run(self, step: _Step, calls: list[Call], /, *values: Any, **named: Any) -> Any:
        if step.wants_context:
            named["context"] = self._context
        # A batch has no one request, even when it happens to hold only one.
        self._context._call = calls[0] if calls and not (self._takes_lists and step is self._predict) else None
        try:
            result = step.function(*values, **named)
            result = self._loop.run(result, calls) if inspect.iscoroutine(result) else result
            if step is self._predict:
                mxnet_shim.finish_pending()
            return result
        finally:
            self._context._call = None


def load(builder: Builder, resources: Resources) -> NativeHandler:
    with builder.timing("imports"):
        make_instance = builder.once(_import_class)
    with builder.timing("load"):
        instance = make_instance()
    graph = None if getattr(instance, "predict", None) else load_graph(builder, resources)
    with builder.timing("load"):
        return NativeHandler(instance, builder.model, builder.settings, graph, resources.device)


def _import_class(model: ModelFolder) -> Callable[[], Any]:
    location = model.handler()
    assert location is not None
    return import_handler(model.path, *location)
