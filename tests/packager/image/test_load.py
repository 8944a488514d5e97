"""`build --load`, into real podman with a store of its own."""

import json
import os
import shutil

import pytest

from support import bases
from support.containers import run
from support.tools import emberlet, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]


@pytest.fixture
def engines(tmp_path):
    """A folder for PATH that has no engine yet, so that this machine's Docker is never reached."""
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


def path_of(engines):
    return {"PATH": os.pathsep.join(map(str, [engines, *bases.TOOLS.glob("python3.*/bin")]))}


def test_one_build_goes_to_a_file_podman_and_a_registry(build, digits, skeleton, engines, open_registry, tmp_path):
    bases.require_root()
    require("podman")
    (engines / "podman").symlink_to(shutil.which("podman"))
    storage = tmp_path / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "overlay"\ngraphroot = "{tmp_path}/store"\nrunroot = "{tmp_path}/run"\n')
    env, tag = {"CONTAINERS_STORAGE_CONF": str(storage)}, f"{open_registry}/loaded:v1"
    arguments = [digits, "--no-verify", "--base", skeleton, "--tag", tag, "--load", "--push"]
    try:
        built = build(*arguments, env=env | path_of(engines))
        [loaded] = json.loads(run("podman", "image", "inspect", tag, env=os.environ | env))
    finally:
        run("podman", "rmi", "--all", "--force", env=os.environ | env)
    assert f"sha256:{loaded['Id']}" == built.manifest["config"]["digest"]
    assert built.report["loaded"] == "podman"
    assert built.report["pushed"]["reference"].endswith(built.report["digest"])


def test_docker_comes_first_and_its_complaint_is_passed_on(digits, skeleton, engines, build_environment):
    for name in ("docker", "podman"):
        (engines / name).write_text(f'#!/bin/sh\necho "{name} $1: cannot connect" >&2\nexit 1\n')
        (engines / name).chmod(0o755)
    env = build_environment | path_of(engines)
    done = emberlet("build", digits, "--no-verify", "--base", skeleton, "--load", env=env, status=1)
    assert done.stderr.endswith("error: `docker load` failed: docker load: cannot connect\n")


def test_with_nowhere_to_put_the_image_nothing_is_built(skeleton, engines, build_environment):
    env = build_environment | path_of(engines)
    no_engine = emberlet("build", "--base", skeleton, "--load", env=env, status=1)
    assert no_engine.stderr.startswith("error: --load needs docker or podman")
    assert "--output FILE, --load or --push" in emberlet("build", "--base", skeleton, env=env, status=2).stderr
