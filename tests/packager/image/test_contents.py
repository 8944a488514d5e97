"""What an image gains by `system_packages`, what it is spared, and the check of it before a push."""

import gzip
import io
import os
import platform
import re
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from emberlet.model.config import Overrides
from emberlet_packager.check.built import check_built
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.sandbox import sandbox_folder
from emberlet_packager.image.files import File, moved_into
from emberlet_packager.image.layers import fingerprint
from emberlet_packager.image.layout import Python
from emberlet_packager.image.oci import MACHINES
from emberlet_packager.image.saved import read_saved_image
from emberlet_packager.image.store import Store
from emberlet_packager.image.system import system_files
from emberlet_packager.image.trimming import AWS_SERVICES, trim, uses_of
from emberlet_packager.stage import StagedModel, stage_model
from emberlet_packager.system.conda import LINUX_SUBDIRS, solve
from emberlet_packager.system.local import solve_for_this_machine
from emberlet_packager.system.prefix import make_prefix, search_paths
from support import bases
from support.models import write_folder
from support.tools import ROOT, emberlet, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

SYSTEM, SITE_PACKAGES = "opt/emberlet/system", "opt/emberlet/lib/python3.11/site-packages"
STAND_IN = "s3cret-stand-in"
WITH_SYSTEM_PACKAGES = """import ctypes, ctypes.util, os, subprocess, numpy.testing, boto3
ctypes.CDLL("libonig.so.5"), os.environ["TOKEN"]
boto3.client("dynamodb", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b")
class Handler:
    def predict(self, value):
        magic = ctypes.CDLL(ctypes.util.find_library("magic"))
        return [subprocess.check_output(["jq", "--version"], text=True), magic.magic_version()]
"""


def handler(folder, code, config=""):
    config += '\n[[samples]]\ninput = "one.json"\n'
    return write_folder(folder, {"handler.py": code, "one.json": "1", "emberlet.toml": config})


def calling(call):
    return f"import subprocess\nclass Handler:\n    def predict(self, value):\n        return {call}\n"


@pytest.fixture
def checked(build_environment, monkeypatch):
    """As `deploy` checks it."""
    require("bwrap")
    for name in ("XDG_CACHE_HOME", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, build_environment[name])

    def check(built, model, **options):
        with sandbox_folder() as scratch:
            staged = stage_model(str(model), scratch / "model", Overrides(), verify=False)
            return check_built(read_saved_image(built.path, None, Store()), [staged], CheckOptions(**options), scratch)

    return check


def test_system_packages_answer_in_the_image_as_in_the_samples(build, checked, debian, build_environment, tmp_path):
    model = handler(tmp_path / "m", WITH_SYSTEM_PACKAGES, 'system_packages = ["jq", "libmagic"]')
    stand_in = ("--stand-in", f"TOKEN={STAND_IN}")
    emberlet("pack", model, "--record", "-o", tmp_path / "m.mar", *stand_in, env=build_environment)
    built = build(model, "--base", debian, *stand_in)

    report = checked(built, model, target="lambda", secrets=["TOKEN", "EMBERLET_API_KEYS"])
    assert (report.findings, report.samples[0].outcome) == ([], "matches")
    assert any(pin.startswith("oniguruma=") for pin in built.report["system_packages"])
    with built.layer("system packages") as layer:
        names = set(layer.getnames())
    assert {f"{SYSTEM}/bin-named/jq", f"{SYSTEM}/lib-extra/libonig.so.5", f"{SYSTEM}/lib/libz.so.1"} <= names
    assert f"{SYSTEM}/share/licenses/oniguruma/COPYING" in names
    assert not {f"{SYSTEM}/bin-named/onig-config", f"{SYSTEM}/lib-extra/libz.so.1", f"{SYSTEM}/include"} & names
    for holds in ("system packages", "code"):
        content = gzip.decompress(built.blob(built.digests[holds]))
        assert STAND_IN.encode() not in content
        assert build_environment["XDG_CACHE_HOME"].encode() not in content
    assert STAND_IN not in str(built.config)
    assert "conda-forge" not in build(model, "--base", debian, "--no-verify").log  # it is cached


def test_a_program_that_the_base_lacks_stops_the_build(build_environment, debian, tmp_path):
    require("gcc")
    model = handler(tmp_path / "m", calling("subprocess.check_output(['as', '--version'], text=True)"))
    refused = emberlet("build", model, "--base", debian, "-o", tmp_path / "i.tar", env=build_environment, status=1)
    assert 'system_packages = ["as"]' in refused.stderr


def test_an_image_that_cannot_run_here_says_so_and_its_programs_still_count(build, checked, tmp_path):
    base = bases.skeleton({"usr/bin/tar": b"", "opt/other": b""}).save(tmp_path / "base.tar")
    model = handler(tmp_path / "m", calling("[subprocess.getoutput(f'{name} --version') for name in ('tar', 'gzip')]"))
    absent, not_run = checked(build(model, "--base", base, "--no-verify"), model, target="lambda").findings
    assert "tried to run gzip" in absent.message
    assert not_run.message.startswith("The image itself was not run, because ")


def test_an_image_of_a_graph_is_spared_what_it_cannot_use(build, digits, debian, build_environment, tmp_path):
    built = build(digits, "--base", debian, "--no-verify")
    files = {name.removeprefix(f"{SITE_PACKAGES}/"): data for name, data in built.files("dependencies").items()}
    unused = r"libonnxruntime\.so|onnxruntime/transformers/|numpy/.*(\.h|\.pyi|/test_\w+\.py)$|data/dynamodb/"
    assert [name for name in files if re.search(unused, name)] == []
    services = {name.split("/")[2] for name in files if re.match("botocore/data/.*/", name)}
    assert {"secretsmanager", "ssm", "s3", "sts"} <= services
    assert sum(map(len, files.values())) < 150e6

    cases = [("boto3.client('sns', 'x')", "boto3"), ("import onnxruntime.quantization", "onnxruntime")]
    for code, package in cases if os.environ.get("FULL_CONFORMANCE") else cases[:1]:  # each unpacks the image
        later = handler(tmp_path / package, f"import boto3\n{code}\n{calling('1')}", 'system_packages = ["jq"]')
        arguments = ("--image", built.path, "--target", "sagemaker", later)
        report = emberlet("check", *arguments, env=build_environment, status=1).stdout
        assert f"Build it with --requirement {package}" in " ".join(report.split())
        assert "Build it with --system-package jq" in " ".join(report.split())


@pytest.mark.parametrize(
    ("files", "requirements", "is_kept"),
    [({}, (), False), ({}, ("tokenizers==0.22.0",), False), ({}, ("a-plugin",), True), ({"handler.py": ""}, (), True)],
)
def test_any_code_may_use_what_a_graph_cannot(files, requirements, is_kept, folder):
    """Through a package that imports it without declaring it, for one."""
    python = Python("python3", (3, 11, 0), ())
    parts = {"onnxruntime": "transformers/optimizer.py", "botocore": "data/sns/2010-03-31/service-2.json.gz"}
    installed = {}
    for name, part in parts.items():
        installed[f"{name}/{part}"] = File(b"")
        installed[f"{name}-1.dist-info/RECORD"] = File(f"{name}/{part},,".encode())
    model = StagedModel("m", folder({"model.onnx": b"", **files}), requirements, False, engine="onnx")
    kept = trim(moved_into(python.site_packages, installed), python, uses_of([model], (), (), None))
    assert len(kept) == (4 if is_kept else 2)


def test_libraries_are_found_on_a_base_that_has_older_ones_and_its_own_search_path(tmp_path):
    """AWS's base for Lambda lists the system's folders in LD_LIBRARY_PATH."""
    older = {"libstdc++.so.6": "libstdc++.so.6.0.25", "libgcc_s.so.1": "libgcc_s.so.1", "libonig.so": "libonig.so.2"}
    make_prefix(solve_for_this_machine(["libstdcxx", "oniguruma"]), tmp_path / "p", str(tmp_path / "p"), older)
    system = f"/usr/lib/{platform.machine()}-linux-gnu"
    names = ("libstdc++.so.6", "libgcc_s.so.1", "libonig.so.5")
    code = f"import ctypes; [*map(ctypes.CDLL, {names})]; print(open('/proc/self/maps').read())"
    variables = search_paths(str(tmp_path / "p"), "", "", system)
    loaded = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert [name for name in names if f"{tmp_path}/p/lib/{name}" not in loaded] == []
    assert not (tmp_path / "p/lib-extra/libonig.so").exists()


def test_an_image_keeps_every_service_that_the_runtime_calls():
    sources = "".join(file.read_text() for file in (ROOT / "runtime").rglob("*.py"))
    called = set(re.findall(r'(?:create_client|boto3\.client|\(\)\.client)\(\s*"([\w-]+)"', sources))
    assert {"s3"} <= called <= set(AWS_SERVICES)


def test_system_packages_for_the_other_processor_are_the_same_from_any_cache(monkeypatch, tmp_path):
    machine = MACHINES[f"linux/{bases.OTHER_ARCHITECTURE}"]
    solution = solve(["zstd"], LINUX_SUBDIRS[machine], (2, 34))
    first = system_files(solution, {}, tmp_path / "first")
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "downloads"))
    assert fingerprint(system_files(solution, {}, tmp_path / "a second place")) == fingerprint(first)
    assert ELFFile(io.BytesIO(first["system/bin/zstd"].read()))["e_machine"] == f"EM_{machine.upper()}"
