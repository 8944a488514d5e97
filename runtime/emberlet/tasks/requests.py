"""Reads any accepted form of request into items and parameters, and notes the form so that the reply can mirror it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Form, parse_fields
from emberlet.core.errors import InputError, brief, unknown_name
from emberlet.handlers.base import Schema, object_of
from emberlet.handlers.envelope import REPLY_KEYS, unwrap
from emberlet.settings import Settings
from emberlet.tasks.parts import Preprocessor

_DATA_FORMATS = (codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK, codecs.FORM, codecs.MULTIPART)


class TaskRequest(NamedTuple):
    items: list[Any]
    parameters: dict[str, Any]
    one_item: bool = False  # it was not in a list
    envelope: str | None = None


class RequestReader:
    def __init__(self, preprocessor: Preprocessor, parameters: Mapping[str, Schema], settings: Settings) -> None:
        self._preprocessor = preprocessor
        self._parameters = parameters
        self._settings = settings
        self.formats = (*_DATA_FORMATS, *preprocessor.formats)

    def read(self, body: Body, query: bytes) -> TaskRequest:
        return self.checked(self._body(body), query)

    def checked(self, request: TaskRequest, query: bytes) -> TaskRequest:
        """With the query's parameters added."""
        if not request.items:
            raise InputError("the request has an empty list of inputs")
        # The query also holds what is meant for others, such as model_name.
        fields = parse_fields(query, self._settings)
        given = {name: _number(fields[name][-1].data) for name in self._parameters if name in fields}
        given |= request.parameters
        for name, value in given.items():
            if name not in self._parameters:
                raise InputError(unknown_name("key", name, ["inputs", *self._parameters]))
            if value is not None and (type(value) is not int or value < 1):
                raise InputError(f"{name} must be a whole number from 1 up, or null, not {brief(value)}")
        return request._replace(parameters=given)

    def schema(self) -> Schema:
        item = self._preprocessor.item_schema
        bare = [item, {"type": "array", "items": item, "minItems": 1}]
        parameters = {**self._parameters, "parameters": {"type": "object", "properties": self._parameters}}
        wrapped = [object_of({key: {"anyOf": bare}, **parameters}, [key]) for key in REPLY_KEYS]
        return {"anyOf": [*wrapped, *bare]}

    def _body(self, body: Body) -> TaskRequest:
        if body.data and (item := self._preprocessor.item_of(body)) is not None:
            if self._settings.batch_transform and isinstance(item, str) and "\n" in item.strip():
                raise InputError("in batch transform these lines would get one answer: send application/jsonlines")
            return TaskRequest([item], {}, one_item=True)
        if body.format not in _DATA_FORMATS or not body.data:
            raise body.unsupported(self.formats)
        value = body.decode()
        if body.format == codecs.JSON_LINES:
            return TaskRequest([_line(line) for line in value], {})
        return self._form(value) if type(value) is Form else self._value(value)

    def _value(self, value: Any) -> TaskRequest:
        value, envelope, parameters = unwrap(value)
        if type(nested := parameters.pop("parameters", None) or {}) is not dict:
            raise InputError(f"parameters must be an object, not {brief(nested)}")
        is_list = type(value) is list
        return TaskRequest(value if is_list else [value], parameters | nested, not is_list, envelope)

    def _form(self, form: Form) -> TaskRequest:
        """Its items are its files, whatever their fields' names, and its `inputs` fields."""
        parameters, items = {}, []
        for name, fields in form.items():
            for field in fields:
                if not field.is_text:
                    items.append(self._upload(field.body(self._settings), field.filename or name))
                elif name == "inputs":
                    items.append(self._upload(field.body_as(codecs.TEXT, self._settings), name))
                else:
                    parameters[name] = _number(field.data)
        if not items:
            raise InputError("the form needs a file, or a field called inputs")
        if sum(name == "inputs" or not all(field.is_text for field in form[name]) for name in form) > 1:
            raise InputError("give all the form's files one field name, so that the answers keep their order")
        return TaskRequest(items, parameters, one_item=len(items) == 1)

    def _upload(self, body: Body, name: str) -> Any:
        if (item := self._preprocessor.item_of(body)) is None:
            raise InputError(f"the file {brief(name)} must be {', '.join(self._preprocessor.formats)}")
        return item


def _line(value: Any) -> Any:
    """A line is one item, bare or as {"inputs": item}."""
    item, envelope, others = unwrap(value, ["inputs"])
    if others or (envelope and type(item) is list):
        raise InputError('a line of JSON Lines is one item, or {"inputs": ITEM}; parameters go in the query')
    return item


def _number(data: bytes) -> Any:
    return (
        int(data) if data.isdigit() and len(data) < 10 else None if data == b"null" else data.decode(errors="replace")
    )
