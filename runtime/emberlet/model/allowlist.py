"""Where a caller of the management API may load models from."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from emberlet.core.errors import Forbidden, UsageError, brief
from emberlet.model.remote import DownloadError, is_remote, public, scheme_for


class Allowlist:
    """Matches whole path segments. A location that two programs could read differently is refused."""

    def __init__(self, prefixes: Sequence[str], *, any_url: bool = False) -> None:
        self._any_url = any_url
        self._folders: list[str] = []
        self._urls: list[tuple[str, ...]] = []
        for prefix in prefixes:
            try:
                if not is_remote(prefix):
                    self._folders.append(os.path.abspath(_local_path(prefix)))
                elif public(prefix) == prefix and "*" not in prefix:
                    self._urls.append(_segments(prefix))
                else:
                    raise ValueError("a prefix takes no credentials, query, checksum or wildcard")
            except (DownloadError, ValueError) as cause:
                raise UsageError(f"cannot allow the source {public(prefix)!r}: {cause}") from None

    def check(self, location: str) -> None:
        try:
            if not (self._has_url(location) if is_remote(location) else self._has_path(location)):
                raise ValueError("it is not under --model-store or an --allow-source prefix")
        except (DownloadError, OSError, ValueError) as cause:
            raise Forbidden(f"{brief(public(location), 300)} is not an allowed source: {cause}") from None

    def _has_url(self, url: str) -> bool:
        segments = _segments(url.partition("#")[0])
        return self._any_url or any(segments[: len(prefix)] == prefix for prefix in self._urls)

    def _has_path(self, location: str) -> bool:
        path = _local_path(location)
        folders = [os.path.realpath(folder) for folder in self._folders]
        # `link/..` resolves differently before and after normalising, so both results must be inside.
        resolved = (Path(os.path.realpath(path)), Path(os.path.realpath(os.path.abspath(path))))
        return all(any(each.is_relative_to(folder) for folder in folders) for each in resolved)


def _local_path(location: str) -> str:
    if location.lower().startswith("file://"):
        from urllib.request import url2pathname

        url = urlsplit(location)
        if url.netloc not in ("", "localhost"):
            raise ValueError("a file:// URL must name a path on this machine, as file:///PATH")
        location = url2pathname(url.path)
    if not location or "\0" in location:
        raise ValueError("it is not a path")
    return os.path.expanduser(location)


def _segments(url: str) -> tuple[str, ...]:
    if "\\" in url.partition("?")[0] or not url.isprintable():
        raise ValueError("it holds a backslash or a control character")
    segments = scheme_for(url).segments(url)
    if any(map(_may_traverse, segments[1:])):
        raise ValueError("its path holds a '..' that the server might follow")
    return segments


def _may_traverse(segment: str) -> bool:
    """Some servers decode more than once, take a backslash for a slash, or drop what follows a semicolon."""
    for _ in range(3):
        segment = unquote(segment)
    return unquote(segment) != segment or any(part.strip() == ".." for part in re.split(r"[/\\;\0]", segment))
