"""A SageMaker script-mode program: model_fn, then input_fn, predict_fn and output_fn, or transform_fn for all three."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.values import is_from
from emberlet.core.errors import ModelError, NotAcceptable, UnsupportedMediaType
from emberlet.core.logs import log
from emberlet.core.messages import Description, Measurement
from emberlet.engines import Resources, mxnet_shim
from emberlet.engines.tables.own_modules import advice_on_main
from emberlet.handlers.base import Builder, Call
from emberlet.handlers.importing import import_file
from emberlet.handlers.sagemaker import blame, defaults, toolkit
from emberlet.handlers.sagemaker.context import ScriptContext
from emberlet.handlers.sagemaker.functions import explain_import_error, functions_of
from emberlet.handlers.sagemaker.model_dir import model_dir
from emberlet.handlers.sagemaker.toolkit import content_types, decoder, encoder
from emberlet.handlers.sagemaker.toolkit.errors import UnsupportedFormatError
from emberlet.handlers.sagemaker.toolkit.worker import Response
from emberlet.model.folder import ModelFolder
from emberlet.model.script import find_script, libraries_of
from emberlet.settings import Settings


class ScriptHandler:
    """Each has its own copy of the script's module, since scripts keep state in globals."""

    may_change_inputs = True
    batching = None

    def __init__(self, model: ModelFolder, settings: Settings, resources: Resources, cleanup: ExitStack) -> None:
        if model.config.batch:
            raise ModelError("[batch] cannot apply to a SageMaker script, which takes one request at a time")
        if (settings.max_batch_size or 1) > 1:
            log.warning("%s is not batched: a SageMaker script takes one request at a time", model.name)
        script = find_script(model.path)
        assert script is not None
        self._context = ScriptContext(model, model_dir(model, script, cleanup), resources)
        self._default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", "").strip()
        toolkit.install()
        decoder.settings = settings
        try:
            self._load(model, script, settings)
        except ImportError as error:
            if explanation := explain_import_error(error, script):
                raise ModelError(explanation) from None
            raise
        except AttributeError as error:
            if advice := advice_on_main(error):
                raise ModelError(advice) from None
            raise
        self._cleanup = cleanup.pop_all()

    def preprocess(self, call: Call) -> Any:
        if "transform_fn" in self._functions:
            return _as_given(call)
        if "input_fn" in self._functions:
            data = self._run("input_fn", call, *_as_given(call))
            self._defaults.check(data, call.body)
            return data
        return self._defaults.read(call.body)

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        return ([call] for call in calls)

    def predict(self, calls: list[Call]) -> list[Any]:
        [call] = calls
        if "transform_fn" in self._functions:
            result = self._run("transform_fn", call, self._model, *call.value, self._accept(call))
        elif "predict_fn" in self._functions:
            result = self._run("predict_fn", call, call.value, self._model)
        else:
            result = self._defaults.predict(call.value, call.body)
        mxnet_shim.finish_pending()
        return [result]

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        accept, part = self._accept(call), call.body.part
        if "transform_fn" in self._functions:
            return _as_reply(call, call.value, accept)
        if "output_fn" in self._functions:
            data, media_type = _as_reply(call, self._run("output_fn", call, call.value, accept), accept)
            if not part or len(part.record_lines) == part.line_count:  # no line was kept from the script
                return data, media_type
        else:
            data, media_type = _as_reply(call, self._defaults.write(call.value, accept, call.body), accept)
        return call.body.line_for_line(data, media_type), media_type

    def take_metrics(self) -> list[Measurement]:
        return self._context.metrics._take()

    def describe(self) -> Description:
        """Only the script knows what it takes, so these are the usual formats."""
        return Description(request_formats=self._defaults.formats, response_formats=defaults.REPLY_FORMATS)

    def close(self) -> None:
        self._cleanup.close()

    def _load(self, model: ModelFolder, script: Path, settings: Settings) -> None:
        folder, device = self._context.model_dir, self._context.device
        # With an __init__.py, code/ would be imported as a package, and the standard library has that name.
        root = script.parent if script.with_name("__init__.py").exists() else model.path
        module = import_file(
            root.absolute(), script.absolute(), [path.absolute() for path in libraries_of(model.path, script)]
        )
        functions = self._functions = functions_of(module, script.relative_to(model.path).as_posix(), self._context)
        if before := functions.get("pre_model_fn"):
            before(str(folder))
        load = functions.get("model_fn")
        self._model = load(str(folder)) if load else defaults.load_model(folder, device)
        if warm_up := functions.get("model_warmup_fn"):
            warm_up(str(folder), self._model)
        self._defaults = defaults.Defaults(self._model, model, settings, device, functions.keys(), vars(module))

    def _accept(self, call: Call) -> str:
        accept = call.request.headers.get("accept", "").strip()
        first, *others = (item.strip() for item in accept.split(","))
        takes_any = any(item.startswith(content_types.ANY) for item in others)
        if takes_any and self._functions.keys() & {"output_fn", "transform_fn"} and "q=" not in first:
            accept = first  # scripts compare it with ==, and such a list is a client's habit, not a choice
        if accept and accept != content_types.ANY:
            return accept
        part = call.body.part if "output_fn" not in self._functions else None
        return self._default_accept or (part.reply_type if part else content_types.JSON)

    def _run(self, name: str, call: Call, *values: Any) -> Any:
        self._context._call = call
        try:
            return self._functions[name](*values)
        except UnsupportedFormatError as error:
            is_input = name == "input_fn" or (name == "transform_fn" and error.content_type == call.value[1])
            raise (UnsupportedMediaType if is_input else NotAcceptable)(str(error)) from None
        except (blame.UnreadableError, json.JSONDecodeError) as error:
            raise blame.of_decoding(error, name, call.body, _as_given(call)[0]) from None
        finally:
            self._context._call = None


def _as_given(call: Call) -> tuple[str | bytes, str]:
    """The body and its type. As on AWS, only the two exact types arrive as text."""
    body: Body = call.body
    content_type = call.request.headers.get("content-type") or body.format
    return body.text() if content_type in content_types.UTF8_TYPES else body.data, content_type


def _as_reply(call: Call, result: Any, accept: str) -> tuple[bytes, str]:
    media_type = call.headers.pop("content-type", None) or accept.partition(",")[0].strip()
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str):
        result, media_type = result
    if is_from(result, "werkzeug") and hasattr(result, "status_code"):  # Flask's
        result = Response(result.get_data(), status=result.status_code, headers=result.headers)
    if isinstance(result, Response):
        call.status = int(result.status)
        call.headers.update({name.lower(): value for name, value in result.headers.items()})
        result, media_type = result.response, call.headers.pop("content-type", result.content_type)
    if not isinstance(result, str | bytes | bytearray | memoryview):  # AWS's servers wrote anything else as JSON
        result, media_type = encoder.encode(result, codecs.JSON), codecs.JSON
    return result.encode() if isinstance(result, str) else bytes(result), str.__str__(media_type)


def load(builder: Builder, resources: Resources) -> ScriptHandler:
    with builder.timing("load"), ExitStack() as cleanup:
        return ScriptHandler(builder.model, builder.settings, resources, cleanup)
