"""The functions that a script leaves out. Each of AWS's containers had its own; here the model's type chooses."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.header import Header
from emberlet.codecs.media import negotiate
from emberlet.codecs.values import is_from, lines_of
from emberlet.core.errors import EmberletError, InputError, ModelError, brief
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.graph.sample_header import sample_header
from emberlet.handlers.sagemaker import blame, booster
from emberlet.handlers.sagemaker.toolkit import content_types, decoder, encoder
from emberlet.model.config import Config
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.handlers.sagemaker.table import TableInput

REQUEST_FORMATS = (codecs.JSON, codecs.CSV, codecs.JSON_LINES, codecs.NPY, content_types.NPZ)
REPLY_FORMATS = (codecs.JSON, codecs.CSV, codecs.JSON_LINES, codecs.NPY)

_REFUSED = "the model refused the input"
_LARGEST_EXACT_FLOAT = 2**53
_REFUSED_KEYWORD = re.compile(r"(?:keyword argument|multiple values for argument) '(.*?)'")


def torchscript_files(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.glob("[!.]*")) if file.suffix in (".pt", ".pth")]
    return [file for file in files if file.name == "model.pt"] or files


def load_model(folder: Path, device: str) -> Any:
    files = torchscript_files(folder)
    if len(files) != 1:
        raise ModelError("the script needs a model_fn: without one, the model must be a single TorchScript file")
    try:  # from torch 2.16, torch.jit does not export `load`
        return import_module("torch.jit._serialization").load(files[0], map_location=device)
    except RuntimeError as error:
        raise ModelError(f"the script needs a model_fn, since {files[0].name} is not TorchScript: {error}") from None


class Defaults:
    def __init__(
        self,
        model: Any,
        folder: ModelFolder,
        settings: Settings,
        device: str,
        defined: Container[str],
        script: Mapping[str, Any],
    ) -> None:
        """`script` is the module's globals."""
        config = folder.config
        own_input, own_predict = (name in defined or "transform_fn" in defined for name in ("input_fn", "predict_fn"))
        self._model = model
        self._device = device
        self._allow_missing = config.allow_missing
        self._is_estimator = hasattr(model, "predict") and not is_from(model, "torch")
        self._wants_tensors = is_from(model, "torch") or ("torch" in script and not self._is_estimator)
        self._own_input, self._own_predict = own_input, own_predict
        self._folder, self._settings = folder.path.absolute(), settings
        wants_dmatrix = booster.wants_dmatrix(model, None if own_input else script.get("predict_fn"))
        # A predict_fn that gets an array may make the columns of a booster that it keeps among other things.
        is_for_booster = wants_dmatrix or booster.is_booster(model)
        learned = booster.features_of(model)[1] if is_for_booster else getattr(model, "feature_names_in_", ())
        names = config.features or [str(name) for name in learned]
        self._header = Header(names or (() if own_input else sample_header(config, settings)))
        self._width = len(names) or None
        self._table: TableInput | None = None
        if self._is_estimator and not own_input and hasattr(model, "get_params"):
            from emberlet.handlers.sagemaker.table import table_input

            # A predict_fn may make the model's columns out of others, so `features` need not fit the model.
            self._table = table_input(model, Config() if own_predict else config, settings)
        self._booster: booster.BoosterInput | None = None
        if wants_dmatrix:
            self._booster = booster.BoosterInput(model, self._header.names, settings)
        self.formats = booster.REQUEST_FORMATS if self._booster else REQUEST_FORMATS
        if not (own_predict or self._is_estimator or callable(model)):
            raise ModelError(
                f"the script needs a predict_fn: model_fn returned a {type(model).__name__}, "
                "which has no `predict` and cannot be called"
            )
        if not own_predict and self._wants_tensors and hasattr(model, "eval"):
            model.to(device).eval()

    def read(self, body: Body) -> Any:
        if self._booster:
            return self._booster.read(body)
        body.expect_table()
        if body.format not in REQUEST_FORMATS:
            raise body.unsupported(REQUEST_FORMATS)
        if body.format == content_types.NPZ:
            return decoder.decode_body(body.data, body.media)
        if self._table and not self._own_predict and body.format != codecs.NPY:  # that has its types already
            return self._table.read(body)
        value = self._read_csv(body) if body.format == codecs.CSV else body.decode()
        if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
            return value  # as Hugging Face's container gives it. The others wrap it in an array that is no use
        try:
            array = decoder.as_array(value, body.data)
        except ValueError:
            raise InputError("the rows are ragged") from None
        if array.dtype.kind == "U" and body.format != codecs.NPY:  # NumPy would make strings of the numbers among them
            cells = np.array(value, object)
            array = array if all(isinstance(cell, str) for cell in cells.flat) else cells
        if not self._wants_tensors or array.dtype.kind not in "biuf":
            return array
        tensor = import_module("torch").from_numpy(array if body.format == codecs.NPY else array.astype(np.float32))
        return tensor.to(self._device)

    def check(self, data: Any, body: Body) -> None:
        """What the script's own input_fn made of the body."""
        if self._booster:
            self._booster.check(data, body)

    def predict(self, data: Any, body: Body) -> Any:
        try:
            return self._predict(data)
        except InputError as refusal:
            if blame.ran_own_code(refusal, self._folder):
                raise  # the script's own verdict
            # One that names a cell has been proved by filling that cell.
            if str(refusal).startswith(_REFUSED) and blame.ran_own_code(refusal.__context__, self._folder):
                raise blame.script_fault("the model's own code failed") from None
            if self._own_input and not self._is_wrong_as_sent(data, body):
                raise blame.script_fault("the model cannot take what input_fn returned") from None
            raise

    def _is_wrong_as_sent(self, data: Any, body: Body) -> bool:
        """Whether input_fn has passed the body's values on unchanged, and the default would do no better with them."""
        try:
            sent = self.read(Body(body.data, body.format, self._settings))
        except EmberletError:  # a form that only the script knows, or JSON that is no array
            with suppress(EmberletError):
                return body.format == codecs.JSON and type(data) is list and blame.are_same(data, body.decode())
            return False
        try:
            if blame.are_same(data, sent):
                self._predict(sent)
        except InputError:
            return True
        return False

    def _predict(self, data: Any) -> Any:
        model = self._model
        if self._booster:
            return model.predict(data, validate_features=False)
        if self._table and type(data) is dict:
            return self._table.predict(data)
        if self._is_estimator:
            rows = self._as_rows(data)
            try:
                return model.predict(rows)
            except (ValueError, TypeError) as error:
                if isinstance(error, InputError) or not _may_be_about(rows, error):
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"{_REFUSED}: {cause}") from error
        data, _, others = unwrap(data, ["inputs"])  # for a transformers pipeline
        if not isinstance(arguments := others.get("parameters") or {}, dict):
            raise InputError("`parameters` must be an object")
        try:
            if not self._wants_tensors:
                return model(data, **arguments)
            with import_module("torch").no_grad():
                return model(data.to(self._device) if hasattr(data, "to") else data, **arguments)
        except (TypeError, RuntimeError) as error:  # no signature tells: a module hands its keywords on to `forward`
            if (named := _REFUSED_KEYWORD.search(str(error))) and named[1] in arguments:
                raise InputError(f"the model does not take the parameter {brief(named[1])}") from None
            raise

    def write(self, prediction: Any, accept: str, body: Body) -> tuple[str | bytes, str]:
        media_type = negotiate(accept, REPLY_FORMATS)
        reply_format = codecs.format_of(media_type)
        if is_from(prediction, "torch"):
            prediction = prediction.tolist()
        if body.part and reply_format in (codecs.CSV, codecs.JSON_LINES) and len(body.part.record_lines) == 1:
            prediction = body.part.by_record(lines_of(prediction))
        if reply_format == codecs.JSON_LINES:
            return codecs.codec(reply_format).encode(prediction), media_type
        own_labels = self._is_estimator and not self._own_predict
        return encoder.encode(prediction, reply_format, own_labels=own_labels), media_type

    def _read_csv(self, body: Body) -> np.ndarray:
        text = body.decode()
        try:
            rows = self._rows_of(text, self._allow_missing)
        except InputError:
            if not (self._table and self._table.has_gaps):
                raise
            rows = self._rows_of(text, True)  # not at first, or a spreadsheet's empty rows would be records
        # AWS gives one row or one column as a flat array, and scripts count on that.
        return rows if not self._own_predict and (self._is_estimator or body.part) else rows.squeeze()

    def _rows_of(self, text: Any, allow_missing: bool) -> np.ndarray:
        header = self._header._replace(cells="numbers") if self._wants_tensors else self._header
        table = text.table(self._width, header=header, allow_missing=allow_missing)
        read = table.numbers if self._wants_tensors else table.inferred
        if self._table:
            read = partial(self._table.read_column, table, allow_missing=self._allow_missing)
        columns = [_as_column(read(index)) for index in range(table.width)]
        as_floats = any(column.dtype.kind == "f" for column in columns) and not self._wants_tensors
        if as_floats and any(
            column.dtype.kind in "iu" and abs(column).max() > _LARGEST_EXACT_FLOAT for column in columns
        ):
            columns = [column.astype(object) for column in columns]
        return np.stack(columns, axis=1)

    def _as_rows(self, data: Any) -> Any:
        """A flat array is one row for an estimator of that many features."""
        width = getattr(self._model, "n_features_in_", None)
        if not (isinstance(data, np.ndarray) and width):
            return data
        rows = data.reshape(1, -1) if data.shape == (width,) else data
        if rows.shape[1:] != (width,):
            raise InputError(f"the model expects rows of {width} values, but got shape {list(data.shape)}")
        if hasattr(self._model, "feature_names_in_"):  # fitted on a DataFrame, it may pick its columns by name
            names = self._header.names
            return import_module("pandas").DataFrame(rows, columns=names).infer_objects()[self._model.feature_names_in_]
        return rows


def _may_be_about(rows: Any, error: Exception) -> bool:
    """No body would do for a model that is not fitted, or that wants something other than an array of numbers."""
    is_numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "iuf"
    return not (isinstance(error, AttributeError) or (isinstance(error, TypeError) and is_numeric))


def _as_column(cells: Any) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        return cells
    cells = [np.nan if cell is None else cell for cell in cells]
    return np.array(cells, object if str in set(map(type, cells)) else None)
