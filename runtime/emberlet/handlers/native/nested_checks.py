"""What the validating libraries leave undone inside nested values."""

from base64 import b64decode
from collections.abc import Callable
from itertools import islice
from typing import Any, get_args

from emberlet.core.errors import InputError, brief, nearest, unknown_name
from emberlet.handlers.native import hints

Visit = Callable[[Any], Any]


def _visitor(hint: Any, own: Callable[[Any], Visit | None], above: tuple[Any, ...] = ()) -> Visit | None:
    """Applies what `own` gives for a hint to each such part of a value. None if no part has any."""
    if hint in above:
        return None
    kind, visit_here = hints.kind_of(hint), own(hint)
    inner = {name: field for name, (field, _) in hints.fields_of(hint).items()} if kind == "record" else {}
    if kind in ("list", "mapping"):
        inner = {"*": hints.item_of(hint) if kind == "list" else (get_args(hints.bare(hint)) or (Any,))[-1]}
    visits = {name: visit for name, part in inner.items() if (visit := _visitor(part, own, (*above, hint)))}
    if not visits:
        return visit_here

    def visit_parts(value: Any) -> Any:
        value = visit_here(value) if visit_here else value
        if isinstance(value, list) and kind == "list":
            return list(map(visits["*"], value))
        if isinstance(value, dict) and kind != "list":
            return {key: visits.get("*", visits.get(key, _unchanged))(item) for key, item in value.items()}
        return value

    return visit_parts


def _unchanged(value: Any) -> Any:
    return value


def typo_check(hint: Any) -> Visit | None:
    """A record may come with spare keys, but one that resembles an absent field would silently get the default."""

    def for_record(record: Any) -> Visit | None:
        fields = hints.fields_of(record)

        def check(value: Any) -> Any:
            if isinstance(value, dict) and (absent := fields.keys() - value.keys()):
                for key in islice((key for key in value if key not in fields), 20):
                    if nearest(str(key)[:100], absent, cutoff=0.65):
                        raise InputError(unknown_name("field", key, absent))
            return value

        return None if all(required for _, required in fields.values()) else check

    return _visitor(hint, for_record)


def bytes_decoder(hint: Any) -> Visit | None:
    """pydantic would take base64 text for the bytes themselves."""

    def decode(value: Any) -> Any:
        try:
            return b64decode(value, validate=True) if isinstance(value, str) else value
        except ValueError:
            raise InputError(f"expected base64, not {brief(value)}") from None

    # pydantic's own Base64Bytes decodes for itself.
    return _visitor(
        hint, lambda part: decode if hints.kind_of(part) == "bytes" and "EncodedBytes" not in repr(part) else None
    )
