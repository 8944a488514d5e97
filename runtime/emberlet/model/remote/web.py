"""http:// and https://: one file, with redirects followed here so that each can be refused."""

import re
from email.utils import parsedate_to_datetime
from urllib.parse import unquote

from urllib3 import BaseHTTPResponse
from urllib3.util import Url, make_headers

from emberlet.model.remote.errors import RETRYABLE_STATUSES, DownloadError, retrying
from emberlet.model.remote.http_client import MOST_REDIRECTS, get, login_of, origin_of, parse, redirect_target
from emberlet.model.remote.transfer import CHUNK_BYTES, Transfer, fingerprint
from emberlet.settings import Settings


def segments(url: str) -> tuple[str, ...]:
    parsed = parse(url)
    return origin_of(parsed), *map(unquote, (parsed.path or "").rstrip("/").split("/")[1:])


def list_versions(url: str, settings: Settings) -> dict[int, tuple[str, str]]:
    return {}


def download(url: str, transfer: Transfer) -> bool:
    return retrying(url, transfer.settings, lambda: _follow(url, transfer))


def _follow(url: str, transfer: Transfer) -> bool:
    target = parse(url)
    credentials = make_headers(basic_auth=login_of(target), basic_auth_encoding="utf-8")
    for _ in range(MOST_REDIRECTS + 1):
        target = target._replace(auth=None, fragment=None)
        # An ETag or a date says nothing about another URL, and a redirect may have moved on since the last fetch.
        url_hash = fingerprint(target.url)
        cached_etag = re.fullmatch(rf"{url_hash} etag (.+)", transfer.cached_revision or "")
        condition = {"If-None-Match": cached_etag[1]} if cached_etag else {}
        with get(target, credentials | condition, transfer.settings) as response:
            if response.status == 304 and condition:
                return False
            if not (location := response.get_redirect_location()):
                return _save(response, url_hash, transfer)
        target, credentials = _redirect(target, location, transfer), {}
    raise DownloadError(f"it redirects more than {MOST_REDIRECTS} times")


def _redirect(source: Url, location: str, transfer: Transfer) -> Url:
    url = redirect_target(source, location)
    if transfer.check:
        transfer.check(url)
    return parse(url)


def _save(response: BaseHTTPResponse, url_hash: str, transfer: Transfer) -> bool:
    if (status := response.status) != 200:
        cause = f"the server answered {status} {response.reason}"
        raise DownloadError(cause, status, retryable=status in RETRYABLE_STATUSES)
    validator = _validator(response)
    transfer.revision = f"{url_hash} {validator}" if validator else ""
    if validator and transfer.revision == transfer.cached_revision:
        return False
    transfer.check_size(response.length_remaining or 0)
    transfer.write(transfer.target, response.stream(CHUNK_BYTES, decode_content=False))
    return True


def _validator(response: BaseHTTPResponse) -> str | None:
    """Dates are compared here, since If-Modified-Since misses a file that was put back to an older one."""
    if etag := response.headers.get("ETag"):
        return f"etag {etag}"
    try:
        modified, now = (parsedate_to_datetime(response.headers[name]) for name in ("Last-Modified", "Date"))
        # Within its own second a file can change again and keep its date.
        return f"date {modified} {response.length_remaining}" if modified < now else None
    except (KeyError, TypeError, ValueError):
        return None
