"""The three steps that every task shares."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emberlet import codecs
from emberlet.codecs.media import negotiate
from emberlet.core.errors import CallerLeft, InputError, PredictionError, RequestTooLarge
from emberlet.core.messages import Description, Measurement
from emberlet.core.registry import TaskRow
from emberlet.core.signature import Signature
from emberlet.handlers.base import Call, array_of, object_of
from emberlet.handlers.graph.independence import MIXES_ROWS, READS_PADDING, Answer, Proof, are_independent, run_for
from emberlet.settings import MEBIBYTE, Settings
from emberlet.tasks.options import schemas
from emberlet.tasks.parts import Head, Item, Preprocessor, Row
from emberlet.tasks.records import as_columns, as_tensor
from emberlet.tasks.requests import RequestReader, TaskRequest
from emberlet.tasks.runs import Graph

TOKEN_COUNT_HEADER = "x-token-count"
TRUNCATED_COUNT_HEADER = "x-truncated-count"

_TOKEN_BYTES = 16  # a queued token takes five bytes; the rest is for the body and its texts


class Usage(NamedTuple):
    tokens: int
    truncated: int  # texts or pairs


class _State(NamedTuple):
    request: TaskRequest  # without its items
    media_type: str
    sources: list[list[Any]]  # of each item's rows
    usage: Usage


class TaskHandler:
    """Keeps no state between calls, so any number of threads may share one."""

    may_change_inputs = False

    def __init__(self, task: TaskRow, preprocessor: Preprocessor, graph: Graph, head: Head, settings: Settings) -> None:
        self.task = task
        self.batching = graph.batching
        self._preprocessor = preprocessor
        self._graph = graph
        self._head = head
        self._independence = Proof(MIXES_ROWS)
        self._padding = Proof(READS_PADDING)
        self._most_bytes = settings.max_queue_mb * MEBIBYTE
        self._reader = RequestReader(preprocessor, task.options, settings)
        self._offers = (codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK, *head.formats)
        # The task as the protocols that deal in tensors see it.
        self.signature = Signature(preprocessor.ports, head.ports)

    def preprocess(self, call: Call) -> list[Row]:
        request = self._reader.read(call.body, call.request.query)
        media_type = negotiate(call.request.headers.get("accept", ""), (call.body.reply_type(), *self._offers))
        return self._rows(call, request, media_type)

    def adopt(self, call: Call, items: list[Any], options: Mapping[str, Any]) -> list[Row]:
        """In place of `preprocess`, for a protocol that has read the body. Options that the task lacks are dropped."""
        own = {name: options[name] for name in self.task.options if name in options}
        return self._rows(call, self._reader.checked(TaskRequest(items, own), call.request.query), codecs.JSON)

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        return [calls]

    def predict(self, calls: list[Call]) -> list[Any]:
        rows: list[Row] = [row for call in calls for row in call.value]
        owners = [call for call in calls for _ in call.value]
        share = self._may_share(calls, len(rows))
        runs = self._graph.plan(rows, pad=self._may_pad(calls, rows)) if share else ([n] for n in range(len(rows)))
        vectors: list[Any] = [None] * len(rows)
        for run in runs:
            if wanted := [index for index in run if not owners[index].request.cancellation.cancelled]:
                sharers = list({owners[index] for index in wanted})
                with suppress(CallerLeft):  # the other runs go on
                    reduced = self._run([rows[index] for index in wanted], sharers, fill=share)
                    for index, vector in zip(wanted, reduced, strict=True):
                        vectors[index] = vector
        results, start = [], 0
        for call in calls:
            own = vectors[start : (start := start + len(call.value))]
            results.append(CallerLeft("request cancelled") if call.request.cancellation.cancelled else own)
        return results

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        request, media_type, *_ = call.state
        value = self.answers(call)
        reply_format = codecs.format_of(media_type)
        if request.one_item and reply_format not in (codecs.JSON_LINES, codecs.CSV):
            value = value[0]
        if request.envelope and reply_format in (codecs.JSON, codecs.MSGPACK):
            value = {request.envelope: value}
        options = {"own_labels": True} if reply_format == codecs.CSV else {}
        return call.body.line_for_line(codecs.codec(reply_format).encode(value, **options), media_type), media_type

    def answers(self, call: Call) -> Any:
        """In place of `postprocess`: one for each item."""
        if not np.isfinite(np.concatenate(call.value, axis=None)).all():
            raise PredictionError("the model gave NaN or infinity for this input")
        results = iter(call.value)
        items = [Item(sources, list(islice(results, len(sources)))) for sources in call.state.sources]
        return self._head.answers(items, call.state.request.options)

    def columns(self, call: Call) -> dict[str, Any]:
        """The answers by field, each with a row for each item."""
        answers, ports = self.answers(call), self._head.ports
        return {ports[0].name: answers} if isinstance(answers, np.ndarray) else as_columns(answers, ports)

    def tensors(self, call: Call) -> dict[str, np.ndarray]:
        columns = self.columns(call)
        return {name: as_tensor(name, rows) if type(rows) is list else rows for name, rows in columns.items()}

    def usage(self, call: Call) -> Usage:
        usage: Usage = call.state.usage
        return usage

    def take_metrics(self) -> list[Measurement]:
        return []

    def describe(self) -> Description:
        answer = self._head.answer_schema
        answers = {"anyOf": [answer, array_of(answer)]}
        wrapped = [object_of({key: answers}) for key in ("outputs", "predictions")]
        info = {"task": self.task.name, "max_batch_size": self.batching.max_size}
        info |= {**self._preprocessor.info, **self._head.info}
        return Description(
            request=self._reader.schema(),
            request_formats=self._reader.formats,
            query=schemas(self.task.options),
            response={"anyOf": [*wrapped, *answers["anyOf"]]},
            response_formats=self._offers,
            example=self._preprocessor.example,
            metadata={"task_signature": self.signature, "task_info": info},
        )

    def close(self) -> None:
        pass

    def _rows(self, call: Call, request: TaskRequest, media_type: str) -> list[Row]:
        # An item of a few bytes grows into a row and an answer, so the body's limit does not bound them.
        row_bytes = self._preprocessor.row_bytes + self._head.answer_bytes(request.options)
        if len(request.items) > (most := max(1, int(self._most_bytes / row_bytes))):
            raise RequestTooLarge(
                f"the request has {len(request.items):,} items, and at most {most:,} fit in memory (--max-queue-mb)"
            )
        most_tokens = int(self._most_bytes / (_TOKEN_BYTES + self._head.token_bytes))
        rows, sources, tokens = list[Row](), list[list[Any]](), 0
        for index, item in enumerate(request.items):
            sources.append([])
            try:
                for row in self._preprocessor.rows_of(item, request.options, call.request.cancellation):
                    # A small item can take seconds to read, and a request can hold thousands.
                    if call.request.cancellation.cancelled:
                        raise CallerLeft("the request was cancelled")
                    rows.append(row)
                    sources[-1].append(row.source)
                    if (tokens := tokens + row.length) > most_tokens or len(rows) > most:
                        limit = f"{most:,} rows" if len(rows) > most else f"{most_tokens:,} tokens"
                        raise RequestTooLarge(f"the request has over the {limit} that fit in memory (--max-queue-mb)")
            except (InputError, RequestTooLarge) as error:
                raise type(error)(f"item {index}: {error}" if len(request.items) > 1 else str(error)) from None
        usage = Usage(tokens, sum(row.is_cut for row in rows))
        call.state = _State(request._replace(items=[], parameters={}), media_type, sources, usage)
        if not self.task.reads_images:
            call.headers |= {TOKEN_COUNT_HEADER: str(usage.tokens), TRUNCATED_COUNT_HEADER: str(usage.truncated)}
        return rows

    def _run(self, rows: Sequence[Row], sharers: list[Call], *, fill: bool) -> Iterable[np.ndarray]:
        output = run_for(sharers, partial(self._graph.run, rows, self._head.outputs, fill=fill))
        return self._head.reduce(output, rows)

    def _may_share(self, calls: list[Call], rows: int) -> bool:
        if self.batching.max_size == 1 or (rows == 1 and not self._graph.fills_one_row()):
            return False

        def trial() -> bool | None:
            made_up, outliers = self._preprocessor.rows_of_one_length()
            size = self._graph.trial_size(made_up[0])
            return are_independent(partial(self._trial_run, calls), made_up, outliers, size)

        return self._independence.holds(trial)

    def _may_pad(self, calls: list[Call], rows: Sequence[Row]) -> bool:
        """Tried rather than assumed: some models read their padding in spite of a mask."""
        is_even = self._preprocessor.padded_length or all(row.length == rows[0].length for row in rows)
        if is_even or not self._preprocessor.can_pad:
            return False
        run = partial(self._trial_run, calls)
        return self._padding.holds(lambda: are_independent(run, self._preprocessor.trial_rows()))

    def _trial_run(self, calls: list[Call], rows: Sequence[Row]) -> list[Answer]:
        size = self.batching.max_size
        runs = (self._run(rows[start : start + size], calls, fill=False) for start in range(0, len(rows), size))
        return [[vector] for vectors in runs for vector in vectors]
