"""hdfs://: one file, a folder, or a folder of numbered versions. Paths are literal, as in `hdfs dfs`."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from emberlet.model.remote.errors import DownloadError, retrying
from emberlet.model.remote.hdfs_client import connected, with_timeout
from emberlet.model.remote.listings import CHANGED, Listed, check_count, versions_among
from emberlet.model.remote.transfer import Transfer, fingerprint
from emberlet.settings import Settings

_AUTHORITY = re.compile(r"(?:(?:[a-z0-9._-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)?", re.IGNORECASE)
# What must arrive within one timeout: a NameNode's page of names, or about a mebibyte of a DataNode's packets.
_NAMES_AT_ONCE, _PACKETS_AT_ONCE = 1000, 16


def segments(url: str) -> tuple[str, ...]:
    authority, path = _parse(url)
    return f"hdfs://{authority.lower()}", *filter(None, path.split("/"))


def list_versions(url: str, settings: Settings) -> dict[int, tuple[str, str]]:
    return versions_among(_listing(url, settings), url)


def download(url: str, transfer: Transfer) -> bool:
    settings = transfer.settings
    if not (files := _listing(url, settings)):
        raise DownloadError("the folder has no files")
    if transfer.checksum and files[0].name:
        raise DownloadError("a checksum is for a single file, not a folder")
    transfer.revision = fingerprint(files)
    if transfer.revision == transfer.cached_revision:
        return False
    transfer.check_size(sum(file.size for file in files))
    for file in files:
        place = transfer.place(file.name) if file.name else transfer.target
        retrying(url, settings, partial(_copy, url, file, place, transfer))
    if _listing(url, settings) != files:
        raise DownloadError(CHANGED)
    return True


def _listing(url: str, settings: Settings) -> list[Listed]:
    authority, path = _parse(url)

    def attempt() -> list[Listed]:
        files: list[Listed] = []
        with connected(authority, settings) as client:
            found = with_timeout(lambda: client.list_status(path, recursive=True), authority, settings)
            while page := with_timeout(lambda: list(islice(found, _NAMES_AT_ONCE)), authority, settings):
                files += (
                    Listed(each.path.removeprefix(path).lstrip("/"), each.length, str(each.modification_time))
                    for each in page
                    if not each.isdir
                )
                check_count(files, "files", settings)
        return sorted(files)

    return retrying(url, settings, attempt)


def _copy(url: str, file: Listed, place: Path, transfer: Transfer) -> None:
    authority, path = _parse(url)
    source = f"{path.rstrip('/')}/{file.name}" if file.name else path
    transfer.write(place, _chunks(authority, source, transfer.settings))
    if place.stat().st_size != file.size:  # a listing leaves out the last block of a file that is still open
        raise DownloadError(CHANGED)


def _chunks(authority: str, path: str, settings: Settings) -> Iterator[bytes]:
    with connected(authority, settings) as client:
        packets: Any = with_timeout(lambda: iter(client.read(path)), authority, settings)
        while chunk := with_timeout(lambda: b"".join(islice(packets, _PACKETS_AT_ONCE)), authority, settings):
            yield chunk


def _parse(url: str) -> tuple[str, str]:
    authority, _, path = url.partition("://")[2].partition("/")
    if not _AUTHORITY.fullmatch(authority) or "?" in path:
        raise DownloadError("it must be hdfs://[HOST[:PORT]]/PATH, with no user or query")
    parts = list(filter(None, path.split("/")))
    if "." in parts or ".." in parts:
        raise DownloadError("an HDFS path cannot hold '.' or '..'")
    return authority, "/" + "/".join(parts)
