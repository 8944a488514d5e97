"""Unix sockets, TLS, CORS, API keys and the reply's size limit."""

import re
import socket
import ssl
import subprocess

import httpx
import pytest
import trustme

from support.aws_lambda import http_event
from support.models import DOUBLE
from support.tools import emberlet, free_port, require

ROW, KEYS = [1, 2, 3], ("--api-keys", "first,second")


def test_a_unix_socket_replaces_a_stale_one_but_not_a_live_one(serve, folder, tmp_path):
    require("curl")
    model = folder({"model.onnx": DOUBLE})
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(tmp_path / "s"))
    server = serve(model, "--host", f"unix:{tmp_path}/s", *KEYS)
    assert "already in use" in emberlet("serve", model, "--host", f"unix:{tmp_path}/s", status=1).stderr
    command = server.logs()[-1]["message"].removeprefix("Try: ")
    assert subprocess.check_output(f"API_KEY=first; {command} -s", shell=True, text=True) == "[[2.0,2.0,2.0]]"


def test_tls(serve, folder, tmp_path):
    authority, model = trustme.CA(), folder({"model.onnx": DOUBLE})
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    flags, admin = ["--tls-certificate-file", tmp_path / "cert.pem"], free_port()
    assert "PEM certificate and its key" in emberlet("serve", model, *flags, status=2).stderr
    server = serve(model, *flags, "--tls-key-file", tmp_path / "key.pem", "--management-address", admin)
    authority.configure_trust(context := ssl.create_default_context())
    with httpx.Client(verify=context, trust_env=False) as http:
        assert http.post(f"https://127.0.0.1:{server.port}/invocations", json=ROW).json() == [2, 4, 6]
        assert http.get(f"https://127.0.0.1:{admin}/models").status_code == 200
    assert server.ping() is None


def test_a_key_guards_every_route_but_the_health_check(serve, folder):
    admin = free_port()
    server = serve(folder({"model.onnx": DOUBLE}), *KEYS, "--management-address", admin)
    for base in (server.url, f"http://127.0.0.1:{admin}"):
        document = server.http.get(f"{base}/openapi.json", headers={"x-api-key": "first"}).json()
        routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
        routes += [("get", "/openapi.json"), ("get", "/unknown"), ("post", "/ping/x"), ("post", "/predictions/ping")]
        for method, path in routes:
            for headers in ({}, {"x-api-key": "firs"}, {"authorization": "Basic first"}, {"x-api-key": "first,second"}):
                reply = server.http.request(method, base + re.sub(r"{\w+}", "m", path), headers=headers)
                assert reply.status_code == (200 if path in ("/ping", "/health") else 401), (method, path)
    assert (reply.json()["type"], reply.headers["www-authenticate"]) == ("Unauthorized", "Bearer")
    for headers in ({"x-api-key": "second"}, {"authorization": "bearer first"}):
        assert server.http.post("/invocations", json=ROW, headers=headers).json() == [2, 4, 6]
    assert "first" not in server.stop().stderr + server.stdout


def test_an_empty_key_is_refused_rather_than_leaving_the_server_open(folder):
    assert "one key or more" in emberlet("serve", folder({"model.onnx": DOUBLE}), "--api-keys", "", status=2).stderr


def test_keys_guard_routes_added_to_the_app(client):
    http = client({"model.onnx": DOUBLE}, api_keys=["first"])
    http.app.get("/mine")(lambda: 1)
    assert [http.get("/mine", headers=headers).status_code for headers in ({}, {"x-api-key": "first"})] == [401, 200]


def test_on_lambda_keys_apply_to_http_events_only(function, folder):
    lambda_ = function(folder({"model.onnx": DOUBLE}), EMBERLET_API_KEYS="first")
    for path, headers, status in (
        ("/invocations", {}, 401),
        ("/invocations", {"X-Api-Key": "first"}, 200),
        ("/ping", {}, 200),
    ):
        assert lambda_.invoke(http_event("http-stage", path, b"[1,2,3]", headers))["statusCode"] == status
    assert lambda_.invoke(ROW) == [2, 4, 6]


@pytest.mark.parametrize("origin", ["https://app.test", "https://other.test"])
def test_cors(serve, folder, origin):
    server = serve(folder({"model.onnx": DOUBLE}), *KEYS, "--cors-allowed-origins", "https://app.test")
    asked = {"origin": origin, "access-control-request-method": "POST", "access-control-request-headers": "x-api-key"}
    preflight = server.http.options("/invocations", headers=asked)
    answer = server.http.post("/invocations", json=ROW, headers={"origin": origin, "x-api-key": "first"})
    refusal = server.http.post("/invocations", json=ROW, headers={"origin": origin})
    allowed = origin == "https://app.test"
    assert (preflight.is_success, answer.status_code, refusal.status_code) == (allowed, 200, 401)
    for reply in (preflight, answer, refusal):
        assert reply.headers.get("access-control-allow-origin") == (origin if allowed else None)


def test_the_replys_size_is_limited(client):
    http = client({"model.onnx": DOUBLE}, max_response_mb=0.001)
    assert http.post("/invocations", json=[ROW] * 50).status_code == 200
    assert "--max-response-mb" in http.post("/invocations", json=[ROW] * 100).json()["message"]
