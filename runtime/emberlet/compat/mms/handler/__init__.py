"""A Multi Model Server handler: `handle(data, context)`, which takes a batch of requests and returns their replies."""

import json
import os
import re
import traceback
from collections.abc import Iterable
from contextlib import suppress
from time import perf_counter
from typing import Any, ClassVar

from emberlet import codecs
from emberlet.codecs.literal import NotALiteral
from emberlet.compat.mms.handler import inputs
from emberlet.compat.mms.handler.entry import start
from emberlet.compat.mms.handler.reporting import Reporter
from emberlet.compat.mms.layout import entry_point_of, read_archive
from emberlet.compat.mms.shim.context import Context, PredictionException, RequestProcessor, __version__
from emberlet.compat.mms.shim.metrics import MetricsStore
from emberlet.core.errors import EmberletError, InputError, RequestTooLarge, brief
from emberlet.core.machine import on_lambda
from emberlet.core.messages import Description, Measurement, new_request_id
from emberlet.engines import Resources
from emberlet.handlers.base import Builder, Call
from emberlet.handlers.batching import choose_batching
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings

_FORMATS = (codecs.JSON, codecs.TEXT, codecs.BYTES, codecs.FORM, codecs.MULTIPART)
_VARIABLES = ("PYTHONPATH", "MMS_DECODE_INPUT_REQUEST")
_TEXT_TYPE = re.compile(r"text/|application/(json|xml|x-ndjson|x-jsonlines)")


class InternalServerException(EmberletError):
    """Multi Model Server's one type for all that goes wrong in a handler."""

    def __init__(self, message: str, status: int = 503) -> None:
        super().__init__(message)
        self.status = status


class MmsHandler:
    """While it is loaded, the process's working directory and PYTHONPATH are the model's."""

    may_change_inputs = True

    _in_directory: ClassVar["MmsHandler | None"] = None  # whose folder is the working directory

    def __init__(self, model: ModelFolder, settings: Settings, resources: Resources) -> None:
        self._settings = settings
        self._decodes = settings.compat.get("mms_decode_input", os.environ.get("MMS_DECODE_INPUT_REQUEST") != "false")
        self._always_names_type = on_lambda()
        self._reporter = Reporter(model.name, lines=bool(settings.compat.get("mms_metric_lines")))
        self.batching = choose_batching(settings, model.config.batch)
        archive, size = read_archive(model.path), self.batching.max_size if self.batching else 1
        self._context = Context(model.name, str(model.path), archive.document, size, resources.gpu, __version__)
        metrics = self._context.metrics = MetricsStore(new_request_id(), model.name)
        os.environ.setdefault("MXNET_USE_OPERATOR_TUNING", "0")
        inputs.limits_in_force.set(settings)
        self._enter(model)
        try:
            self._handle, self._service = start(model, archive, self._context)
        except BaseException:
            self.close()
            raise
        self._reporter.add(metrics)

    def preprocess(self, call: Call) -> Any:
        fields = inputs.fields_of(call, self._settings)
        call.state = RequestProcessor(inputs.headers_of(call, fields))
        if self._service and _is_old_route(call):
            return inputs.by_signature(fields, self._service._signature, self._settings)
        return {name: inputs.value_of(field, self._settings, decode=self._decodes) for name, field in fields.items()}

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        """A 0.4 service reads only the first request, and would deal its outputs out to the others."""
        return ([call] for call in calls) if self._service else [calls]

    def predict(self, calls: list[Call]) -> list[Any]:
        """A failure is the whole batch's. No request is tried again, since a handler may have side effects."""
        context = self._context
        context.request_ids = {place: call.request.id for place, call in enumerate(calls)}
        context.request_processor = [call.state for call in calls]
        metrics = context.metrics = MetricsStore(context.request_ids, context.model_name)
        started, seconds = perf_counter(), None
        try:
            results = self._run(calls)
            seconds = perf_counter() - started
            return [_encode(call, result) for call, result in zip(calls, results, strict=True)]
        except InternalServerException as error:
            if _is_old_route(calls[0]):
                error.status = min(error.status, 500)
            return [error] * len(calls)
        except (InputError, RequestTooLarge) as refusal:
            return [refusal]
        finally:
            self._reporter.add(metrics, seconds)

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        body, natural_type = call.value
        status = call.state.get_response_status_code()
        if not _is_status(status := 200 if status is None else status):
            raise InternalServerException(f"the handler set the status {brief(status)}: it must be 200 to 599", 500)
        call.status = int(status)
        call.headers = {str(name).lower(): value for name, value in call.state.get_response_headers().items()}
        # MMS names no type unless the handler does. Only a plain HTTP caller can do without one.
        needs_type = self._always_names_type or not call.request.path or _is_old_route(call)
        named = str(call.headers.pop("content-type", None) or "")
        if not call.request.path and natural_type != codecs.BYTES and not _TEXT_TYPE.match(named):
            named = ""  # Lambda would take it for a binary type, and answer in base64
        return body, named or (natural_type if needs_type else "")

    def take_metrics(self) -> list[Measurement]:
        return self._reporter.custom._take()

    def describe(self) -> Description:
        metadata = {"mms_signature": self._service._signature} if self._service else {}
        return Description(request_formats=_FORMATS, response_formats=(codecs.JSON,), metadata=metadata)

    def close(self) -> None:
        if MmsHandler._in_directory is self:
            MmsHandler._in_directory = None
            with suppress(OSError):
                os.chdir(self._came_from)
            for name in _VARIABLES:
                os.environ.pop(name, None)
            os.environ.update(self._inherited)

    def _enter(self, model: ModelFolder) -> None:
        before = MmsHandler._in_directory
        self._came_from: str = before._came_from if before else os.getcwd()
        self._inherited: dict[str, str] = (
            before._inherited if before else {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        )
        search = [*map(str, entry_point_of(model).search), self._inherited.get("PYTHONPATH")]
        os.chdir(model.path)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))  # for programs that the handler starts
        os.environ["MMS_DECODE_INPUT_REQUEST"] = str(self._decodes).lower()
        MmsHandler._in_directory = self

    def _run(self, calls: list[Call]) -> list[Any]:
        try:
            if self._service and _is_old_route(calls[0]):
                return [self._service.inference(calls[0].value)]
            results = self._handle([call.value for call in calls], self._context)
        except (Exception, SystemExit) as error:
            # An `mms` module found the request past a limit. In a batch, which request is unknown.
            if isinstance(error, InputError | RequestTooLarge) and type(error) is not NotALiteral and len(calls) == 1:
                raise
            raise _failure_of(error).with_details(traceback.format_exc()) from None
        if not isinstance(results, list):
            details = f"The handler returned a {type(results).__name__}, and must return a list.\n"
            raise InternalServerException("Invalid model predict output").with_details(details)
        if len(results) != len(calls):
            details = f"The handler returned {len(results)} results for {len(calls)} requests.\n"
            raise InternalServerException("number of batch response mismatched").with_details(details)
        return results


def load(builder: Builder, resources: Resources) -> MmsHandler:
    with builder.timing("load"):
        return MmsHandler(builder.model, builder.settings, resources)


def _is_old_route(call: Call) -> bool:
    return call.request.parameters.get("mms_api") == "0.4"


def _is_status(code: object) -> bool:
    return isinstance(code, int) and 200 <= code <= 599


def _failure_of(error: BaseException) -> InternalServerException:
    if isinstance(error, PredictionException):
        status = int(error.error_code) if _is_status(error.error_code) else 500
        return InternalServerException(str(error.message), status)
    if isinstance(error, MemoryError):
        return InternalServerException("Out of resources", 507)
    if isinstance(error, SystemExit):
        return InternalServerException("Worker died.", 500)
    return InternalServerException("Prediction failed")


def _encode(call: Call, result: Any) -> tuple[bytes, str]:
    """A reply's body, and the type that it would have if the handler named none."""
    if _is_old_route(call):
        result = {"prediction": result}
    try:
        if isinstance(result, bytes | bytearray):
            return bytes(result), codecs.BYTES
        if isinstance(result, str):
            return result.encode(), f"{codecs.TEXT}; charset=utf-8"
        return json.dumps(result, indent=2).encode(), codecs.JSON
    except (TypeError, ValueError, RecursionError) as error:
        details = f"{type(error).__name__}: {error}\n"
        raise InternalServerException("Unsupported model output data type.").with_details(details) from None
