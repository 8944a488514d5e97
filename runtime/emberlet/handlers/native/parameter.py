"""One parameter of a handler's first step, and how each kind of source fills it."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Field, Form
from emberlet.core.errors import InputError
from emberlet.handlers.graph.sample_header import sample_header
from emberlet.handlers.native import hints
from emberlet.handlers.native.validators import validator_for
from emberlet.model.config import Config
from emberlet.settings import Settings

OBJECT_FORMATS = (codecs.JSON, codecs.MSGPACK, codecs.FORM, codecs.MULTIPART)

_ROW_FORMATS = (codecs.JSON_LINES, codecs.CSV, codecs.NPY)
_MORE_FORMATS = {
    "any": (*_ROW_FORMATS, codecs.TEXT, codecs.BYTES),
    "text": (codecs.TEXT,),
    "bytes": (codecs.BYTES,),
    "image": ("image/jpeg", "image/png", "image/webp", codecs.BYTES),
    "array": _ROW_FORMATS,
    "frame": _ROW_FORMATS,
    "list": _ROW_FORMATS,
    "record": (codecs.CSV,),
    "mapping": (codecs.CSV,),
    "other": (codecs.TEXT,),
}


class Parameter:
    def __init__(self, name: str, hint: Any, required: bool, config: Config, settings: Settings) -> None:
        self.name = name
        self.hint = hint
        self.required = required
        self.make_default: Callable[[], Any] | None = None  # where Python's own default is not the value
        self.kind = hints.kind_of(hint)
        self.validator = validator_for(hint, settings, config.features)
        self.formats = OBJECT_FORMATS + _MORE_FORMATS[self.kind]
        self.field_names = list(hints.fields_of(hint))
        members = get_args(hints.bare(hint)) if self.kind == "other" else [hint]
        self.takes_objects = any(hints.kind_of(member) in ("any", "record", "mapping", "frame") for member in members)
        by_position = self.kind == "array" or (self.kind == "list" and hints.kind_of(hints.item_of(hint)) == "list")
        if by_position and not config.features:
            config = config._replace(features=sample_header(config, settings))
        self._config = config
        self._settings = settings

    def from_value(self, value: Any, *, from_text: bool = False) -> Any:
        if self.kind == "any":
            return value.copy() if isinstance(value, np.ndarray) else value
        if isinstance(value, np.ndarray) and self.kind not in ("array", "frame"):
            value = value.tolist()
        return self.validator.convert(value, from_text=from_text)

    def from_body(self, body: Body, decoded: Any = None) -> Any:
        """The whole of a request's body or of an uploaded file. `decoded` saves decoding it again."""
        if isinstance(decoded, Form) and body.format == codecs.MULTIPART and (upload := decoded.sole_upload()):
            return self.from_body(upload.body(self._settings))
        if self.kind == "bytes" or (self.kind == "image" and not isinstance(decoded, str)):
            return self.from_value(body.data)
        if self.kind == "text" and (body.is_guess or body.media.name.startswith("text/")):
            is_json_string = body.format == codecs.JSON and isinstance(decoded, str)
            return self.from_value(decoded if is_json_string else body.text())
        if body.format not in self.formats and self.kind != "any":
            raise body.unsupported(self.formats)
        value = body.decode() if decoded is None else decoded
        if body.format == codecs.CSV:
            from emberlet.handlers.native.tables import rows_for

            return self.from_value(rows_for(self.hint, value, self._config), from_text=True)
        if isinstance(value, Form):
            fields = hints.fields_of(self.hint)
            value = {name: self._plain(fields.get(name, (Any,))[0], parts) for name, parts in value.items()}
            return self.from_value(value, from_text=True)
        return self.from_value(value, from_text=body.format == codecs.TEXT)

    def from_fields(self, fields: list[Field]) -> Any:
        """A form's or the query's values of this name."""
        if len(fields) == 1 and not fields[0].is_text and not self._lists_files():
            return self.from_body(fields[0].body(self._settings))
        return self.from_value(self._plain(self.hint, fields), from_text=True)

    def _lists_files(self) -> bool:
        return self.kind == "list" and hints.kind_of(hints.item_of(self.hint)) in ("bytes", "image", "array")

    def _plain(self, hint: Any, fields: list[Field]) -> Any:
        kind, [first, *others] = hints.kind_of(hint), fields
        is_json = first.is_text and first.data.lstrip().startswith((b"[", b"{"))
        if (kind == "list" and (others or not is_json)) or (others and kind in ("any", "array", "other")):
            item = float if kind == "array" else hints.item_of(hint) if kind == "list" else Any
            values = [self._plain(item, [field]) for field in fields]
            return (
                validator_for(list[float], self._settings).convert(values, from_text=True) if item is float else values
            )
        if others:
            raise InputError(f"expected one value, but got {len(fields)}")
        if kind == "bytes" or (kind in ("image", "any") and not first.is_text):
            return first.data
        if kind in ("text", "image", "any") or (kind == "other" and not is_json):
            return first.body(self._settings).text()
        body = first.body_as(codecs.JSON, self._settings) if first.is_text else first.body(self._settings)
        return body.decode()
