"""One served method, and how a request fills its parameters."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Field
from emberlet.compat.mlchain.handler.conversion import Conversion
from emberlet.compat.mlchain.handler.images import is_image
from emberlet.compat.mlchain.handler.serializers import unwrap
from emberlet.compat.mlchain.shim.batching import Batcher
from emberlet.core.errors import InputError, brief
from emberlet.core.logs import log
from emberlet.handlers.native import hints
from emberlet.handlers.native.binding import VARIADIC, Binder, resolve_hint
from emberlet.handlers.native.parameter import Parameter
from emberlet.model.config import Config

_SCALAR = str | int | float | None


class Function:
    def __init__(self, name: str, method: Callable[..., Any], conversion: Conversion) -> None:
        self.name = name
        self.method = method
        self._conversion = conversion
        self._has_warned = False
        try:
            self.signature = inspect.signature(method)
        except (ValueError, TypeError):  # written in C
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        declared = self.signature.parameters.values()
        self._arguments = {
            found.name: _Argument(found, self._hint(found), conversion)
            for found in declared
            if found.kind not in VARIADIC
        }
        self._more_values, self._more_keys = (
            next((found.name for found in declared if found.kind is kind), None) for kind in VARIADIC
        )
        self.binder = Binder(self._arguments, conversion.images.settings, takes_any_key=bool(self._more_keys))

    def bind_body(self, body: Body, query: bytes) -> inspect.BoundArguments:
        """By the native handlers' rules, which refuse a key that the method lacks."""
        return self._bound(self.binder.bind(body, query), ())

    def bind(self, values: Sequence[Any], named: Mapping[str, Any]) -> inspect.BoundArguments:
        """By ML-Chain's, which drop it."""
        places = list(self._arguments)
        if self._more_values:
            places = places[: list(self.signature.parameters).index(self._more_values)]
        given, spare = {**dict(zip(places, values, strict=False)), **named}, values[len(places) :]
        dropped = [] if self._more_keys else [brief(name) for name in given if name not in self._arguments]
        dropped += [f"{len(spare)} by position"] if spare and not self._more_values else []
        if dropped and not self._has_warned:
            self._has_warned = True
            log.warning("%s was sent arguments that it does not take, and drops: %s", self.name, ", ".join(dropped[:9]))
        arguments = {}
        for name, value in given.items():
            argument = self._arguments.get(name)
            try:
                arguments[name] = argument.convert(value) if argument else self._conversion.convert(value, Any)
            except InputError as error:
                raise InputError(f"{name!r}: {error}") from None
        if absent := [name for name, found in self._arguments.items() if found.required and name not in given]:
            raise InputError(f"Missing params {absent}")
        return self._bound(arguments, self._conversion.convert(list(spare), Any))

    def _bound(self, arguments: dict[str, Any], spare: Sequence[Any]) -> inspect.BoundArguments:
        bound = self.signature.bind_partial()
        bound.arguments.update({name: value for name, value in arguments.items() if name in self._arguments})
        if self._more_values:
            bound.arguments[self._more_values] = tuple(spare)
        if self._more_keys:
            bound.arguments[self._more_keys] = {key: arguments[key] for key in arguments if key not in self._arguments}
        bound.apply_defaults()
        return bound

    def _hint(self, found: inspect.Parameter) -> Any:
        annotation = found.annotation
        try:
            if isinstance(annotation, tuple | list):  # ML-Chain's own spelling of a union
                annotation = typing.Union[tuple(annotation)]  # noqa: UP007
            return resolve_hint(self.method.method if isinstance(self.method, Batcher) else self.method, annotation)
        except Exception as error:
            log.warning("%s of %s is passed as it comes, as its hint cannot be read: %s", found.name, self.name, error)
            return Any


def values_of(fields: Sequence[Field]) -> list[Any]:
    """A form's text as text, and its files as they are."""
    try:
        return [field if field.filename is not None else field.data.decode() for field in fields]
    except UnicodeDecodeError:
        raise InputError("a form's text is not UTF-8; send it as a file") from None


def value_of(fields: Sequence[Field]) -> Any:
    values = values_of(fields)
    return values[0] if len(values) == 1 else values


class _Argument(Parameter):
    """A native handler's parameter, with ML-Chain's conversions."""

    def __init__(self, found: inspect.Parameter, hint: Any, conversion: Conversion) -> None:
        known = hint if conversion.native(hint) else Any
        super().__init__(found.name, known, found.default is found.empty, Config(), conversion.images.settings)
        self.declared = hint
        self._default = found.default
        self._conversion = conversion
        self.takes_objects |= hasattr(hint, "from_json")
        self.takes_images = not {"array", "image"}.isdisjoint(map(hints.kind_of, (hint, *typing.get_args(hint))))
        if self.takes_images:
            self.formats = tuple(dict.fromkeys([*self.formats, "image/jpeg", "image/png", codecs.BYTES]))

    def convert(self, value: Any) -> Any:
        if isinstance(self._default, _SCALAR) and isinstance(value, _SCALAR) and value == self._default:
            return value
        return self._conversion.convert(value, self.declared)

    def from_value(self, value: Any, *, from_text: bool = False) -> Any:
        if isinstance(value, str) or not from_text or not (native := self._conversion.native(self.declared)):
            return self.convert(unwrap(value, self._conversion.images))
        return native.from_value(value, from_text=True)  # a table's rows or a form's fields

    def from_fields(self, fields: list[Field]) -> Any:
        return self.convert(value_of(fields))

    def from_body(self, body: Body, decoded: Any = None) -> Any:
        if self.takes_images and is_image(body.data):
            return self.convert(Field(body.data, body.media.name, ""))
        return super().from_body(body, decoded)
