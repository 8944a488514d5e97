"""Archives that must be refused, with the cause named and nothing left on disk."""

import gzip
import io
import json
import os
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

import emberlet
from emberlet.core.errors import ModelError
from emberlet.model.unpack import unpack
from emberlet.settings import read_settings
from support.bad_tars import BAD_TARS
from support.images import tar_of
from support.tools import SAMPLE_MODELS

GRAPH = (SAMPLE_MODELS / "digits/model.onnx").read_bytes()


def write_archive(path, entries):
    """An entry's content is bytes, or a string for the target of a symbolic link."""
    if path.suffix == ".mar":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in entries:
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content) if entry.size else None)
    return path


def manifest(**ours):
    return "MAR-INF/MANIFEST.json", json.dumps({"emberlet": {"formatVersion": 1, "files": {}} | ours}).encode()


@pytest.fixture(params=["m.mar", "m.tar.gz"])
def archive(request, tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([("../out", b"x")], "leaves"),
        ([("a\\..\\..\\out", b"x")], "leaves"),
        ([("/absolute", b"x")], "leaves"),
        ([("up", "..")], "leaves"),
        ([("here", "."), ("up", "here/..")], "leaves"),
        ([("up", ".."), ("up/out", b"x")], "twice"),
        ([("up", ".."), ("up/out", "x")], "inside another link"),
        ([("./model.onnx", b"x")], "twice"),
        ([(f"file{number}", b"") for number in range(10)], "more than 10 entries"),
        ([("bomb", bytes(2 << 20))], "more than 1 MiB"),
        ([("./C:/out", b"x")], "leaves"),
        ([("a/" * 1100 + "x", b"")], "64 folders deep"),
        ([("a/" * 20 + "x", b"")], "more than 10 entries"),
        ([("big", bytes(400_000)), ("again", "big"), ("more", "big")], "more than 1 MiB"),
        ([("c/x", b""), ("b/1", "../c"), ("b/2", "../c"), ("1", "b"), ("2", "b")], "more than 10 entries"),
        ([("emberlet.toml", b"name = " + b"[" * 5000)], "nested too deeply"),
        ([manifest(origin={"repository": [], "revision": 1})], "form of a manifest"),
        ([manifest(files={"model.onnx": {"sha256": "0"}})], "model.onnx does not match its checksum"),
        ([manifest(files={"gone": {"sha256": "0"}})], "gone is missing"),
        ([manifest()], "model.onnx is not in"),
        ([manifest(formatVersion=99)], "upgrade Emberlet"),
        ([("MAR-INF/MANIFEST.json", b"[]")], "form of a manifest"),
    ],
)
def test_a_bad_archive_is_refused(archive, entries, message):
    write_archive(archive, [("model.onnx", GRAPH), *entries])
    with pytest.raises(ModelError, match=message):
        emberlet.create_app(archive, max_archive_files=10, max_archive_mb=1)
    assert sorted(entry.name for entry in archive.parent.rglob("*")) == [archive.name, "temp"]


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:999] + bytes(9) + data[1008:]])
def test_a_cut_or_corrupt_archive_is_refused(archive, damage):
    archive.write_bytes(damage(write_archive(archive, [("model.onnx", GRAPH)]).read_bytes()))
    with pytest.raises(ModelError, match=archive.name):
        emberlet.create_app(archive)


@pytest.mark.parametrize("kind", BAD_TARS)
def test_a_tars_headers_cannot_take_memory_or_time(tmp_path, kind):
    content, cause = BAD_TARS[kind]
    (tmp_path / "m.tgz").write_bytes(gzip.compress(content))
    with pytest.raises(ModelError, match=cause):
        emberlet.create_app(tmp_path / "m.tgz")


def test_a_damaged_header_does_not_pass_for_the_end_of_a_tar(tmp_path):
    content = bytearray(tar_of({"model.onnx": GRAPH, "handler.py": b"class Model: ..."}))
    content[content.index(b"handler.py")] ^= 1
    (tmp_path / "m.tar").write_bytes(content)
    with pytest.raises(ModelError, match="other data follows"):
        emberlet.create_app(tmp_path / "m.tar")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_method_that_inflates_without_bound_is_refused(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "m.mar", "w", method) as archive:
        archive.writestr("model.onnx", GRAPH)
    with pytest.raises(ModelError, match="neither stored nor deflated"):
        emberlet.create_app(tmp_path / "m.mar")


@pytest.mark.parametrize("name", ["emberlet.toml", "MAR-INF/MANIFEST.json"])
def test_a_huge_config_or_manifest_is_not_read(folder, name):
    model = folder({"model.onnx": GRAPH, name: b""})
    os.truncate(model / name, 65 << 20)
    with pytest.raises(ModelError, match="larger than"):
        emberlet.create_app(model)


_PATHS = st.lists(st.sampled_from(["a", "b", "a", "b", ".", "..", ""]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(_PATHS, st.just(b"x") | _PATHS), max_size=4), st.sampled_from(["m.mar", "m.tgz"]))
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_whatever_the_entries_nothing_lands_or_leads_outside(entries, name):
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        (inside := top / "in/in/in").mkdir(parents=True)
        write_archive(top / name, [entry for entry in entries if entry[0]])
        with suppress(ModelError):
            unpack(top / name, inside, read_settings())
            assert all(Path(os.path.realpath(path)).is_relative_to(inside) for path in inside.rglob("*"))
        assert {path for path in top.rglob("*") if not path.is_relative_to(inside)} == {top / name, *inside.parents[:2]}


def test_a_hand_made_archive_with_a_top_folder_and_a_link_serves(archive):
    write_archive(archive, [("top/blobs/1", GRAPH), ("top/model.onnx", "blobs/1"), ("top/._model.onnx", b"")])
    http = TestClient(emberlet.create_app(archive, metrics_write_to="none"))
    assert "label" in http.post("/predictions/m", json=[0] * 64).json()
