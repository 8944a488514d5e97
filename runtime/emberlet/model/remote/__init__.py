"""Models that live elsewhere. Importing this is cheap: a scheme's module and its libraries load on first use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from emberlet.core import registry
from emberlet.core.errors import unknown_name
from emberlet.model.remote.errors import DownloadError, errors_naming
from emberlet.model.remote.urls import is_remote, public, scheme_of, split_checksum
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.model.checkpoint import Checkpoint
    from emberlet.model.remote.transfer import Transfer

__all__ = ["DownloadError", "fetch", "is_remote", "list_versions", "public"]

_MODULES = {"hdfs": "hdfs", "hf": "hub", "http": "web", "https": "web", "s3": "s3"}


class Scheme(Protocol):
    """What a scheme's module provides. Its URLs carry no checksum, and it fails by raising `DownloadError`."""

    def segments(self, url: str) -> tuple[str, ...]:
        """The origin, then the path, normalised for the allow-list to compare. Uses no network."""

    def list_versions(self, url: str, settings: Settings) -> dict[int, tuple[str, str]]: ...

    def download(self, url: str, transfer: "Transfer") -> bool:
        """Writes the model and sets `transfer.revision`, or returns False if the cached revision is still current."""


def scheme_for(url: str) -> Scheme:
    if (name := scheme_of(url)) not in _MODULES:
        raise DownloadError(unknown_name("scheme", name, _MODULES))
    return cast(Scheme, registry.load(f"model.remote.{_MODULES[name]}"))


def list_versions(url: str, settings: Settings) -> dict[int, tuple[str, str]]:
    """Each numbered folder's URL and a fingerprint of its files; empty if `url` is not a folder of versions."""
    with errors_naming(url, "list"):
        address, checksum = split_checksum(url)
        return {} if checksum else scheme_for(address).list_versions(address, settings)


@contextmanager
def fetch(
    url: str,
    settings: Settings,
    check: Callable[[str], None] | None = None,
    *,
    to_export: bool = False,
    admit: Callable[["Checkpoint"], None] | None = None,
) -> Iterator[Path]:
    """A local file or folder that stays whole and unchanged until the block is left.

    `check` sees the URL and each redirect's target before any connection to it, and raises to refuse.
    `to_export` asks a source that holds several forms of a model for its checkpoint.
    `admit` sees such a checkpoint before its weights are fetched, and raises to refuse.
    """
    from emberlet.model.remote import cache
    from emberlet.model.remote.transfer import Transfer

    if check:
        check(url)
    with ExitStack() as stack:
        with errors_naming(url, "download"):
            address, checksum = split_checksum(url)
            scheme = scheme_for(address)
            name = _file_name(scheme.segments(address))

            def refresh(folder: Path, cached_revision: str | None) -> str | None:
                if checksum and cached_revision is not None:
                    return None
                transfer = Transfer(folder / name, settings, checksum, cached_revision, check, to_export, admit)
                return transfer.revision if scheme.download(address, transfer) else None

            # A checksum fixes the content, so a re-signed URL still hits the cache.
            identity = f"{public(address)}#{checksum}" if checksum else address
            if to_export and scheme_of(address) == "hf":
                identity += "#checkpoint"
            held = stack.enter_context(cache.hold(identity, refresh, settings))
        yield held / name


def _file_name(segments: tuple[str, ...]) -> str:
    last = segments[-1].replace("\\", "/").rpartition("/")[2].replace(":", "_")
    return last if last.strip(".") and last.isprintable() else "model"
