"""Writes MAR-INF/MANIFEST.json."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

from emberlet.core.errors import ModelError
from emberlet.core.signature import Signature
from emberlet.engines import Resources, load_engine
from emberlet.model.folder import ModelFolder
from emberlet.model.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest, Origin
from emberlet_packager.archive.checksums import sha256_of_each


def signature_of(model: ModelFolder) -> Signature | None:
    """Only an ONNX file's: other frameworks need not be installed here, and their files can hold code."""
    try:
        file = model.model_file()
        return load_engine(file, Resources()).signature if file.suffix.lower() == ".onnx" else None
    except ModelError:
        if model.has_code:
            return None
        raise


def handler_of(model: ModelFolder) -> str | None:
    found = model.handler()
    return model.config.handler or (found[0].name if found else None)


def mms_manifest(name: str, handler: str, runtime: str = "python") -> dict[str, Any]:
    versions = dict.fromkeys(("specificationVersion", "implementationVersion", "modelServerVersion"), "1.0")
    return versions | {"runtime": runtime, "model": {"modelName": name, "handler": handler}}


def write_manifest(
    model: ModelFolder, signature: Signature | None, paths: list[str], origin: Origin | None, included: Collection[str]
) -> None:
    checksums = sha256_of_each(model.path / path for path in paths)
    files = {
        path: {"size": (model.path / path).stat().st_size, "sha256": checksums[model.path / path]} for path in paths
    }
    document: dict[str, Any] = mms_manifest(model.name, handler_of(model) or "emberlet") | {
        "emberlet": {"formatVersion": FORMAT_VERSION, "signature": signature and signature.as_json(), "files": files},
    }
    if origin:
        document["emberlet"]["origin"] = origin._asdict()
    if kept := [path for path in paths if path in included]:
        document["emberlet"]["included"] = kept
    (model.path / MANIFEST_FILE).parent.mkdir(exist_ok=True)
    (model.path / MANIFEST_FILE).write_bytes(encode_manifest(document))


def encode_manifest(document: dict[str, Any], *, with_checksum: bool = True) -> bytes:
    """The checksum is of the manifest without it, so that an edit to the manifest itself can be seen."""
    ours = {key: value for key, value in document["emberlet"].items() if key != "sha256"}
    if with_checksum:
        ours["sha256"] = hashlib.sha256(encode_manifest(document, with_checksum=False)).hexdigest()
    return json.dumps(document | {"emberlet": ours}, indent=2).encode() + b"\n"


def included_in(manifest: Manifest | None) -> list[str]:
    """The files that `!name` brought back, which must survive being packed or built again."""
    included = manifest.document["emberlet"].get("included") if manifest and manifest.is_ours else None
    return list(map(str, included)) if isinstance(included, list) else []
