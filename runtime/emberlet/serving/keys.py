"""API keys. A model may have its own beside the server's, which its worker reports in `Description.metadata`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from emberlet.core.errors import Unauthorized
from emberlet.core.messages import Request
from emberlet.core.registry import STYLES

if TYPE_CHECKING:
    from emberlet.serving.manager import Manager
    from emberlet.serving.servable import Servable

KEYS_METADATA = "api_keys"
STYLES_WITH_KEYS = frozenset(name for name, style in STYLES.items() if style.has_keys)

_KEY_HEADERS = (b"x-api-key", b"api-key", b"apikey")


def has_key(headers: Iterable[Sequence[bytes]], keys: Sequence[str]) -> bool:
    from hmac import compare_digest

    return sum(compare_digest(given, key.encode()) for given in _keys_sent(headers) for key in keys) > 0


def check_key(request: Request, keys: Sequence[str]) -> None:
    """A request with no path did not come over the network, and needs no key. Clients compare these messages."""
    if not (keys and request.path):
        return
    headers = [[text.encode("latin-1", "replace") for text in header] for header in request.headers.items()]
    if not any(_keys_sent(headers)):
        raise Unauthorized("Unauthorized. Lack of x-api-key or apikey or api-key in headers.")
    if not has_key(headers, keys):
        raise Unauthorized("Unauthorized. Api-key incorrect.")


def check_model_key(request: Request, manager: "Manager", name: str) -> None:
    """Before the body is read. The worker checks again, since only then is the version chosen and loaded."""
    if manager.style_of(name) in STYLES_WITH_KEYS:  # describing any other model would cost imports
        by_version = _keys_of(manager.model(name).servables.values())
        if all(by_version):
            check_key(request, [key for keys in by_version for key in keys])


def check_latest_key(request: Request, manager: "Manager", name: str) -> None:
    """For a route that describes a model's latest version, whether or not the older ones have keys."""
    for keys in _keys_of(filter(None, [manager.model(name).latest()])):
        check_key(request, keys)


def check_any_key(request: Request, manager: "Manager") -> None:
    """For a route that describes every model. If some models have keys, any of those is accepted."""
    servables = [servable for model in manager.models() for servable in model.servables.values()]
    check_key(request, [key for keys in _keys_of(servables) for key in keys])


def _keys_sent(headers: Iterable[Sequence[bytes]]) -> Iterator[bytes]:
    for name, value in headers:
        if name in _KEY_HEADERS:
            yield value.strip()
        elif name == b"authorization" and value[:7].lower() == b"bearer ":
            yield value[7:].strip()


def _keys_of(servables: Iterable["Servable"]) -> list[Sequence[str]]:
    return [
        servable.pool.describe().metadata.get(KEYS_METADATA, ()) if STYLES[servable.model.style].has_keys else ()
        for servable in servables
    ]
