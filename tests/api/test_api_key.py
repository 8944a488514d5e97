"""No spelling of any route's path gets round the API key, under any dialect, on either listener or on Lambda."""

import asyncio
import re
from contextlib import closing
from urllib.parse import unquote

import pytest

from emberlet.api.router import asgi_app
from emberlet.api.routes import inference_routes, management_routes, protocol_routes
from emberlet.aws_lambda.gateways import Gateways
from emberlet.aws_lambda.invocation import Invocation
from emberlet.aws_lambda.storage import Storage
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.settings import read_settings
from support.aws_lambda import GATEWAYS, body_of, http_event
from support.models import DOUBLE

HEALTH = ("/health", "/ping", "/v2/health/live", "/v2/health/ready")
OPEN = {("POST", "/ping"), *((method, path) for method in ("GET", "HEAD") for path in ("/", *HEALTH))}


def spellings(path):
    """Each root path and whole path, as an ASGI server decodes it, that some router might take for this route."""
    encoded = "/" + "".join(f"%{byte:02X}" for byte in path[1:].encode())
    endings = ("", "/", "//", "\n", "/ping", "/../ping", ";/ping", "?/ping", "#/ping", "/v2/health/live")
    whole = [*(path + ending for ending in endings), f"/{path}", path.replace("/", "//"), path.upper(), encoded]
    whole += [unquote(encoded), f"/ping/..{path}", f"/ping{path}", f"/ping/%2e%2e{path}", f"/.{path}"]
    yield from (("", each) for each in whole)
    yield from ((root, root + path) for root in ("/prod", "/ping", path))
    yield from ((root, path) for root in ("/prod", "/", path, path[:-1], path.rpartition("/")[0]))
    yield path, f"{path}/ping"


def every_request(routes):
    for route in routes:
        path = re.sub(r"{[\w:]+}", "m", route.path)
        yield from ((method, *spelling) for method in route.methods for spelling in spellings(path))
    yield from (("GET", *spelling) for spelling in spellings("/openapi.json"))


async def call(app, method, root, path, headers=()):
    sent = []

    async def receive():
        if sent:
            await asyncio.Future()
        sent.append({})
        return {"type": "http.request", "body": b"[1,2,3]"}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "root_path": root, "path": path, "query_string": b"", "headers": headers}
    await app(scope, receive, send)
    return sent[-2]["status"], sent[-1]["body"]


@pytest.fixture(params=["emberlet", "mms", "mms-0.4", "angel", "mlchain", "multi-model"])
def service(request, folder, monkeypatch):
    monkeypatch.setattr(Service, "log_reply", lambda *_: None)  # there are thousands
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL", str(request.param == "multi-model"))
    dialect = request.param.replace("multi-model", "emberlet")
    with closing(Service(read_settings({"dialect": dialect, "api_keys": "key", "metrics_write_to": "none"}))) as made:
        made.manager.start([ModelSpec(str(folder({"model.onnx": DOUBLE})))])
        yield made


@pytest.mark.parametrize("management", [False, True])
def test_without_the_key_only_health_checks_and_the_page_answer(service, management):
    app = asgi_app(service, management=management)
    routes = management_routes(service) if management else inference_routes(service) + protocol_routes(service)

    async def walk():
        usual = ("GET", "", "/models/m") if management else ("POST", "", "/invocations")
        assert (await call(app, *usual, [(b"x-api-key", b"key")]))[0] == 200
        harmless = {(method, await call(app, method, "", path)) for method, path in OPEN}
        for method, root, path in every_request(routes):
            status, body = answer = await call(app, method, root, path)
            is_no_route = status in (404, 405) and b"ModelNotFound" not in body and method in ("GET", "HEAD", "POST")
            assert status == 401 or (method, answer) in harmless or is_no_route, (method, root, path)
            if (root, path.rstrip("/")) == ("", path) and (method, path or "/") not in OPEN:
                assert status == 401, (method, path)

    asyncio.run(walk())


@pytest.mark.parametrize("service", ["emberlet", "mms"], indirect=True)
def test_nor_does_any_of_lambdas_http_events_get_round_it(service):
    gateways, invocation = Gateways(service), Invocation(None, Storage(None), [])

    def invoke(kind, method, path, headers=None, **changes):
        gateway = "alb" if kind.startswith("alb") else "rest" if kind == "rest" else "http"
        event = http_event(kind, path, b"[1,2,3]", headers, method) | changes
        reply = gateways.answer(event, None, gateway, invocation)
        return reply["statusCode"], body_of(reply)

    with asyncio.Runner() as runner:
        runner.get_loop()  # Mangum looks for one
        for kind in GATEWAYS:
            assert invoke(kind, "POST", "/invocations", {"X-Api-Key": "key"}) == (200, b"[2.0,4.0,6.0]")
        harmless = {(method, invoke("url", method, path)) for method, path in OPEN}
        requests = sorted(set(every_request(inference_routes(service) + protocol_routes(service))))
        for number, (method, root, path) in enumerate(requests):
            # A REST API's root path is what its resource leaves of the path.
            based = {"resource": "/{proxy+}", "pathParameters": {"proxy": path.removeprefix(root)[1:]}} if root else {}
            status, _ = answer = invoke("rest" if root else GATEWAYS[number % len(GATEWAYS)], method, path, **based)
            assert status in (401, 404, 405) or (method, answer) in harmless, (method, root, path)


def test_a_users_own_route_at_an_open_path_is_guarded(client):
    http = client({"model.onnx": DOUBLE}, api_keys=["key"])
    http.app.post("/")(lambda: 1)
    assert [http.post("/", headers=headers).status_code for headers in ({}, {"x-api-key": "key"})] == [401, 200]
