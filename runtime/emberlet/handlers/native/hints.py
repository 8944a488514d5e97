"""What a type hint says, read without importing the libraries that it names."""

import collections.abc
import dataclasses
import types
import typing
from typing import Annotated, Any, Literal, get_args, get_origin

Kind = Literal["any", "text", "bytes", "image", "array", "frame", "list", "mapping", "record", "other"]

_LISTS = (list, tuple, set, frozenset, collections.abc.Sequence, collections.abc.Collection)
_MAPPINGS = (dict, collections.abc.Mapping)
_LIBRARY_KINDS: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): "array",
    ("PIL", "Image"): "image",
    ("pandas", "DataFrame"): "frame",
}


def bare(hint: Any) -> Any:
    """The hint without Annotated, aliases and `| None`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return bare(arguments[0])
    if origin in (typing.Union, types.UnionType):
        others = [argument for argument in arguments if argument is not type(None)]
        return bare(others[0]) if len(others) == 1 else hint
    if type(origin or hint).__name__ == "TypeAliasType":
        return bare(origin.__value__[arguments] if origin else hint.__value__)
    return hint


def kind_of(hint: Any) -> Kind:
    hint = bare(hint)
    base = get_origin(hint) or hint
    if hint is Any or hint is object:
        return "any"
    if not isinstance(base, type):
        return "other"
    if base in (str, bytes, bytearray):
        return "text" if base is str else "bytes"
    if base in _LISTS or base in _MAPPINGS:
        return "list" if base in _LISTS else "mapping"
    fallback: Kind = "record" if fields_of(base) else "other"
    return _LIBRARY_KINDS.get((base.__module__.partition(".")[0], base.__name__), fallback)


def item_of(hint: Any) -> Any:
    arguments = get_args(bare(hint))
    return arguments[0] if arguments and arguments[1:] in ((), (...,)) else Any


def fields_of(record: Any) -> dict[str, tuple[Any, bool]]:
    """Each field's hint and whether it is required, by the name that a request uses. Empty for what has no fields."""
    record = get_origin(bare(record)) or bare(record)
    if hasattr(record, "model_fields"):
        fields = {} if getattr(record, "__pydantic_root_model__", False) else record.model_fields
        return {
            field.alias or name: (field.rebuild_annotation(), field.is_required()) for name, field in fields.items()
        }
    if dataclasses.is_dataclass(record):
        hints = typing.get_type_hints(record)
        return {
            field.name: (hints[field.name], field.default is field.default_factory is dataclasses.MISSING)
            for field in dataclasses.fields(record)
        }
    if typing.is_typeddict(record):
        return {name: (hint, name in record.__required_keys__) for name, hint in typing.get_type_hints(record).items()}
    if hasattr(record, "__struct_fields__"):
        import msgspec

        return {field.encode_name: (field.type, field.required) for field in msgspec.structs.fields(record)}
    return {}


def dtype_of(hint: Any) -> str | None:
    """The element type of `NDArray[np.float32]` and its like."""
    import numpy as np

    arguments = get_args(bare(hint))
    scalar = next(iter(get_args(arguments[1])), None) if len(arguments) == 2 else None
    if scalar is np.str_:
        return "string"
    return np.dtype(scalar).name if scalar in set(np.sctypeDict.values()) and scalar is not np.object_ else None


def needs_pydantic(hint: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether the hint holds pydantic's models or constraints, which only pydantic enforces."""
    if any(hint is earlier for earlier in seen):
        return False
    owner = getattr(hint, "__module__", None) or ""
    if owner.startswith(("pydantic", "annotated_types")) or hasattr(hint, "__pydantic_validator__"):
        return True
    parts = list(get_args(hint))
    if dataclasses.is_dataclass(hint) or typing.is_typeddict(hint):
        parts += typing.get_type_hints(hint, include_extras=True).values()
    return any(needs_pydantic(part, (*seen, hint)) for part in parts)
