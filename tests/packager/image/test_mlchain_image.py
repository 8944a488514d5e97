"""An ML-Chain project, built as it is and run locked down."""

import blosc
import httpx
import msgspec
import pytest

from support.containers import unpacked
from support.mlchain_servers import KEY, WORKSHOP, serialized
from support.tools import free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]


def test_an_unchanged_project_serves_from_its_image(build, debian):
    built, port = build(WORKSHOP, "--base", debian, "--no-verify"), free_port()
    assert "mlchain" not in built.packages
    call = serialized("msgpack_blosc", blosc.compress(msgspec.msgpack.encode([[], {}]), 8))
    call["headers"] |= KEY
    with unpacked(f"oci-archive:{built.path}") as image, image.start(env={"EMBERLET_PORT": port}) as container:
        container.wait_for(f"http://127.0.0.1:{port}/ping", 200)
        reply = httpx.post(f"http://127.0.0.1:{port}/call/settings", **call, timeout=120, trust_env=False)
    assert msgspec.msgpack.decode(blosc.decompress(reply.content))["output"][0] == "Hello"
