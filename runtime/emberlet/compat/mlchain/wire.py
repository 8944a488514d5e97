"""What the server process and the worker must agree on. It imports nothing heavy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from emberlet.compat.mlchain import VERSION
from emberlet.core.messages import Request

PROTOCOL = "mlchain"
SERIALIZERS = ("json", "msgpack", "msgpack_blosc")
ERROR_HEADER = "mlchain-error"  # from the worker to the server process, which removes it


class Metadata(NamedTuple):
    """`Description.metadata["mlchain"]`."""

    version: str = "0.0"
    description: Mapping[str, Any] = {}  # the reply to /api/description
    batched: Mapping[str, tuple[int, float | None]] = {}  # each twin's max_queue and timeout
    keyless_description: Mapping[str, Any] = {}  # the same, for a caller who lacks the project's key


def context_of(request: Request) -> dict[str, str]:
    passed_on = {name.upper().replace("-", "_"): value for name, value in request.headers.items()}
    passed_on = {name: value for name, value in passed_on.items() if name.startswith("MLCHAIN_CONTEXT")}
    return request.headers | {"MLCHAIN_CONTEXT_ID": request.id} | passed_on


def stamp(request: Request, version: str) -> dict[str, str]:
    """What ends every envelope."""
    return {"api_version": version, "mlchain_version": VERSION, "request_id": context_of(request)["MLCHAIN_CONTEXT_ID"]}
