"""CSV as the list of rows, the array or the DataFrame that a hint asks for."""

from sys import getsizeof
from typing import Any, Literal, get_args, get_origin

import numpy as np

from emberlet.codecs.csv_text import CsvText
from emberlet.codecs.footprint import DICT_BYTES, LIST_BYTES, MEMBER_BYTES, POINTER_BYTES, check_footprint
from emberlet.codecs.header import Header
from emberlet.codecs.table import Table
from emberlet.core.errors import InputError
from emberlet.handlers.arrays import to_array
from emberlet.handlers.native import hints
from emberlet.model.config import Config


def rows_for(hint: Any, csv: CsvText, config: Config) -> Any:
    """Plain values, which the hint's validator then checks."""
    kind = hints.kind_of(hint)
    row = hints.item_of(hint) if kind == "list" else hint if kind in ("record", "mapping") else list
    row_kind = hints.kind_of(row)
    fields = hints.fields_of(row)
    cell = _cell_hint(hint, row)
    keyed = kind == "frame" or row_kind in ("record", "mapping")
    names = list(fields) or list(config.features)
    optional = [name for name, (_, required) in fields.items() if not required]
    header = Header(names, optional, _contents([field for field, _ in fields.values()] or [cell]), expected=keyed)
    columns_wanted = 1 if row_kind == "text" else len(names) or None
    if csv.part and row_kind == "mapping" and not names:
        raise InputError("in batch transform only a file's first part has the header: set features in emberlet.toml")
    table = csv.table(columns_wanted, header=header, allow_missing=config.allow_missing)
    if keyed and names and table.width > len(names):
        raise InputError(f"CSV line {table.lines[0]} has {table.width} columns; expected {', '.join(names)}")
    if row_kind == "mapping" and table.names is None:
        raise InputError("the CSV needs a header line, which gives each record its keys")

    cells = [fields[name][0] for name in table.names or ()] if fields else [cell] * table.width
    if kind == "array" and cell is float:
        return np.stack([to_array(table.numbers(index), None) for index in range(table.width)], axis=1)
    row_bytes = 0 if kind == "frame" else DICT_BYTES + table.width * MEMBER_BYTES if keyed else LIST_BYTES
    size = len(table.lines) * (row_bytes + (table.width + 1) * POINTER_BYTES)
    columns = []
    for index, hint in enumerate(cells):
        check_footprint(size, table.settings)
        columns.append(_column(table, index, hint))
        size += sum(map(getsizeof, set(columns[-1])))
    if kind == "frame":
        return dict(zip(table.names or range(table.width), columns, strict=True))
    names = table.names if keyed and table.names else []
    rows: list[Any] = [dict(zip(names, row, strict=True)) if names else list(row) for row in zip(*columns, strict=True)]
    if kind in ("record", "mapping"):
        if len(rows) > 1:
            raise InputError(f"expected one record, but the CSV has {len(rows)}")
        return rows[0]
    if row_kind in ("text", "other"):  # a list of scalars is one column, or for numbers one line
        if table.width > 1 and (len(rows) > 1 or row_kind == "text"):
            raise InputError(f"expected one column, but the CSV has {table.width}; quote text that holds commas")
        return columns[0] if table.width == 1 else rows[0]
    return rows


def _contents(cells: list[Any]) -> Literal["numbers", "text", "mixed"]:
    kinds = [hints.bare(cell) for cell in cells]
    if all(kind is str for kind in kinds):
        return "text"
    return "numbers" if all(kind in (int, float, bool) for kind in kinds) else "mixed"


def _cell_hint(hint: Any, row: Any) -> Any:
    if hints.kind_of(hint) == "array":
        return str if hints.dtype_of(hint) == "string" else float
    if hints.kind_of(row) == "mapping":
        return hints.bare((get_args(hints.bare(row)) or (Any,))[-1])
    return hints.bare(hints.item_of(row) if hints.kind_of(row) == "list" else row)


def _column(table: Table, index: int, hint: Any) -> list[Any]:
    hint = hints.bare(hint)
    if hint is str or (get_origin(hint) is Literal and isinstance(get_args(hint)[0], str)):
        return table.texts(index)
    if hint is bool:
        return [bool(value) if value in (0, 1) else value for value in table.numbers(index)]
    return table.numbers(index) if hint in (int, float) else table.inferred(index)
