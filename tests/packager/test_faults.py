"""The packager, given hostile models and bases, a full disk, a kill, or another operating system."""

import gzip
import os
import re
import resource
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import onnx
import pytest

from emberlet.cli import main
from emberlet.core.errors import EmberletError, ModelError
from emberlet.model.remote.cache import hold
from emberlet.settings import read_settings
from emberlet_packager.atomic import PARTIAL_PREFIX
from emberlet_packager.check.rootfs import RootFolder
from emberlet_packager.deploy.settings import KEYS, read_deploy_settings
from emberlet_packager.image import layer_entries
from emberlet_packager.image.filesystem import Filesystem
from emberlet_packager.image.oci import Layer, digest_of
from emberlet_packager.image.store import Store
from support.bad_tars import BAD_TARS, header
from support.bases import skeleton
from support.images import symlink, tar_of, write_wheel
from support.models import DOUBLE, write_graph
from support.packing import survives_kills, write_large_graph

pytestmark = pytest.mark.slow

SECRET = b"twelve bytes"
_OUTSIDE = "inside the model's folder|outside its folder|External data path validation"  # the last is onnxruntime's


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(capsys, tmp_path):
    def run(command, *arguments):
        more = {"inspect": [], "pack": ["-o", "out", "--no-verify"]}.get(command)
        if more is None:
            more = ["-o", "out", "--no-verify", "--base", skeleton().save(tmp_path / "base.tar")]
        assert main([command, *map(str, (*more, *arguments))])
        assert not (tmp_path / "out").exists()
        said = capsys.readouterr().err.splitlines()[-1]
        assert said.startswith("error: ")
        return said

    return run


def graph_with_weights_at(path, **entries):
    model = onnx.load(write_graph(path, "g (float[n, 3] x) => (float[n, 3] y) { y = Mul(x, w) }"))
    weights = model.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in entries.items():
        weights.external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("command", ["pack", "inspect", "build"])
@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "up/secret"])
def test_a_graph_cannot_take_its_weights_from_outside(tmp_path, folder, refused, command, location):
    (tmp_path / "secret").write_bytes(SECRET)
    graph = graph_with_weights_at(tmp_path / "m/model.onnx", location=location.format(tmp_path))
    (graph.parent / "link").symlink_to("../secret")
    (graph.parent / "up").symlink_to(folder({"secret": SECRET}, "other"))
    assert re.search(_OUTSIDE, refused(command, graph.parent))
    assert re.search(_OUTSIDE, refused(command, graph))


def test_a_bare_graph_cannot_take_a_hidden_neighbour(folder, refused):
    graph = graph_with_weights_at(folder({".ssh/key": SECRET}) / "model.onnx", location=".ssh/key")
    assert "hidden" in refused("pack", graph)


@pytest.mark.parametrize("entries", [{"offset": "x"}, {"offset": "-1"}, {"length": "9" * 30}])
def test_a_place_in_the_weights_must_be_a_number(folder, refused, entries):
    graph = graph_with_weights_at(folder({"w": SECRET}) / "model.onnx", location="w", **entries)
    assert "offset or length" in refused("pack", graph)


def test_a_hubs_cache_of_links_is_packed_and_its_links_are_named(folder, tmp_path, capsys):
    graph_with_weights_at(folder({"2": SECRET}, "blobs") / "1", location="w")
    (tmp_path / "m").mkdir()
    for name, blob in (("model.onnx", "1"), ("w", "2")):
        (tmp_path / "m" / name).symlink_to(f"../blobs/{blob}")
    assert main(["pack", "m", "--no-verify"]) == 0
    assert "Following links out of m's folder: 'model.onnx', 'w'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"emberlet.toml": r'requirements = ["a @ file:///a.whl\n--no-index"]'}, "is not a requirement"),
        ({"emberlet.toml": r"requirements = ['a @ file:///a.whl\', 'b']"}, "is not a requirement"),
        ({"requirements.txt": "a; " + "(" * 5000}, "is not a requirement"),
        ({"requirements.txt": "-r ../other.txt"}, "outside the model's folder"),
        ({"requirements.txt": "-r a\0b"}, "cannot be read"),
        ({".emberletignore": "!"}, ".emberletignore"),
        ({".emberletignore": "[z-a]"}, ".emberletignore"),
        ({"emberlet.toml": '[[samples]]\ninput = "a"\ncontent_type = "a\\r\\nb: c"'}, "fit for a header"),
    ],
)
def test_a_models_own_files_are_refused_by_name(folder, refused, files, cause):
    assert cause in refused("pack", folder({"model.onnx": DOUBLE} | files))


def test_a_loop_of_links_is_named(folder, refused):
    (folder({"model.onnx": DOUBLE}) / "loop").symlink_to("loop")
    assert "broken link" in refused("pack", "m")


def test_a_flag_cannot_hand_uv_an_option(refused):
    assert "is not a requirement" in refused("build", "--requirement", "a @ file:///a.whl\n--no-index")


@pytest.mark.parametrize("table", ["env", "parameters"])
def test_a_models_config_cannot_read_the_accounts_secrets(table):
    with pytest.raises(ModelError, match="read a secret"):
        read_deploy_settings("lambda", dict.fromkeys(KEYS), {"m": {"lambda": {table: {"Key": "{{resolve:ssm:key}}"}}}})


BAD_LAYERS = BAD_TARS | {
    "bomb": (header(size=1 << 40), "more than 100 GiB"),
    "many entries": (tar_of({str(number): b"" for number in range(21)}), "more than 20 entries"),
}


def layer_of(content, store):
    blob = store.put([gzip.compress(content)])
    return Layer(blob.digest, blob.size, digest_of(content))


@pytest.mark.parametrize("kind", BAD_LAYERS)
def test_a_hostile_layer_is_refused_by_both_its_readers(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(layer_entries, "MAX_ENTRIES", 20)
    (content, cause), store = BAD_LAYERS[kind], Store()
    layers = [layer_of(content, store)]
    with pytest.raises(EmberletError, match=cause):
        Filesystem(layers, store).names("/")
    with pytest.raises(EmberletError, match=cause):
        RootFolder(tmp_path / "root").unpack(layers, store)


def test_a_layers_links_cannot_nest_folders_without_end(tmp_path):
    store, deep = Store(), "a/" * 100
    layer = layer_of(tar_of({"link": symlink(deep), f"link/{deep}x": {"type": tarfile.DIRTYPE}}), store)
    with pytest.raises(EmberletError, match="folders deep"):
        RootFolder(tmp_path / "root").unpack([layer], store)


def test_a_bases_own_tar_is_read_with_the_same_care(tmp_path, refused):
    (tmp_path / "bad.tar").write_bytes(BAD_TARS["long name"][0])
    assert "larger than 1 MiB" in refused("build", "--base", "bad.tar")


@pytest.mark.parametrize(
    ("is_cached", "message"),
    [(True, "there is no room to write in {}/out: File too large"), (False, "is that disk full?")],
)
def test_with_no_room_the_place_is_named_and_the_earlier_archive_stays(tmp_path, capsys, is_cached, message):
    command = ["pack", str(write_large_graph(tmp_path / "m/model.onnx")), "-o", "out/m.mar", "--no-verify"]
    assert main(command) == 0
    before, limits = (tmp_path / "out/m.mar").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    if not is_cached:
        shutil.rmtree(tmp_path / "cache")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        assert main(command) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.splitlines()[-1].endswith(message.format(tmp_path))
    assert [file.read_bytes() for file in (tmp_path / "out").iterdir()] == [before]


def test_a_download_onto_a_full_disk_names_the_cache(tmp_path):
    def refresh(folder, cached_revision):
        Path("/dev/full").write_bytes(b"x")

    with pytest.raises(OSError, match=f"No space left.*{tmp_path}/cache"), hold("url", refresh, read_settings()):
        pass
    assert not list((tmp_path / "cache/emberlet/downloads").iterdir())


def test_a_killed_pack_leaves_nothing_that_the_next_one_trusts(tmp_path):
    graph = write_large_graph(tmp_path / "m/model.onnx")
    assert survives_kills(tmp_path, "pack", graph, "--no-verify", every=3) > 4


def test_what_a_killed_run_left_goes_after_a_day(folder, tmp_path):
    old, recent = (folder({"draft": ""}, f"{PARTIAL_PREFIX}{name}") for name in ("old", "recent"))
    os.utime(old, (1e9, 1e9))
    assert main(["pack", str(folder({"model.onnx": DOUBLE})), "--no-verify"]) == 0
    assert (old.exists(), recent.exists()) == (False, True)


_WITHOUT_UNIX = """
import ctypes, os, pathlib, shutil, signal, subprocess, sys, tempfile, threading, time, types

for module in "fcntl grp pty pwd resource syslog termios tty uvloop awslambdaric".split():
    sys.modules[module] = None
platform, sys.platform = sys.platform, "win32"
import emberlet.core.scratch, emberlet_packager.atomic  # each has a part for Windows
sys.platform = platform
emberlet.core.scratch.sys = types.SimpleNamespace(platform="win32")  # it asks at each call
for module, names in (
    (os, "fchmod fork getegid geteuid getgid getuid killpg sched_getaffinity setsid statvfs sysconf O_NOFOLLOW"),
    (signal, "SIGALRM SIGCHLD SIGHUP SIGKILL SIGUSR1 SIGUSR2 alarm pthread_sigmask"),
    (time, "clock_gettime CLOCK_BOOTTIME"),
):
    for name in names.split():
        delattr(module, name)

from emberlet.cli import main
from emberlet_packager.image import requirements

requirements.runtime_requirements = list  # installing them is uv's work, and slow
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
import emberlet_packager.deploy.plan, emberlet_packager.deploy.rollout, emberlet_packager.image.pull
"""


def test_the_commands_need_nothing_that_only_unix_has(tmp_path):
    skeleton().save(tmp_path / "base.tar")
    wheel = write_wheel(tmp_path, "widget", "1.0", {"widget.py": ""})
    commands = [
        *("--help", "init m", "pack m -o m.mar", "inspect m.mar"),
        f"build m.mar --no-verify --base base.tar -o image.tar --requirement widget@{wheel.as_uri()}",
        *(f"template --target lambda --format {form} -o {form}" for form in ("sam", "cdk")),
    ]
    done = subprocess.run([sys.executable, "-c", _WITHOUT_UNIX, *commands], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert all((tmp_path / made).is_file() for made in ("m.mar", "image.tar", "sam/template.yaml", "cdk/app.py"))
