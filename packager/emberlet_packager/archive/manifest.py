"""Writes MAR-INF/MANIFEST.json."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

from emberlet.core.errors import ModelError
from emberlet.core.signature import Signature
from emberlet.engines import Resources, load_engine
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet.model.manifest import FORMAT_VERSION, MANIFEST_FILE, CompiledFrom, Manifest, Origin
from emberlet_packager.archive.files import files_in, sha256_of_each
from emberlet_packager.hooks import is_onnx


def signature_of(model: ModelFolder) -> Signature | None:
    try:
        file = model.model_file()
        return load_engine(file, Resources()).signature if is_onnx(file) or engine_of(file).name == "compiled" else None
    except ModelError:
        if model.has_code:
            return None
        raise


def handler_of(model: ModelFolder) -> str | None:
    found = model.handler()
    return model.config.handler or (found[0].name if found else None)


def mar_manifest(name: str, handler: str, runtime: str = "python") -> dict[str, Any]:
    versions = dict.fromkeys(("specificationVersion", "implementationVersion", "modelServerVersion"), "1.0")
    return versions | {"runtime": runtime, "model": {"modelName": name, "handler": handler}}


def write_manifest(
    model: ModelFolder,
    signature: Signature | None,
    origin: Origin | None,
    compiled_from: CompiledFrom | None,
    included: Collection[str],
) -> None:
    paths = files_in(model.path)
    checksums = sha256_of_each(paths.values())
    files = {path: {"size": file.stat().st_size, "sha256": checksums[file]} for path, file in paths.items()}
    document: dict[str, Any] = mar_manifest(model.name, handler_of(model) or "emberlet") | {
        "emberlet": {"formatVersion": 1, "signature": signature and signature.as_json(), "files": files},
    }
    if origin:
        document["emberlet"]["origin"] = origin._asdict()
    if compiled_from:
        document["emberlet"] |= {"formatVersion": FORMAT_VERSION, "compiledFrom": compiled_from._asdict()}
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
