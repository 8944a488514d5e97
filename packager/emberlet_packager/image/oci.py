"""Images as values, and the documents that describe them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec

from emberlet.core.errors import EmberletError

# Lambda and SageMaker have one form in common: a Docker schema 2 manifest for one platform, with gzip layers.
MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG_TYPE = "application/vnd.docker.container.image.v1+json"
LAYER_TYPE = "application/vnd.docker.image.rootfs.diff.tar.gzip"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
READABLE_TYPES = (
    MANIFEST_TYPE,
    INDEX_TYPE,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
)
MAX_DOCUMENT_BYTES = 8 << 20

MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}

# Digests become file names, so one is checked as it is read.
Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
T = TypeVar("T")


class BaseError(EmberletError):
    """The base image cannot be had, or cannot be built on."""


class Platform(msgspec.Struct, frozen=True):
    os: str
    architecture: str

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(msgspec.Struct, frozen=True):
    digest: Digest
    size: int
    platform: Platform | None = None


class Layer(msgspec.Struct, frozen=True):
    """A gzip tar in the store. `diff_id` is the digest of the tar inside."""

    digest: Digest
    size: int
    diff_id: Digest


@dataclass(frozen=True)
class Image:
    config: dict[str, Any]
    layers: tuple[Layer, ...]

    @property
    def platform(self) -> str:
        return f"{self.config['os']}/{self.config['architecture']}"

    @property
    def settings(self) -> dict[str, Any]:
        """What a container starts with: Env, Entrypoint and the like."""
        return self.config.get("config") or {}

    @property
    def environment(self) -> dict[str, str]:
        return dict(setting.partition("=")[::2] for setting in self.settings.get("Env") or ())

    @cached_property
    def config_bytes(self) -> bytes:
        return encode(self.config)

    @cached_property
    def manifest_bytes(self) -> bytes:
        config = {"mediaType": CONFIG_TYPE, "digest": digest_of(self.config_bytes), "size": len(self.config_bytes)}
        layers = [{"mediaType": LAYER_TYPE, "digest": layer.digest, "size": layer.size} for layer in self.layers]
        return encode({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers})

    @property
    def digest(self) -> str:
        return digest_of(self.manifest_bytes)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def encode(document: object) -> bytes:
    return msgspec.json.encode(document, order="sorted")


def decode(content: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BaseError(f"its {what} is not valid: {error}") from None
