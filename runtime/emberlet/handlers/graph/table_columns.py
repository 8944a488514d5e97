"""How a request's columns fill the inputs of a model that was fitted on a table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, listing
from emberlet.core.signature import Port
from emberlet.handlers.arrays import BadValue
from emberlet.handlers.graph.cell_reader import BadCell, CellReader
from emberlet.handlers.graph.columns import Columns, column_of, numbers_in, split_columns

if TYPE_CHECKING:
    from emberlet.codecs.csv_text import CsvText
    from emberlet.codecs.table import Table

_INDEX = "Unnamed: 0"  # what read_csv calls the index that to_csv wrote


class TableColumns(Columns):
    """A row holds either the columns that the model uses, or all that it was fitted on. Others may come by name."""

    takes_extras = True

    def __init__(self, ports: Sequence[Port], features: Sequence[str], *, from_sample: bool = False) -> None:
        fitted = ports[0].table
        self._readers = [CellReader(column) for column in fitted if column.kind != "unused"]
        own, used = [column.name for column in fitted], [reader.column.name for reader in self._readers]
        self._is_matrix = [port.name for port in ports] != used
        whole_row = list(features) or own
        self._has_order = len(fitted) == 1 or all(column.is_placed for column in fitted)
        if set(features) >= set(used) and not self._is_matrix:  # they give the order of a row
            features, self._has_order = (), True
        elif features and not self._has_order:
            raise ModelError(f"features must name the columns that the model reads: {listing(used)}")
        elif len(features) == len(own) != len(used):
            new_names = dict(zip(own, features, strict=True))
            if misplaced := [name for old, name in new_names.items() if name != old and name in new_names]:
                raise ModelError(f"features puts {misplaced[0]!r} in another's place; the order is {listing(own)}")
            features = [new_names[name] for name in used]
        elif features and len(own) != len(used):
            new_names = dict(zip(used, features, strict=False))
            whole_row = [new_names.get(name, name) for name in own]
        super().__init__(ports, features)
        self._by_port = {} if self._is_matrix else dict(zip(used, self._readers, strict=True))

        names = dict.fromkeys(features or used)
        self._whole_row, self._short_row = whole_row, [name for name in whole_row if name in names]
        self._places = {}  # by the width of a row, where it has each column
        for row in (self._whole_row, self._short_row):
            places = {name: place for place, name in enumerate(row)}
            self._places[len(row)] = [places[name] for name in names]
        if features or not self._is_matrix:
            bare = [name.strip() for name in self._short_row]  # as the CSV reader gives a header's cells
            self.header = self.header._replace(names=bare if len(set(bare)) == len(bare) else self._short_row)
        self._underscored = frozenset(name for name in names if "_" in name)
        # Numbers that need no more than a cast are read together.
        self._others = [
            (name, reader)
            for name, reader in self._by_port.items()
            if reader.column.kind != "number" or reader.column.values
        ]
        others = dict(self._others)
        self._plain = [] if features else [name for name in self._by_port if name not in others]
        self._in_order = dict.fromkeys(self._by_port)
        if self.header.cells == "text" and any(column.kind not in ("text", "category") for column in fitted):
            self.header = self.header._replace(cells="mixed")

    def convert(self, port: Port, value: Any) -> Any:
        if self._is_matrix:
            return super().convert(port, value)
        cells = value if isinstance(value, np.ndarray) else np.array(value, object)
        try:
            return self._by_port[port.name].read(cells.ravel()).reshape(cells.shape)
        except BadCell as error:
            position = tuple(map(int, np.unravel_index(error.index, cells.shape))) if cells.shape else ()
            raise BadValue(str(error), position) from None

    def from_field(self, port: Port, text: str) -> Any:
        if self._is_matrix:
            return super().from_field(port, text)
        return self._by_port[port.name].from_field(text)

    def is_whole_row(self, width: int) -> bool:
        return width in self._places and (width > len(self._readers) or self._places[width] != list(range(width)))

    def unpacked(self, value: dict[Any, Any], names: Collection[str]) -> Any:
        """Turns the orients of DataFrame.to_json into columns or records."""
        value = self.respelled(value)
        if value.keys().isdisjoint(names):
            if type(value.get("data")) is list and type(value.get("columns")) is list:
                return self.respelled(split_columns(value["columns"], value["data"]))
            if type(value.get("data")) is list and "schema" in value:
                return value["data"]
            is_by_row = value and all(type(row) is dict and not row.keys().isdisjoint(names) for row in value.values())
            return list(value.values()) if is_by_row else super().unpacked(value, names)
        labelled = {name: cells for name, cells in value.items() if name in names and type(cells) is dict}
        labels = next(iter(labelled.values()), {})
        for name, cells in labelled.items():
            if cells.keys() != labels.keys():
                raise InputError(f"column {name!r} does not have the same row labels as {next(iter(labelled))!r}")
        return value | {name: [cells[label] for label in labels] for name, cells in labelled.items()}

    def from_plain_records(self, records: list[Any]) -> dict[str, np.ndarray] | None:
        if len(self._plain) < 2 or (numbers := numbers_in(records, self._plain)) is None:
            return None
        feeds: dict[str, Any] = self._in_order.copy()
        try:
            for name, reader in self._others:
                feeds[name] = reader.read([record[name] for record in records])
        except (KeyError, TypeError, OverflowError, BadCell):
            return None
        feeds.update(zip(self._plain, numbers.T, strict=True))
        return feeds

    def respelled(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """LightGBM writes the spaces in a column's name as underscores."""
        if not (absent := self._underscored - record.keys()):
            return record
        spelled = {str(key).replace(" ", "_"): key for key in record}
        return record | {name: record[spelled[name]] for name in absent if name in spelled}

    def from_csv(self, text: "CsvText", allow_missing: bool) -> dict[str, np.ndarray]:
        """Every gap goes to the model, which alone knows whether it can take one."""
        table = self._split(text, allow_missing=True)
        self._warn_of_header(table.names)
        places = self._csv_places(table)
        feeds = self._feeds(len(table.lines), lambda index: self._readers[index].read_csv(table, places[index]))
        # Spreadsheets leave rows of empty cells. Those are records only if the model learned gaps in every column.
        if allow_missing or all(reader.column.has_gaps for reader in self._readers) or not _has_empty_row(table):
            return feeds
        records = np.isin(table.lines, self._split(text, allow_missing=False).lines)
        return {name: cells[records] for name, cells in feeds.items()}

    def from_rows(self, rows: Any) -> dict[str, np.ndarray]:
        self._check_rows(rows)
        self._check_order()
        places = self._places_in(len(rows[0]), "each row")
        return self.from_columns(len(rows), len(places), lambda index: column_of(rows, places[index]))

    def from_columns(self, count: int, width: int, read: Callable[[int], Any]) -> dict[str, np.ndarray]:
        def read_cells(index: int) -> np.ndarray:
            try:
                return self._readers[index].read(read(index))
            except BadCell as error:
                port, place = self._ports[0 if self._is_matrix else index], self._place(error.index, index)
                raise InputError(f"input {port.name!r} expects {port}: {error} {place}") from None

        return self._feeds(count, read_cells)

    def _feeds(self, count: int, read: Callable[[int], np.ndarray]) -> dict[str, np.ndarray]:
        if not self._is_matrix:
            shape = (count, 1) if len(self._ports[0].shape or ()) == 2 else (count,)
            return {port.name: read(index).reshape(shape) for index, port in enumerate(self._ports)}
        matrix = np.empty((count, len(self._readers)))
        for index in range(len(self._readers)):
            matrix[:, index] = read(index)
        return {self._ports[0].name: matrix}

    def _split(self, text: "CsvText", *, allow_missing: bool) -> "Table":
        split = partial(text.table, len(self._whole_row), allow_missing=allow_missing)
        if _INDEX in self.header.names:
            with suppress(InputError):  # the file that it was read from has no name there
                return split(header=self.header._replace(names=["" if n == _INDEX else n for n in self.header.names]))
        return split(header=self.header)

    def _csv_places(self, table: "Table") -> list[int]:
        """A header has already left only the columns that are used."""
        if not table.has_header:
            self._check_order()
        width, used, where = table.width, len(self._readers), f"CSV line {table.lines[0]}"
        if width == used + 1 and not any(table.cells(used)):  # a separator ends every line
            if width == len(self._whole_row) and self._whole_row[:used] != self._short_row:
                raise InputError(f"{where} ends in a separator or in an empty {self._whole_row[-1]!r}: add a header")
            width = used
        if width == len(self._whole_row) > used:
            table.names = self._whole_row
        return self._places_in(width, where)

    def _check_order(self) -> None:
        if not self._has_order:
            raise InputError(
                f"the model does not say in which order it takes {listing(self._short_row)}: "
                "send them by name, or set features in emberlet.toml"
            )

    def _places_in(self, width: int, where: str) -> list[int]:
        if width not in self._places:
            whole = len(self._whole_row)
            others = f", or all {whole} that the model was fitted on" if whole > len(self._readers) else ""
            raise InputError(f"{where} has {width} values; expected {self._expected()}{others}")
        return self._places[width]


def with_kinds(ports: tuple[Port, ...], kinds: Mapping[str, Any]) -> tuple[Port, ...]:
    """What the model itself learned of a column stands."""
    table = tuple(
        column._replace(kind=kinds.get(column.name, "unknown").replace("float32", "number"))
        if column.kind == "unknown"
        else column
        for column in ports[0].table
    )
    return tuple(port._replace(table=table) for port in ports)


def _has_empty_row(table: "Table") -> bool:
    if not table.may_have_empty_row:
        return False
    empty = np.ones(len(table.lines), bool)
    for index in range(table.width):
        empty &= np.array(table.cells(index), object) == ""
        if not empty.any():
            return False
    return True
