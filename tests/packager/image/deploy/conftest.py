from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from support import policy
from support.deploying import MODEL, Commands
from support.ecr import local_ecr, serving
from support.models import write_folder
from support.remote import Moto
from support.servers import Server
from support.tools import emberlet


@pytest.fixture(scope="session")
def account(workspace, build_environment, skeleton):
    """moto, ECR with two images that `deploy` did not push, and a server in the place of the endpoint."""
    with ExitStack() as running:
        moto = Moto(workspace / "moto")
        running.callback(moto.kill)
        ecr = running.enter_context(local_ecr(moto.url))
        model = write_folder(workspace / "doubler", MODEL)
        server = Server([model], workspace / "endpoint")
        running.callback(server.kill)
        images = [f"{ecr.host()}/theirs:{number}" for number in (1, 2)]
        for source, image in zip((model, f"other={model}"), images, strict=True):
            flags = ("--base", skeleton, "--no-verify", "--push", "--tag", image)
            emberlet("build", source, *flags, env=build_environment | ecr.env)
        yield SimpleNamespace(moto=moto, ecr=ecr, server=server.wait_ready(), images=images, model=model, base=skeleton)


@pytest.fixture
def cloud(account, build_environment, monkeypatch, capfd):
    httpx.post(f"{account.moto.url}/moto-api/reset", trust_env=False, verify=False).raise_for_status()
    cloud = Commands(account, monkeypatch, capfd)
    with serving(cloud.answer) as front:
        cloud.endpoint_url = f"http://{front}/"
        fronted = {f"AWS_ENDPOINT_URL_{name}": f"http://{front}" for name in ("CLOUDFORMATION", "SAGEMAKER_RUNTIME")}
        cloud.env = build_environment | account.ecr.env | fronted | {"AWS_ENDPOINT_URL": account.moto.url}
        yield cloud
    assert not [need for need in cloud.needs if need[0] != "sts:GetCallerIdentity" and not policy.allows(*need)]
