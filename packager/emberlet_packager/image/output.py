"""An image as one tar, both an OCI layout and a `docker load` archive: in a file, or fed to a container engine."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.image.files import File, Files, Folder
from emberlet_packager.image.layers import TAR_END, counted, tar_member
from emberlet_packager.image.oci import INDEX_TYPE, MANIFEST_TYPE, Image, digest_of, encode
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.store import Store
from emberlet_packager.outputs import replacing

_ENGINES = ("docker", "podman")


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
        yield from tar_member(name, File(store.path(layer.digest)), store.read(layer.digest))
    yield TAR_END


def _blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def find_engine() -> Path:
    for name in _ENGINES:
        if found := shutil.which(name):
            return Path(found)
    raise EmberletError("--load needs docker or podman on PATH; without one, use --output or --push")


def load(image: Image, tag: Reference, engine: Path, store: Store) -> None:
    size = sum(layer.size for layer in image.layers)
    # Its words go to a file, since a pipe that nobody reads could block it while it is being fed.
    with progress.step(f"Loading into {engine.stem}", size) as advance, tempfile.TemporaryFile() as log:
        process = subprocess.Popen([engine, "load"], stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin as pipe:  # its exit status says why it stopped reading
                pipe.writelines(counted(tar_chunks(image, tag, store), advance))
        except BaseException:
            process.terminate()
            raise
        finally:
            process.wait()
        if process.returncode:
            log.seek(0)
            said = log.read().decode(errors="replace").strip()[-2000:]
            raise EmberletError(f"`{engine.stem} load` failed: {said or f'exit status {process.returncode}'}")
