"""Serves a model file with no code. The reply mirrors the request."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial
from math import isnan
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.media import negotiate
from emberlet.codecs.values import MANY_ROWS, is_plain
from emberlet.core.errors import InputError
from emberlet.core.messages import Description, Measurement
from emberlet.engines import Engine, Resources
from emberlet.handlers.base import Builder, Call, on_all_cancelled
from emberlet.handlers.batching import choose_batching
from emberlet.handlers.graph.independence import MIXES_ROWS, READS_PADDING, Proof, values_of
from emberlet.handlers.graph.inputs import Feeds, InputReader
from emberlet.handlers.graph.layout import OutputArranger, check_size, encoded_bytes, whole
from emberlet.model.config import Config
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.handlers.graph.batching import RowBatcher
    from emberlet.handlers.graph.gaps import GapChecker
    from emberlet.handlers.graph.slicing import Slicer

_LINE_FORMATS = (codecs.CSV, codecs.JSON_LINES)
# A request of a few rows, or of some more that are small, runs whole with no thought for its memory.
_FEW_ROWS, _FEW_SMALL_ROWS, _FEW_VALUES = 8, 64, 4096


class GraphHandler:
    """Keeps no state between calls, so any number of threads may share one."""

    may_change_inputs = False

    def __init__(self, engine: Engine, config: Config, settings: Settings) -> None:
        self.engine = engine
        self._max_queue_mb = settings.max_queue_mb
        self._reader = InputReader(engine.signature.inputs, config, settings)
        self.features = self._reader.features
        self._arranger = OutputArranger(engine.signature)
        self.batching = choose_batching(settings, config.batch)
        self._batcher = None
        if self.batching:
            from emberlet.handlers.graph.batching import RowBatcher

            self._batcher = RowBatcher(engine.signature, self.batching)
        self._independence = Proof(MIXES_ROWS if self.batching else "")
        self._padding = Proof(READS_PADDING)
        inputs = () if config.allow_missing else engine.signature.inputs
        self._float_inputs = [port.name for port in inputs if "float" in port.dtype]
        first, *others = engine.signature.outputs
        one_array = first.is_tensor and not others
        self._offers = (codecs.JSON, *_LINE_FORMATS, codecs.MSGPACK, *([codecs.NPY] if one_array else []))

    def preprocess(self, call: Call) -> Feeds:
        feeds, layout = self._reader.read(call.body)
        call.state = layout, self._arranger.count_rows(feeds)
        return feeds

    def adopt(self, call: Call, value: Any) -> Feeds:
        """Takes the inputs from what a handler's `preprocess` returned, in place of the body."""
        feeds, layout = self._reader.read_value(_as_decoded(value))
        call.state = layout, self._arranger.count_rows(feeds)
        return feeds

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        if not (batcher := self._batcher):
            return ([call] for call in calls)
        pad = bool(self.batching and self.batching.pad_value is not None)
        return (part for group in batcher.group(calls, pad=pad) for part in self._proved_groups(batcher, group))

    def predict(self, calls: list[Call]) -> list[Any]:
        try:
            results = self._run(calls)
        except InputError as error:
            if len(calls) > 1:
                raise
            results = [error]
        else:
            if self.engine.answers_every_row:
                return results
        for index, call in enumerate(calls):
            if self._has_gap(call.value):
                results[index] = self._gap_checker.error(call, results[index]) or results[index]
        return results

    def postprocess(self, call: Call) -> tuple[bytes, str]:
        outputs, body = call.value, call.body
        layout, rows = call.state
        media_type, reply_format, codec = _reply_form(
            call.request.headers.get("accept", ""), body.reply_type(), self._offers
        )
        if rows > _FEW_ROWS and reply_format != codecs.NPY:
            check_size(sum(map(encoded_bytes, outputs.values())), rows, self._max_queue_mb)
        if reply_format in _LINE_FORMATS:
            options = {"own_labels": not self.engine.may_return_input_text()} if reply_format == codecs.CSV else {}
            data = codec.encode(self._arranger.by_row(outputs, layout, rows), **options)
        elif reply_format != codecs.NPY:
            encode = codec.encode_long if rows > MANY_ROWS else codec.encode
            data = encode(self._arranger.mirror(outputs, layout, rows))
        elif layout.one_row:
            data = codec.encode(self._arranger.by_row(outputs, layout._replace(keyed=False), 1)[0])
        else:
            data = codec.encode(whole(outputs))
        return body.line_for_line(data, media_type), media_type

    def take_metrics(self) -> list[Measurement]:
        return []

    def describe(self) -> Description:
        from emberlet.handlers.graph import schema

        signature = self.engine.signature
        return Description(
            request=schema.request_schema(signature, self.features),
            request_formats=self._reader.formats,
            response=schema.response_schema(signature),
            response_formats=self._offers,
            example=schema.example(signature),
            signature=signature,
        )

    def close(self) -> None:
        pass

    def _run(self, calls: list[Call]) -> list[Any]:
        feeds, batcher = calls[0].value, self._batcher
        if batcher and (len(calls) > 1 or (batcher.needs_filling(feeds) and self._are_independent(calls))):
            joined = batcher.join(requests := [call.value for call in calls])
            return batcher.split(self.engine.run(joined, partial(on_all_cancelled, calls)), joined, requests)
        rows = self._arranger.count_rows(feeds)
        if rows > _FEW_ROWS and (rows > _FEW_SMALL_ROWS or sum(map(np.size, feeds.values())) > _FEW_VALUES):
            return [self._slicer.run(calls[0], rows)]
        return [self.engine.run(feeds, calls[0].request.cancellation.on_cancel)]

    @cached_property
    def _slicer(self) -> "Slicer":
        from emberlet.handlers.graph.slicing import Slicer

        return Slicer(self.engine, self._independence, self._max_queue_mb)

    @cached_property
    def _gap_checker(self) -> "GapChecker":
        from emberlet.handlers.graph.gaps import GapChecker

        return GapChecker(self.engine, self.features)

    def _proved_groups(self, batcher: "RowBatcher", calls: list[Call]) -> Iterable[list[Call]]:
        if len(calls) == 1 or not self._are_independent(calls):
            return ([call] for call in calls)
        from emberlet.handlers.graph.trials import try_padding

        needs_padding = len({batcher.row_shapes(call.value) for call in calls}) > 1
        if needs_padding and not self._padding.holds(partial(try_padding, self.engine, calls, batcher)):
            return batcher.group(calls, pad=False)
        return [calls]

    def _are_independent(self, calls: list[Call]) -> bool:
        def trial() -> bool | None:
            from emberlet.handlers.graph.trials import try_rows

            return try_rows(self.engine, calls, calls[0].value.keys(), self.batching.max_size if self.batching else 0)

        return self._independence.holds(trial)

    def _has_gap(self, feeds: Feeds) -> bool:
        for name in self._float_inputs:
            values = feeds[name] if type(feeds[name]) is np.ndarray else values_of(feeds[name])
            if values.size and isnan(values.item(values.argmax())):  # NaN counts as largest, and this is quickest
                return True
        return False


@lru_cache(maxsize=128)
def _reply_form(accept: str, mirrored: str, offers: tuple[str, ...]) -> tuple[str, str, ModuleType]:
    """The media type, its format, and the codec."""
    media_type = negotiate(accept, (mirrored, *offers))
    return media_type, (reply_format := codecs.format_of(media_type)), codecs.codec(reply_format)


def _as_decoded(value: Any) -> Any:
    """Handlers return tuples, NumPy scalars, tensors and lists of arrays, none of which a codec gives."""
    if is_plain(value):
        return value
    if isinstance(value, Mapping):
        return {name: _as_decoded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, np.ndarray) and item.shape == value[0].shape for item in value):
            return np.stack(value)
        items = (_as_decoded(item) for item in value)
        return [item.tolist() if isinstance(item, np.ndarray) else item for item in items]
    if hasattr(value, "columns"):
        named = all(isinstance(name, str) for name in value.columns)
        return _as_decoded(value.to_dict(orient="records")) if named else value.to_numpy()
    return np.asarray(value) if hasattr(value, "__array__") or hasattr(value, "__array_interface__") else value


def load(builder: Builder, resources: Resources) -> GraphHandler:
    def make(engine: Engine) -> GraphHandler:
        if not engine.row_form:
            return GraphHandler(engine, builder.model.config, builder.settings)
        from emberlet.handlers.graph.row_forms import HANDLERS

        return HANDLERS[engine.row_form.kind](engine, builder.model.config, builder.settings, engine.row_form)

    return builder.for_engine(resources, make)
