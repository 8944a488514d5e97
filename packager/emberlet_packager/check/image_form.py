"""Whether Lambda and SageMaker would accept an image's manifest, which Docker's running it does not show."""

import posixpath
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from emberlet.core.errors import EmberletError
from emberlet.model.tar import BoundedTar
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, failure, warning
from emberlet_packager.image.layer_entries import entries
from emberlet_packager.image.oci import MANIFEST_TYPE, MAX_DOCUMENT_BYTES, decode
from emberlet_packager.image.reference import Reference

FIX = (
    "Build it with `emberlet build`, or give buildx `--provenance=false --sbom=false --output "
    "type=image,oci-mediatypes=false,compression=gzip` and one --platform."
)


class _Part(msgspec.Struct, rename="camel"):
    digest: str
    media_type: str = ""


class _Document(msgspec.Struct, rename="camel"):
    media_type: str = "application/vnd.oci.image.manifest.v1+json"  # the only kind that may leave it out
    manifests: list[_Part] | None = None
    layers: list[_Part] = []


def findings(source: Path | Reference, options: CheckOptions) -> Iterator[Finding]:
    if options.target == "fargate":  # it takes every form
        return
    title = options.rules.title
    document = _from_tar(source) if isinstance(source, Path) else _from_registry(source)
    is_uncompressed = document and any(layer.media_type.endswith("tar") for layer in document.layers)
    if not document or (is_uncompressed and isinstance(source, Path)):
        message = f"This tar does not show the form that a push will give the image, which {title} may refuse."
        yield warning("image-form", message, "Check it again by its name in the registry.")
    elif document.manifests is not None:
        message = f"The image is an index of {len(document.manifests)} manifests, and {title} takes only a single one."
        yield failure("image-form", message, FIX)
    elif options.target == "sagemaker" and document.media_type != MANIFEST_TYPE:
        message = f"The manifest is {document.media_type}, and SageMaker takes only Docker schema 2."
        yield failure("image-form", message, FIX)
    elif is_uncompressed:
        yield warning("image-form", f"Some layers are not compressed, and {title} is known to take only gzip.", FIX)


def _from_registry(reference: Reference) -> _Document:
    from emberlet_packager.image.registry import Repository  # httpx is slow to import
    from emberlet_packager.image.transport import retrying

    with closing(Repository(reference)) as repository:
        return decode(retrying(lambda: repository.manifest(reference.digest or reference.tag)), _Document, "manifest")


def _from_tar(path: Path) -> _Document | None:
    """None for the older form of `docker save`, which has no manifest of the kind that a registry holds."""
    with BoundedTar.open(path) as tar:
        members = {posixpath.normpath(member.name): member for member in entries(tar)}

        def read(name: str) -> _Document:
            if name not in members or not (file := tar.extractfile(members[name])):
                raise EmberletError(f"{path} lacks the file {name!r}")
            return decode(file.read(MAX_DOCUMENT_BYTES), _Document, "manifest")

        if "index.json" not in members:
            return None
        layout = read("index.json")  # the tar's own table of contents, which is never pushed
        listed = {part.digest for part in layout.manifests or ()}
        return read(f"blobs/{listed.pop().replace(':', '/')}") if len(listed) == 1 else layout
