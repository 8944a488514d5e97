"""Serves any MLflow model through `mlflow.pyfunc`. MLflow's own code holds each request to the signature."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable
from io import StringIO
from types import SimpleNamespace
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.values import is_from, simplify
from emberlet.core.errors import InputError, ModelError, unknown_name
from emberlet.core.logs import log
from emberlet.core.messages import Description, Measurement
from emberlet.engines import Resources
from emberlet.handlers.base import Builder, Call
from emberlet.handlers.importing import search_first
from emberlet.handlers.mlflow.bodies import FORMATS, RequestReader
from emberlet.handlers.mlflow.layout import PYFUNC_HANDLER
from emberlet.handlers.native.results import DATA_FORMATS, encode_result
from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import MLMODEL, check_python, read_mlmodel
from emberlet.model.script import CODE_FOLDER
from emberlet.settings import Settings

_MOST_QUOTED = 600


class PyfuncHandler:
    may_change_inputs = True
    batching = None

    def __init__(self, model: ModelFolder, settings: Settings) -> None:
        _check(model, settings)
        described = read_mlmodel(model.path)
        self._params = described.params
        self._reader = RequestReader(described, model.config.features)
        search_first([model.path / CODE_FOLDER])
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        if os.path.expanduser("~") == "~":  # Lambda's user has no home, and importing MLflow fails without one
            os.environ["HOME"] = tempfile.gettempdir()
        import mlflow.pyfunc
        from mlflow.exceptions import MlflowException
        from mlflow.pyfunc import scoring_server

        self._server, self._refusal = scoring_server, MlflowException
        self._model = mlflow.pyfunc.load_model(str(model.path))
        self._schema = self._model.metadata.get_input_schema()

    def preprocess(self, call: Call) -> Any:
        return self.preprocess_value(call, self._reader.decode(call.body))

    def preprocess_value(self, call: Call, value: Any) -> Any:
        """MLflow's server is given a model that only notes its arguments, so that a failure here is the caller's."""
        text, has_envelope = self._reader.as_request(value)
        parsed: list[Any] = []
        notes = SimpleNamespace(
            metadata=self._model.metadata, predict=lambda data, params: parsed.extend((data, params))
        )
        try:
            reply = self._server.invocations(text, codecs.JSON, notes, self._schema)
        except (self._refusal, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise InputError(_cause(error)) from None
        data, params = parsed
        if not isinstance(params, dict | None):
            raise InputError('"params" must be an object')
        if unknown := [name for name in params or () if name not in self._params]:  # MLflow would drop them
            raise InputError(unknown_name("param", unknown[0], self._params))
        call.state = has_envelope and "predictions" in reply.response
        return data, params

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        return ([call] for call in calls)

    def predict(self, calls: list[Call]) -> list[Any]:
        data, params = calls[0].value
        try:
            return [self._model.predict(data, params=params) if params else self._model.predict(data)]
        except self._refusal as error:
            if error.get_http_status_code() == 400 or "Failed to enforce schema" in error.message:
                raise InputError(_cause(error)) from None
            raise

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        result = self.postprocess_value(call)
        return encode_result(call, {"predictions": result} if call.state else result)

    def postprocess_value(self, call: Call) -> Any:
        if _is_only_numbers(call.value):  # MLflow would give the same, slowly
            return simplify(call.value)
        self._server.predictions_to_json(call.value, text := StringIO())
        return json.loads(text.getvalue())["predictions"]

    def take_metrics(self) -> list[Measurement]:
        return []

    def describe(self) -> Description:
        return Description(self._reader.schema(), FORMATS, response_formats=DATA_FORMATS)

    def close(self) -> None:
        pass


def _check(model: ModelFolder, settings: Settings) -> None:
    if not (model.path / MLMODEL).is_file():
        raise ModelError(f'style = "mlflow" needs the {MLMODEL} file of an MLflow folder')
    if model.config.handler not in (None, PYFUNC_HANDLER):
        raise ModelError(f'style = "mlflow" runs {PYFUNC_HANDLER}, so it cannot have a handler')
    if model.config.batch:
        raise ModelError(f"[batch] cannot apply to {PYFUNC_HANDLER}, which takes one request at a time")
    if (settings.max_batch_size or 1) > 1:
        log.warning("%s is not batched: %s takes one request at a time", model.name, PYFUNC_HANDLER)
    check_python(model.path, sys.version_info[:2])


def _is_only_numbers(result: Any) -> bool:
    """An array of them, or a DataFrame of them whose columns have names."""
    is_frame = is_from(result, "pandas") and hasattr(result, "columns") and set(map(type, result.columns)) == {str}
    dtypes = list(result.dtypes) if is_frame else [result.dtype] if type(result) is np.ndarray else [None]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def _cause(error: Exception) -> str:
    """MLflow quotes the whole request before it says what is wrong."""
    text = " ".join(str(error).rpartition("Error: ")[2].split())
    return text if len(text) <= _MOST_QUOTED else f"{text[: _MOST_QUOTED // 2]} ... {text[-_MOST_QUOTED // 2 :]}"


def load(builder: Builder, resources: Resources) -> PyfuncHandler:
    with builder.timing("load"):
        return PyfuncHandler(builder.model, builder.settings)
