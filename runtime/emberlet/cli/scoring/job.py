"""Decides whether a file is one request or many, and turns their replies into one result."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from emberlet import codecs
from emberlet.cli.scoring.bad_rows import error_of, located, names_a_line
from emberlet.cli.scoring.formats import DECIMAL_MARK, HEADER_BYTES, PARQUET, ROW_COUNT, ROW_FORMATS, Plan, format_of
from emberlet.cli.scoring.output import ProgressBar
from emberlet.cli.scoring.source import Source
from emberlet.core.errors import EmberletError, InputError, NotAcceptable, RequestTooLarge, UsageError
from emberlet.core.messages import Reply, Request
from emberlet.serving.offline import OfflineModel
from emberlet.settings import MEBIBYTE

if TYPE_CHECKING:
    from emberlet.cli.scoring.chunks import Chunk
    from emberlet.cli.scoring.parquet import ParquetChunks

_FIRST_ROWS = 512  # and all of a task's chunks, since each of its rows is slow
_MOST_ROWS = 32_768
_REPLY_BYTES = 2 * MEBIBYTE
_IF_INDEPENDENT = "If it never does, pass --chunk-rows 10000"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class Options(NamedTuple):
    content_type: str
    accept: str
    keep: list[str]
    columns: list[str]
    chunk_rows: int | None
    to_file: bool


class Job:
    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._options = options
        self._content_type = options.content_type
        self._parquet: ParquetChunks | None = None
        if format_of(options.content_type) == PARQUET or format_of(options.accept) == PARQUET:
            from emberlet.cli.scoring import parquet  # a missing package is reported before the model loads

            if format_of(options.content_type) == PARQUET:
                self._parquet = parquet.ParquetChunks(source, _FIRST_ROWS)
                source.note_unpacked_size(self._parquet.unpacked_bytes)

    def flags(self) -> dict[str, Any]:
        """For the model. The chunks of a large file fill the cores, so each takes one."""
        in_rows = format_of(self._content_type) in ROW_FORMATS
        to_rows = not self._options.accept or format_of(self._options.accept) in ROW_FORMATS
        return {"threads": 1} if self._source.is_large and in_rows and to_rows else {}

    def run(self, model: OfflineModel, output: IO[bytes]) -> int:
        """Gives the exit status."""
        self._model, self._output, options = model, output, self._options
        self._settle_formats()
        can_split = format_of(self._content_type) in ROW_FORMATS and format_of(self._accept) in ROW_FORMATS
        if not can_split or model.service.settings.batch_transform:
            if options.chunk_rows:
                raise UsageError("--chunk-rows needs CSV, JSON Lines or Parquet, and no EMBERLET_BATCH_TRANSFORM")
            return self._finish(self._whole("only CSV, JSON Lines and Parquet are read and written in chunks"))
        if options.chunk_rows:
            return self._in_chunks()
        if model.servable.model.has_code:
            return self._finish(self._whole(self._why_whole("the handler")))
        if not self._source.is_small:
            return self._in_chunks()
        reply = self._whole("")
        has_no_line = reply.failure and reply.status in (400, 413, 500) and not names_a_line(reply.failure)
        return self._in_chunks() if has_no_line else self._finish(reply)

    def _settle_formats(self) -> None:
        options, style = self._options, self._model.servable.model.style
        if format_of(self._content_type) == codecs.TEXT and self._source.starts_with(_UTF16_MARKS):
            formats = self._model.servable.pool.describe().request_formats
            if options.keep or options.columns or (formats and codecs.TEXT not in formats):
                self._content_type = codecs.CSV  # Excel's "Unicode Text"
        given = format_of(self._content_type)
        self._accept = options.accept or {PARQUET: codecs.CSV}.get(given, given if given in ROW_FORMATS else "")
        wanted = format_of(self._accept)
        # A script or an old server's handler writes its own CSV.
        wants_header = (options.to_file or options.columns or given == PARQUET) and style in ("graph", "task", "native")
        names_answers = wanted == PARQUET or (wanted == codecs.CSV and bool(options.keep or wants_header))
        self._plan = Plan(options.keep, options.columns, wanted, names_answers)
        needs_columns = given == PARQUET or (style, given) == ("task", codecs.CSV)
        self._is_plain = not (names_answers or options.keep or options.columns or needs_columns)

    def _why_whole(self, who: str) -> str:
        return f"{who} gets all the rows at once, since it may let one change another's answer. {_IF_INDEPENDENT}"

    def _whole(self, why: str) -> Reply:
        settings = self._model.service.settings
        most = settings.max_request_bytes
        if self._parquet:
            body = self._parquet.whole() if self._parquet.unpacked_bytes <= most else None
        else:
            body = self._source.whole(most)
        if body is None or len(body) > most:
            limit = f"{settings.max_request_mb:g} MiB, the most for one request (EMBERLET_MAX_REQUEST_MB)"
            return Reply.of_error(RequestTooLarge(f"{self._source.name} is larger than {limit}: {why}"))
        if self._is_plain:
            headers = {"content-type": self._options.content_type, "accept": self._options.accept}
            request = Request(body, {name: value for name, value in headers.items() if value})
        else:
            request = self._request(body, self._content_type, self._plan)
        [reply] = self._model(request, patient=not self._model.servable.model.has_code)
        if why and reply.failure and reply.status == RequestTooLarge.status and self._source.is_gzip:
            reply.failure = reply.failure._replace(message=f"{reply.failure.message}: {why}")
        return reply

    def _finish(self, reply: Reply) -> int:
        if reply.failure:
            raise error_of(reply.failure)
        if reply.status >= 400 and self._options.to_file:
            raise EmberletError(f"the handler answered {reply.status}: {reply.body[:1000].decode(errors='replace')}")
        with self._writing() as write:
            write(reply.body + b"\n" * (reply.content_type == codecs.JSON))
        _report_cut(_count_cut(reply))
        return int(reply.status >= 400)

    def _in_chunks(self) -> int:
        from emberlet.cli.scoring.chunks import TextChunks
        from emberlet.cli.scoring.workers import in_order

        chosen, settings = self._options.chunk_rows, self._model.service.settings
        self._chunks = self._parquet or TextChunks(self._source, self._content_type, _FIRST_ROWS, settings)
        self._chunks.rows = chosen or _FIRST_ROWS
        chunks = iter(self._chunks)
        # The first rows show whether the model can take its rows in chunks, and how large its answers are.
        self._plan = self._plan._replace(is_whole=False, checks_independence=not chosen)
        first = next(((each, got) for each in chunks if not _is_empty(got := self._answer(each))), None)
        if not first or (first[1].failure and first[1].failure.type == "RowsMayDepend"):
            self._plan = self._plan._replace(is_whole=True, checks_independence=False)
            return self._finish(self._whole(self._why_whole("the model")))
        if first[1].failure:
            raise located(*first, self._answer)
        self._plan = self._plan._replace(checks_independence=False)
        self._source.forget()
        if not chosen and self._model.servable.model.style != "task":
            row_bytes = max(1, len(first[1].body) // int(first[1].headers[ROW_COUNT]))
            self._chunks.rows = max(1, min(_MOST_ROWS, _REPLY_BYTES // row_bytes))
        with closing(in_order(self._model, chunks, self._request_for, is_large=self._source.is_large)) as rest:
            self._write_all(chain([first], rest))
        return 0

    def _write_all(self, replies: Iterator[tuple["Chunk", Reply]]) -> None:
        rows, cut, total, header, bar = 0, 0, None, None, ProgressBar()
        marks: dict[str, str] = {}  # where each decimal mark was first read
        try:
            with self._writing() as write:
                for chunk, reply in replies:
                    if _is_empty(reply):
                        continue
                    if reply.failure:
                        raise located(chunk, reply, self._answer)
                    if mark := reply.headers.get(DECIMAL_MARK):
                        marks.setdefault(mark, chunk.place)
                    if len(marks) > 1:
                        raise InputError(
                            f"{marks[',']} have decimal commas, so a point in {marks['.']} could be a decimal mark or "
                            "a thousands separator; write all numbers as 1234.5"
                        )
                    size = int(reply.headers[HEADER_BYTES])
                    if header not in (None, reply.body[:size]):
                        raise NotAcceptable(f"the answers to {chunk.place} have other columns; write JSON Lines")
                    write(reply.body if header is None else reply.body[size:])
                    cut += _count_cut(reply)
                    header = reply.body[:size]
                    bar.show(rows := rows + int(reply.headers[ROW_COUNT]), chunk.progress)
            total = rows
        finally:
            bar.close(total)
        _report_cut(cut)

    @contextmanager
    def _writing(self) -> Iterator[Callable[[bytes], object]]:
        if format_of(self._accept) != PARQUET:
            yield self._output.write
            return
        from emberlet.cli.scoring.parquet import ParquetWriter

        with closing(ParquetWriter(self._output)) as writer:
            yield writer.write
            writer.flush()

    def _answer(self, chunk: "Chunk") -> Reply:
        return self._model(self._request_for(chunk), patient=True)[0]

    def _request_for(self, chunk: "Chunk") -> Request:
        plan = self._plan._replace(start=chunk.lines.start, stop=chunk.lines.stop)
        return self._request(chunk.body, self._chunks.content_type, plan)

    def _request(self, body: bytes, content_type: str, plan: Plan) -> Request:
        headers = {"content-type": content_type, "accept": codecs.JSON if plan.names_answers else self._accept}
        return Request(body, headers, protocol="scoring", parameters={"plan": json.dumps(plan)})


def _count_cut(reply: Reply) -> int:
    return int(reply.headers.get("x-truncated-count", 0))


def _report_cut(count: int) -> None:
    if count:
        print(f"warning: {count:,} of the texts had more tokens than the model takes, and were cut", file=sys.stderr)


def _is_empty(reply: Reply) -> bool:
    return bool(reply.failure and reply.failure.type == "EmptySelection")
