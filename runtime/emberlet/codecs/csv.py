"""CSV. A reply has no header and exactly one line for each record, as SageMaker's batch transform needs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from csv import writer
from dataclasses import is_dataclass
from io import BytesIO, StringIO
from itertools import chain
from typing import Any

import numpy as np
import orjson

from emberlet.codecs import text
from emberlet.codecs.csv_text import CsvText
from emberlet.codecs.media import MediaType
from emberlet.codecs.numbers import is_number
from emberlet.codecs.values import Records, as_columns, blocks_of_lines, is_from, simplify
from emberlet.core.errors import InputError, NotAcceptable, brief
from emberlet.settings import Settings

_BLOCK_CELLS = 16_384
_FEW = 16
_COLUMN_KINDS = (float, int, str, np.float32, np.float64, np.int64)
_QUICK_TYPES = tuple(map(np.dtype, ("float32", "float64", "int64")))
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_HEADER_CLAIMS = {None: None, "present": True, "absent": False}  # RFC 4180's parameter
_FORMULA = re.compile(r"\s*+[=+@\uff1d\uff0b\uff0d\uff20-]\s*+\S")  # Excel takes the full-width signs too


def decode(data: bytes, media: MediaType, settings: Settings) -> CsvText:
    content = text.decode(data, media, settings)
    if "\0" in content:
        raise InputError("the CSV holds NUL bytes, as UTF-16 without a byte-order mark does; save it as UTF-8")
    claim = media.parameters.get("header", "").lower() or None
    if claim not in _HEADER_CLAIMS:
        raise InputError(f"the Content-Type's header must be present or absent, not {brief(claim)}")
    return CsvText(content, settings, _HEADER_CLAIMS[claim])


def encode(value: Any, *, own_labels: bool = False) -> bytes:
    """With `own_labels`, all the text is a model's own, and none came from a request or a handler."""
    if type(value) is list and len(value) > _FEW and _is_float_matrix(value):
        value = np.array(value)
    if type(value) is np.ndarray and value.dtype in _QUICK_TYPES and value.size and value.ndim:
        return b"".join(map(_number_lines, blocks_of_lines(value)))
    output = BytesIO()
    for rows in _blocks_of_rows(value, _cells if own_labels else _safe_cells):
        content = _joined(rows)
        if content.count("\n") != len(rows) or "\r" in content:
            raise NotAcceptable(
                "the result holds a line break, so CSV cannot give one line a record; ask for JSON Lines"
            )
        output.write(content.encode())
    return output.getvalue()


def quoted(cells: Sequence[str]) -> Sequence[str]:
    """With quotes around those that need them."""
    if not _NEEDS_QUOTES.search("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in cells]


def _joined(rows: Sequence[Sequence[str]]) -> str:
    lines = list(map(",".join, rows))
    content = "\n".join([*lines, ""])
    separators = content.count(",") + content.count("\n")
    if separators == sum(map(len, rows)) and all(lines) and '"' not in content:
        return content  # nothing needs quotes
    output = StringIO()
    writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()


def _blocks_of_rows(value: Any, cells: Callable[[Any], Iterable[str]]) -> Iterator[Sequence[Sequence[str]]]:
    if hasattr(value, "columns") and is_from(value, "pandas"):
        value = simplify(value)
    if (arrays := _arrays_in(value)) and all(array.size and array.ndim for array in arrays):
        step = max(1, _BLOCK_CELLS // sum(array[:1].size for array in arrays))
        for start in range(0, len(arrays[0]), step):
            flat = ((list(cells(array[start : start + step])), array[:1].size) for array in arrays)
            yield list(zip(*(texts[column::width] for texts, width in flat for column in range(width)), strict=True))
        return
    first = None
    for number, block in enumerate(blocks_of_lines(value)):
        items = [simplify(item) if is_dataclass(item) or hasattr(item, "model_dump") else item for item in block]
        first = first if number else items[0]
        if not isinstance(first, np.ndarray | np.generic):  # no header names the columns, so all follow the first
            items = [_aligned(item, first) for item in items]
        yield [list(cells(item)) for item in items]


def _arrays_in(value: Any) -> list[np.ndarray]:
    """Those that hold all its columns, which is much quicker to write than its rows. Empty if there are none."""
    if type(value) is Records:
        found = [_arrays_in(column) for column in value.columns.values()]
        return [array for arrays in found for array in arrays] if all(found) else []
    if type(value) is list and len(value) > _FEW and (columns := as_columns(value, _COLUMN_KINDS)):
        return list(columns.values())
    is_flat = type(value) is np.ndarray and (value.dtype.kind != "O" or set(map(type, value.flat)) == {str})
    return [value] if is_flat and value.dtype.names is None else []


def _is_float_matrix(rows: list[Any]) -> bool:
    is_even = set(map(type, rows)) == {list} and len(set(map(len, rows))) == 1
    return is_even and set(map(type, chain.from_iterable(rows))) == {float}


def _number_texts(numbers: np.ndarray) -> list[str]:
    if len(numbers) <= _FEW or numbers.dtype not in _QUICK_TYPES:
        return list(numbers.astype(str).tolist())
    return _number_lines(numbers[np.newaxis])[:-1].decode().split(",")


def _number_lines(rows: np.ndarray) -> bytes:
    """As NumPy writes them: float32 keeps its shortest digits. orjson is much quicker, but for exponents."""
    rows, odd = np.array(rows.reshape(len(rows), -1), order="C"), list[bytes]()
    if rows.size <= _FEW:
        return "".join([",".join(row) + "\n" for row in rows.astype(str).tolist()]).encode()
    if rows.dtype.kind == "f":
        sizes = abs(rows)
        is_odd = ~((sizes > 2e-4) & (sizes < 1e5) | (sizes == 0))
        odd, rows[is_odd] = rows[is_odd].astype(bytes).tolist(), np.nan
    lines = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"],[", b"\n") + b"\n"
    return lines.replace(b"null", b"%s") % tuple(odd) if odd else lines


def _safe_cells(value: Any) -> Iterable[str]:
    is_numeric = type(value) is np.ndarray and value.dtype.kind in "iuf"
    return _cells(value) if is_numeric else map(_as_text, _cells(value))


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not is_number(cell) else cell


def _aligned(item: Any, first: Any, *, in_record: bool = False) -> Any:
    if type(first) is dict:
        if type(item) is dict and item.keys() == first.keys():
            return [_aligned(item[key], first[key], in_record=True) for key in first]
    elif type(first) is list and type(item) is list and len(item) == len(first):
        return [_aligned(*pair, in_record=in_record) for pair in zip(item, first, strict=True)]
    elif type(item) is not dict and not (in_record and list in (type(item), type(first))):
        return item
    raise NotAcceptable("the result's records differ in keys or lengths, so they cannot be CSV; ask for JSON Lines")


def _cells(value: Any) -> Iterable[str]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf":
        return _number_texts(np.ravel(value))
    if type(value) is np.ndarray and set(map(type, texts := value.ravel().tolist())) == {str}:
        return list(texts)
    if type(value) in (dict, list):
        return chain.from_iterable(map(_cells, value.values() if type(value) is dict else value))
    if type(value) is bool:
        return ["true" if value else "false"]
    if type(value) in (str, int, float):
        return [str(value)]
    if value is None:
        return [""]
    if type(value) is bytes:
        from base64 import b64encode

        return [b64encode(value).decode()]
    return _cells(simplify(value))
