"""Reading a base: from a tar in each form, from a registry, and when it is unfit or hostile."""

import gzip
import json
import struct
import tarfile
from contextlib import closing

import pytest

from support import bases
from support.images import Base, hard_link, save_oci, symlink, tar_of
from support.registries import PublicRegistry

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]


@pytest.fixture
def build_on(build, digits, tmp_path):
    def run_build(base, *arguments):
        source = base.save(tmp_path / "base.tar") if isinstance(base, Base) else base
        return build(digits, "--no-verify", "--base", source, *arguments)

    return run_build


@pytest.fixture
def registry(request):
    """Serves a base that no other test has put in the cache."""
    with closing(PublicRegistry(bases.skeleton({"test": request.node.name.encode()}))) as registry:
        yield registry


def test_every_form_of_tar_gives_the_same_content(build_on, tmp_path):
    base = bases.skeleton({"a": b"1"}, {"a": b"1"})
    # Docker stores a repeated layer once, and links to it.
    (tmp_path / "linked.tar").write_bytes(tar_of(base.docker_entries() | {"2/layer.tar": symlink("../1/layer.tar")}))
    (tmp_path / "saved.tar.gz").write_bytes(gzip.compress(tar_of(base.docker_entries())))
    forms = [
        tmp_path / "linked.tar",
        tmp_path / "saved.tar.gz",
        save_oci(tmp_path / "oci.tar", base),
        save_oci(tmp_path / "mislabelled.tar", base, compress=bytes),
    ]
    images = [build_on(form) for form in forms]
    assert len({image.manifest["config"]["digest"] for image in images}) == 1
    assert all(image.blob(image.manifest["layers"][0]["digest"]).startswith(b"\x1f\x8b") for image in images)


def test_the_bases_settings_are_kept_unless_they_would_get_in_the_way(build_on):
    settings = {
        "Env": ["PATH=/venv/bin:/usr/bin", "LANG=C.UTF-8", "EMBERLET_PORT=1", "PYTHONPATH=/extra"],
        "Cmd": ["bash"],
        "Healthcheck": {"Test": ["CMD", "false"]},
        "Labels": {"owner": "team"},
    }
    venv = {"venv/pyvenv.cfg": b"", "venv/bin/python3": symlink("/usr/bin/python3")}
    built = build_on(bases.skeleton(venv, settings=settings))
    kept = built.config["config"]
    path = "/opt/emberlet/bin:/opt/emberlet/system/bin-named:/venv/bin:/usr/bin:/opt/emberlet/system/bin"
    assert kept["Env"][:2] == [f"PATH={path}", "LANG=C.UTF-8"]
    assert not {"EMBERLET_PORT=1", "PYTHONPATH=/extra"} & set(kept["Env"])
    assert not {"Cmd", "Healthcheck"} & set(kept)
    assert kept["Labels"]["owner"] == "team"
    search_path = built.files("runtime")["opt/emberlet/lib/python3.11/site-packages/emberlet-base.pth"]
    assert search_path == b"/extra\n/venv/lib/python3.11/site-packages\n"


def test_no_entry_replaces_a_link_or_a_folder_of_the_base(build_on):
    built = build_on(bases.skeleton({"var/opt": {"type": tarfile.DIRTYPE}, "opt": symlink("var/opt")}))
    for holds in built.digests:
        with built.layer(holds) as layer:
            assert all(name.startswith(("var/opt/emberlet", "usr/lib/python3.11/")) for name in layer.getnames())


def test_only_modules_with_no_usable_bytecode_are_compiled(build_on):
    def bytecode(flags, mtime):
        return b"\xa7\r\r\n" + struct.pack("<III", flags, mtime, 0)

    modules = {f"{name}.py": b"" for name in ("current", "hashed", "stale", "package/bare", "test/unused", "deleted")}
    modules |= {
        "__pycache__/current.cpython-311.pyc": bytecode(0, 0),
        "__pycache__/hashed.cpython-311.pyc": bytecode(1, 99),
        "__pycache__/stale.cpython-311.pyc": bytecode(0, 99),
        "linked.py": hard_link("usr/lib/python3.11/os.py"),
    }
    stdlib = {f"usr/lib/python3.11/{name}": entry for name, entry in modules.items()}
    built = build_on(bases.skeleton(stdlib, {"usr/lib/python3.11/.wh.deleted.py": b""}))
    assert [name.removeprefix("usr/lib/python3.11/") for name in built.files("standard library bytecode")] == [
        "__pycache__/linked.cpython-311.pyc",
        "__pycache__/os.cpython-311.pyc",
        "__pycache__/stale.cpython-311.pyc",
        "package/__pycache__/bare.cpython-311.pyc",
    ]


def test_a_hostile_layer_neither_writes_nor_reads_this_machines_files(build_on, tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("password = 1")
    hostile = {
        f"{'../' * 20}{tmp_path}/climbed": b"x",
        f"{tmp_path}/absolute": b"x",
        "door": symlink(str(tmp_path)),
        "door/through_link": b"x",
        "usr/lib/python3.11/soft.py": symlink(str(secret)),
        "usr/lib/python3.11/hard.py": hard_link(str(secret)),
        "usr/lib/python3.11/loop.py": symlink("loop.py"),
        "usr/lib/python3.11/again": symlink("."),
        "usr/lib/python3.11/device.py": {"type": tarfile.CHRTYPE},
    }
    built = build_on(bases.skeleton(hostile))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base.tar", "secret.py"]
    assert list(built.files("standard library bytecode")) == ["usr/lib/python3.11/__pycache__/os.cpython-311.pyc"]


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        (bases.skeleton(python="3.10.4"), "has Python 3.10, but Emberlet needs Python 3.11 or later"),
        (bases.skeleton({"usr/bin/.wh..wh..opq": b""}), "no python3 on its PATH"),
        (bases.skeleton({"usr/lib64/.wh.libc.so.6": b""}), "no glibc"),
        (bases.skeleton(glibc="2.26"), "with glibc 2.26"),
        (bases.skeleton({"usr/lib64/libc.so.6": b"\0GLIBC_2.35\0"}), "does not say which glibc"),
        (bases.skeleton({"usr/lib64/libc.so.6": b"\0GLIBC_2.35\0 release version 2.26.\n"}), "with glibc 2.26"),
        (bases.skeleton({"usr/lib64/libc.so.6": b"\0GLIBC_2.35\0glibc 2.26\0"}), "with glibc 2.26"),
        (bases.skeleton({"opt/emberlet/pyvenv.cfg": b""}), "already has /opt/emberlet"),
        (Base([b"not a tar"]), "not a whole tar file"),
        (Base([], architecture="s390x"), "it is for linux/s390x"),
        (Base([], {"Env": "PATH=/bin"}), "config is not valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_base_is_refused(base, cause, refused, tmp_path):
    assert cause in refused("--base", base.save(tmp_path / "base.tar"))


def _saved(**changes):
    entries = bases.skeleton({"only": b"here"}).docker_entries()
    return tar_of(entries | {name.replace("layer", "1/layer.tar"): entry for name, entry in changes.items()})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"plain text", "not a whole tar file"),
        (_saved()[:3000], "not a whole tar file"),
        (tar_of(bases.skeleton_files()), "`docker save`, not `docker export`"),
        (_saved(layer=symlink("/etc/passwd")), "lacks the file '1/layer.tar'"),
        (_saved(layer=symlink("layer.tar")), "lacks the file '1/layer.tar'"),
        (_saved(layer=tar_of({"other": b""})), "does not match its digest"),
        (_saved(layer=gzip.compress(tar_of({"other": b""}))), "does not match the diff id"),
        (_saved(layer=b"\x28\xb5\x2f\xfd"), "zstd"),
        (tar_of({"manifest.json": json.dumps([{"Config": "", "Layers": []}] * 2).encode()}), "holds 2 images"),
        (tar_of({"index.json": b'{"manifests": [{"digest": "sha256:../../x", "size": 1}]}'}), "manifest is not valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_tar_is_refused(content, cause, refused, tmp_path):
    (tmp_path / "base.tar").write_bytes(content)
    assert cause in refused("--base", tmp_path / "base.tar")


def test_a_platform_that_the_base_lacks_is_refused(refused, registry, skeleton):
    other, own = f"linux/{bases.OTHER_ARCHITECTURE}", f"linux/{bases.ARCHITECTURE}"
    assert f"it is for {own}, not {other}" in refused("--base", skeleton, "--platform", other)
    assert f"no image for {other}, only for '{own}'" in refused("--base", registry.name, "--platform", other)


def test_a_pull_gets_a_token_outlasts_faults_and_is_cached(build_on, registry):
    registry.faults = ["busy", "cut"]
    first = build_on(registry.name)
    assert not registry.faults
    registry.downloads.clear()
    assert build_on(registry.name).report["digest"] == first.report["digest"]
    assert registry.downloads == []


def test_a_moved_tag_is_followed_and_a_digest_is_not(build_on, registry):
    pinned = f"{registry.name}@{registry.digest}"
    first = build_on(pinned).report["digest"]
    assert build_on(registry.name).report["digest"] == first
    registry.publish(bases.skeleton({"patched": b""}))
    assert build_on(registry.name).report["digest"] != first
    assert build_on(pinned).report["digest"] == first


def test_with_the_registry_away_the_cached_base_serves(build_on, refused, registry):
    first = build_on(registry.name)
    registry.close()
    again = build_on(registry.name)
    assert again.report["digest"] == first.report["digest"]
    assert "that was pulled before" in again.log
    assert f"cannot reach {registry.address}" in refused("--base", f"{registry.name}:other")


def test_a_wrong_blob_is_refused_and_not_kept(build_on, refused, registry):
    registry.faults = [None, "wrong"]
    assert "does not match its digest" in refused("--base", registry.name)
    spoiled = registry.downloads[-1]
    build_on(registry.name)
    assert registry.downloads.count(spoiled) == 2


def test_the_registrys_refusal_is_passed_on(refused, registry):
    assert "404 (manifest unknown)" in refused("--base", f"{registry.name}:nope")
    registry.private = True
    assert "the name is wrong or the image is private" in refused("--base", registry.name)
