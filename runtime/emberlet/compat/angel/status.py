"""What Angel's status says of a model, beside its versions."""

from collections.abc import Mapping
from typing import Any

_TYPES = {"double": "DT_DOUBLE", "float": "DT_FLOAT", "integer": "DT_INT32", "long": "DT_INT64"}


def status(versions: list[int], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Angel prints a protobuf message without its default values, so version 0 has no number."""
    states = [({"version": str(version)} if version else {}) | {"state": "AVAILABLE"} for version in versions]
    types, dim = types_and_dim(metadata)
    more = {"typeMap": types, "dim": str(dim or "")}
    return {"model_version_status": states} | {key: value for key, value in more.items() if value}


def types_and_dim(metadata: Mapping[str, Any]) -> tuple[dict[str, str], int | None]:
    if not (form := metadata.get("row_form")):
        return {}, None
    if form.kind == "sparse":
        return {f"{part}Type": _TYPES[kind] for part, kind in form.types.items()}, metadata["row_shape"][0]
    return {name: _TYPES.get(kind, "DT_STRING") for name, kind in form.types.items()}, None
