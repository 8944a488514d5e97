"""The graph handler for each `RowForm`, which adds to the forms that any model file takes."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.core.errors import InputError
from emberlet.core.messages import Description
from emberlet.engines import Engine, RowForm
from emberlet.engines.sparse import SparseRows
from emberlet.handlers.base import Call, array_of, object_of, on_all_cancelled
from emberlet.handlers.envelope import unwrap_unless_input
from emberlet.handlers.graph import GraphHandler, instances
from emberlet.handlers.graph.inputs import Feeds
from emberlet.handlers.graph.instances import SPARSE_KEYS, Instance
from emberlet.handlers.graph.layout import Layout
from emberlet.model.config import Config
from emberlet.settings import Settings

_LIBSVM_FORMATS = (codecs.TEXT, "text/libsvm", "text/x-libsvm")
_OBJECT_FORMATS = (codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK)


class RowFormHandler(GraphHandler):
    def __init__(self, engine: Engine, config: Config, settings: Settings, form: RowForm) -> None:
        super().__init__(engine, config, settings)
        self.form = form

    @abstractmethod
    def feeds_of(self, values: Sequence[Any]) -> Feeds:
        """From the values of instances."""

    def instance(self, item: Any) -> Instance:
        """From one of its JSON forms."""
        return Instance(item)

    def preprocess(self, call: Call) -> Feeds:
        if call.body.format not in _OBJECT_FORMATS:
            return super().preprocess(call)
        value = call.body.decode()
        if feeds := self._read_instances(call, value):
            return feeds
        feeds, layout = self._reader.read_decoded(call.body, value)
        call.state = layout, self._arranger.count_rows(feeds)
        return feeds

    def adopt(self, call: Call, value: Any) -> Feeds:
        return self._read_instances(call, value) or super().adopt(call, value)

    def describe(self) -> Description:
        row_shape = (self.engine.signature.inputs[0].shape or ())[1:]
        return super().describe()._replace(metadata={"row_form": self.form, "row_shape": row_shape})

    def _read_instances(self, call: Call, value: Any) -> Feeds | None:
        """None unless the value holds instances as objects, which are answered as records are."""
        value, envelope = unwrap_unless_input(value, [port.name for port in self.engine.signature.inputs])
        items = value if type(value) is list else [value]
        if not any(type(item) is dict and self._is_instance(item) for item in items):
            return None
        one_row = type(value) is not list
        call.state = Layout(keyed=True, one_row=one_row, records=not one_row, envelope=envelope), len(items)
        return self.feeds_of([self.instance(item).value for item in items])

    def _is_instance(self, item: dict[Any, Any]) -> bool:
        return False


class PmmlHandler(RowFormHandler):
    """A record may have fields that the model lacks, since exporters leave out those that training did not use."""

    def feeds_of(self, values: Sequence[Any]) -> Feeds:
        ports = self.engine.signature.inputs
        columns = instances.read_fields(values, ports)
        return {port.name: columns[port.name].reshape(-1, *[1] * len((port.shape or ())[1:])) for port in ports}

    def instance(self, item: Any) -> Instance:
        return instances.unwrapped(item, dict) if type(item) is dict else Instance(item)

    def _is_instance(self, item: dict[Any, Any]) -> bool:
        fields = self.instance(item).value
        assert isinstance(fields, dict)
        cells = [fields.get(port.name, []) for port in self.engine.signature.inputs]
        return all(isinstance(cell, str | int | float | None) for cell in cells)


class LibsvmHandler(RowFormHandler):
    """Text is one instance a line."""

    def feeds_of(self, values: Sequence[Any]) -> Feeds:
        return {self.engine.signature.inputs[0].name: instances.read_lines(values)}

    def preprocess(self, call: Call) -> Feeds:
        body = call.body
        if body.format not in _LIBSVM_FORMATS and not (body.is_guess and body.format == codecs.BYTES):
            return super().preprocess(call)
        if not (lines := body.text().rstrip().splitlines()):
            raise InputError("the request has no body")
        call.state = Layout(), len(lines)
        return self.feeds_of(lines)

    def describe(self) -> Description:
        description = super().describe()
        formats = tuple(dict.fromkeys((*description.request_formats, *_LIBSVM_FORMATS)))
        return description._replace(request_formats=formats, example=f'["{self.form.example}"]')


class VectorHandler(RowFormHandler):
    """Rows may be sparse, and are then never made dense."""

    def feeds_of(self, values: Sequence[Any]) -> Feeds:
        [port] = self.engine.signature.inputs
        return {port.name: instances.read_vectors(values, port)}

    def instance(self, item: Any) -> Instance:
        return instances.vector_instance(item)

    def group(self, calls: list[Call]) -> Iterable[list[Call]]:
        # Dense and sparse rows may share a run, whatever their shapes.
        return self._batcher.group(calls, pad=True) if self._batcher else super().group(calls)

    def _run(self, calls: list[Call]) -> list[Any]:
        [port] = self.engine.signature.inputs
        parts = [call.value[port.name] for call in calls]
        if len(parts) == 1:
            rows = parts[0]
        elif all(isinstance(part, np.ndarray) for part in parts):
            rows = np.concatenate(parts)
        else:
            rows = SparseRows.join([SparseRows.from_dense(p) if isinstance(p, np.ndarray) else p for p in parts])
        outputs = self.engine.run({port.name: rows}, partial(on_all_cancelled, calls))
        stops = np.cumsum([len(part) for part in parts]).tolist()
        spans = map(slice, [0, *stops], stops)
        return [{name: output[span] for name, output in outputs.items()} for span in spans]

    def describe(self) -> Description:
        description = super().describe()
        indices, values = SPARSE_KEYS
        one = object_of({indices: array_of({"type": "integer"}), values: array_of({"type": "number"})})
        wrapped = object_of({"instances": array_of(one)})
        first = list(self.form.example)
        return description._replace(
            request={"anyOf": [*description.request["anyOf"], one, array_of(one), wrapped]},
            example=f'[{{"{indices}": {first}, "{values}": {[1] * len(first)}}}]',
        )

    def _is_instance(self, item: dict[Any, Any]) -> bool:
        return any(key in item and key not in self.features for key in (*SPARSE_KEYS, "values"))


HANDLERS: dict[str, type[RowFormHandler]] = {"sparse": VectorHandler, "fields": PmmlHandler, "libsvm": LibsvmHandler}
