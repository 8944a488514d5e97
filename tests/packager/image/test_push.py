"""Pushing to the real registry through a proxy that spoils things. Tiny images go straight to `push`."""

import gzip
import json
import os
import ssl
import tracemalloc
from contextlib import closing

import boto3
import httpx
import pytest
import trustme

from emberlet.core.errors import EmberletError
from emberlet_packager.image import transport
from emberlet_packager.image.base import load_base
from emberlet_packager.image.oci import Image, Layer
from emberlet_packager.image.push import push
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.store import Store
from support import remote
from support.containers import run
from support.ecr import docker_registry, local_ecr, password_auth, serving
from support.images import Base, digest, tar_of
from support.registries import Proxy, TokenRegistry, basic
from support.tools import emberlet, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

USER, PASSWORD = TokenRegistry.USER, TokenRegistry.PASSWORD
LOGIN = {"auth": basic(USER, PASSWORD)}
WRONG_DIGEST = {"Docker-Content-Digest": digest(b"other")}


@pytest.fixture(scope="module")
def password_registry(workspace):
    auth = password_auth(workspace / "htpasswd", USER, PASSWORD)
    with docker_registry(workspace / "password-registry", auth) as address:
        yield address


@pytest.fixture(scope="module")
def token_registry(workspace):
    with TokenRegistry().running(workspace / "token-registry") as registry:
        yield registry


@pytest.fixture(scope="module")
def running_ecr(workspace):
    moto = remote.Moto(workspace / "moto")
    try:
        with local_ecr(moto.url) as ecr:
            yield ecr
    finally:
        moto.kill()


@pytest.fixture
def ecr(running_ecr, monkeypatch):
    running_ecr.calls.clear()
    running_ecr.denied.clear()
    monkeypatch.setenv("AWS_ENDPOINT_URL_ECR", running_ecr.endpoint_url)
    return running_ecr


@pytest.fixture(autouse=True)
def waits(monkeypatch, tmp_path):
    """Gives each test its own cache and logins, and notes the pauses between tries in place of taking them."""
    for name in ("XDG_CACHE_HOME", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    waits = []
    monkeypatch.setattr(transport, "sleep", waits.append)
    return waits


@pytest.fixture
def log_in(tmp_path):
    def write(**config):
        (tmp_path / "DOCKER_CONFIG").mkdir(exist_ok=True)
        (tmp_path / "DOCKER_CONFIG/config.json").write_text(json.dumps(config))
        return {"DOCKER_CONFIG": str(tmp_path / "DOCKER_CONFIG")}

    return write


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Installs the credential helper `test`, which knows the given registry."""

    def install(registry, script=None):
        answer = json.dumps({"Username": USER, "Secret": PASSWORD})
        miss = "echo credentials not found in native keychain; exit 1"
        script = script or f"if [ \"$1 $(cat)\" = 'get {registry}' ]; then echo '{answer}'; else {miss}; fi"
        (tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "docker-credential-test").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.fixture
def image(tmp_path):
    """Two layers that no registry has seen."""
    base = Base([tar_of({name: os.urandom(5000)}) for name in "ab"])
    return load_base(base.save(tmp_path / "tiny.tar"), None, Store())


@pytest.fixture
def name():
    return f"team/{os.urandom(6).hex()}"


@pytest.fixture
def proxy(password_registry, log_in):
    with Proxy(password_registry).running() as proxy:
        log_in(auths={proxy.address: LOGIN, password_registry: LOGIN})
        yield proxy


@pytest.fixture
def send(image, name):
    return lambda registry, repository=name: push(image, Reference.parse(f"{registry}/{repository}:v1"), Store())


@pytest.fixture
def failure(send):
    def message(*arguments):
        with pytest.raises(EmberletError) as caught:
            send(*arguments)
        assert PASSWORD not in str(caught.value)
        assert LOGIN["auth"] not in str(caught.value)
        return str(caught.value)

    return message


@pytest.fixture
def arrived(password_registry, image, name):
    """Whether the tag names the image, with every blob whole. It asks the registry itself."""

    def check():
        url, accept = f"http://{password_registry}/v2/{name}", {"Accept": json.loads(image.manifest_bytes)["mediaType"]}
        with httpx.Client(base_url=url, auth=(USER, PASSWORD), trust_env=False, verify=False) as client:
            reply = client.get("manifests/v1", headers=accept)
            if reply.status_code == 404:
                return False
            blobs = [blob["digest"] for blob in (reply.json()["config"], *reply.json()["layers"])]
            assert [digest(client.get(f"blobs/{blob}").content) for blob in blobs] == blobs
            return digest(reply.content) == image.digest

    return check


def changed(proxy, status=None, **headers):
    """A fault: the registry's own reply, altered."""

    def answer(request):
        real_status, real_headers, body = proxy.relay(request)
        return status or real_status, {n: v for n, v in (real_headers | headers).items() if v is not None}, body

    return answer


def test_the_command_pulls_a_private_base_mounts_it_and_leaks_no_login(
    build, digits, skeleton, token_registry, log_in, workspace
):
    registry, env = token_registry.address, log_in(auths={token_registry.address: LOGIN})
    skopeo = ["skopeo", "copy", "--insecure-policy"]
    require("skopeo")
    run(
        *skopeo,
        "--dest-tls-verify=false",
        f"--dest-creds={USER}:{PASSWORD}",
        f"docker-archive:{skeleton}",
        f"docker://{registry}/base",
    )
    arguments = [digits, "--no-verify", "--base", f"{registry}/base", "--push", "--tag", f"{registry}/digits:v1"]
    built = build(*arguments, env=env | {"AWS_SECRET_ACCESS_KEY": "aws-secret"})

    assert built.report["pushed"] == {
        "reference": f"{registry}/digits@{built.report['digest']}",
        "uploaded_bytes": sum(blob["size"] for blob in (built.manifest["config"], *built.manifest["layers"][1:]))
        + len(built.blob(built.report["digest"])),
        "skipped_blobs": 1,
    }
    pinned = f"docker://{built.report['pushed']['reference']}"
    run(*skopeo, "--src-tls-verify=false", f"--src-creds={USER}:{PASSWORD}", pinned, f"dir:{workspace}/pulled")
    assert json.loads((workspace / "pulled/manifest.json").read_text()) == built.manifest
    layers = [gzip.decompress(built.blob(layer)) for layer in built.digests.values()]
    everything = b"".join([*layers, json.dumps([built.config, built.report, built.log]).encode()])
    assert [secret for secret in (PASSWORD, LOGIN["auth"], "aws-secret") if secret.encode() in everything] == []


def test_the_command_logs_in_to_ecr_and_creates_the_repository(ecr, digits, skeleton, build_environment):
    tag = f"{ecr.host('eu-west-1')}/team/digits"
    arguments = ["build", digits, "--no-verify", "--base", skeleton, "--push", "--tag", f"{tag}:v1"]
    report = emberlet(*arguments, env=build_environment).stdout
    assert report.endswith(f"; blobs already there: 0\n{tag}@{digest(ecr.manifest('team/digits', 'v1'))}\n")
    [repository] = boto3.client("ecr", region_name="eu-west-1").describe_repositories()["repositories"]
    assert repository["repositoryUri"] == tag


def test_a_model_that_holds_credentials_is_refused(refused, folder, skeleton):
    handler = {"handler.py": "class Handler:\n    def predict(self, value):\n        return value\n"}
    requirement = "private @ http://ada:secret@127.0.0.1:1/private-1-py3-none-any.whl"
    message = refused(folder(handler), "--base", skeleton, "--no-verify", "--requirement", requirement)
    assert "holds a password" in message
    assert "secret" not in message


def test_a_second_push_sends_nothing(send, proxy, arrived, image):
    first = send(proxy.address)
    assert arrived()
    assert first.uploaded_bytes == sum(len(request.body) for request in proxy.requests)
    assert (first.reference.digest, first.skipped_blobs) == (image.digest, 0)
    proxy.requests.clear()
    again = send(proxy.address)
    assert (again.uploaded_bytes, again.skipped_blobs) == (0, 3)
    assert {request.command for request in proxy.requests} == {"GET", "HEAD"}


def test_a_push_holds_little_of_a_blob_in_memory(open_registry, tmp_path):
    store = Store()
    blob = store.put(os.urandom(1 << 20) for _ in range(48))
    image = Image({"os": "linux", "architecture": "amd64"}, (Layer(blob.digest, blob.size, blob.digest),))
    tracemalloc.start()
    try:
        assert push(image, Reference.parse(f"{open_registry}/large"), store).uploaded_bytes > blob.size
        assert tracemalloc.get_traced_memory()[1] < blob.size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PATCH", "PUT"])
@pytest.mark.parametrize("fault", ["busy", "hung up", "reply lost"])
def test_a_passing_fault_is_outlasted(method, fault, send, proxy, arrived, waits):
    answers = {"busy": lambda _: (503, {}, b""), "hung up": lambda _: None}
    for path in {"GET": ["manifests"], "PUT": ["blobs", "manifests"]}.get(method, ["blobs"]):
        proxy.spoil(method, path, answers.get(fault, lambda request: proxy.relay(request) and None))
    send(proxy.address)
    assert arrived()
    assert waits
    assert not proxy.unused_faults


def test_the_registry_may_say_how_long_to_wait(send, proxy, waits):
    for seconds in (7, 86400):
        proxy.spoil("GET", "manifests", lambda _, seconds=seconds: (429, {"Retry-After": seconds}, b""))
    send(proxy.address)
    assert waits == [7, 60]


def test_a_lasting_fault_ends_the_push_and_leaves_no_tag(failure, proxy, arrived):
    proxy.spoil("PATCH", "", lambda _: (502, {}, b""), times=100)
    assert "answered 502 (Bad Gateway)" in failure(proxy.address)
    assert not arrived()


def test_a_refusal_is_passed_on_and_not_retried(failure, proxy, waits):
    complaint = {"errors": [{"code": "TAG_INVALID", "message": "the repository is immutable"}]}
    proxy.spoil("PUT", "manifests", lambda _: (400, {}, json.dumps(complaint).encode()))
    assert "answered 400 (the repository is immutable)" in failure(proxy.address)
    assert not waits


def test_a_login_that_may_not_read_manifests_can_still_push(send, proxy, arrived):
    proxy.spoil("GET", "manifests", lambda _: (403, {}, b""), times=100)
    send(proxy.address)
    assert arrived()


@pytest.mark.parametrize("status", [403, 500])
def test_a_mount_that_fails_becomes_an_upload(status, send, proxy, arrived, name):
    send(proxy.address, f"{name}-first")
    proxy.spoil("POST", "mount=", lambda _: (status, {}, b""), times=2)
    assert send(proxy.address).skipped_blobs == 0
    assert not proxy.unused_faults
    assert arrived()


def test_bytes_spoiled_on_the_way_are_sent_again(send, proxy, arrived):
    proxy.spoil("PATCH", "", lambda request: proxy.relay(request, request.body[::-1]))
    send(proxy.address)
    assert arrived()
    assert len(proxy.seen("PATCH")) == 4


@pytest.mark.parametrize("path", ["blobs", "manifests"])
def test_a_wrong_digest_in_the_reply_is_an_error(path, failure, proxy):
    proxy.spoil("PUT", path, changed(proxy, **WRONG_DIGEST))
    assert f"as {digest(b'other')}" in failure(proxy.address)


def test_a_registry_that_only_pretends_to_store_is_found_out(failure, proxy, arrived):
    proxy.spoil("PUT", "manifests", lambda _: (201, {}, b""))
    assert "stored the manifest" in failure(proxy.address)
    proxy.spoil("PUT", "blobs", lambda _: (201, {}, b""), times=100)
    assert "does not have all of it" in failure(proxy.address, "other")
    assert not arrived()


def test_a_damaged_blob_in_the_cache_is_never_committed(failure, proxy, arrived, image):
    blob = Store().path(image.layers[0].digest)
    blob.write_bytes(blob.read_bytes()[::-1])
    assert "was damaged" in failure(proxy.address)
    assert not any(blob.name in request.path for request in proxy.seen("PUT"))
    assert not arrived()


def test_each_blob_goes_in_one_patch_which_ecr_answers_with_201(proxy, name):
    store, content = Store(), os.urandom(21 << 20)  # more than ECR's largest part
    blob = store.put([content])
    image = Image({"os": "linux", "architecture": "amd64"}, (Layer(blob.digest, blob.size, blob.digest),))
    proxy.spoil("PATCH", "", changed(proxy, 201), times=2)
    push(image, Reference.parse(f"{proxy.address}/{name}"), store)
    assert sorted(len(request.body) for request in proxy.seen("PATCH")) == [len(image.config_bytes), len(content)]


@pytest.mark.parametrize("how", ["redirect", "location"])
def test_another_host_gets_the_bytes_but_not_the_login(how, send, proxy, arrived):
    shown = []

    def storage(request):
        shown.append(request.headers["Authorization"])
        return proxy.relay(request, headers={"Authorization": f"Basic {LOGIN['auth']}"})

    def located_elsewhere(request):
        status, headers, body = proxy.relay(request)
        return status, headers | {"Location": f"http://{other}{headers['Location']}"}, body

    with serving(storage) as other:
        if how == "redirect":
            proxy.spoil("PATCH", "", lambda request: (307, {"Location": f"http://{other}{request.path}"}, b""), times=3)
        else:
            proxy.spoil("POST", "", located_elsewhere, times=3)
        send(proxy.address)
    assert shown == [None] * 6
    assert arrived()


def test_another_host_cannot_ask_for_the_login(failure, proxy):
    asked = []

    def challenge(request):
        asked.append((request.path, request.headers["Authorization"]))
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{other}/token"'}, b""

    with serving(challenge) as other:
        proxy.spoil("GET", "manifests", lambda _: (307, {"Location": f"http://{other}/moved"}, b""))
        assert "answered 401" in failure(proxy.address)
    assert asked == [("/moved", None)]


def test_a_refresh_token_does_not_follow_a_redirect(failure, log_in):
    def registry(request):
        if request.path == "/token":
            return 307, {"Location": f"http://{other}/token"}, b""
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{address}/token"'}, b""

    asked = []
    with serving(asked.append) as other, serving(registry) as address:
        log_in(auths={address: {"identitytoken": "refresh"}})
        assert "redirects the login to another host" in failure(address)
    assert not asked


def test_a_registry_off_loopback_gets_https_or_nothing(
    send, failure, password_registry, arrived, log_in, monkeypatch, tmp_path
):
    """Every connection goes through a web proxy that takes any name to loopback."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("registry.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with closing(remote.Web()) as web, Proxy(password_registry).running(tls) as proxy:
        web.otherwise = remote.tunnel
        for variable, value in {"http_proxy": web.url, "https_proxy": web.url, "no_proxy": ""}.items():
            monkeypatch.setenv(variable, value)
        secure, plain = (
            address.replace("127.0.0.1", "registry.test") for address in (proxy.address, password_registry)
        )
        log_in(auths={secure: LOGIN})
        assert "set SSL_CERT_FILE" in failure(secure)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert "does not speak HTTPS" in failure(plain)
        proxy.spoil("GET", "", lambda _: (307, {"Location": f"http://{password_registry}/"}, b""))
        assert "plain HTTP is only for a registry on loopback" in failure(secure)
        send(secure)
    assert arrived()


@pytest.mark.parametrize("where", ["auth", "password", "url key", "helper", "store", "store misses", "podman"])
def test_each_place_for_a_login(where, send, password_registry, arrived, log_in, helper, tmp_path):
    host, wrong = password_registry, {"auth": basic(USER, "stale")}
    helper("other.test" if where == "store misses" else host)
    configs = {
        "auth": {"auths": {"other.test": wrong, host: LOGIN}},
        "password": {"auths": {host: {"username": USER, "password": PASSWORD}}},
        "url key": {"auths": {f"https://{host}/v1/": LOGIN}},
        "helper": {"credHelpers": {host: "test"}, "credsStore": "absent", "auths": {host: wrong}},
        "store": {"credsStore": "test", "auths": {host: {}}},
        "store misses": {"credsStore": "test", "auths": {host: LOGIN}},
    }
    log_in(**configs.get(where, {}))
    if where == "podman":
        (tmp_path / "REGISTRY_AUTH_FILE").write_text(json.dumps({"auths": {host: LOGIN}}))
    send(host)
    assert arrived()


@pytest.mark.parametrize(
    ("config", "script", "cause"),
    [
        ({}, None, "no login for it was found; run `docker login 127.0.0.1:"),
        ({"auths": {"HOST": {"auth": basic(USER, "stale")}}}, None, "config.json is wrong, has expired or lacks"),
        ({"auths": {"HOST": {"auth": "%%%"}}}, None, "is not USER:PASSWORD in base64"),
        ({"auths": []}, None, "config.json is not a valid Docker config"),
        ({"credsStore": "absent"}, None, "docker-credential-absent, which is not on PATH"),
        ({"credsStore": "test"}, "echo keychain locked; exit 1", "keychain locked"),
        ({"credsStore": "test"}, f"echo {PASSWORD}", "did not answer with a Username and a Secret"),
    ],
)
def test_a_login_that_is_missing_or_broken_is_named(config, script, cause, failure, password_registry, log_in, helper):
    helper(password_registry, script)
    log_in(**json.loads(json.dumps(config).replace("HOST", password_registry)))
    assert cause in failure(password_registry)


def test_tokens(send, failure, token_registry, log_in, image, name):
    host = token_registry.address
    assert "no login for it was found" in failure(host)
    log_in(auths={host: {"auth": basic(USER, "stale")}})
    assert "is wrong, has expired" in failure(host)
    log_in(auths={host: {"identitytoken": token_registry.REFRESH_TOKEN}})
    assert send(host).skipped_blobs == 0
    log_in(auths={host: LOGIN})
    assert send(host, f"{name}-mounted").skipped_blobs == 2
    token_registry.unreadable.add(f"{name}-mounted")
    assert send(host, f"public/{name}").skipped_blobs == 0

    log_in(credsStore="absent")  # a public image needs no login, so a broken helper does not matter
    assert load_base(Reference.parse(f"{host}/public/{name}:v1"), None, Store()) == image
    with pytest.raises(EmberletError, match=r"the image is private, and .* not on PATH"):
        load_base(Reference.parse(f"{host}/{name}:v1"), None, Store())


def test_a_token_that_expires_during_an_upload_is_renewed(send, token_registry, log_in, waits):
    with Proxy(token_registry.address).running() as proxy:
        log_in(auths={proxy.address: LOGIN})
        for method in ("PATCH", "PUT"):
            proxy.spoil(method, "", lambda request: proxy.relay(request, headers={"Authorization": "Bearer old"}))
        assert send(proxy.address).skipped_blobs == 0
        assert (proxy.unused_faults, waits) == (0, [])


def test_ecr_reuses_a_repository_and_serves_a_base(ecr, send, image, name, monkeypatch, tmp_path):
    host = ecr.host("cn-north-1") + ".cn"
    send(host)
    assert send(host).uploaded_bytes == 0
    assert ecr.calls.count("CreateRepository") == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert load_base(Reference.parse(f"{host}/{name}:v1"), None, Store()) == image


def test_ecr_takes_a_role_that_may_only_push(ecr, send, image, name):
    ecr.denied |= {"DescribeRepositories", "CreateRepository"}
    send(ecr.host())
    assert ecr.manifest(name, "v1") == image.manifest_bytes


@pytest.mark.parametrize("operation", ["GetAuthorizationToken", "CreateRepository"])
def test_ecr_names_the_missing_permission(operation, ecr, failure):
    ecr.denied.add(operation)
    assert f"not authorized to perform: ecr:{operation}" in failure(ecr.host())


def test_ecr_says_when_there_are_no_aws_credentials(ecr, failure, monkeypatch, tmp_path):
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        if variable not in ("AWS_EC2_METADATA_DISABLED", "AWS_ENDPOINT_URL_ECR"):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "no AWS credentials" in failure(ecr.host())
