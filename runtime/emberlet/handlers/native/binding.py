"""Binds a request to the parameters of a handler's first step."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_type_hints

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.form import Form, parse_fields
from emberlet.codecs.part import NoRecords
from emberlet.codecs.values import is_from
from emberlet.core.errors import InputError, ModelError, brief, listing, unknown_name
from emberlet.handlers.native import hints
from emberlet.handlers.native.parameter import OBJECT_FORMATS, Parameter
from emberlet.model.config import Config
from emberlet.settings import Settings

ENCODED = object()  # in place of a decoded value: the body is yet to be read
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_HINTS_FROM_DEFAULTS: dict[type, Any] = {bool: bool, int: int | float, float: float}


def own_parameters(step: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that Emberlet must fill. aws-embedded-metrics' @metric_scope supplies `metrics` itself."""
    is_scoped = getattr(step, "__globals__", {}).get("__name__", "").startswith("aws_embedded_metrics")
    declared = inspect.signature(step).parameters.values()
    return [found for found in declared if not (is_scoped and found.name == "metrics")]


def binder_for(step: Callable[..., Any], config: Config, settings: Settings, *, one_item: bool) -> "Binder":
    """With `one_item`, the step takes a list, and a request is one item of it."""
    declared = own_parameters(step)
    takes_any_key = any(found.kind is found.VAR_KEYWORD for found in declared)
    parameters = {
        found.name: _parameter(step, found, config, settings, one_item)
        for found in declared
        if found.name != "context" and found.kind not in VARIADIC
    }
    if one_item and (len(parameters) != 1 or takes_any_key):
        raise ModelError("a batching `predict` takes one list: bind other parameters in `preprocess`")
    return Binder(parameters, settings, takes_any_key=takes_any_key)


class Binder:
    def __init__(self, parameters: Mapping[str, Parameter], settings: Settings, *, takes_any_key: bool) -> None:
        self._settings = settings
        self._takes_any_key = takes_any_key
        self.parameters = parameters
        self.first = next(iter(self.parameters.values()), None)  # the one that may take the whole body
        self.formats = self.first.formats if self.first else OBJECT_FORMATS

    def bind(self, body: Body, query: bytes, decoded: Any = ENCODED) -> dict[str, Any]:
        """`decoded` takes the place of the body, where a translator has read it."""
        arguments: dict[str, Any] = {}
        if query:  # other keys are left alone, since routing and caches use the query too
            fields = parse_fields(query, self._settings)
            self._bind_by_name(Form({name: fields[name] for name in fields if name in self.parameters}), arguments)
        has_body = decoded is not ENCODED or body.data
        if has_body and (self.first or self._takes_any_key):
            self._bind_body(body, decoded, arguments)
        if absent := [name for name, found in self.parameters.items() if found.required and name not in arguments]:
            raise InputError(f"missing {listing(absent)}" + ("" if has_body else "; the request has no body"))
        for name, found in self.parameters.items():
            if found.make_default and name not in arguments:
                arguments[name] = found.make_default()
        return arguments

    def _bind_body(self, body: Body, decoded: Any, arguments: dict[str, Any]) -> None:
        if is_encoded := decoded is ENCODED:
            if codecs.TEXT not in self.formats:
                body.expect_table()
            decoded = self._peek(body)
        if isinstance(decoded, dict) and self._is_by_name(decoded, body):
            self._bind_by_name(decoded, arguments)
        elif self.first is None:
            raise InputError("expected an object")
        elif is_encoded:
            self._fill(self.first.name, arguments, self.first.from_body, body, decoded)
        else:
            self._fill(self.first.name, arguments, self.first.from_value, decoded)

    def _peek(self, body: Body) -> Any:
        """The decoded body, if it could be an object that holds parameters."""
        if body.format not in OBJECT_FORMATS:
            return None
        try:
            if not (self.first and self.first.kind == "array") or b"{" in body.data[:64]:
                return body.decode()
            value = body.decode_numbers()
            return value.astype("int64") if getattr(value, "dtype", None) == "uint8" else value  # as a small body gives
        except InputError:
            kind = self.first and self.first.kind
            is_broken_object = body.data.lstrip().startswith(b"{")
            if kind == "bytes" or (kind in ("text", "image") and body.is_guess and not is_broken_object):
                return None  # it only looked like JSON or a form
            raise

    def _is_by_name(self, decoded: dict[Any, Any], body: Body) -> bool:
        first = self.first
        if first is None or self._takes_any_key:
            return True
        if first.name in decoded:
            # A record with a field of the parameter's own name is still that record.
            return first.name not in first.field_names or isinstance(decoded[first.name], dict)
        if body.format == codecs.MULTIPART and isinstance(decoded, Form) and decoded.sole_upload():
            return not decoded.keys().isdisjoint(self.parameters)
        if not decoded.keys().isdisjoint(self.parameters):
            return True
        if first.kind == "bytes":
            return body.format == codecs.MULTIPART
        is_text_like_a_form = first.kind == "text" and body.format == codecs.FORM and b" " in body.data
        return not (first.takes_objects or is_text_like_a_form)

    def _bind_by_name(self, given: dict[Any, Any], arguments: dict[str, Any]) -> None:
        for name, value in given.items():
            parameter = self.parameters.get(name)
            if parameter is None:
                if not self._takes_any_key or not isinstance(name, str) or name in ("self", "context"):
                    raise InputError(unknown_name("key", name, self.parameters))
                parameter = Parameter(name, Any, False, Config(), self._settings)
            self._fill(
                name, arguments, parameter.from_fields if isinstance(given, Form) else parameter.from_value, value
            )

    @staticmethod
    def _fill(name: str, arguments: dict[str, Any], convert: Callable[..., Any], *source: Any) -> None:
        if name in arguments:
            raise InputError(f"{name!r} is given both in the query and in the body")
        try:
            arguments[name] = convert(*source)
        except NoRecords:
            raise
        except InputError as error:
            raise InputError(f"{brief(name)}: {error}") from None


def _parameter(
    step: Callable[..., Any], found: inspect.Parameter, config: Config, settings: Settings, one_item: bool
) -> Parameter:
    where = f"parameter {found.name!r} of {step.__name__}"
    if found.kind is found.POSITIONAL_ONLY:
        raise ModelError(f"{where} is positional-only, but requests are bound by name")
    try:
        hint = resolve_hint(step, found.annotation)
        required, make_default = one_item or found.default is found.empty, None
        if one_item:
            hint = hints.item_of(hint) if hints.kind_of(hint) == "list" else Any
        elif is_from(found.default, "pydantic") and hasattr(found.default, "is_required"):  # top: int = Field(3, ge=1)
            hint, required = Annotated[hint, found.default], found.default.is_required()
            make_default = partial(found.default.get_default, call_default_factory=True)
        elif found.default is None and hint is not Any:
            hint = hint | None
        elif hint is Any:  # `top=1` with no hint must not arrive from a query as text
            hint = _HINTS_FROM_DEFAULTS.get(type(found.default), Any)
        parameter = Parameter(found.name, hint, required, config, settings)
        parameter.make_default = make_default
        return parameter
    except Exception as error:
        raise ModelError(f"{where} has a type hint that cannot be used: {error}") from None


def resolve_hint(step: Callable[..., Any], annotation: Any) -> Any:
    """One annotation at a time, so that a name imported only for type checkers, such as Context, does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any

    def holder() -> None: ...

    holder.__annotations__ = {"hint": annotation}
    return get_type_hints(holder, getattr(inspect.unwrap(step), "__globals__", {}), include_extras=True)["hint"]
