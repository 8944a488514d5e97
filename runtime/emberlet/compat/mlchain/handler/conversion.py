"""ML-Chain's rules for making a value fit a type hint. Where it had none, a native handler's apply."""

import io
import json
import sys
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, get_args, get_origin

import numpy as np

from emberlet.codecs.body import Body
from emberlet.codecs.form import Field
from emberlet.codecs.json import check_limits
from emberlet.codecs.literal import LONGEST_LITERAL, NotALiteral, parse_literal
from emberlet.compat.mlchain.handler.images import Images, is_image
from emberlet.core.errors import InputError, brief
from emberlet.handlers.arrays import to_array
from emberlet.handlers.native import hints
from emberlet.handlers.native.parameter import Parameter
from emberlet.model.config import Config

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "yeah", "y", "1"), True),
    **dict.fromkeys(("false", "no", "n", "none", "null", "0"), False),
}
_NOTHING = ("none", "null", "nil")
_ORDER_IN_A_UNION = (np.ndarray, int, float, bool, bytes, list, set, dict)

# A project's own conversions, which come before the built-in ones.
for_values: dict[tuple[Any, Any], Callable[[Any], Any]] = {}  # by the value's type and the hint
for_files: dict[tuple[str, Any], Callable[[str, bytes], Any]] = {}  # by extension, or *, and hint


class Upload(io.BytesIO):
    """A file for a parameter with no hint, with the members that projects used of Flask's and Starlette's."""

    def __init__(self, field: Field) -> None:
        super().__init__(field.data)
        self.filename = field.filename
        self.content_type = self.mimetype = field.content_type
        self.stream = self.file = self

    def save(self, path: str) -> None:
        with open(path, "wb") as file:
            file.write(self.getvalue())


class Conversion:
    """For one worker. A value is a decoded one, a form's text, or a `Field` for an uploaded file."""

    def __init__(self, images: Images, config: Config) -> None:
        self.images = images
        self._config = config
        self._natives: dict[str, Parameter | None] = {}

    def convert(self, value: Any, hint: Any) -> Any:
        """Raises InputError."""
        if hint is Any or hint is object:
            if type(value) is list and Field in map(type, value):
                return [self.convert(item, Any) for item in value]
            return Upload(value) if isinstance(value, Field) else value
        if get_origin(hint) not in (typing.Union, types.UnionType):
            return self._to_one(value, hint)
        if any(member is Any or _is_instance(value, member) for member in get_args(hint)):
            return self.convert(value, Any)
        failures = []
        for member in sorted((member for member in get_args(hint) if member is not type(None)), key=_rank):
            try:
                return self._to_one(value, member)
            except InputError as error:
                failures.append(str(error))
        if type(None) in get_args(hint) and _spells_none(value):
            return None
        raise InputError("; or ".join(failures))

    def native(self, hint: Any) -> Parameter | None:
        """None for a hint that a native handler could not have either."""
        if (key := repr(hint)) not in self._natives:
            self._natives[key] = None
            with suppress(Exception):
                self._natives[key] = Parameter("", hint, True, self._config, self.images.settings)
        return self._natives[key]

    def _to_one(self, value: Any, hint: Any) -> Any:
        base, kind = get_origin(hint) or hint, hints.kind_of(hint)
        if isinstance(value, Field):
            return self._from_file(value, hint)
        if _is_instance(value, hint if get_args(hint) and kind != "array" else base):
            return value
        for (source, target), function in for_values.items():
            if target == hint and (source is Any or _is_instance(value, source)):
                return function(value)
        if callable(from_json := getattr(base, "from_json", None)):
            return from_json(value)
        if base is typing.Annotated:
            return self._convert_as_native(value, hint)
        if kind in ("array", "image") and isinstance(value, str | bytes):
            return self._from_text_or_image(value, hint)
        if base in (list, set, dict):
            return self._to_collection(value, base, get_args(hint))
        if base in (int, float, bool, str, bytes, bytearray):
            return _to_scalar(value, base)
        return self._convert_as_native(value, hint)

    def _convert_as_native(self, value: Any, hint: Any) -> Any:
        kind, native = hints.kind_of(hint), self.native(hint)
        if native is None or (kind == "other" and _is_plain_class(hint)):
            raise InputError(
                f"{brief(value)} cannot become a {getattr(hint, '__name__', hint)}, which has no from_json"
            )
        is_text = isinstance(value, str)
        if is_text and kind in ("record", "mapping", "list", "frame"):
            value = self._literal(value)
        return native.from_value(value, from_text=is_text)

    def _from_file(self, field: Field, hint: Any) -> Any:
        name = field.filename or ""
        for extension in (name.rpartition(".")[2].lower(), "*"):
            if own := for_files.get((extension, hint)):
                return own(name, field.data)
        kind = hints.kind_of(hint)
        item = hints.kind_of(hints.item_of(hint)) if kind == "list" else None
        if "image" in (kind, item) or ("array" in (kind, item) and is_image(field.data)):
            read = self.images.pictures if "image" in (kind, item) else self.images.uploaded_arrays
            return read(field.data, all_pages=True) if item else read(field.data)[0]
        if item in ("bytes", "array"):
            return [self._from_file(field, hints.item_of(hint))]
        body = field.body(self.images.settings) if kind != "bytes" else None
        if body is None or kind == "text":
            return self._to_one(body.text() if body else field.data, hint)
        return self.from_body(body, hint)

    def from_body(self, body: Body, hint: Any) -> Any:
        """A file or a body in one of the formats that native handlers read."""
        if hasattr(hint, "from_json") or _is_plain_class(hint) or not (native := self.native(hint)):
            return self.convert(body.decode(), hint)
        return native.from_body(body)

    def _from_text_or_image(self, value: str | bytes, hint: Any) -> Any:
        if _spells_none(value):
            return None
        if hints.kind_of(hint) == "image":
            return self.images.pictures(value)[0]
        if isinstance(value, str) and (value.lstrip()[:1] in ("[", "(") or _is_number(value)):
            return to_array(_lists(self._literal(value)), hints.dtype_of(hint))
        try:
            return self.images.array(value)
        except InputError as error:
            if isinstance(value, bytes):
                raise
            raise InputError(f"{error}. An array may also be a JSON list") from None

    def _to_collection(self, value: Any, base: type, inner: tuple[Any, ...]) -> Any:
        given = value
        is_prose = isinstance(value, str) and len(value) > LONGEST_LITERAL and value.lstrip()[:1] not in "[({"
        if isinstance(value, str) and not (is_prose and base is list):
            try:
                value = self._literal(value)
            except NotALiteral:
                if base is not list:
                    raise
        if value is None and given is None:
            raise InputError(f"expected a {base.__name__}, not None")
        if base is dict:
            if not isinstance(value, dict):
                raise InputError(f"expected a dict, not {brief(given)}")
            keys, items = inner if len(inner) == 2 else (Any, Any)
            return {self.convert(key, keys): self.convert(item, items) for key, item in value.items()}
        item = inner[0] if inner else Any
        if isinstance(value, np.ndarray) and value.ndim and hints.kind_of(item) != "array":
            value = value.tolist()
        elif not isinstance(value, list | tuple | set):
            value = [given]
        try:
            return base([self.convert(each, item) for each in value])
        except TypeError:
            if base is list:
                raise
            raise InputError("a set cannot hold lists or dicts") from None

    def _literal(self, text: str) -> Any:
        check_limits(text.encode(errors="replace"), self.images.settings)
        with suppress(ValueError):
            return json.loads(text)
        self.images.allowance.take_literal(min(len(text), LONGEST_LITERAL))
        return parse_literal(text, self.images.settings)


def _to_scalar(value: Any, kind: type) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    with suppress(ValueError, KeyError, OverflowError):
        if isinstance(value, str):
            return (
                _TRUTHS[value.lower()] if kind is bool else kind(value.encode() if "byte" in kind.__name__ else value)
            )
        if (type(value), kind) in ((kind, kind), (int, float), (int, str), (bool, str), (bytes, bytearray)):
            return kind(value)
    raise InputError(f"expected {kind.__name__}, not {brief(value)}")


def _spells_none(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 5 and value.lower() in _NOTHING


def _is_instance(value: Any, hint: Any) -> bool:
    try:
        return isinstance(value, hint)
    except TypeError:  # a hint with arguments, or one that is no class
        return False


def _is_plain_class(hint: Any) -> bool:
    """Whether it is a project's own class, which neither a library nor its fields say how to make."""
    is_own = isinstance(hint, type) and hint.__module__.partition(".")[0] not in sys.stdlib_module_names
    return (
        is_own and hints.kind_of(hint) == "other" and not (issubclass(hint, Enum | tuple) or hints.needs_pydantic(hint))
    )


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        return len(text) < 40 and float(text) is not None
    return False


def _rank(hint: Any) -> int:
    return _ORDER_IN_A_UNION.index(hint) if hint in _ORDER_IN_A_UNION else len(_ORDER_IN_A_UNION)


def _lists(value: Any) -> Any:
    return [_lists(item) for item in value] if isinstance(value, list | tuple) else value
