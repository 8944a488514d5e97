"""Brings a base image into the store, from a registry or a tar."""

from pathlib import Path
from typing import Any

from emberlet.core.errors import EmberletError, UsageError
from emberlet_packager.image.oci import BaseError, Image
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.saved import read_saved_image
from emberlet_packager.image.store import Store


def locate_base(text: str, mirror: str | None = None) -> Path | Reference:
    if Path(text).is_file():
        if mirror:
            raise UsageError(f"--mirror is for a base in a registry, but {text} is a file")
        return Path(text)
    if text.startswith((".", "/", "~")) or text.endswith((".tar", ".tar.gz", ".tgz")):
        raise UsageError(f"the base {text} is not a file")
    reference = Reference.parse(text)
    return reference.at_mirror(mirror) if mirror else reference


def load_base(source: Path | Reference, platform: str | None, store: Store, aws_session: Any = None) -> Image:
    try:
        if isinstance(source, Path):
            return read_saved_image(source, platform, store)
        from emberlet_packager.image.pull import pull  # httpx is slow to import

        return pull(source, platform, store, aws_session)
    except EmberletError as error:
        raise BaseError(f"cannot use the base {source}: {error}") from None
