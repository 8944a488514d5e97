"""HTTP to one registry: where a request may go, who is shown the login, and which faults may pass."""

import ipaddress
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from time import sleep
from typing import TypeVar

import httpx

from emberlet import __version__
from emberlet.core.errors import EmberletError
from emberlet_packager import progress

RETRY_DELAYS_SECONDS = (0.25, 1, 3)
_LONGEST_WAIT_SECONDS = 60
_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 60
_UPLOAD_SILENCE_SECONDS = 600  # a registry may say nothing while it checks and moves a large blob
_MAX_REDIRECTS = 10
_MAX_ERROR_BYTES = 64 << 10
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# The bytes were checked as they were sent, so these mean that they were spoiled or lost on the way.
_PASSING_CODES = ("BLOB_UPLOAD_INVALID", "BLOB_UPLOAD_UNKNOWN", "DIGEST_INVALID")
_HEADERS = {"User-Agent": f"emberlet/{__version__}", "Accept-Encoding": "identity"}

Body = Callable[[], Iterable[bytes]]  # called again for each time that the request is sent
T = TypeVar("T")


class RegistryError(EmberletError):
    pass


class RegistryRefusal(RegistryError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.answered = status


class RegistryUnavailable(RegistryError):
    """The same request may succeed later."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class Transport:
    def __init__(self, name: str, url: str) -> None:
        self.name, self.url = name, httpx.URL(url)
        self._is_local = is_loopback(self.url.host)
        self._clients: dict[bool, httpx.Client] = {}
        self._check_address(self.url)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def is_own(self, url: httpx.URL) -> bool:
        return _origin(url) == _origin(self.url)

    @contextmanager
    def exchange(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        body: Body | None = None,
        *,
        body_is_secret: bool = False,
    ) -> Iterator[httpx.Response]:
        """The unread reply, after any redirects. `Authorization` goes to the origin of `url` and to no other."""
        try:
            with closing(self._follow(method, url, headers, body, body_is_secret)) as response:
                yield response
        except httpx.TransportError as error:
            problem = f"cannot reach {self.name}: {str(error) or type(error).__name__}"
            if "WRONG_VERSION_NUMBER" in problem or "RECORD_LAYER_FAILURE" in problem:
                raise RegistryError(f"{self.name} does not speak HTTPS, and plain HTTP is for loopback only") from None
            if "CERTIFICATE_VERIFY_FAILED" in problem:
                raise RegistryError(f"{problem}; to trust a private authority, set SSL_CERT_FILE") from None
            raise RegistryUnavailable(problem) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise RegistryError(f"{self.name} gave an answer that cannot be followed: {error}") from None

    def check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        code, reason = _complaint(response)
        message = f"{self.name} answered {response.status_code} ({reason})"
        if response.status_code in _PASSING_STATUSES or response.status_code > 511 or code in _PASSING_CODES:
            asked = response.headers.get("Retry-After", "")
            raise RegistryUnavailable(message, min(float(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else 0)
        raise RegistryRefusal(message, response.status_code)

    def _follow(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: Body | None, body_is_secret: bool
    ) -> httpx.Response:
        """httpx can follow redirects, but cannot send a stream twice, and would turn an upload into a GET."""
        first, sent = _origin(url), {**_HEADERS, **headers}
        for _ in range(_MAX_REDIRECTS):
            self._check_address(url)
            if _origin(url) != first:
                if body_is_secret:
                    raise RegistryError(f"{self.name} redirects the login to another host, {url.netloc.decode()}")
                sent.pop("Authorization", None)
            # Made apart from the client, so that it carries no cookie: Harbor takes one as the mark of a browser.
            request = httpx.Request(method, url, headers=sent, content=body() if body else None)
            silence = _UPLOAD_SILENCE_SECONDS if method in ("PATCH", "PUT") else _SILENCE_SECONDS
            request.extensions["timeout"] = httpx.Timeout(silence, connect=_CONNECT_SECONDS).as_dict()
            response = self._client(url).send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            url = url.join(response.headers["Location"])
        raise RegistryError(f"{self.name} redirects more than {_MAX_REDIRECTS} times")

    def _check_address(self, url: httpx.URL) -> None:
        if url.scheme != "https" and not (url.scheme == "http" and self._is_local and is_loopback(url.host)):
            address = f"{url.scheme}://{url.netloc.decode()}"
            raise RegistryError(f"{self.name} leads to {address}, but plain HTTP is only for a registry on loopback")

    def _client(self, url: httpx.URL) -> httpx.Client:
        """Plain HTTP stays on this machine, so it takes no proxy and need not wait for certificates to load."""
        secure = url.scheme == "https"
        if secure not in self._clients:
            self._clients.setdefault(secure, httpx.Client(trust_env=secure, verify=secure))
        return self._clients[secure]


def retrying(attempt: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return attempt()
        except RegistryUnavailable as fault:
            progress.say(f"{fault}; trying again")
            sleep(max(delay, fault.wait_seconds))
    return attempt()


def read_at_most(response: httpx.Response, most_bytes: int) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > most_bytes:
            raise RegistryError(f"the answer from {response.url.host} is larger than {most_bytes} bytes")
    return bytes(content)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _complaint(response: httpx.Response) -> tuple[str, str]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, RegistryError):
        error = json.loads(read_at_most(response, _MAX_ERROR_BYTES))["errors"][0]
        return str(error.get("code")), " ".join(str(error["message"]).split())[:300]
    return "", response.reason_phrase
