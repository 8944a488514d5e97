"""Writes an image as one tar that is both an OCI layout and a `docker load` archive."""

from collections.abc import Iterator
from pathlib import Path

from emberlet_packager import progress
from emberlet_packager.image.files import File, Files, Folder
from emberlet_packager.image.layers import TAR_END, counted, tar_header, tar_member, tar_padding
from emberlet_packager.image.oci import INDEX_TYPE, MANIFEST_TYPE, Image, digest_of, encode
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.store import Store
from emberlet_packager.outputs import replacing


def write_tar(image: Image, tag: Reference, target: Path, store: Store) -> None:
    size = sum(layer.size for layer in image.layers)
    with progress.step(f"Writing {target}", size) as advance, replacing(target) as draft, draft.open("wb") as file:
        file.writelines(counted(tar_chunks(image, tag, store), advance))


def tar_chunks(image: Image, tag: Reference, store: Store) -> Iterator[bytes]:
    config_name = _blob_name(digest_of(image.config_bytes))
    manifest = {
        "mediaType": MANIFEST_TYPE,
        "digest": image.digest,
        "size": len(image.manifest_bytes),
        "platform": {"os": image.config["os"], "architecture": image.config["architecture"]},
        "annotations": {"io.containerd.image.name": str(tag), "org.opencontainers.image.ref.name": tag.tag},
    }
    layer_names = [_blob_name(layer.digest) for layer in image.layers]
    documents: Files = {
        "oci-layout": File(encode({"imageLayoutVersion": "1.0.0"})),
        "index.json": File(encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [manifest]})),
        "manifest.json": File(encode([{"Config": config_name, "RepoTags": [tag.short], "Layers": layer_names}])),
        "blobs": Folder(),
        "blobs/sha256": Folder(),
        _blob_name(image.digest): File(image.manifest_bytes),
        config_name: File(image.config_bytes),
    }
    for name, entry in documents.items():
        yield from tar_member(name, entry)
    for name, layer in dict(zip(layer_names, image.layers, strict=True)).items():  # a base may repeat a layer
        yield tar_header(name, File(store.path(layer.digest)))
        yield from store.read(layer.digest)
        yield tar_padding(layer.size)
    yield TAR_END


def _blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"
