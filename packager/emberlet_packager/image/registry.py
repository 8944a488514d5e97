"""A client for one repository of an image registry. Each method makes one try: callers wrap it in `retrying`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import httpx

from emberlet_packager.image.auth import Authorizer
from emberlet_packager.image.credentials import Credentials, find_credentials
from emberlet_packager.image.ecr import Ecr, NoAwsCredentials, is_ecr
from emberlet_packager.image.oci import MANIFEST_TYPE, MAX_DOCUMENT_BYTES, READABLE_TYPES, Descriptor, Image, digest_of
from emberlet_packager.image.reference import DOCKER_HUB, Reference
from emberlet_packager.image.store import Store
from emberlet_packager.image.transport import (
    Body,
    RegistryError,
    RegistryRefusal,
    RegistryUnavailable,
    Transport,
    is_loopback,
    read_at_most,
)

_ACCEPT = {"Accept": ", ".join(READABLE_TYPES)}
_DIGEST_HEADER = "Docker-Content-Digest"


class Repository:
    """Several threads may use one at once."""

    def __init__(self, reference: Reference, aws_session: Any = None, *, to_push: bool = False) -> None:
        self._to_push = to_push
        url, find = _locate(reference, aws_session, to_push)
        self._transport = Transport(reference.registry, url)
        self._root = self._transport.url.join(f"/v2/{reference.repository}/")
        scope = f"repository:{reference.repository}:{'pull,push' if to_push else 'pull'}"
        self._authorizer = Authorizer(self._transport, find, scope)

    def close(self) -> None:
        self._transport.close()

    def manifest(self, tag_or_digest: str) -> bytes:
        with self._request("GET", f"manifests/{tag_or_digest}", _ACCEPT) as response:
            return read_at_most(response, MAX_DOCUMENT_BYTES)

    def blob(self, digest: str, consume: Callable[[Iterator[bytes]], object]) -> None:
        with self._request("GET", f"blobs/{digest}") as response:
            consume(response.iter_bytes())

    def tagged(self, tag: str) -> str | None:
        """The digest that the tag stands for, if it exists and this login may read it."""
        try:
            return digest_of(self.manifest(tag))
        except RegistryRefusal as refusal:
            if refusal.answered not in (403, 404):
                raise
            return None

    def has(self, blob: Descriptor) -> bool:
        try:
            size = self._send("HEAD", f"blobs/{blob.digest}").headers.get("Content-Length")
        except RegistryRefusal as refusal:
            if refusal.answered != 404:
                raise
            return False
        return size in (None, "0", str(blob.size))  # some registries do not say

    def begin_upload(self, blob: Descriptor, mount_from: str | None) -> httpx.URL | None:
        """Where to send the blob, or None if the registry took it from the repository `mount_from`."""
        if mount_from:
            with suppress(RegistryRefusal, RegistryUnavailable):  # whatever stops a mount, an upload may still work
                response = self._send("POST", f"blobs/uploads/?mount={blob.digest}&from={mount_from}")
                return None if response.status_code == 201 else self._location(response)
        return self._location(self._send("POST", "blobs/uploads/"))

    def upload(self, location: httpx.URL, blob: Descriptor, body: Body) -> None:
        """In one PATCH, because ECR answers a second one with success and drops its bytes."""
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob.size)}
        location = self._location(self._send("PATCH", location, headers, body))
        # The query is the registry's own, and may be signed, so it is added to and not rewritten.
        query = b"&".join(filter(None, [location.query, f"digest={blob.digest}".encode()]))
        stored_as = self._send("PUT", location.copy_with(query=query)).headers.get(_DIGEST_HEADER, blob.digest)
        if stored_as != blob.digest:
            raise RegistryError(f"{self._transport.name} stored the blob {blob.digest} as {stored_as}")
        if not self.has(blob):
            raise RegistryUnavailable(f"{self._transport.name} accepted {blob.digest} but does not have all of it")

    def put_manifest(self, tag: str, content: bytes) -> None:
        headers = {"Content-Type": MANIFEST_TYPE, "Content-Length": str(len(content))}
        response = self._send("PUT", f"manifests/{tag}", headers, lambda: [content])
        stored_as = response.headers.get(_DIGEST_HEADER) or self.tagged(tag)
        if stored_as != digest_of(content):
            raise RegistryError(f"{self._transport.name} stored the manifest {digest_of(content)} as {stored_as}")

    def _location(self, response: httpx.Response) -> httpx.URL:
        try:
            return response.url.join(response.headers["Location"])
        except (KeyError, httpx.InvalidURL):
            raise RegistryError(f"{self._transport.name} did not say where to upload") from None

    def _send(
        self, method: str, path: str | httpx.URL, headers: Mapping[str, str] = {}, body: Body | None = None
    ) -> httpx.Response:
        with self._request(method, path, headers, body) as response:
            read_at_most(response, MAX_DOCUMENT_BYTES)  # so that the connection can be used again
            return response

    @contextmanager
    def _request(
        self, method: str, path: str | httpx.URL, headers: Mapping[str, str] = {}, body: Body | None = None
    ) -> Iterator[httpx.Response]:
        url, transport = self._root.join(path), self._transport
        login = self._authorizer.headers if transport.is_own(url) else {}
        try:
            with transport.exchange(method, url, {**headers, **login}, body) as response:
                # Another host's challenge goes unanswered, or it could name the place that the login is sent to.
                challenged = response.status_code == 401 and transport.is_own(url) and transport.is_own(response.url)
                renewed = self._authorizer.answer(response.headers.get("WWW-Authenticate", "")) if challenged else None
                if not renewed:
                    transport.check(response)
                    yield response
                    return
            with transport.exchange(method, url, {**headers, **renewed}, body) as response:
                transport.check(response)
                yield response
        except RegistryRefusal as refusal:
            if refusal.answered not in (401, 403):
                raise
            doubt = "" if self._to_push else "the name is wrong or the image is private, and "
            raise RegistryRefusal(f"{refusal}: {doubt}{self._authorizer.explain_refusal()}", refusal.answered) from None


def _locate(reference: Reference, aws_session: Any, create: bool) -> tuple[str, Callable[[], Credentials | None]]:
    """The registry's URL, and how to find its login."""
    registry = reference.registry
    if is_ecr(registry):
        try:
            ecr = Ecr(registry, aws_session)
            url, credentials = ecr.log_in()
        except NoAwsCredentials:
            if not find_credentials(registry):
                raise
        else:
            if create:
                ecr.ensure_repository(reference.repository)
            return url, lambda: credentials
    host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
    scheme = "http" if is_loopback(re.sub(r":\d+$", "", host).strip("[]")) else "https"
    return f"{scheme}://{host}", partial(find_credentials, registry)


def note_holder(image: Image, reference: Reference, store: Store) -> None:
    """Remembers which repository holds each layer, so that its registry can be asked to share it."""
    for layer in image.layers:
        store.save_record(("holder", reference.registry, layer.digest), reference.repository)


def other_holder(digest: str, reference: Reference, store: Store) -> str | None:
    """Only a hint: the registry checks it."""
    holder = store.load_record(("holder", reference.registry, digest), str)
    return holder if holder != reference.repository else None
