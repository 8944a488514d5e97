"""The three calls that Emberlet makes to a hub: resolve a revision, list a commit, read a file."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

import msgspec
from urllib3 import BaseHTTPResponse

from emberlet.core.errors import brief
from emberlet.model.remote import http_client, progress
from emberlet.model.remote.errors import RETRYABLE_STATUSES, DownloadError, retrying
from emberlet.model.remote.listings import check_count
from emberlet.model.remote.transfer import CHUNK_BYTES, Transfer
from emberlet.settings import MEBIBYTE

_COMMIT = re.compile(r"[0-9a-f]{40}")

_LARGEST_REPLY_BYTES = 32 * MEBIBYTE

_Reply = TypeVar("_Reply")


class Commit(msgspec.Struct):
    sha: str
    id: str = ""  # the repository's current name


class _LargeFile(msgspec.Struct):
    oid: str  # SHA-256


class Entry(msgspec.Struct):
    type: str
    path: str
    oid: str  # git's SHA-1
    size: int = 0
    lfs: _LargeFile | None = None


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


class Repository:
    def __init__(self, name: str, transfer: Transfer) -> None:
        self._name = name
        self._url = f"hf://{name}"
        self._transfer = transfer
        self._settings = transfer.settings
        try:
            self._origin = http_client.origin_of(http_client.parse(endpoint()))
        except DownloadError:
            raise DownloadError("HF_ENDPOINT is not an http:// or https:// URL") from None
        self._token = os.environ.get("HF_TOKEN", "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):  # urllib3's own error would print the token
            raise DownloadError("HF_TOKEN holds a character that no token has")

    def resolve(self, revision: str) -> Commit:
        """Tries once."""
        commit, _ = self._get_json(f"{endpoint()}/api/models/{self._name}/revision/{quote(revision, safe='')}", Commit)
        if not _COMMIT.fullmatch(commit.sha):
            raise DownloadError(f"the hub gave {brief(commit.sha)} as the commit")
        return commit

    def files(self, commit: str) -> dict[str, Entry]:
        entries: list[Entry] = []
        page = f"{endpoint()}/api/models/{self._name}/tree/{commit}?recursive=true"

        def next_page() -> tuple[list[Entry], str]:
            return self._get_json(page, list[Entry])

        while page:
            found, page = retrying(self._url, self._settings, next_page)
            entries += found
            check_count(entries, "files", self._settings)
            if not found:
                break
        return {entry.path: entry for entry in entries if entry.type == "file"}

    def copy(self, commit: str, file: Entry, name: str) -> None:
        """Saves the file as `name` in the model's folder."""
        place = self._transfer.place(name)

        def attempt() -> None:
            with self._open(f"{endpoint()}/{self._name}/resolve/{commit}/{quote(file.path)}") as response:
                self._transfer.write(place, _verified(response, file))

        retrying(self._url, self._settings, attempt)

    def _get_json(self, url: str, kind: type[_Reply]) -> tuple[_Reply, str]:
        """The reply, and the URL of its next page if it has one."""
        with self._open(url) as response:
            body = bytearray()
            for chunk in response.stream(CHUNK_BYTES):
                body += chunk
                if len(body) > _LARGEST_REPLY_BYTES:
                    raise DownloadError("the hub's reply is too long to be a listing")
            link = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
        try:
            reply = msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError as error:
            raise DownloadError(f"{self._origin} does not answer as a hub does: {error}") from None
        return reply, http_client.redirect_target(http_client.parse(url), link[1]) if link else ""

    @contextmanager
    def _open(self, url: str) -> Iterator[BaseHTTPResponse]:
        for _ in range(http_client.MOST_REDIRECTS + 1):
            target = http_client.parse(url)._replace(auth=None)
            is_hub = http_client.origin_of(target) == self._origin
            headers = {"Authorization": f"Bearer {self._token}"} if self._token and is_hub else {}
            with http_client.get(target, headers, self._settings) as response:
                if response.status == 200:
                    yield response
                    return
                if not (location := response.get_redirect_location()):
                    raise self._status_error(response, is_hub)
            url = http_client.redirect_target(target, location)
        raise DownloadError(f"it redirects more than {http_client.MOST_REDIRECTS} times")

    def _status_error(self, response: BaseHTTPResponse, is_hub: bool) -> DownloadError:
        status = response.status
        who = "the hub" if is_hub else "the hub's storage"
        cause = f"{who} answered {status} {response.reason}"
        if response.headers.get("X-Error-Code") == "RevisionNotFound":
            cause = "the repository has no such revision"
        elif is_hub and status in (401, 403, 404):  # it hides whether a private repository exists
            needs = "that HF_TOKEN may read it" if self._token else "set HF_TOKEN if it is private or gated"
            cause += f"; check the name, and {needs}"
        if wait := _asked_wait(response) if status == 429 else None:
            cause += f"; its limit lasts {wait} s more" + ("" if self._token else ", and is higher with HF_TOKEN")
        return DownloadError(cause, status, retryable=status in RETRYABLE_STATUSES, wait_seconds=wait)


def _asked_wait(response: BaseHTTPResponse) -> int | None:
    """From `RateLimit: "api";r=0;t=55`, which may list several quotas, each with what remains of it and its reset."""
    items = response.headers.get("RateLimit", "").split(",")
    quotas = [dict(re.findall(r";\s*([rt])\s*=\s*(\d{1,9})\b", item)) for item in items]
    resets = [(int(quota.get("r", 0)) == 0, int(quota["t"])) for quota in quotas if "t" in quota]
    if resets:
        return max(resets)[1]
    seconds = re.fullmatch(r"[0-9]{1,9}", response.headers.get("Retry-After", "").strip())
    return int(seconds[0]) if seconds else None


def _verified(response: BaseHTTPResponse, file: Entry) -> Iterator[bytes]:
    """The body, checked against the commit's checksum, so that the host that serves it need not be trusted."""
    digest = hashlib.sha256() if file.lfs else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    done = 0
    with progress.downloading(file.path, file.size) as report:
        for chunk in response.stream(CHUNK_BYTES):
            if (done := done + len(chunk)) > file.size:
                break
            digest.update(chunk)
            yield chunk
            report(done)
    if done != file.size or digest.hexdigest() != (file.lfs or file).oid:
        raise DownloadError(f"{file.path} does not match the checksum in its commit", retryable=True)
