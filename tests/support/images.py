"""Makes and reads image tars with the standard library alone, so that the builder is not its own judge."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

OCI = "application/vnd.oci.image"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def tar_of(entries):
    """An entry is a file's bytes, a path to copy, or the fields of a header."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, entry in entries.items():
            if isinstance(entry, Path):
                tar.add(entry, name, recursive=False)
                continue
            header = tarfile.TarInfo(name)
            for key, value in entry.items() if isinstance(entry, dict) else [("size", len(entry))]:
                setattr(header, key, value)
            tar.addfile(header, io.BytesIO(entry) if header.size else None)
    return content.getvalue()


def write_wheel(folder, name, version, files, *metadata):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata, ""]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{member},,\n" for member in wheel.namelist()))
    return path


@dataclass
class Base:
    layers: list  # uncompressed tars
    settings: dict = field(default_factory=dict)
    architecture: str = "amd64"

    def config(self):
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in self.layers]}
        return json.dumps({"os": "linux", "architecture": self.architecture, "config": self.settings, "rootfs": rootfs})

    def docker_entries(self):
        layers = {f"{number}/layer.tar": layer for number, layer in enumerate(self.layers)}
        manifest = [{"Config": "config.json", "RepoTags": ["localhost/base:1"], "Layers": list(layers)}]
        return {"manifest.json": json.dumps(manifest).encode(), "config.json": self.config().encode(), **layers}

    def save(self, path):
        """As `docker save` did before it took up the OCI layout."""
        path.write_bytes(tar_of(self.docker_entries()))
        return path


def oci_blobs(*bases, compress=lambda layer: gzip.compress(layer, 1, mtime=0)):
    """The descriptor of an index of `bases`, and every blob under it by digest."""
    blobs = {}

    def add(kind, content):
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        blobs[digest(content)] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(content), "size": len(content)}

    def add_manifest(kind, **fields):
        return add(kind, {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **fields})

    manifests = [
        add_manifest(
            "manifest.v1+json",
            config=add("config.v1+json", base.config().encode()),
            layers=[add("layer.v1.tar+gzip", compress(layer)) for layer in base.layers],
        )
        | {"platform": {"os": "linux", "architecture": base.architecture}}
        for base in bases
    ]
    return add_manifest("index.v1+json", manifests=manifests), blobs


def save_oci(path, *bases, **options):
    index, blobs = oci_blobs(*bases, **options)
    entries = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps({"schemaVersion": 2, "manifests": [index]}).encode(),
    }
    path.write_bytes(tar_of(entries | {f"blobs/{name.replace(':', '/')}": blob for name, blob in blobs.items()}))
    return path


@dataclass
class Built:
    """What one run of `emberlet build --json` gave."""

    path: Path
    report: dict
    log: str

    def blob(self, digest):
        with tarfile.open(self.path) as tar:
            return tar.extractfile(f"blobs/{digest.replace(':', '/')}").read()

    @property
    def manifest(self):
        return json.loads(self.blob(self.report["digest"]))

    @property
    def config(self):
        return json.loads(self.blob(self.manifest["config"]["digest"]))

    @property
    def digests(self):
        """Of the layers that the build added, by what they hold."""
        return {layer["holds"]: layer["digest"] for layer in self.report["layers"] if layer["holds"] != "base"}

    @property
    def packages(self):
        return {pin.partition("==")[0] for pin in self.report["packages"]}

    def layer(self, holds):
        return tarfile.open(fileobj=io.BytesIO(gzip.decompress(self.blob(self.digests[holds]))))

    def files(self, holds):
        with self.layer(holds) as tar:
            return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
