"""The form for a model whose request is one row of plain cells. Values are JSON text, so JavaScript rounds none."""

import json
from typing import Any

from emberlet.core.messages import Description
from emberlet.core.signature import Column, ColumnKind

_MOST_COLUMNS = 200
_MOST_CHOICES = 250  # more are probably names or ids, which a list would only give away
_KINDS: dict[str, ColumnKind] = {"number": "number", "integer": "integer", "boolean": "boolean", "string": "text"}


def form_of(description: Description) -> dict[str, Any] | None:
    if not (description.signature and description.signature.inputs):
        return None
    row_form = description.metadata.get("row_form")
    table = description.signature.inputs[0].table or (row_form.columns if row_form else ())
    learned = [column for column in table if column.kind != "unused"]
    named = _named_cells(description)
    if learned and len(named) == len(learned):  # `features` may have renamed them
        columns = [column._replace(name=name) for column, name in zip(learned, named, strict=True)]
    else:
        columns = learned or [Column(name, kind) for name, kind in named.items()]
    if not (1 if learned else 2) <= len(columns) <= _MOST_COLUMNS:
        return None
    by_name = [column.name for column in columns] == list(named)
    cells = {column.name: _first_value(column) for column in columns}
    return {
        "by_name": by_name,
        "columns": [{"name": column.name, "kind": column.kind, "choices": _choices(column)} for column in columns],
        "row": _json(cells if by_name else list(cells.values())),
    }


def _named_cells(description: Description) -> dict[str, ColumnKind]:
    """The last form of request that is a record of single values. Only the schema has every source of their names."""
    for form in reversed(description.request.get("anyOf", ())):
        kinds = {name: kind for name, cell in form.get("properties", {}).items() if (kind := _kind_of(cell))}
        if kinds and len(kinds) == len(form["properties"]) and kinds.keys().isdisjoint(("inputs", "instances")):
            return kinds
    return {}


def _kind_of(schema: dict[str, Any]) -> ColumnKind | None:
    given = schema.get("anyOf", [schema])[0].get("type")
    types = [each for each in given if each != "null"] if isinstance(given, list) else [given]
    return _KINDS.get(types[0]) if len(types) == 1 else "unknown"


def _choices(column: Column) -> list[str]:
    """A sole known value is only what an imputer fills in."""
    values = (True, False) if column.kind == "boolean" else column.values
    return list(map(_json, values)) if 1 < len(values) <= _MOST_CHOICES else []


def _first_value(column: Column) -> Any:
    if 0 < len(column.values) <= _MOST_CHOICES:
        return column.values[0]
    return (
        "2024-01-31"
        if "date" in column.kind
        else {"boolean": True, "category": "text", "text": "text"}.get(column.kind, 1)
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
