"""The old servers are folders that can be deleted: nothing else imports them or names them."""

import json
import os
import re
import shutil
import sys
import tarfile

import pytest

from support import bases
from support.tools import ROOT, SAMPLE_MODELS, emberlet

PACKAGES = (ROOT / "runtime/emberlet", ROOT / "packager/emberlet_packager")
OLD_NAME = re.compile(r"(?<![a-z])(mms|angel)|(multi|mxnet)\W?model\W?server|ml[-_ ]?chain", re.IGNORECASE)
DIGITS = SAMPLE_MODELS / "digits"
SAMPLE = DIGITS / "samples/seven.json"
LIBRARY = """
import sys
from pathlib import Path
from fastapi.testclient import TestClient
import emberlet

client = TestClient(emberlet.create_app(sys.argv[1], metrics_write_to="none"))
client.get("/openapi.json").raise_for_status()
print(client.post("/invocations", content=Path(sys.argv[2]).read_bytes()).raise_for_status().text)
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Puts a copy of the source, less both `compat` folders, ahead of the installed one."""
    copy = tmp_path_factory.mktemp("without-compat")
    for package in PACKAGES:
        shutil.copytree(package, copy / package.name, ignore=shutil.ignore_patterns("compat", "__pycache__"))
    return {"PYTHONPATH": str(copy)}


def is_expected(answer):
    expected = json.loads((DIGITS / "samples/seven.out.json").read_bytes())
    return answer["label"] == expected["label"]


def test_only_their_folders_and_the_registry_name_the_old_servers():
    found = []
    for package in PACKAGES:
        for file in (*package.rglob("*.py"), *package.rglob("*.html")):
            path = file.relative_to(package).as_posix()
            if not path.startswith("compat/") and path != "core/registry.py":
                text = file.read_text("utf-8")
                found += (f"{package.name}/{path}: {line}" for line in text.splitlines() if OLD_NAME.search(line))
    assert found == []


def test_help_offers_no_old_server(env):
    assert OLD_NAME.search(emberlet("--help").stdout)
    for command, word in (([], "pack"), (["serve"], "--port"), (["build"], "--base"), (["deploy"], "--base")):
        text = emberlet(*command, "--help", env=env).stdout
        assert word in text
        assert not OLD_NAME.search(text)


def test_pack_inspect_and_serve_work(env, serve, tmp_path):
    archive = tmp_path / "digits.mar"
    assert "compared and matching: 1" in emberlet("pack", DIGITS, "-o", archive, env=env).stderr
    assert "archive version 1" in emberlet("inspect", archive, env=env).stdout
    server = serve(archive, env=env)
    assert is_expected(server.http.post("/invocations", content=SAMPLE.read_bytes()).json())
    assert server.http.get("/no/such/route").status_code == 404
    server.stop()


def test_create_app_works(env):
    assert is_expected(json.loads(emberlet("-c", LIBRARY, DIGITS, SAMPLE, env=env, program=sys.executable).stdout))


@pytest.mark.slow
def test_build_works(env, tmp_path):
    base, image = bases.skeleton().save(tmp_path / "base.tar"), tmp_path / "image.tar"
    uv_cache = os.environ.get("UV_CACHE_DIR") or os.path.expanduser("~/.cache/uv")
    caches = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_CACHE_DIR": uv_cache}
    report = json.loads(emberlet("build", DIGITS, "--base", base, "-o", image, "--json", env=env | caches).stdout)
    digest = next(layer["digest"] for layer in report["layers"] if layer["holds"] == "runtime")
    with tarfile.open(image) as outer, tarfile.open(fileobj=outer.extractfile(f"blobs/sha256/{digest[7:]}")) as layer:
        names = layer.getnames()
    assert report["models"] == ["digits"]
    assert any(name.endswith("/emberlet/container.py") for name in names)
    assert not any("/compat" in name for name in names)
