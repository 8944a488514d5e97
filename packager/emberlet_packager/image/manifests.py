"""Follows an index or a manifest to one platform's image, wherever its blobs come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from emberlet.core.errors import listing
from emberlet_packager.image import oci
from emberlet_packager.image.compress import GZIP_MAGIC
from emberlet_packager.image.layers import compressed_layer
from emberlet_packager.image.oci import BaseError, Descriptor, Digest, Image, Layer, Platform, decode
from emberlet_packager.image.store import Store

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_INDEX_DEPTH = 4
_DEFAULT_PLATFORM = "linux/amd64"

Fetch = Callable[[Descriptor], object]  # puts a blob in the store


class _Manifest(msgspec.Struct, frozen=True):
    """An image's manifest, or an index of `manifests`."""

    config: Descriptor | None = None
    layers: Sequence[Descriptor] = ()
    manifests: Sequence[Descriptor] = ()


class _Settings(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    labels: dict[str, str] | None = None


class _RootFilesystem(msgspec.Struct):
    diff_ids: list[Digest]


class _Config(Platform, frozen=True):
    """The parts of an image's config that a build relies on."""

    rootfs: _RootFilesystem
    config: _Settings | None = None
    history: list[dict[str, Any]] | None = None


def read_image(top: Descriptor, platform: str | None, fetch_manifest: Fetch, fetch_blob: Fetch, store: Store) -> Image:
    manifest = decode(_document(top, fetch_manifest, store), _Manifest, "manifest")
    for _ in range(_MAX_INDEX_DEPTH):
        if manifest.manifests:
            chosen = _choose_manifest(manifest, platform)
            manifest = decode(_document(chosen, fetch_manifest, store), _Manifest, "manifest")
    if not manifest.config:
        raise BaseError("it has no OCI or Docker schema 2 manifest")
    config, diff_ids = read_config(_document(manifest.config, fetch_blob, store), platform, len(manifest.layers))
    layers = (_layer(blob, diff_id, fetch_blob, store) for blob, diff_id in zip(manifest.layers, diff_ids, strict=True))
    return Image(config, tuple(layers))


def read_config(content: bytes, platform: str | None, layer_count: int) -> tuple[dict[str, Any], list[str]]:
    """The whole config, and the layers' diff ids."""
    config = decode(content, _Config, "config")
    if str(config) not in ([platform] if platform else oci.MACHINES):
        raise BaseError(f"it is for {config}, not {platform or ' or '.join(oci.MACHINES)}")
    if len(config.rootfs.diff_ids) != layer_count:
        raise BaseError(f"it has {layer_count} layers, but its config lists {len(config.rootfs.diff_ids)}")
    return decode(content, dict[str, Any], "config"), config.rootfs.diff_ids


def is_gzip(chunks: Iterator[bytes]) -> bool:
    """Goes by a layer's bytes, because media types are sometimes wrong, and Lambda then fails late."""
    start = next(chunks, b"")
    if start.startswith(_ZSTD_MAGIC):
        raise BaseError("it has zstd layers; convert it with `skopeo copy SOURCE docker-archive:base.tar`")
    return start.startswith(GZIP_MAGIC)


def put_exactly(blob: Descriptor, chunks: Iterable[bytes], store: Store) -> None:
    def sized() -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > blob.size:
                break
            yield chunk
        if size != blob.size:
            raise BaseError(f"{blob.digest} does not have its declared size of {blob.size} bytes")

    store.put(sized(), blob.digest)


def _document(blob: Descriptor, fetch: Fetch, store: Store) -> bytes:
    if blob.size > oci.MAX_DOCUMENT_BYTES:
        raise BaseError(f"{blob.digest} is too large for a manifest or a config")
    if not store.has(blob):
        fetch(blob)
    return b"".join(store.read(blob.digest))


def _layer(blob: Descriptor, diff_id: str, fetch: Fetch, store: Store) -> Layer:
    if not store.has(blob):
        fetch(blob)
    if is_gzip(store.read(blob.digest)):
        return Layer(blob.digest, blob.size, diff_id)
    return compressed_layer(store.read(blob.digest), diff_id, blob.size, "a layer of the base", store)


def _choose_manifest(index: _Manifest, platform: str | None) -> Descriptor:
    """The entry for `platform`. With none asked for: the only platform there is, or else the default."""
    offered = {str(entry.platform) for entry in index.manifests if entry.platform} - {"unknown/unknown"}
    wanted = platform or (next(iter(offered)) if len(offered) == 1 else _DEFAULT_PLATFORM)
    fitting = {entry.digest: entry for entry in index.manifests if not entry.platform or str(entry.platform) == wanted}
    if not fitting:
        raise BaseError(f"it has no image for {wanted}, only for {listing(sorted(offered))}")
    if len(fitting) > 1 and not offered:
        raise BaseError(f"it holds {len(fitting)} images; save the one to build on by itself")
    return next(iter(fitting.values()))
