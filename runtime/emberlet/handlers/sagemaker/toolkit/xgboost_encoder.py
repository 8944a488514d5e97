"""A body as a DMatrix, as AWS's XGBoost container gives it."""

import json
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.footprint import check_footprint
from emberlet.codecs.header import Header
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import InputError
from emberlet.engines.torchscript.libsvm import parse_lines
from emberlet.handlers.sagemaker.blame import reading
from emberlet.handlers.sagemaker.toolkit import decoder
from emberlet.handlers.sagemaker.toolkit.errors import UnsupportedFormatError
from emberlet.handlers.sagemaker.toolkit.xgboost_content_types import LIBSVM, X_LIBSVM, X_RECORDIO_PROTOBUF

__all__ = ["csv_to_dmatrix", "decode", "json_to_jsonlines", "libsvm_to_dmatrix", "recordio_protobuf_to_dmatrix"]

_MOST_FEATURES = 2**31 - 1
_ENTRY_BYTES = 128  # of a feature or a line, while it is being read
_NO_VALUE = re.compile(r"(?<!\S)(?:qid:\d+|\d+:[+-]?nan)(?!\S)", re.IGNORECASE)
_FIRST_PAIRS = re.compile(r"(\d{1,18}):\S+\s+(\d{1,18}):")


def decode(obj: str | bytes, content_type: str | None) -> Any:
    name = codecs.format_of(parse_media_type(content_type or "").name)
    if name == codecs.CSV:
        return csv_to_dmatrix(obj)
    if name in (LIBSVM, X_LIBSVM):
        return libsvm_to_dmatrix(obj)
    raise UnsupportedFormatError(content_type)


def csv_to_dmatrix(input: str | bytes, dtype: object = None) -> Any:
    """It takes no header, since it could not match the names. XGBoost keeps float32, whatever `dtype` says."""
    with reading(input, codecs.CSV) as data:
        text = codecs.codec(codecs.CSV).decode(data, parse_media_type(codecs.CSV), decoder.settings)
        return dense_matrix(csv_rows(text, None, None))


def libsvm_to_dmatrix(string_like: str | bytes) -> Any:
    with reading(string_like, LIBSVM, X_LIBSVM) as data:
        text = codecs.codec(codecs.TEXT).decode(data, parse_media_type(LIBSVM), decoder.settings)
        return libsvm_matrix(libsvm_lines(text), None)


def recordio_protobuf_to_dmatrix(string_like: bytes) -> Any:
    raise UnsupportedFormatError(X_RECORDIO_PROTOBUF)


def json_to_jsonlines(json_data: str | bytes | dict[str, Any]) -> bytes:
    """A line for each item of the object's only member."""
    [items] = (json_data if isinstance(json_data, dict) else json.loads(json_data)).values()
    return "".join(f"{json.dumps(item)}\n" for item in items).encode()


def csv_rows(text: Any, width: int | None, header: Header | None) -> np.ndarray:
    """As on AWS, a row of empty cells is a record. AWS took no header, so under one the last are a spreadsheet's."""
    table = text.table(width, header=header, allow_missing=True)
    if table.has_header and not text.part:
        last = next((row for row in reversed(range(len(table.lines))) if any(table.row(row))), 0)
        table.keep_lines(range(table.lines[last] + 1))
    return np.stack([table.floats(column) for column in range(table.width)], axis=1)


def dense_matrix(rows: np.ndarray) -> Any:
    check_range(rows)
    return import_module("xgboost").DMatrix(rows)


def libsvm_lines(text: str) -> dict[int, str]:
    """Each record by its line's number, without its comment."""
    check_footprint((text.count(":") + text.count("\n") + text.count("\r")) * _ENTRY_BYTES, decoder.settings)
    lines = (line.partition("#")[0].strip() for line in re.split(r"\r\n?|\n", text))
    return {number: line for number, line in enumerate(lines, 1) if line}


def libsvm_matrix(records: dict[int, str], width: int | None) -> Any:
    """As in the files that XGBoost trains on, an index is the feature's place from 0."""
    if not records:
        raise InputError("the request has no body")
    for number, line in records.items():
        if (pairs := _FIRST_PAIRS.match(line)) and int(pairs[1]) > int(pairs[2]):
            raise InputError(f"line {number} may begin with label:weight; remove the weight, or sort its indices")
    lines = [_NO_VALUE.sub("", line).strip() or "0" for line in records.values()]
    rows, features, values, _ = parse_lines(lines, has_fields=False, most_features=width or _MOST_FEATURES, first=0)
    shape = len(lines), width or int(features.max(initial=0)) + 1
    matrix = import_module("scipy.sparse").csr_matrix((values, (rows, features)), shape)
    if matrix.nnz < len(values):  # SciPy has added them up
        row = np.argmax(np.diff(matrix.indptr) < np.bincount(rows, minlength=len(lines)))
        raise InputError(f"instance {row} has an index twice")
    dmatrix = import_module("xgboost").DMatrix(matrix)
    labels = [line.split(maxsplit=1)[0] for line in lines]
    with suppress(ValueError):  # they are optional, and only a script's own code could want them
        dmatrix.set_label(np.array(labels, np.float32))
    return dmatrix


def check_range(values: np.ndarray) -> None:
    if (abs(values) > np.finfo(np.float32).max).any():
        raise InputError("a value is infinite, or out of range for float32")
