"""Registries on loopback, and what stands in front of the real one: a token server, and a proxy that misbehaves."""

import base64
import json
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import httpx
import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from support.ecr import docker_registry, serving
from support.images import oci_blobs


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class PublicRegistry:
    """Like public ECR: anyone gets a token, and blobs come from another origin, which refuses to be shown it."""

    def __init__(self, *bases):
        self.publish(*bases)
        self.downloads = []
        self.faults = []  # each spoils one download: "busy", "cut" or "wrong"
        self.private = False
        self._servers = ExitStack()
        self.address = self._servers.enter_context(serving(self._answer_registry))
        self._storage = self._servers.enter_context(serving(self._answer_storage))
        self.name = f"{self.address}/team/base"

    def publish(self, *bases):
        index, self._blobs = oci_blobs(*bases)
        self.digest = index["digest"]

    def close(self):
        self._servers.close()

    def _answer_registry(self, request):
        url = urlsplit(request.path)
        if url.path == "/token":
            query = parse_qs(url.query)
            return 200, {}, json.dumps({"token": f"{query['service'][0]}/{query['scope'][0]}"}).encode()
        if self.private or request.headers["Authorization"] != "Bearer public/repository:team/base:pull":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{self.address}/token",service="public"'}, b""
        kind, name = url.path.removeprefix("/v2/team/base/").split("/")
        if kind == "blobs":
            return 307, {"Location": f"http://{self._storage}/{name}"}, b""
        if content := self._blobs.get(self.digest if name == "latest" else name):
            return 200, {}, content
        return 404, {}, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'

    def _answer_storage(self, request):
        if "Authorization" in request.headers:
            return 400, {}, b""
        self.downloads.append(request.path[1:])
        content = self._blobs[request.path[1:]]
        return {
            None: (200, {}, content),
            "busy": (429, {}, b""),
            "cut": (200, {"Content-Length": len(content)}, content[:10]),
            "wrong": (200, {}, content[::-1]),
        }[self.faults.pop(0) if self.faults else None]


class TokenRegistry:
    """The real registry, trusting a token server. Anyone may pull from public/; only the one user may do more."""

    USER, PASSWORD, REFRESH_TOKEN = "ada", "pass:word", "refresh-secret"

    def __init__(self):
        self._authority = trustme.CA(key_type=trustme.KeyType.RSA)
        self._key = serialization.load_pem_private_key(self._authority.private_key_pem.bytes(), None)
        self.unreadable = set()  # repositories that even the user is not granted

    @contextmanager
    def running(self, folder):
        bundle = folder.with_suffix(".pem")
        self._authority.cert_pem.write_to_path(bundle)
        with serving(self._answer) as tokens:
            auth = {"realm": f"http://{tokens}/", "service": "tests", "issuer": "tests", "rootcertbundle": str(bundle)}
            with docker_registry(folder, {"token": auth}) as self.address:
                yield self

    def _answer(self, request):
        asked = parse_qs(request.body.decode() or urlsplit(request.path).query)
        shown = request.headers["Authorization"] or asked.get("refresh_token", [None])[0]
        if shown not in (None, f"Basic {basic(self.USER, self.PASSWORD)}", self.REFRESH_TOKEN):
            return 401, {}, b""
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if shown else ["pull"]}
            for kind, name, actions in (scope.split(":") for scope in " ".join(asked.get("scope", ())).split())
            if (shown or name.startswith("public/")) and name not in self.unreadable
        ]
        token = self._sign(
            {"iss": "tests", "aud": asked["service"][0], "exp": int(time.time()) + 600, "access": access}
        )
        return 200, {}, json.dumps({"access_token" if request.body else "token": token}).encode()

    def _sign(self, claims):
        def encode(content):
            return base64.urlsafe_b64encode(content).rstrip(b"=")

        certificate = "".join(self._authority.cert_pem.bytes().decode().splitlines()[1:-1])
        header = {"typ": "JWT", "alg": "RS256", "x5c": [certificate]}
        signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        return (signed + b"." + encode(self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()


class Proxy:
    """Stands before a real registry. A fault is a function that answers in its place, and may call `relay`."""

    def __init__(self, registry):
        self._registry = registry
        self._faults = []
        self.requests = []

    @contextmanager
    def running(self, tls=None):
        with httpx.Client(trust_env=False, verify=False) as self._client, serving(self._answer, tls) as self.address:
            yield self

    def spoil(self, method, path_part, fault, times=1):
        self._faults += [(method, path_part, fault)] * times

    @property
    def unused_faults(self):
        return len(self._faults)

    def seen(self, method):
        return [request for request in self.requests if request.command == method]

    def relay(self, request, body=None, headers=None):
        sent = {name: value for name, value in request.headers.items() if name != "Content-Length"} | (headers or {})
        url = f"http://{self._registry}{request.path}"
        reply = self._client.request(request.command, url, headers=sent, content=request.body if body is None else body)
        passed = {name.title(): value for name, value in reply.headers.items() if name != "transfer-encoding"}
        if location := passed.get("Location"):
            passed["Location"] = httpx.URL(location).raw_path.decode()  # relative, as the specification allows
        return reply.status_code, passed, reply.content

    def _answer(self, request):
        self.requests.append(request)
        for fault in list(self._faults):
            if fault[0] == request.command and fault[1] in request.path:
                with suppress(ValueError):  # another connection took it first
                    self._faults.remove(fault)
                    return fault[2](request)
        return self.relay(request)
