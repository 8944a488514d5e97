"""A handler with code. It is called once for each row, or once for all if it takes rows."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from emberlet import codecs
from emberlet.codecs.json import parse
from emberlet.core.errors import InputError
from emberlet.core.messages import Request
from emberlet.handlers.base import Call, Handler, Rows, ValueHandler
from emberlet.handlers.encoded import EncodedHandler, set_body, text_if_utf8
from emberlet.protocols import hints
from emberlet.protocols.bodies import dumps, map_bytes

# MessagePack keeps NaN and bytes. A handler that reads Accept for itself is asked only for JSON.
_ACCEPT = f"{codecs.MSGPACK}, image/png;q=0.9, {codecs.JSON};q=0.8"
_ABOUT_THE_BODY = ("content-", "inference-header-", "transfer-encoding")


# Of each handler: its inputs (none where only the code knows), its formats, and whether it batches requests.
_known: WeakKeyDictionary[Handler, tuple[Mapping[str, hints.Schema], frozenset[str], bool]] = WeakKeyDictionary()


class _Row(NamedTuple):
    """The translator of one call of the handler."""

    adapter: "CodeAdapter"
    value: Any

    def preprocess(self, handler: Handler, call: Call) -> Any:
        if type(self.value) is bytes:  # a file is a body as it stands
            set_body(call, self.value, codecs.BYTES)
            return handler.preprocess(call)
        return self.adapter.handler.preprocess_value(call, self.value)

    def postprocess(self, handler: Handler, call: Call) -> tuple[bytes, str]:
        self.adapter.add_result(call)
        return b"", ""


class CodeAdapter:
    def __init__(self, handler: Handler, call: Call) -> None:
        if handler not in _known:
            about = handler.describe()
            formats = frozenset(about.request_formats if about.request else ())
            _known[handler] = hints.inputs_of(about), formats, bool(about.metadata.get("batches_requests"))
        self._inputs, self._formats, self._batches_requests = _known[handler]
        self._first = next(iter(self._inputs), None)
        takes_values = hasattr(handler, "preprocess_value")
        self.handler = cast(ValueHandler, handler) if takes_values else EncodedHandler(handler, self._encode)
        self._call = call
        self._results: list[Any] = []
        self._count = 0
        self._row_by_row = False

    def take_rows(self, rows: list[Any]) -> Rows:
        self._count, first = len(rows), rows[0]
        if type(first) is not dict or self._first not in first:
            return self._all(rows) if self._wants_all(first) else self._each(rows)
        if not self._wants_all(first[self._first]):
            return self._each(rows)
        for number, row in enumerate(rows):
            if type(row) is not dict or row.keys() != first.keys():
                raise InputError(f"instance {number} does not have the same keys as the first")
        return self._all({name: self._stacked(name, [row[name] for row in rows]) for name in first})

    def take_columns(self, value: Any) -> Rows:
        return self._all(value)

    def take_tensors(self, tensors: dict[str, np.ndarray], parameters: Mapping[str, Any]) -> Rows:
        fixed = {name: value for name, value in parameters.items() if name in self._inputs and name not in tensors}
        is_bare = len(tensors) == 1 and tensors.keys().isdisjoint(self._inputs)
        if is_bare and self._first:
            tensors, is_bare = {self._first: tensors.popitem()[1]}, False
        lead = self._first if self._first in tensors else next(iter(tensors))
        rows = np.atleast_1d(tensors[lead])
        if not (count := len(rows)):
            raise InputError(f"input {lead!r} has no rows")
        self._count, first = count, rows[:1].tolist()[0]
        if self._wants_all(first):
            if len(tensors) == 1 and not fixed and rows.dtype != object and codecs.NPY in self._formats:
                return self._all(rows)  # keeps the dtype
            values = {name: self._unwrapped(name, array) for name, array in tensors.items()}
            return self._all(values[lead] if is_bare else values | fixed)
        columns = {name: self._column(name, array, lead) for name, array in tensors.items()}
        if is_bare:
            return self._each(columns[lead])
        return self._each(dict(zip(columns, row, strict=True)) | fixed for row in zip(*columns.values(), strict=True))

    def add_result(self, call: Call) -> None:
        self._results.append(self.handler.postprocess_value(call))
        self._call.headers |= _end_to_end(call.headers)

    def rows(self) -> list[Any]:
        if self._row_by_row:
            return self._results
        [result] = self._results
        if type(result) is list and len(result) == self._count:
            return result
        if type(result) is dict and result and all(type(v) is list and len(v) == self._count for v in result.values()):
            return [dict(zip(result, values, strict=True)) for values in zip(*result.values(), strict=True)]
        if self._count == 1:
            return [result]
        raise InputError(f'the handler did not give one result for each of the {self._count} instances: send "inputs"')

    def columns(self) -> Any:
        return self._results if self._row_by_row else self._results[0]

    def outputs(self) -> dict[str, Any]:
        result = self.columns()
        first = result[0] if type(result) is list and result else None
        if type(first) is dict and first and all(type(row) is dict and row.keys() == first.keys() for row in result):
            result = {name: [row[name] for row in result] for name in first}
        named = result if type(result) is dict else {hints.SOLE_OUTPUT: result}
        return {str(name): value for name, value in named.items()}

    def _wants_all(self, first_row: Any) -> bool:
        """Whether the first parameter is for a list of such rows. With no hint, it is if they are numbers."""
        schema = self._inputs.get(self._first or "", {})
        if self._batches_requests:
            return False
        if schema.keys() <= {"default"}:
            while type(first_row) is list and first_row:
                first_row = first_row[0]
            return type(first_row) in (int, float, bool)
        if schema.get("type") != "array" or "prefixItems" in schema:
            return False
        return type(first_row) not in (list, dict) or schema.get("items", {}).get("type") not in hints.SCALARS

    def _is_scalar(self, name: str) -> bool:
        schema = self._inputs.get(name, {})
        return schema.get("type") in hints.SCALARS or "enum" in schema

    def _stacked(self, name: str, values: list[Any]) -> Any:
        if not self._is_scalar(name):
            return values
        if any(value != values[0] for value in values):
            raise InputError(f"the handler takes all the instances at once, so they must agree on {name!r}")
        return values[0]

    def _unwrapped(self, name: str, array: np.ndarray) -> Any:
        return array.item() if array.size == 1 and self._is_scalar(name) else array.tolist()

    def _column(self, name: str, array: np.ndarray, lead: str) -> list[Any]:
        """A value for each row. One that is alone stands for every row."""
        array = np.atleast_1d(array)
        if array.shape[1:] == (1,) and (self._is_scalar(name) or not self._inputs.get(name)):
            array = array[:, 0]
        if len(array) not in (1, self._count):
            raise InputError(f"input {name!r} has {len(array)} rows, but {lead!r} has {self._count}")
        values: list[Any] = array.tolist()
        if self._inputs.get(name, {}).get("type") == "object":  # a tensor can hold one only as JSON
            values = [self._from_json(name, item) if type(item) in (str, bytes) else item for item in values]
        return values * (self._count // len(values))

    def _from_json(self, name: str, item: str | bytes) -> Any:
        try:
            return parse(item.encode() if isinstance(item, str) else item, self._call.settings)
        except InputError as error:
            raise InputError(f"input {name!r} must hold JSON: {error}") from None

    def _all(self, value: Any) -> Rows:
        return Rows(self._request(), [self._row(value)], numbered=False)

    def _each(self, values: Iterable[Any]) -> Rows:
        self._row_by_row = True
        return Rows(self._request(), map(self._row, values), numbered=self._count > 1)

    def _row(self, value: Any) -> _Row:
        if type(value) is dict and not value.keys().isdisjoint(self._inputs):
            value = {name: self._fitted(name, item) for name, item in value.items()}
        elif type(value) is not bytes or self._inputs:
            value = self._fitted(self._first, value)
        return _Row(self, value)

    def _fitted(self, name: str | None, value: Any) -> Any:
        """Both protocols have one type for text and bytes."""
        return value if hints.takes_bytes(self._inputs.get(name or "", {})) else map_bytes(value, text_if_utf8)

    def _encode(self, value: Any) -> tuple[bytes, str]:
        if not self._formats:
            return dumps(value), codecs.JSON
        media_type = codecs.NPY if type(value) is np.ndarray else codecs.MSGPACK
        return codecs.codec(media_type).encode(value), media_type

    def _request(self) -> Request:
        whole, accept = self._call.request, _ACCEPT if self._formats else codecs.JSON
        headers = _end_to_end(whole.headers) | {"content-type": codecs.JSON, "accept": accept}
        request = Request(b"", headers, whole.query, whole.id, whole.path)
        request.cancellation = whole.cancellation
        request.deadline, request.timeout_seconds = whole.deadline, whole.timeout_seconds
        return request


def _end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.startswith(_ABOUT_THE_BODY)}
