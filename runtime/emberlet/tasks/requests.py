"""Reads any accepted form of request into items and options, and notes the form so that the reply can mirror it."""

from collections.abc import Collection
from typing import Any, NamedTuple

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Form, parse_fields
from emberlet.core.errors import InputError, brief
from emberlet.handlers.base import Schema, object_of
from emberlet.handlers.envelope import REPLY_KEYS, unwrap
from emberlet.settings import Settings
from emberlet.tasks.options import Options, from_fields, read_options, schemas
from emberlet.tasks.parts import Preprocessor

_DATA_FORMATS = (codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK, codecs.FORM, codecs.MULTIPART)


class TaskRequest(NamedTuple):
    items: list[Any]
    parameters: dict[str, Any]  # as they were given
    one_item: bool = False  # it was not in a list
    envelope: str | None = None
    options: Options = Options()  # once they are checked


class RequestReader:
    def __init__(self, preprocessor: Preprocessor, options: Collection[str], settings: Settings) -> None:
        self._preprocessor = preprocessor
        self._options = options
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
        given = {
            name: from_fields(name, [each.data for each in fields[name]]) for name in self._options if name in fields
        }
        given |= request.parameters
        if "raw_scores" in self._options and given.get("raw_scores") is None and _is_bare_query(request):
            given["raw_scores"] = False
        return request._replace(options=read_options(given, self._options))

    def schema(self) -> Schema:
        item = self._preprocessor.item_schema
        bare = [item, {"type": "array", "items": item, "minItems": 1}]
        options = schemas(self._options)
        parameters = {**options, "parameters": {"type": "object", "properties": options}}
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
        if not envelope and type(value) is dict:  # an item that is an object may hold the options too
            parameters = {name: value.pop(name) for name in (*self._options, "parameters") if name in value}
        if type(nested := parameters.pop("parameters", None) or {}) is not dict:
            raise InputError(f"parameters must be an object, not {brief(nested)}")
        is_list = type(value) is list
        return TaskRequest(value if is_list else [value], parameters | nested, not is_list, envelope)

    def _form(self, form: Form) -> TaskRequest:
        """Its items are its files, whatever their fields' names, and its `inputs` fields."""
        parameters, items = dict[str, list[bytes]](), []
        for name, fields in form.items():
            for field in fields:
                if not field.is_text:
                    items.append(self._upload(field.body(self._settings), field.filename or name))
                elif name == "inputs":
                    items.append(self._upload(field.body_as(codecs.TEXT, self._settings), name))
                else:
                    parameters.setdefault(name, []).append(field.data)
        if not items:
            raise InputError("the form needs a file, or a field called inputs")
        if sum(name == "inputs" or not all(field.is_text for field in form[name]) for name in form) > 1:
            raise InputError("give all the form's files one field name, so that the answers keep their order")
        given = {name: from_fields(name, values) for name, values in parameters.items()}
        return TaskRequest(items, given, one_item=len(items) == 1)

    def _upload(self, body: Body, name: str) -> Any:
        if (item := self._preprocessor.item_of(body)) is None:
            raise InputError(f"the file {brief(name)} must be {', '.join(self._preprocessor.formats)}")
        return item


def _is_bare_query(request: TaskRequest) -> bool:
    """That is Text Embeddings Inference's body, whose scores go from 0 to 1 whatever the model's own do."""
    return request.one_item and not request.envelope and type(item := request.items[0]) is dict and "query" in item


def _line(value: Any) -> Any:
    """A line is one item, bare or as {"inputs": item}."""
    item, envelope, others = unwrap(value, ["inputs"])
    if others or (envelope and type(item) is list):
        raise InputError('a line of JSON Lines is one item, or {"inputs": ITEM}; parameters go in the query')
    return item
