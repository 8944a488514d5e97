"""What `emberlet build` puts in an image. These need no root, as nothing in the image runs."""

import base64
import csv
import gzip
import hashlib
import io
import json
import os
import posixpath
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from elftools.elf.elffile import ELFFile

from support import bases
from support.images import Base, digest, tar_of
from support.tools import ROOT, SAMPLE_MODELS, emberlet

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

SITE_PACKAGES = "opt/emberlet/lib/python3.11/site-packages"
HANDLER = "class Handler:\n    def predict(self, value):\n        return {}\n"


@pytest.fixture(scope="module")
def built(build, digits, skeleton):
    return build(digits, "--base", skeleton)


@pytest.fixture(scope="module")
def with_widget(build, widget, workspace):
    library = {"etc/ld.so.conf.d/gadget.conf": b"/srv/lib\n", "srv/lib/libgadget.so.1": b""}
    return build("--requirement", widget, "--base", bases.skeleton(library).save(workspace / "gadget.tar"))


def test_the_image_has_the_one_form_that_lambda_and_sagemaker_accept(built):
    manifest, config = built.manifest, built.config
    assert manifest["mediaType"] == "application/vnd.docker.distribution.manifest.v2+json"
    assert manifest["config"]["mediaType"] == "application/vnd.docker.container.image.v1+json"
    assert len(config["history"]) == len(manifest["layers"])
    for layer, diff_id in zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True):
        blob = built.blob(layer["digest"])
        assert layer["mediaType"] == "application/vnd.docker.image.rootfs.diff.tar.gzip"
        assert (digest(blob), len(blob), digest(gzip.decompress(blob))) == (layer["digest"], layer["size"], diff_id)
    assert list(built.digests) == ["standard library bytecode", "dependencies", "runtime", "weights of digits", "code"]


def test_every_entry_suits_an_unknown_user(built):
    for holds in built.digests:
        with built.layer(holds) as layer:
            assert len(set(layer.getnames())) == len(layer.getnames())
            for member in layer:
                assert member.isfile() or member.isdir() or member.issym(), member.name
                assert member.issym() or member.mode == 0o755 or (member.isfile() and member.mode == 0o644), member.name
                assert (member.uid, member.gid, member.uname) == (0, 0, "")


def test_the_entry_point_is_a_plain_file_and_the_port_is_left_to_sagemaker(built):
    settings = built.config["config"]
    with built.layer("runtime") as layer:
        entry_point = layer.getmember(settings["Entrypoint"][0].removeprefix("/"))
    assert (entry_point.isfile(), entry_point.mode) == (True, 0o755)
    assert [setting for setting in settings["Env"] if setting.startswith("EMBERLET")] == ["EMBERLET_HOST=0.0.0.0"]
    assert settings["Labels"]["com.amazonaws.sagemaker.capabilities.accept-bind-to-port"] == "true"
    assert settings["Labels"]["com.amazonaws.sagemaker.capabilities.multi-models"] == "true"


def test_the_same_inputs_give_the_same_tar_whatever_the_umask_clock_or_folder(built, build, skeleton, tmp_path):
    """Two builds at once, into one empty cache, from a copy of the model that has other times and modes."""
    model = shutil.copytree(SAMPLE_MODELS / "digits", tmp_path / "elsewhere/digits")
    for path in model.rglob("*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700 if path.is_dir() else 0o600)
    env = {"XDG_CACHE_HOME": str(tmp_path / "another cache"), "TZ": "Asia/Tokyo", "PYTHONOPTIMIZE": "1"}
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(build, model, "--base", skeleton, env=env, umask=0o077, cwd=tmp_path) for _ in range(2)]
    for again in builds:
        assert again.result().digests == built.digests
        assert again.result().path.read_bytes() == built.path.read_bytes()


def test_no_layer_names_this_machine(with_widget, workspace):
    for holds in with_widget.digests:
        content = gzip.decompress(with_widget.blob(with_widget.digests[holds]))
        assert [path for path in (ROOT, workspace, sys.executable) if os.fsencode(path) in content] == []


def test_each_packages_record_is_true(with_widget):
    files = with_widget.files("dependencies")
    [record] = [files[name] for name in files if "/uvicorn-" in name and name.endswith("/RECORD")]
    rows = list(csv.reader(record.decode().splitlines()))
    assert "../../../bin/uvicorn" in [name for name, _, _ in rows]
    for name, checksum, _ in rows:
        actual = hashlib.sha256(files[posixpath.normpath(f"{SITE_PACKAGES}/{name}")]).digest()
        assert checksum in ("", f"sha256={base64.urlsafe_b64encode(actual).decode().rstrip('=')}")


def test_bytecode_is_unchecked_and_names_its_place_in_the_image(built):
    bytecode = built.files("runtime")[f"{SITE_PACKAGES}/emberlet/__pycache__/container.cpython-311.pyc"]
    assert bytecode[:8] == b"\xa7\r\r\n\x01\0\0\0"
    assert f"/{SITE_PACKAGES}/emberlet/container.py".encode() in bytecode


def test_an_image_gets_only_what_its_models_need(built, with_widget):
    assert {"onnxruntime", "awslambdaric", "uvicorn"} <= built.packages
    assert not {"pillow", "onnx", "uv", "httpx", "rich", "emberlet"} & built.packages
    assert not any("emberlet_packager" in name for name in built.files("runtime"))
    assert {"onnxruntime", "pillow"} <= with_widget.packages  # it has no model, so any may be mounted
    assert "emberlet" not in with_widget.packages  # though the widget asks for it


def test_a_handler_edit_compresses_and_uploads_only_the_code(build, skeleton, open_registry, tmp_path):
    model = tmp_path / "counter"
    model.mkdir()
    (model / "emberlet.toml").write_text('handler = "handler.py:Handler"\n')
    (model / "weights.bin").write_bytes(os.urandom(3 << 20))
    (model / "handler.py").write_text(HANDLER.format(1))
    arguments = [model, "--base", skeleton, "--no-verify", "--push", "--tag", f"{open_registry}/counter"]
    before = build(*arguments)
    (model / "handler.py").write_text(HANDLER.format(2))
    after = build(*arguments)

    assert before.report["pushed"]["uploaded_bytes"] > 3 << 20
    assert 0 < after.report["pushed"]["uploaded_bytes"] < 100_000
    assert after.report["pushed"]["skipped_blobs"] == len(after.report["layers"]) - 1
    assert [holds for holds in after.digests if after.digests[holds] != before.digests[holds]] == ["code"]
    slow_steps = ("Resolving", "Installing", "Compressing")
    assert [line for line in after.log.splitlines() if line.startswith(slow_steps)] == ["Compressing code ..."]
    assert list(after.files("weights of counter")) == ["opt/emberlet/models/counter/weights.bin"]
    assert "opt/emberlet/models/counter/__pycache__/handler.cpython-311.pyc" in after.files("code")
    assert "pillow" in after.packages
    assert "onnxruntime" not in after.packages

    # Neither the size nor the time gives this change away.
    weights, stamp = os.urandom(3 << 20), (model / "weights.bin").stat()
    (model / "weights.bin").write_bytes(weights)
    os.utime(model / "weights.bin", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert list(build(*arguments).files("weights of counter").values()) == [weights]


def test_each_model_gets_a_folder_and_a_weights_layer(build, digits, skeleton):
    two = build(f"b={digits}", f"a={digits}", "--base", skeleton, "--no-verify")
    assert list(two.digests)[-3:] == ["weights of a", "weights of b", "code"]
    assert {f"opt/emberlet/models/{name}/MAR-INF/MANIFEST.json" for name in "ab"} <= set(two.files("code"))
    assert two.report["tag"] == "emberlet:latest"


def test_an_mms_config_brings_its_models_and_code_but_no_secret(build, refused, skeleton, folder, tmp_path):
    folder({"weights.bin": ""}, "store/bare")
    folder({"svc.py": "def handle(data, context): return data", "notes.txt": ""}, "code")
    lines = f"model_store={tmp_path}/store\nload_models=ALL\ndefault_service_handler={tmp_path}/code/svc.py\n"
    (config := tmp_path / "config.properties").write_text(lines + "vmargs=-Xmx1g\ncors_allowed_origin=$$SITE$$")
    built = build("--mms-config", config, "--base", skeleton, env={"SITE": "here"})
    assert built.log.count("vmargs has no effect") == 1
    assert "EMBERLET_MMS_CONFIG=/opt/emberlet/mms/config.properties" in built.config["config"]["Env"]
    files = built.files("settings")
    assert files["opt/emberlet/mms/config.properties"].decode().splitlines() == [
        "default_service_handler=/opt/emberlet/mms/handler/svc.py",
        "cors_allowed_origin=$$SITE$$",
    ]
    assert [posixpath.basename(name) for name in files if not name.endswith(".pyc")] == ["config.properties", "svc.py"]
    assert "opt/emberlet/models/bare/default_handler/svc.py" in built.files("code")

    config.write_text("keystore_pass=secret")
    assert "would be stored in the image" in refused("--mms-config", config, "--base", skeleton, status=2)


def test_wheels_follow_the_base_and_missing_bytecode_draws_a_warning(build, digits, tmp_path):
    version = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"
    base = Base([tar_of(bases.skeleton_files(f"{version}.0", glibc="2.34"))], architecture=bases.OTHER_ARCHITECTURE)
    no_pythons = dict.fromkeys(("PATH", "PYENV_ROOT", "UV_PYTHON_INSTALL_DIR"), str(tmp_path))
    foreign = build(digits, "--base", base.save(tmp_path / "base.tar"), env=no_pythons)

    files = foreign.files("dependencies")
    [core] = [name for name in files if "/_multiarray_umath." in name and name.endswith(".so")]
    assert core.startswith(f"opt/emberlet/lib/python{version}/")
    assert f".cpython-{version.replace('.', '')}-" in core
    machines = {ELFFile(io.BytesIO(file)).get_machine_arch() for file in files.values() if file.startswith(b"\x7fELF")}
    assert machines == {{"arm64": "AArch64", "amd64": "x64"}[base.architecture]}
    assert foreign.config["architecture"] == base.architecture
    assert f"warning: no Python {version} was found or could be fetched" in foreign.log
    assert not foreign.report["bytecode"]
    assert not any(name.endswith(".pyc") for name in files)


def test_a_source_only_requirement_points_to_the_ways_out(refused, digits, skeleton):
    message = refused(digits, "--base", skeleton, "--no-verify", "--requirement", "docopt==0.6.2")
    assert all(words in message for words in ("docopt", "--base", "Dockerfile.cpu"))


def test_a_source_only_requirement_may_come_from_the_base(build, refused, digits, tmp_path):
    installed = {"usr/lib/python3.11/site-packages/docopt-0.6.2.dist-info/METADATA": b""}
    arguments = [digits, "--base", bases.skeleton(installed).save(tmp_path / "base.tar"), "--no-verify"]
    assert "the base's copy (0.6.2)" in build(*arguments, "--requirement", "docopt>=0.6").log
    assert "Dockerfile.cpu" in refused(*arguments, "--requirement", "docopt==0.6.1")


def test_a_system_library_that_the_base_lacks_is_named(refused, widget, skeleton):
    message = refused("--base", skeleton, "--requirement", widget)
    assert [line for line in message.splitlines() if "needed by" in line] == [
        "  libgadget.so.1, needed by widget/libwidget.so"
    ]
    assert all(words in message for words in ("--base", 'system_packages = ["libgadget"]'))


def test_a_failing_sample_stops_the_build_unless_told_otherwise(build, refused, skeleton, tmp_path):
    model = shutil.copytree(SAMPLE_MODELS / "digits", tmp_path / "digits")
    expected = model / "samples/seven.out.json"
    expected.write_text(json.dumps(json.loads(expected.read_text()) | {"label": [3]}))
    assert "seven" in refused(model, "--base", skeleton)
    assert build(model, "--base", skeleton, "--no-verify").report["models"] == ["digits"]


def test_a_damaged_cache_is_reported_and_then_mended(built, build, refused, digits, skeleton, workspace):
    blob = workspace / "cache/emberlet/images/blobs" / built.digests["runtime"].removeprefix("sha256:")
    blob.write_bytes(blob.read_bytes()[::-1])
    assert "damaged" in refused(digits, "--base", skeleton)
    assert build(digits, "--base", skeleton).report["digest"] == built.report["digest"]


def test_the_plain_report_ends_with_the_digest(built, digits, skeleton, build_environment, tmp_path):
    lines = emberlet("build", digits, "--base", skeleton, "-o", tmp_path / "x.tar", env=build_environment).stdout
    assert lines.startswith(f"Built digits:latest (linux/{bases.ARCHITECTURE}, Python 3.11), ")
    assert lines.endswith(f"  code\n{built.report['digest']}\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tag", "Digits"], "lower-case"),
        (["--tag", "digits:-1"], "a tag is"),
        (["--tag", f"digits@sha256:{'0' * 64}"], "cannot hold a digest"),
        (["--push"], "--push needs a --tag"),
        (["--push", "--tag", "digits"], "REGISTRY/NAME"),
        (["--base", "missing.tar"], "missing.tar is not a file"),
        (["--base", "127.0.0.1:1/base@sha256:12"], "64 hexadecimal"),
        (["--base", "127.0.0.1:1/base", "--mirror", "http://127.0.0.1:1"], "HOST[:PORT][/PREFIX]"),
        (["--mirror", "127.0.0.1:1"], "is a file"),
        (["--requirement", "numpy=>2"], "numpy=>2"),
        (["--sample", "input.json"], "exactly one MODEL"),
        (["--output", "."], "regular file"),
        (["--output", "{base}"], "would overwrite"),
        (["{digits}", "{digits}", "--no-verify"], "two models are named 'digits'"),
    ],
)
def test_usage_errors(arguments, cause, refused, skeleton, digits):
    arguments = [argument.format(base=skeleton, digits=digits) for argument in arguments]
    assert cause in refused("--base", skeleton, *arguments, status=2)
