"""How flat columns, such as a CSV's or a record's, fill a graph's inputs."""

import math
import struct
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import chain, starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, ModelError, brief, listing
from emberlet.core.logs import log
from emberlet.core.signature import Port
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.handlers.envelope import REPLY_KEYS
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.codecs.csv_text import CsvText
    from emberlet.codecs.header import Header

PLAIN_NUMBERS = {int, float, bool, type(None)}

_FEW_ROWS = 16
_START_BYTES = 256
_BLOCK = 16_384  # cells that are Python objects at one time, unless one column has more


def row_width(port: Port) -> int | None:
    """How many values one row holds, if that is fixed."""
    if port.shape is None or not all(isinstance(size, int) for size in port.shape[1:]):
        return None
    return math.prod(size for size in port.shape[1:] if isinstance(size, int))


class Columns:
    """Inputs take columns in the graph's order. A sole input of free width takes them all."""

    takes_extras = False  # whether a record may have keys that the model does not use

    def __init__(self, ports: Sequence[Port], features: Sequence[str], *, from_sample: bool = False) -> None:
        self._ports = ports
        self._has_warned = False
        self.features = tuple(features)
        widths = [row_width(port) for port in ports]
        self._widths = [width for width in widths if width is not None]
        self.width = sum(self._widths) if None not in widths else None
        self.usable = all(port.is_tensor and port.shape != () for port in ports) and (
            self.width is not None or (len(ports) == 1 and len(ports[0].shape or ()) <= 2)
        )
        if features and (not self.usable or self.width not in (None, len(features))):
            takes = f"{self.width} values a row" if self.usable else "no flat rows"
            raise ModelError(f"features names {len(features)} columns, but the model takes {takes}")
        self.names = list(features) or ([port.name for port in ports] if set(widths) == {1} else [])
        self._row_length = self.width or (None if from_sample else len(self.names))
        inputs = {port.name.casefold(): port for port in ports}
        for name in features:
            if (named := inputs.get(name.casefold())) and named is not self.port_of(name):
                order = listing(port.name for port in ports)
                raise ModelError(f"features puts {name!r} in another input's place; the model's order is {order}")
        texts = self._are_texts = [port.dtype == "string" for port in ports]
        has_fixed_rows = any(port.shape and type(port.shape[0]) is int and port.shape[0] != 1 for port in ports)
        self._takes_numbers = (
            bool(ports) and self.usable and all(widths) and not (any(texts) or has_fixed_rows or ports[0].table)
        )

    @cached_property
    def header(self) -> "Header":
        from emberlet.codecs.header import Header

        texts = self._are_texts
        return Header(self.names, cells="text" if all(texts) else "mixed" if any(texts) else "numbers")

    def port_of(self, name: str) -> Port | None:
        if name not in self.names:
            return None
        column = self.names.index(name)
        return next(port for port, span in self._spans(len(self.names), "features") if column in span)

    def convert(self, port: Port, value: Any) -> Any:
        """All of one input's values. Raises BadValue."""
        return to_array(value, port.dtype)

    def from_field(self, port: Port, text: str) -> Any:
        """A form's value. Raises ValueError."""
        from emberlet.codecs.numbers import parse_number

        return text if port.dtype == "string" else parse_number(text)

    def is_whole_row(self, width: int) -> bool:
        """Whether a row of that width has columns that the inputs do not have, or has them in another order."""
        return False

    def unpacked(self, value: dict[Any, Any], names: Collection[str]) -> Any:
        """Any further forms of object, as columns or records. Here it is only DataFrame.to_json's split."""
        if type(rows := value.get("data")) is not list or not value.keys() <= {"columns", "index", "data"} - {*names}:
            return value
        if type(value.get("columns")) is not list:
            return rows
        columns = split_columns(value["columns"], rows)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def from_plain_records(self, records: list[Any]) -> dict[str, np.ndarray] | None:
        """A quick way for the usual request. None for any other, which the general way then reads or explains."""
        if not (self._takes_numbers and self.names and _are_dicts_of(records, len(self.names))):
            return None
        return None if (matrix := numbers_in(records, self.names)) is None else self._from_matrix(matrix)

    def from_long_records(
        self, body: Body, names: Collection[str], settings: Settings
    ) -> tuple[dict[str, np.ndarray], str | None] | None:
        """As `from_plain_records`, before a large body is decoded. It also gives the reply's key, if there is one."""
        is_json = body.format == codecs.JSON or (body.format == codecs.JSON_LINES and not settings.batch_transform)
        if not (is_json and self._takes_numbers and b"{" in body.data[:_START_BYTES]):
            return None
        from emberlet.codecs import json, number_records

        data = json.as_utf8(body.data, body.media, settings)
        is_matrix = len(self._ports) == 1 and len(self._ports[0].shape or ()) == 2
        for fields in number_records.forms(self.names, self._ports[0].name, self._widths[0] * is_matrix):
            matrix, key = number_records.read(data, body.format, fields, settings)
            if matrix is not None and (key is None or (key in REPLY_KEYS and key not in names)):
                return (feeds, REPLY_KEYS.get(key or "")) if (feeds := self._from_matrix(matrix)) else None
        return None

    def respelled(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """With its keys as the model spells them."""
        return record

    def from_csv(self, text: "CsvText", allow_missing: bool) -> dict[str, np.ndarray]:
        if self._takes_numbers and self.width:
            matrix = text.plain_numbers(self.width, self.names)
            if matrix is not None and (feeds := self._from_matrix(matrix)):
                return feeds
        table = text.table(self.width, header=self.header, allow_missing=allow_missing)
        self._warn_of_header(table.names)
        feeds = {}
        for port, span in self._spans(table.width, f"CSV line {table.lines[0]}"):
            read: Callable[[int], Any] = table.texts if port.dtype == "string" else table.numbers
            if port.dtype.startswith("float") and len(table.lines) > _FEW_ROWS:
                read = table.floats
            feeds[port.name] = _stack(port, len(table.lines), span, read, lambda *at: f"at {table.place(*at)}")
        return feeds

    def from_rows(self, rows: Any) -> dict[str, np.ndarray]:
        """A list of lists, or a matrix."""
        self._check_rows(rows)
        return self.from_columns(len(rows), len(rows[0]), lambda column: column_of(rows, column))

    def from_columns(self, count: int, width: int, read: Callable[[int], Any]) -> dict[str, np.ndarray]:
        """`read` gives a column's `count` values."""
        return {
            port.name: _stack(port, count, span, read, self._place) for port, span in self._spans(width, "each row")
        }

    def _from_matrix(self, matrix: np.ndarray) -> dict[str, np.ndarray] | None:
        """None if an input cannot hold one of its values."""
        feeds, start = {}, 0
        for port, width in zip(self._ports, self._widths, strict=True):
            try:
                cells = np.ascontiguousarray(to_array(matrix[:, start : start + width], port.dtype))
            except BadValue:
                return None
            feeds[port.name], start = cells.reshape(-1, *(port.shape or ())[1:]), start + width
        return feeds

    def _check_rows(self, rows: Any) -> None:
        for index, row in enumerate(rows if type(rows) is list else ()):
            if type(row) is not list or len(row) != len(rows[0]):
                raise InputError(f"row {index} is not a list as long as the first; expected {self._expected()}")

    def _warn_of_header(self, names: list[str] | None) -> None:
        if names and len(names) > 1 and not (self.names or self._has_warned):
            self._has_warned = True
            log.warning(
                "A CSV has a header, but the model's columns have no names, so they are read in the file's order. "
                "To have them matched, set features in emberlet.toml or add a CSV sample that has a header"
            )

    def _spans(self, given: int, where: str) -> list[tuple[Port, range]]:
        if given != (self._row_length or given):
            raise InputError(f"{where} has {given} values; expected {self._expected()}")
        spans, start = [], 0
        for port, width in zip(self._ports, self._widths or [given], strict=True):
            spans.append((port, range(start, start + width)))
            start += width
        return spans

    def _expected(self) -> str:
        inputs = ", ".join(f"{port.name!r} ({port})" for port in self._ports)
        return f"{self._row_length or 'flat rows of'} values for input {inputs}"

    def _place(self, row: int, column: int) -> str:
        return f"in row {row}, column {self.names[column] if column < len(self.names) else column!r}"


def column_of(rows: Any, column: int) -> Any:
    return rows[:, column] if isinstance(rows, np.ndarray) else [row[column] for row in rows]


def have_keys(records: list[Any], names: Collection[str]) -> bool:
    """Whether each is a dict of just those."""
    return _are_dicts_of(records, len(names)) and set(names).issuperset(chain.from_iterable(records))


def _are_dicts_of(records: list[Any], size: int) -> bool:
    return set(map(type, records)) == {dict} and set(map(len, records)) == {size}


def numbers_in(records: Sequence[Any], names: Sequence[str]) -> np.ndarray | None:
    """Those keys' values as a float64 matrix, with NaN for None. None unless every record has such a value for each."""
    get, matrix = itemgetter(*names), np.empty((len(records), len(names)))
    pack, step = struct.Struct(f"{len(names)}d").pack, _BLOCK // len(names) + 1
    try:
        for start in range(0, len(records), step):
            values = map(get, records[start : start + step])
            rows = list(values if len(names) > 1 else zip(values))
            if not PLAIN_NUMBERS.issuperset(map(type, rows[0])):
                return None
            try:  # it checks and converts in one pass
                block = np.frombuffer(b"".join(starmap(pack, rows)))
            except struct.error:
                if not PLAIN_NUMBERS.issuperset(map(type, cells := list(chain.from_iterable(rows)))):
                    return None
                block = np.array(cells, np.float64)
            matrix[start : start + step] = block.reshape(len(rows), -1)
    except (KeyError, TypeError, OverflowError):
        return None
    return matrix


def split_columns(names: list[Any], rows: list[Any]) -> dict[str, list[Any]]:
    if len(set(map(str, names))) < len(names):
        raise InputError(f'"columns" has a name twice: {brief(names)}')
    for index, row in enumerate(rows):
        if type(row) is not list or len(row) != len(names):
            raise InputError(f'row {index} of "data" is not a list of {len(names)} values, as "columns" is')
    return {str(name): column_of(rows, place) for place, name in enumerate(names)}


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and first.shape == second.shape


def _stack(
    port: Port, count: int, span: range, read: Callable[[int], Any], place: Callable[[int, int], str]
) -> np.ndarray:
    rows = np.empty((count, len(span)), object if port.dtype == "string" else port.dtype)
    step = max(1, _BLOCK // max(1, count))
    for start in range(0, len(span), step):
        columns = [read(column) for column in span[start : start + step]]
        try:
            if all(isinstance(cells, np.ndarray) and _are_alike(cells, columns[0]) for cells in columns):
                block = to_array(columns[0][np.newaxis] if step == 1 else np.stack(columns), port.dtype)
            else:
                block = to_array([cells if type(cells) is list else cells.tolist() for cells in columns], port.dtype)
            if block.ndim != 2:
                raise BadValue("each column must hold single values, not lists")
        except BadValue as error:
            where = f" {place(error.position[1], span[start + error.position[0]])}" if error.position else ""
            raise InputError(f"input {port.name!r} expects {port}: {error.problem}{where}") from None
        rows[:, start : start + step] = block.T
        del columns, block
    fixed = port.shape is not None and row_width(port) is not None
    return rows.reshape(count, *port.shape[1:]) if fixed and port.shape else rows
