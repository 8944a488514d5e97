"""Remembers which repository was last seen to hold a layer, so that its registry can be asked to share it."""

from emberlet_packager.image.oci import Image
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.store import Store


def note_holder(image: Image, reference: Reference, store: Store) -> None:
    for layer in image.layers:
        store.save_record(("holder", reference.registry, layer.digest), reference.repository)


def other_holder(digest: str, reference: Reference, store: Store) -> str | None:
    """Only a hint: the registry checks it."""
    holder = store.load_record(("holder", reference.registry, digest), str)
    return holder if holder != reference.repository else None
