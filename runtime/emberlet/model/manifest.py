"""MAR-INF/MANIFEST.json: the manifest of a model archive, with Emberlet's own part under the key `emberlet`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from emberlet.core.errors import ModelError
from emberlet.model.config import read_text

MANIFEST_FILE = "MAR-INF/MANIFEST.json"
FORMAT_VERSION = 2  # of a compiled model. Any other is written as version 1, which every release reads
_MOST_MB = 64


class InvalidManifest(ModelError):
    """A manifest is there, and cannot be read."""


class Origin(NamedTuple):
    """The hub repository that a model came from."""

    repository: str  # hf://OWNER/REPO
    revision: str  # a commit
    path: str = ""

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}/{self.path}".removesuffix("/")


class CompiledFrom(NamedTuple):
    """The file that a compiled model stands for."""

    file: str
    engine: str


class Manifest(NamedTuple):
    name: str | None
    checksums: Mapping[str, str]  # SHA-256 by path
    document: Mapping[str, Any]
    origin: Origin | None = None
    compiled_from: CompiledFrom | None = None

    @property
    def is_ours(self) -> bool:
        return "emberlet" in self.document


def read_manifest(folder: Path) -> Manifest | None:
    file = folder / MANIFEST_FILE
    if not file.is_file():
        return None
    try:
        document = orjson.loads(read_text(file, _MOST_MB))
        ours = document.get("emberlet", {"formatVersion": FORMAT_VERSION, "files": {}})
        if ours["formatVersion"] > FORMAT_VERSION:
            raise ModelError(
                f"the model is in archive format {ours['formatVersion']} and this Emberlet reads up to "
                f"{FORMAT_VERSION}: upgrade Emberlet"
            )
        name = (document.get("model") or {}).get("modelName")
        checksums = {path: metadata["sha256"] for path, metadata in ours["files"].items()}
        found = ours.get("origin")
        origin = Origin(found["repository"], found["revision"], found.get("path", "")) if found else None
        found = ours.get("compiledFrom")
        compiled_from = CompiledFrom(found["file"], found["engine"]) if found else None
        if not all(isinstance(text, str) for text in (*checksums.values(), *(origin or ()), *(compiled_from or ()))):
            raise TypeError("checksums and origins must be text")
    except (ValueError, OSError) as error:
        raise InvalidManifest(f"{MANIFEST_FILE} cannot be read: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidManifest(f"{MANIFEST_FILE} does not have the form of a manifest ({error!r})") from None
    return Manifest(None if name is None else str(name), checksums, document, origin, compiled_from)
