"""How flat columns, such as a CSV's or a record's, fill a graph's inputs."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet.codecs.header import Header
from emberlet.codecs.numbers import parse_number
from emberlet.core.errors import InputError, ModelError, brief, listing
from emberlet.core.logs import log
from emberlet.core.signature import Port
from emberlet.handlers.arrays import BadValue, to_array

if TYPE_CHECKING:
    from emberlet.codecs.csv_text import CsvText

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
        texts = [port.dtype == "string" for port in ports]
        self.header = Header(self.names, cells="text" if all(texts) else "mixed" if any(texts) else "numbers")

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
        return None

    def respelled(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """With its keys as the model spells them."""
        return record

    def from_csv(self, text: "CsvText", allow_missing: bool) -> dict[str, np.ndarray]:
        table = text.table(self.width, header=self.header, allow_missing=allow_missing)
        self._warn_of_header(table.names)
        feeds = {}
        for port, span in self._spans(table.width, f"CSV line {table.lines[0]}"):
            read = table.texts if port.dtype == "string" else table.numbers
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


def split_columns(names: list[Any], rows: list[Any]) -> dict[str, list[Any]]:
    if len(set(map(str, names))) < len(names):
        raise InputError(f'"columns" has a name twice: {brief(names)}')
    for index, row in enumerate(rows):
        if type(row) is not list or len(row) != len(names):
            raise InputError(f'row {index} of "data" is not a list of {len(names)} values, as "columns" is')
    return {str(name): column_of(rows, place) for place, name in enumerate(names)}


def _stack(
    port: Port, count: int, span: range, read: Callable[[int], Any], place: Callable[[int, int], str]
) -> np.ndarray:
    rows = np.empty((count, len(span)), object if port.dtype == "string" else port.dtype)
    step = max(1, _BLOCK // max(1, count))
    for start in range(0, len(span), step):
        columns = [read(column) for column in span[start : start + step]]
        try:
            if step == 1 and isinstance(columns[0], np.ndarray):
                block = to_array(columns[0][np.newaxis], port.dtype)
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
