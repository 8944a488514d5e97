"""Sends an image to a registry: the blobs that it lacks, and then the manifest."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from emberlet_packager import progress
from emberlet_packager.image.oci import Descriptor, Image
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.registry import Repository, note_holder, other_holder
from emberlet_packager.image.store import Store
from emberlet_packager.image.transport import RegistryError, retrying

_PARALLEL_UPLOADS = 4


@dataclass(frozen=True)
class Pushed:
    reference: Reference  # pinned by digest
    uploaded_bytes: int  # of blobs and the manifest, each counted once however often it was tried
    skipped_blobs: int  # those that the registry had, in this repository or in one that it could mount them from


def push(image: Image, reference: Reference, store: Store, aws_session: Any = None) -> Pushed:
    """`aws_session` is a boto3 session, used only for ECR. The tag moves last, so it never names half an image."""
    layers = (Descriptor(layer.digest, layer.size) for layer in image.layers)
    blobs = list(dict.fromkeys([*layers, store.put([image.config_bytes])]))
    try:
        with closing(Repository(reference, aws_session, to_push=True)) as repository:
            is_tagged = retrying(partial(repository.tagged, reference.tag)) == image.digest
            with progress.step(f"Pushing {reference.short}", sum(blob.size for blob in blobs)) as advance:
                uploaded = _Uploads(repository, reference, store, advance).send_all(blobs)
            if not is_tagged:  # a repository with immutable tags may refuse even the same manifest
                retrying(partial(repository.put_manifest, reference.tag, image.manifest_bytes))
    except RegistryError as error:
        raise RegistryError(f"cannot push {reference.short}: {error}") from None
    note_holder(image, reference, store)
    size = sum(blob.size for blob in uploaded) + (0 if is_tagged else len(image.manifest_bytes))
    return Pushed(replace(reference, digest=image.digest), size, len(blobs) - len(uploaded))


class _Uploads:
    def __init__(self, repository: Repository, reference: Reference, store: Store, advance: progress.Advance) -> None:
        self._repository, self._reference, self._store, self._advance = repository, reference, store, advance
        self._abandoned = threading.Event()
        self._sent_bytes: dict[Descriptor, int] = {}  # in the latest try, for each blob that had to be sent

    def send_all(self, blobs: list[Descriptor]) -> list[Descriptor]:
        """Gives those that had to be uploaded. One failure, or an interrupt, stops the rest."""
        with ThreadPoolExecutor(_PARALLEL_UPLOADS) as pool:
            try:
                for done in as_completed([pool.submit(retrying, partial(self._send, blob)) for blob in blobs]):
                    done.result()
            finally:
                self._abandoned.set()
        return list(self._sent_bytes)

    def _send(self, blob: Descriptor) -> None:
        self._stop_if_abandoned()
        repository, holder = self._repository, other_holder(blob.digest, self._reference, self._store)
        if not repository.has(blob) and (location := repository.begin_upload(blob, holder)):
            repository.upload(location, blob, partial(self._chunks, blob))
        self._advance(blob.size - self._sent_bytes.get(blob, 0))

    def _chunks(self, blob: Descriptor) -> Iterator[bytes]:
        self._advance(-self._sent_bytes.get(blob, 0))
        self._sent_bytes[blob] = 0
        for chunk in self._store.read(blob.digest):
            self._stop_if_abandoned()
            yield chunk
            self._sent_bytes[blob] += len(chunk)
            self._advance(len(chunk))

    def _stop_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise CancelledError
