import gzip
import io
import os
import tempfile
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx
from packaging.requirements import Requirement

from emberlet.model.config import CONFIG_FILE, Config, read_config
from emberlet.model.folder import ModelFolder
from emberlet.model.manifest import MANIFEST_FILE, read_manifest
from emberlet.model.remote.errors import DownloadError
from emberlet.model.remote.hub.address import parse_address
from emberlet.model.remote.urls import public, split_checksum
from emberlet.model.unpack import unpack
from emberlet.settings import read_settings
from emberlet_packager.archive.selection import IGNORE_FILE, Selection
from emberlet_packager.image.filesystem import Filesystem
from emberlet_packager.image.oci import Layer, digest_of
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.saved import read_saved_image
from emberlet_packager.image.store import Store
from emberlet_packager.requirements import requirements_of
from support.images import Base, hard_link, symlink, tar_of

_SETTINGS = read_settings({"max_archive_mb": "4", "max_archive_files": "50"})


@contextmanager
def _folder(name, data):
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, name)).parent.mkdir(exist_ok=True)
        file.write_bytes(data)
        yield Path(scratch).resolve()


def _store(folder):
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder)):
        return Store()


def config(data):
    with _folder(CONFIG_FILE, data) as folder:
        found = read_config(folder)
        for path in filter(None, (found.model, *(file for sample in found.samples for file in sample[:2]))):
            assert Path(os.path.normpath(path)).is_relative_to(folder)
            path.is_file()


def manifest(data):
    with _folder(MANIFEST_FILE, data) as folder:
        assert all(isinstance(checksum, str) for checksum in read_manifest(folder).checksums.values())


def ignore_file(data):
    with _folder(IGNORE_FILE, data) as folder:
        (folder / "a.log").touch()
        (folder / "id_rsa").touch()
        selection = Selection(folder)
        selection.add_folder(None)
        selection.leave_out_credentials()
        assert selection.files.keys() <= ({"a.log", "id_rsa"} if b"!" in data else {"a.log"})


def requirements(data):
    with _folder("requirements.txt", data) as folder:
        (folder / "handler.py").touch()
        for line in requirements_of(ModelFolder("m", folder, Config())):
            assert line.isprintable()
            assert Requirement(line).name[0].isalnum()


def reference(data):
    found = Reference.parse(data.decode(errors="surrogateescape"))
    assert str(Reference.parse(found.short)) == str(Reference.parse(str(found))) == str(found)
    httpx.URL(f"https://{found.registry}/v2/{found.repository}/")


def url(data):
    text = data.decode(errors="surrogateescape")
    assert not {"?", "#"} & set(public(f"https://{text}"))
    with suppress(ValueError, DownloadError):  # which `errors_naming` turns into one line
        assert ".." not in parse_address(split_checksum(f"hf://{text}")[0]).path.split("/")


def archive(data):
    with _folder("m.mar", data) as folder:
        (inside := folder / "in").mkdir()
        unpack(folder / "m.mar", inside, _SETTINGS)
        assert sorted(os.listdir(folder)) == ["in", "m.mar"]
        assert all(Path(os.path.realpath(path)).is_relative_to(inside) for path in inside.rglob("*"))


def layer(data):
    with _folder("layer", gzip.compress(data, 1)) as folder:
        store, stored = _store(folder), digest_of(b"")
        (folder / "layer").rename(store.path(stored))
        files = Filesystem([Layer(stored, 0, digest_of(data))], store)
        files.read(files.names("/"))


def saved_image(data):
    with _folder("base.tar", data) as folder:
        read_saved_image(folder / "base.tar", None, _store(folder))


def _zip():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as packed:
        packed.writestr(zipfile.ZipInfo("a/b"), "text" * 9, zipfile.ZIP_DEFLATED)
    return content.getvalue()


_TAR = tar_of({"a/é": b"text", "b": symlink("a"), "c": hard_link("a/é"), "b/.wh.d": b""}).rstrip(b"\0") + bytes(2048)
SEEDS = {
    config: [
        b'name = "m"\nmodel = "a/m.onnx"\nfeatures = ["a"]\n[[samples]]\ninput = "a"\nexpect = "b"\ntolerance = 1',
        b'task = "image-classification"\n[image]\nsize = [1, 2]\nmean = 0.5\n[batch]\nallowed_sizes = [1, 2]',
    ],
    manifest: [
        b'{"model": {"modelName": "m"}, "emberlet": {"formatVersion": 1, "files": {"a": {"sha256": "0"}},'
        b' "origin": {"repository": "hf://a/b", "revision": "c"}}}'
    ],
    ignore_file: [b"# c\n*.log\n!/a/**/[b-c]?\\ \n"],
    requirements: [b"a[b]>=1,<2; os_name == 'posix' # c\n-r requirements.txt\nd @ file:///d.whl \\\n --hash=sha256:0"],
    reference: [b"python:3.12", b"docker.io/library/a/b", b"[::1]:5000/a/b@sha256:" + b"0" * 64, b"127.0.0.1:1/a"],
    url: [b"user:secret@host:1/a?b#c", b"owner/name@refs/pr/1/a/b#sha256=" + b"0" * 64],
    archive: [_zip(), _TAR, gzip.compress(_TAR, mtime=0)],
    layer: [_TAR],
    saved_image: [tar_of(Base([b""]).docker_entries())],
}
