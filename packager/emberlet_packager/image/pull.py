"""Reads an image from a registry, fetching only what the store lacks."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

from emberlet_packager import progress
from emberlet_packager.image.layers import counted
from emberlet_packager.image.manifests import put_exactly, read_image
from emberlet_packager.image.oci import Descriptor, Image
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.registry import Repository, note_holder
from emberlet_packager.image.store import Store
from emberlet_packager.image.transport import RegistryUnavailable, retrying


def pull(reference: Reference, platform: str | None, store: Store, aws_session: Any = None) -> Image:
    with ExitStack() as opened:

        @cache
        def repository() -> Repository:
            """Opened on first need, so that a cached base needs no login."""
            return opened.enter_context(closing(Repository(reference, aws_session)))

        def fetch_manifest(manifest: Descriptor) -> None:
            put_exactly(manifest, [retrying(lambda: repository().manifest(manifest.digest))], store)

        def fetch_blob(blob: Descriptor) -> None:
            with progress.step(f"Pulling {blob.digest[:19]}", blob.size) as advance:
                download = partial(repository().blob, blob.digest)
                retrying(lambda: download(lambda data: put_exactly(blob, counted(data, advance), store)))

        image = read_image(_look_up(reference, repository, store), platform, fetch_manifest, fetch_blob, store)
    note_holder(image, reference, store)
    return image


def _look_up(reference: Reference, repository: Callable[[], Repository], store: Store) -> Descriptor:
    """What the name stands for. A tag can move, so the registry is asked whenever it can be reached."""
    key = ("reference", str(reference))
    known = store.load_record(key, Descriptor)
    if known and reference.digest:
        return known
    try:
        with progress.step(f"Looking up {reference}"):
            source = repository()
            manifest = retrying(lambda: source.manifest(reference.digest or reference.tag))
    except RegistryUnavailable as error:
        if not known:
            raise
        progress.warn(f"{error}; using the copy of {reference} that was pulled before")
        return known
    return store.save_record(key, store.put([manifest], reference.digest))
