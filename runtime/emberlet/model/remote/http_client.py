"""One GET, through the proxy if there is one, with urllib3's errors as DownloadError. Follows no redirect."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, make_headers, parse_url

from emberlet.model.remote.errors import DownloadError, timeout_error
from emberlet.model.remote.urls import public, scheme_of
from emberlet.settings import Settings

MOST_REDIRECTS = 10

_DEFAULT_PORTS = {"http": 80, "https": 443}


@contextmanager
def get(url: Url, headers: dict[str, str], settings: Settings) -> Iterator[BaseHTTPResponse]:
    try:
        with _pool(url) as pool:
            response = pool.request(
                "GET",
                url.url,
                headers=headers | {"User-Agent": "emberlet"},
                timeout=settings.download_timeout_seconds,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            with response:
                yield response
    except exceptions.HTTPError as error:
        raise _download_error(error, settings) from None


def redirect_target(source: Url, location: str) -> str:
    url = urljoin(source.url, location).partition("#")[0]
    if scheme_of(url) not in ("https", source.scheme):
        allowed = "https" if source.scheme == "https" else "http or https"
        raise DownloadError(f"it redirects to {public(url)}, which is not {allowed}")
    return url


def origin_of(url: Url) -> str:
    return f"{url.scheme}://{url.host}:{_port(url)}"


def _pool(url: Url) -> urllib3.PoolManager:
    proxies = getproxies()
    address = proxies.get(url.scheme or "") or proxies.get("all")
    if not address or proxy_bypass(f"{url.host}:{_port(url)}"):
        return urllib3.PoolManager()
    try:
        proxy = parse(address if scheme_of(address) else f"http://{address}")
    except DownloadError:
        raise DownloadError(f"the proxy variable for {url.scheme} is not an http:// or https:// URL") from None
    login = make_headers(proxy_basic_auth=login_of(proxy), proxy_basic_auth_encoding="utf-8")
    return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=login)


def _download_error(error: Exception, settings: Settings) -> DownloadError:
    if isinstance(error, exceptions.ProxyError):
        cause = _download_error(error.original_error, settings)
        return DownloadError(f"the proxy failed: {cause}", retryable=cause.retryable)
    if isinstance(error, exceptions.NewConnectionError):  # first, because urllib3 counts it as a timeout
        return DownloadError(f"no connection: {error.__cause__ or error}", retryable=True)
    if isinstance(error, exceptions.TimeoutError):
        return timeout_error(settings)
    if isinstance(error, exceptions.SSLError):
        untrusted = isinstance(error.args[0], ssl.SSLCertVerificationError)
        hint = "; SSL_CERT_FILE names the authorities to trust" if untrusted else ""
        return DownloadError(f"TLS failed: {error}{hint}", retryable=not untrusted)
    if isinstance(error, exceptions.ProtocolError):
        return DownloadError(f"the connection broke before the end: {error.args[-1]}", retryable=True)
    return DownloadError(str(error))


def parse(url: str) -> Url:
    try:
        parsed = parse_url(url)
    except exceptions.LocationParseError:  # whose message may quote a password
        raise DownloadError("its host or port is not valid") from None
    if parsed.scheme not in _DEFAULT_PORTS or not parsed.host:
        raise DownloadError("it names no host")
    return parsed


def _port(url: Url) -> int:
    return _DEFAULT_PORTS[url.scheme or ""] if url.port is None else url.port


def login_of(url: Url) -> str | None:
    user, _, password = (url.auth or "").partition(":")
    return f"{unquote(user)}:{unquote(password)}" if url.auth else None
