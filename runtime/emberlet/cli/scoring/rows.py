"""Gives a handler a chunk's rows, and takes from them the columns that are to be kept."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from emberlet import codecs
from emberlet.cli.scoring.formats import PARQUET, CannotScore, Plan, format_of
from emberlet.codecs import json as json_codec
from emberlet.codecs import jsonlines
from emberlet.codecs.header import Header
from emberlet.codecs.selection import EmptySelection, Selection
from emberlet.codecs.values import Records
from emberlet.core.errors import InputError, unknown_name
from emberlet.handlers.base import Call, Handler
from emberlet.handlers.encoded import set_body
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph.columns import row_width
from emberlet.tasks.handler import TaskHandler

MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])  # of an object, each as it was written
_PANDAS_INDEX = "__index_level_0__"


class Read(NamedTuple):
    size: int | None = None  # in rows, if the body is made of them
    kept: Mapping[str, Any] = {}  # by name: a CSV's strings, JSON as it was written, or Arrow's column
    decimal_mark: str = ""


def read(handler: Handler, call: Call, plan: Plan) -> tuple[Any, Read]:
    """What the handler's first step made of them, and what was read."""
    readers = {codecs.CSV: _from_csv, codecs.JSON_LINES: _from_json_lines, PARQUET: _from_arrow}
    if reader := readers.get(format_of(call.request.headers["content-type"])):
        return reader(handler, call, plan)
    if plan.keep or plan.columns:
        raise CannotScore("--keep and --column need CSV, JSON Lines or Parquet: pass a --content-type such as text/csv")
    return handler.preprocess(call), Read()


def _from_csv(handler: Handler, call: Call, plan: Plan) -> tuple[Any, Read]:
    selection = call.body.selection = Selection(range(plan.start, plan.stop), plan.keep, plan.columns)
    if isinstance(handler, TaskHandler):
        if not plan.columns:
            raise CannotScore("name the CSV's column of texts with --column")
        table = call.body.decode().table(header=Header(cells="text"), allow_missing=True)
        _set_rows(call, [table.padded_cells(index) for index in range(table.width)])
    value = handler.preprocess(call)
    if not selection.table:
        if plan.columns or not plan.is_whole:
            raise CannotScore("the handler reads the CSV for itself, so --chunk-rows and --column cannot be used")
        if not plan.keep:
            return value, Read()
        call.body.decode().table(header=Header(plan.keep, expected=True), allow_missing=True)
    assert selection.table is not None
    return value, Read(len(selection.table.lines), selection.kept(), selection.table.decimal_mark())


def _from_json_lines(handler: Handler, call: Call, plan: Plan) -> tuple[Any, Read]:
    body, settings = call.body, call.settings
    lines = json_codec.as_utf8(body.data, body.media, settings).splitlines()[: plan.stop - 1]
    lines[: plan.start - 1] = [b""] * (plan.start - 1)  # so that the rest keep their numbers
    if not (places := [place for place, line in enumerate(lines) if line.strip()]):
        raise EmptySelection("the request has no body")
    kept: dict[str, list[msgspec.Raw]] = {name: [] for name in plan.keep}
    withheld = _withheld(handler, plan.keep)
    for place in places if plan.keep or plan.columns else ():
        members = _members_of(lines[place], place + 1, call)
        try:
            for name, cells in kept.items():
                cells.append(members[name])
            if plan.columns:
                picked = [members[name] for name in plan.columns]
                lines[place] = msgspec.json.encode(picked if len(picked) > 1 else picked[0])
        except KeyError as absent:
            raise InputError(f"line {place + 1}: {unknown_name('column', absent.args[0], members)}") from None
        if withheld and not plan.columns:
            lines[place] = msgspec.json.encode({name: cell for name, cell in members.items() if name not in withheld})
    set_body(call, b"\n".join([*lines, b""]), codecs.JSON_LINES)
    return handler.preprocess(call), Read(len(places), kept)


def _members_of(line: bytes, number: int, call: Call) -> dict[str, msgspec.Raw]:
    try:
        return MEMBERS.decode(line)
    except (ValueError, RecursionError):  # it is invalid, or only holds NaN
        value = json_codec.parse(line, call.settings, number)
    if type(value) is not dict:
        raise InputError(f"line {number} is not an object, so it has no columns for --keep or --column")
    return {name: msgspec.Raw(json.dumps(item)) for name, item in json.loads(line).items()}


def _from_arrow(handler: Handler, call: Call, plan: Plan) -> tuple[Any, Read]:
    from emberlet.cli.scoring import parquet

    table = parquet.from_stream(call.body.data).slice(plan.start - 1, plan.stop - plan.start)
    names = [name for name in table.column_names if name != _PANDAS_INDEX]
    for name in (*plan.keep, *plan.columns):
        if name not in table.column_names:
            raise CannotScore(unknown_name("column", name, names))
    if len(set(names)) < len(names):
        raise CannotScore("the file has two columns of one name")
    if not len(table):
        raise EmptySelection("the file has no rows")
    found = Read(len(table), {name: table[name] for name in plan.keep})
    if isinstance(handler, GraphHandler):
        has_names = handler.features or len(handler.engine.signature.inputs) > 1
        by_name = not plan.columns and (has_names or _names_of(handler)[0] in names)
        columns = {name: parquet.values_of(table[name]) for name in plan.columns or _used(handler, names, plan.keep)}
        return handler.adopt(call, _by_name(handler, columns) if by_name else _by_position(handler, columns)), found
    if plan.columns:
        _set_rows(call, [parquet.values_of(table[name]).tolist() for name in plan.columns])
    elif isinstance(handler, TaskHandler):
        raise CannotScore("name the file's column of texts with --column")
    else:
        records = Records({name: parquet.values_of(table[name]).tolist() for name in names})
        set_body(call, jsonlines.encode(records), codecs.JSON_LINES)
    return handler.preprocess(call), found


def _set_rows(call: Call, columns: list[list[Any]]) -> None:
    rows = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    set_body(call, jsonlines.encode(rows), codecs.JSON_LINES)


def _names_of(handler: GraphHandler) -> list[str]:
    return [*handler.features, *(port.name for port in handler.engine.signature.inputs)]


def _withheld(handler: Handler, keep: Iterable[str]) -> set[str]:
    """The kept columns that a model would refuse. A table model ignores them, and a handler is given everything."""
    if isinstance(handler, TaskHandler):
        return set(keep) - {"inputs", *(port.name for port in handler.signature.inputs)}
    if isinstance(handler, GraphHandler) and not handler.engine.signature.inputs[0].table:
        return set(keep) - set(_names_of(handler))
    return set()


def _used(handler: GraphHandler, names: list[str], keep: Collection[str]) -> list[str]:
    """As in a CSV: those that the model names, or else all but the kept ones that would be too many."""
    if named := [name for name in names if name in _names_of(handler)]:
        return named
    widths = [row_width(port) or 0 for port in handler.engine.signature.inputs]
    return names if len(names) == sum(widths) else [name for name in names if name not in keep] or names


def _by_name(handler: GraphHandler, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    flat = (port for port in handler.engine.signature.inputs if port.shape and row_width(port) == 1)
    shapes = {} if handler.features else {port.name: (-1, *[1] * len((port.shape or ())[1:])) for port in flat}
    return {name: cells.reshape(shapes[name]) if name in shapes else cells for name, cells in columns.items()}


def _by_position(handler: GraphHandler, columns: dict[str, np.ndarray]) -> np.ndarray:
    first, *others = columns.values()
    if not others and (first.ndim > 1 or len(handler.engine.signature.inputs[0].shape or ()) == 1):
        return first
    are_alike = all(cells.dtype == first.dtype for cells in others)
    return np.column_stack([cells if are_alike else cells.astype(object) for cells in columns.values()])
