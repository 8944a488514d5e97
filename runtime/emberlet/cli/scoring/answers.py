"""A chunk's answers as named columns, and those written beside the kept ones."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from emberlet import codecs
from emberlet.cli.scoring.formats import CannotScore, format_of
from emberlet.cli.scoring.rows import MEMBERS
from emberlet.codecs import csv
from emberlet.codecs import json as json_codec
from emberlet.codecs.values import Records, as_columns
from emberlet.handlers.base import Call, Handler, send_stream
from emberlet.handlers.encoded import decode_reply
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph.layout import Layout, OutputArranger
from emberlet.tasks.handler import TaskHandler

_UNNAMED = "prediction"


class Table(NamedTuple):
    columns: Mapping[str, Any]
    own_labels: bool = False  # none of its text came from the rows or from a handler

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values()), ()))


class OwnReply(NamedTuple):
    body: bytes
    media_type: str


def reply_of(handler: Handler, call: Call) -> OwnReply:
    body, media_type = handler.postprocess(call)
    if call.status >= 400:
        decode_reply(call, body, media_type)  # raises
    return OwnReply(body if isinstance(body, bytes) else send_stream(call, body), media_type)


def table_of(handler: Handler, call: Call, rows: int | None) -> Table | OwnReply:
    """The second for a handler that gives no values, only bytes of its own."""
    if isinstance(handler, TaskHandler):
        return Table(handler.columns(call))
    if isinstance(handler, GraphHandler):
        engine, count = handler.engine, call.state[1]
        split = OutputArranger(engine.signature).by_row
        columns = {name: split({name: output}, Layout(), count) for name, output in call.value.items()}
        return Table(columns, own_labels=not engine.may_return_input_text())
    reply = reply_of(handler, call)
    if format_of(reply.media_type) != codecs.JSON:
        return reply
    value = decode_reply(call, *reply)
    if type(value) is dict and value and all(type(cells) is list and len(cells) == rows for cells in value.values()):
        return Table(value)
    items = value if type(value) is list and (rows != 1 or len(value) == 1) else [value]
    return Table(_by_key(items) or {_UNNAMED: items})


def as_csv(table: Table, kept: Mapping[str, Any]) -> tuple[bytes, bytes]:
    """The header and the rows. Kept cells are not guarded against spreadsheets: they must still match the input's."""
    columns = dict(_flat(table.columns, splits_lists=True))
    header = csv.encode([list(columns)])
    body = csv.encode(Records(columns), own_labels=table.own_labels)
    if not kept:
        return header, body
    kept = _apart_from(columns, kept)
    starts = map(",".join, zip(*(csv.quoted(_texts(cells)) for cells in kept.values()), strict=True))
    lines = map(",".join, zip(starts, body.decode().split("\n"), strict=False))
    return ",".join([*csv.quoted(list(kept)), ""]).encode() + header, "\n".join([*lines, ""]).encode()


def as_parquet(table: Table, kept: Mapping[str, Any]) -> bytes:
    from emberlet.cli.scoring import parquet

    columns = dict(_flat(table.columns, splits_lists=False))
    kept = {name: _texts(cells, gap=None) if type(cells) is list else cells for name, cells in kept.items()}
    return parquet.encode(_apart_from(columns, kept) | columns)


def as_json_lines(reply: bytes, kept: Mapping[str, Any]) -> bytes:
    """Each line of the reply, with the kept values before its own."""
    lines = reply.splitlines()
    records = [MEMBERS.decode(line) if line.startswith(b"{") else {_UNNAMED: msgspec.Raw(line)} for line in lines]
    kept = _apart_from(dict.fromkeys(chain.from_iterable(records)), kept)
    ids = Records({name: _json_values(cells) for name, cells in kept.items()})
    return msgspec.json.Encoder().encode_lines(map(dict.__or__, ids, records))


def _flat(columns: Mapping[str, Any], *, splits_lists: bool) -> Iterator[tuple[str, Any]]:
    """A map's members and a list's items become columns of their own, such as probabilities.yes and embedding.0."""
    for name, cells in columns.items():
        parts: Mapping[Any, Any] | None = None
        if type(cells) is Records:
            parts = cells.columns
        elif type(cells) is list and cells:
            parts = _by_key(cells)
            if not parts and len(cells) == 1 and isinstance(cells[0], np.ndarray):
                cells = cells[0][np.newaxis]
            elif not parts and splits_lists and any(type(cell) in (list, dict) for cell in cells):
                if any(type(cell) is not list or len(cell) != len(cells[0]) or not cell for cell in cells):
                    raise CannotScore(
                        f"{name!r} differs in form from row to row, so it cannot be CSV; write JSON Lines"
                    )
                parts = dict(enumerate(map(list, zip(*cells, strict=True))))
        if isinstance(cells, np.ndarray) and cells.ndim > 1:
            cells = cells.reshape(len(cells), -1)
            if cells.shape[1] == 1:
                cells = cells[:, 0]
            elif splits_lists:
                parts = dict(enumerate(cells.T))
        if parts:
            yield from _flat({f"{name}.{key}": part for key, part in parts.items()}, splits_lists=splits_lists)
        else:
            yield name, cells


def _by_key(items: list[Any]) -> Mapping[Any, Any] | None:
    """None unless they are all records with the same keys."""
    if scores := as_columns(items):
        return scores
    if items and all(type(item) is dict and item.keys() == items[0].keys() for item in items):
        return {key: [item[key] for item in items] for key in items[0]}
    return None


def _apart_from(answers: Mapping[str, Any], kept: Mapping[str, Any]) -> dict[str, Any]:
    """A true label is often kept beside the predicted one."""
    return {f"input.{name}" if name in answers else name: cells for name, cells in kept.items()}


def _json_values(cells: Any) -> list[Any]:
    if type(cells) is not list:
        return [
            cell if type(cell) in (str, int) else msgspec.Raw(json_codec.encode(cell)) for cell in cells.to_pylist()
        ]
    return cells


def _texts(cells: Any, gap: str | None = "") -> list[Any]:
    def text_of(cell: Any) -> str | None:
        if type(cell) is not msgspec.Raw:
            return str(cell)
        written = bytes(cell).decode()
        return msgspec.json.decode(cell) if written[0] == '"' else gap if written == "null" else written

    values = _json_values(cells)
    return values if set(map(type, values)) == {str} else list(map(text_of, values))
