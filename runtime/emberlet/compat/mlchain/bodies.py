"""ML-Chain's calls: the client's serialized arguments, a form, or a body, and the envelope around the output.

The edge's parameters: `function`; `raw` for /call_raw; and from gRPC, `serializer` and `split`, where `args` ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import BoundArguments
from time import perf_counter
from typing import Any

from emberlet import codecs
from emberlet.codecs.form import Form, parse_fields
from emberlet.compat.mlchain.handler.function import Function, value_of, values_of
from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.results import own_reply
from emberlet.compat.mlchain.handler.serializers import checked_name, decode, encode
from emberlet.compat.mlchain.handler.steps import ServeModelHandler, note_error
from emberlet.compat.mlchain.shim.exceptions import MLChainAssertionError, MlChainError, MLChainSerializationError
from emberlet.compat.mlchain.wire import stamp
from emberlet.core.errors import InputError, NotFound
from emberlet.handlers.base import Call, Handler


def preprocess(handler: Handler, call: Call) -> Any:
    if not isinstance(handler, ServeModelHandler):
        raise NotFound("this model is not a ServeModel, so it has no functions to call: use /invocations")
    with _noting_errors(call):
        function = handler.begin(call, call.request.parameters["function"])
        try:
            return _bind(function, call, handler.images)
        except InputError as error:
            raise MLChainAssertionError(str(error)) from None


def postprocess(handler: Handler, call: Call) -> tuple[bytes, str]:
    assert isinstance(handler, ServeModelHandler)
    parameters, serializer, output = call.request.parameters, call.protocol_state, call.value
    with _noting_errors(call):
        if own := own_reply(call, handler.project):
            if "split" not in parameters:
                return own
            output, call.status = getattr(output, "value", own[0]), 200  # gRPC has only the envelope
        if "raw" not in parameters:
            output = {"output": output, "time": perf_counter() - call.state.started}
            output |= stamp(call.request, handler.project.version)
        return encode(serializer, output), f"application/{serializer}"


@contextmanager
def _noting_errors(call: Call) -> Iterator[None]:
    try:
        yield
    except MlChainError as error:
        note_error(call, error)
        raise


def _bind(function: Function, call: Call, images: Images) -> BoundArguments:
    request, body, call.protocol_state = call.request, call.body, "json"
    if "split" in request.parameters:
        serializer = call.protocol_state = checked_name(request.parameters["serializer"])
        split = int(request.parameters["split"])
        values, named = request.body[:split], request.body[split:]
        given: list[Any] = [
            decode(serializer, values, images) if values else [],
            decode(serializer, named, images) if named else {},
        ]
        return function.bind(*_checked(given))
    if body.data and body.format not in (codecs.FORM, codecs.MULTIPART):
        return function.bind_body(body, request.query)
    form: Form = body.decode() if body.data else Form()
    if "__parameters__" not in form or "mlchain-serializer" not in request.headers:
        form.update(parse_fields(request.query, images.settings))
        return function.bind(values_of(form.pop("__args__", [])), {name: value_of(form[name]) for name in form})

    def with_file(value: Any) -> Any:
        return form[value][0].data if isinstance(value, str) and value[:8] == "__file__" and value in form else value

    serializer = call.protocol_state = checked_name(request.headers["mlchain-serializer"])
    by_place, by_name = _checked(decode(serializer, form["__parameters__"][0].data, images))
    return function.bind(list(map(with_file, by_place)), {name: with_file(value) for name, value in by_name.items()})


def _checked(given: Any) -> tuple[list[Any], dict[str, Any]]:
    match given:
        case [list(values), dict(named)] if all(type(name) is str for name in named):
            return values, named
    raise MLChainSerializationError("expected a list of arguments, and then a mapping of them by name")
