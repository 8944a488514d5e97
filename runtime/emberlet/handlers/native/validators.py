"""Checks a decoded value against a type hint: with msgspec, which is quick to import, unless the hint is pydantic's."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from emberlet.codecs.values import MANY_ROWS
from emberlet.core.errors import InputError, ModelError, RequestTooLarge
from emberlet.handlers.arrays import to_array
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.handlers.native import hints
from emberlet.handlers.native.frames import to_frame
from emberlet.handlers.native.nested_checks import bytes_decoder, typo_check
from emberlet.settings import Settings

_ROWS_OF_NUMBERS = (list[list[float]], list[list[int]])
_LIBRARY_SCHEMAS: dict[str, Schema] = {
    "array": {"type": "array", "items": {}},
    "frame": {"type": "array", "items": {"type": "object"}},
    "image": {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/*"},
}


class Validator(Protocol):
    def convert(self, value: Any, *, from_text: bool = False) -> Any:
        """Raises InputError. With `from_text`, "3" may stand for 3, as in a form."""

    def schema(self, ref_template: str) -> Schema:
        """Named types are under `$defs`."""


def validator_for(hint: Any, settings: Settings, features: Sequence[str] = ()) -> Validator:
    if hints.kind_of(hint) in _LIBRARY_SCHEMAS:
        return _Library(hint, settings, features)
    if not hints.needs_pydantic(hint):
        try:
            return _Msgspec(hint, settings)
        except TypeError:  # such as a union of two kinds of list
            pass
    return _Pydantic(hint)


def _library_value(hint: Any, value: Any, settings: Settings, features: Sequence[str] = ()) -> Any:
    kind = hints.kind_of(hint)
    if kind == "array":
        array = to_array(value, hints.dtype_of(hint))
        return array if array.flags.writeable else array.copy()
    if kind == "image":
        if not isinstance(value, bytes | str):
            raise InputError("expected an image: the file itself, or its base64 in JSON")
        from emberlet.codecs.image import decode_image

        return decode_image(value, settings)
    return to_frame(hints.bare(hint), value, features, settings)


class _Library:
    """An array, an image or a DataFrame."""

    def __init__(self, hint: Any, settings: Settings, features: Sequence[str]) -> None:
        self._hint = hint
        self._features = features
        self._settings = settings
        self._optional = type(None) in getattr(hint, "__args__", ())

    def convert(self, value: Any, *, from_text: bool = False) -> Any:
        if value is None and not self._optional:
            raise InputError("expected a value, not null")
        return None if value is None else _library_value(self._hint, value, self._settings, self._features)

    def schema(self, ref_template: str) -> Schema:
        if hints.kind_of(self._hint) == "frame" and self._features:
            return array_of(object_of({name: {} for name in self._features}, self._features))
        return dict(_LIBRARY_SCHEMAS[hints.kind_of(self._hint)])


class _Msgspec:
    def __init__(self, hint: Any, settings: Settings) -> None:
        msgspec.json.Decoder(hint)  # raises TypeError now rather than at the first request
        self._refuse_typos = typo_check(hint)
        self._pixels = 0  # in the value in hand; a handler instance has one thread
        self._hint = hint
        self._settings = settings

    def convert(self, value: Any, *, from_text: bool = False) -> Any:
        self._pixels = 0
        if self._refuse_typos:
            self._refuse_typos(value)
        if not (type(value) is list and len(value) > MANY_ROWS and self._hint in _ROWS_OF_NUMBERS):
            return self._convert(value, from_text)
        for start in range(0, len(value), MANY_ROWS):  # in place, since a second copy would double the memory
            value[start : start + MANY_ROWS] = self._convert(value[start : start + MANY_ROWS], from_text, start)
        return value

    def _convert(self, value: Any, from_text: bool, start: int = 0) -> Any:
        try:
            return msgspec.convert(value, self._hint, strict=not from_text, str_keys=True, dec_hook=self._custom)
        except msgspec.ValidationError as error:
            raise InputError(re.sub(r"(?<=`\$\[)\d+", lambda row: str(int(row[0]) + start), str(error))) from None

    def _custom(self, hint: Any, value: Any) -> Any:
        if hints.kind_of(hint) == "any":
            return value
        if hints.kind_of(hint) not in _LIBRARY_SCHEMAS:
            raise ModelError(f"the handler's hint {hint} is not a type that a request can be bound to")
        converted = _library_value(hint, value, self._settings)
        if hints.kind_of(hint) == "image":  # all are held at once, and each may have come from a few bytes
            self._pixels += converted.width * converted.height
            if self._pixels > (limit := self._settings.max_image_megapixels) * 1e6:
                raise RequestTooLarge(f"the images together exceed {limit:g} megapixels (--max-image-megapixels)")
        return converted

    def schema(self, ref_template: str) -> Schema:
        def custom(hint: Any) -> Schema:
            return dict(_LIBRARY_SCHEMAS.get(hints.kind_of(hint), {"description": str(hint)}))

        [schema], named = msgspec.json.schema_components([self._hint], schema_hook=custom, ref_template=ref_template)
        return schema | {"$defs": named}


class _Pydantic:
    def __init__(self, hint: Any) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter(hint)
        self._failure = pydantic.ValidationError
        self._decode_bytes = bytes_decoder(hint)

    def convert(self, value: Any, *, from_text: bool = False) -> Any:
        if self._decode_bytes:
            value = self._decode_bytes(value)
        try:
            return self._adapter.validate_python(value)
        except self._failure as error:
            faults = error.errors(include_url=False, include_input=False)[:3]
            places = ["".join(f".{step}" for step in fault["loc"]) for fault in faults]
            lines = (f"{fault['msg']} - at `${place[:100]}`" for fault, place in zip(faults, places, strict=True))
            raise InputError("; ".join(lines)) from None

    def schema(self, ref_template: str) -> Schema:
        return self._adapter.json_schema(ref_template=ref_template.replace("{name}", "{model}"))
