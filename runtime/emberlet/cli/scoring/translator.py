"""A worker's first and last steps for a chunk: it picks the rows and columns, and puts kept ones beside the answers."""

import json
from typing import Any

from emberlet.cli.scoring import answers, rows
from emberlet.cli.scoring.formats import DECIMAL_MARK, HEADER_BYTES, PARQUET, ROW_COUNT, CannotScore, Plan, format_of
from emberlet.core.errors import EmberletError
from emberlet.handlers.base import Call, Handler
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph.batching import inputs_with_rows
from emberlet.handlers.graph.trials import try_rows


class RowsMayDepend(EmberletError):
    """The file must then go in one request."""


def preprocess(handler: Handler, call: Call) -> Any:
    plan = Plan(*json.loads(call.request.parameters["plan"]))
    graph = handler if plan.checks_independence and isinstance(handler, GraphHandler) else None
    if graph and any(port.shape and type(port.shape[0]) is int for port in graph.engine.signature.inputs):
        raise RowsMayDepend  # it would refuse a chunk for its length
    call.value, read = rows.read(handler, call, plan)
    call.protocol_state = plan, read
    if graph and not _are_independent(graph, call):
        raise RowsMayDepend
    return call.value


def postprocess(handler: Handler, call: Call) -> tuple[bytes, str]:
    plan, read = call.protocol_state
    wanted, header = plan.result, b""
    must_match = bool(plan.keep or not plan.is_whole)
    if plan.names_answers:
        table = answers.table_of(handler, call, read.size)
        if isinstance(table, answers.OwnReply):
            if must_match or wanted == PARQUET:
                raise _not_rows(table.media_type)
            return table
        _check_count(table.size, read.size if must_match else None)
        if wanted == PARQUET:
            body = answers.as_parquet(table, read.kept)
        else:
            header, body = answers.as_csv(table, read.kept)
    else:
        body, media_type = answers.reply_of(handler, call)
        if not must_match:
            return body, media_type
        if format_of(media_type) != wanted:
            raise _not_rows(media_type)
        _check_count(len(body.splitlines()), read.size)
        body = answers.as_json_lines(body, read.kept) if plan.keep else body + b"\n" * (not body.endswith(b"\n"))
    call.headers |= {HEADER_BYTES: str(len(header)), ROW_COUNT: str(read.size), DECIMAL_MARK: read.decimal_mark}
    return header + body, wanted


def _not_rows(media_type: str) -> CannotScore:
    return CannotScore(
        f"the handler answered with {media_type or 'its own bytes'}, which cannot be matched to the rows"
    )


def _check_count(answer_count: int, row_count: int | None) -> None:
    if row_count not in (None, answer_count):
        raise CannotScore(f"each row needs one answer, but {row_count:,} of them gave {answer_count:,}")


def _are_independent(handler: GraphHandler, call: Call) -> bool:
    """By the model's structure, and by a trial of what that proof assumes."""
    engine, feeds = handler.engine, call.value
    if engine.row_form:
        return engine.keeps_rows_apart(feeds, feeds.keys())
    names = inputs_with_rows(engine.signature, feeds, call.state[1])
    if len(names) < len(feeds) or not engine.keeps_rows_apart(feeds, names):
        return False
    try:
        return try_rows(engine, [call], names) is not False
    except Exception:  # made-up rows may break a model in any way
        return False
