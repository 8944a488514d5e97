"""`sam local invoke` runs a built image from the template that `emberlet template` writes."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from infrastructure.sam_cli import SAM, sam_environment
from support import bases, emf
from support.aws_lambda import http_event
from support.containers import run
from support.servers import wait_for
from support.tools import SAMPLE_MODELS, emberlet, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

PODMAN_SETTINGS = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
compat_api_enforce_docker_hub = false
[network]
network_config_dir = "{folder}/networks"
"""


@contextmanager
def container_engine(folder, environment):
    """Podman's Docker API, with a store and a network namespace of its own, because its bridge edits the firewall.

    Yields the words that run podman there, and those that run any other command there.
    """
    (folder / "containers.conf").write_text(PODMAN_SETTINGS.format(folder=folder))
    podman = ["podman", "--root", folder / "store", "--runroot", folder / "run"]
    socket = folder / "podman.sock"
    environment |= {"CONTAINERS_CONF": str(folder / "containers.conf"), "DOCKER_HOST": f"unix://{socket}"}
    service = subprocess.Popen(
        ["unshare", "--net", *podman, "system", "service", "--time=0", f"unix://{socket}"], env=environment
    )
    inside = ["nsenter", f"--net=/proc/{service.pid}/ns/net"]
    try:
        wait_for(lambda: socket.exists() or service.poll() is not None)
        run(*inside, "ip", "link", "set", "lo", "up")
        yield [*inside, *podman], inside
    finally:
        try:
            run(*inside, *podman, "rm", "--all", "--force", env=environment)
            run(*inside, *podman, "rmi", "--all", "--force", env=environment)
        finally:
            service.terminate()
            service.wait()


def test_sam_local_invokes_a_built_image(build, digits, debian, tmp_path_factory):
    bases.require_root()
    require("podman", "runc", "unshare", "nsenter", "ip", "iptables")
    folder = tmp_path_factory.mktemp("sam")  # short, for the socket's sake
    environment = sam_environment(folder)
    image = build(digits, "--base", debian, "--tag", "digits:v1", "--no-verify")
    emberlet("template", "--target", "lambda", "-o", folder)
    sample = SAMPLE_MODELS / "digits/samples/seven.json"
    event = http_event("url", "/invocations", sample.read_bytes(), {"content-type": "application/json"})
    architecture = {"amd64": "x86_64", "arm64": "arm64"}[bases.ARCHITECTURE]

    with container_engine(folder, environment) as (podman, inside):
        run(*podman, "load", "--input", image.path, env=environment)
        parameters = ["Name=digits", "ImageUri=digits:v1", f"Architecture={architecture}", "TimeoutSeconds=120"]
        command = [
            *inside,
            SAM,
            "local",
            "invoke",
            "--skip-pull-image",
            "--event=-",
            "--parameter-overrides",
            *parameters,
        ]
        done = subprocess.run(
            command, input=json.dumps(event), env=environment, cwd=folder, capture_output=True, text=True, check=False
        )

    assert done.returncode == 0, done.stdout + done.stderr
    reply = json.loads(done.stdout)
    assert reply["statusCode"] == 200, done.stderr
    assert json.loads(reply["body"])["label"] == json.loads(sample.with_suffix(".out.json").read_text())["label"]
    assert emf.total(emf.documents(done.stderr), "PredictTotal", service="digits") == 1
