import os
import uuid

import pytest
import trustme

from support.remote import Bucket, Moto, Web, relay


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "emberlet" / "downloads"


@pytest.fixture
def web():
    yield (server := Web())
    server.close()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    yield (server := Web(authority))
    server.close()


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    yield (server := Moto(tmp_path_factory.mktemp("moto")))
    server.kill()


@pytest.fixture
def bucket(moto, web, monkeypatch):
    """Reached through `web`, so that a test can see its requests and put faults in their way."""
    web.otherwise = relay(moto.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    return Bucket(moto, uuid.uuid4().hex)
