"""The functions that a script leaves out. Each of AWS's containers had its own; here the model's type chooses."""

import re
from collections.abc import Container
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
from emberlet.core.errors import InputError, ModelError, brief
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.graph.sample_header import sample_header
from emberlet.handlers.sagemaker.toolkit import content_types, decoder, encoder
from emberlet.model.config import Config
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.handlers.sagemaker.table import TableInput

REQUEST_FORMATS = (codecs.JSON, codecs.CSV, codecs.JSON_LINES, codecs.NPY, content_types.NPZ)
REPLY_FORMATS = (codecs.JSON, codecs.CSV, codecs.JSON_LINES, codecs.NPY)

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
        self, model: Any, config: Config, settings: Settings, device: str, defined: Container[str], imports_torch: bool
    ) -> None:
        own_input, own_predict = (name in defined or "transform_fn" in defined for name in ("input_fn", "predict_fn"))
        self._model = model
        self._device = device
        self._allow_missing = config.allow_missing
        self._is_estimator = hasattr(model, "predict") and not is_from(model, "torch")
        self._wants_tensors = is_from(model, "torch") or (imports_torch and not self._is_estimator)
        self._own_predict = own_predict
        names = config.features or [str(name) for name in getattr(model, "feature_names_in_", ())]
        self._header = Header(names or (() if own_input else sample_header(config, settings)))
        self._width = len(names) or None
        self._table: TableInput | None = None
        if self._is_estimator and not own_input and hasattr(model, "get_params"):
            from emberlet.handlers.sagemaker.table import table_input

            # A predict_fn may make the model's columns out of others, so `features` need not fit the model.
            self._table = table_input(model, Config() if own_predict else config, settings)
        if not (own_predict or self._is_estimator or callable(model)):
            raise ModelError(
                f"the script needs a predict_fn: model_fn returned a {type(model).__name__}, "
                "which has no `predict` and cannot be called"
            )
        if not own_predict and self._wants_tensors and hasattr(model, "eval"):
            model.to(device).eval()

    def read(self, body: Body) -> Any:
        body.expect_table()
        if body.format not in REQUEST_FORMATS:
            raise body.unsupported(REQUEST_FORMATS)
        if body.format == content_types.NPZ:
            return decoder.decode(body.data, body.format)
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

    def predict(self, data: Any) -> Any:
        model = self._model
        if self._table and type(data) is dict:
            return self._table.predict(data)
        if self._is_estimator:
            rows = self._as_rows(data)
            try:
                return model.predict(rows)
            except (ValueError, TypeError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"the model refused the input: {cause}") from None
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


def _as_column(cells: Any) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        return cells
    cells = [np.nan if cell is None else cell for cell in cells]
    return np.array(cells, object if str in set(map(type, cells)) else None)
