"""A key setting that is empty or misspelt stops the start, and a caller with no key learns no values."""

import pytest

from emberlet.core.errors import ModelError, UsageError
from support.models import DOUBLE
from support.tools import emberlet, free_port

PROJECT = {
    "server.py": '''
from dataclasses import dataclass
from typing import Literal
from mlchain.base import ServeModel

@dataclass
class Model:
    secret_attribute: str = "secret-1"

    def predict(self, text: str, token: str = "secret-2", kind: Literal["secret-3"] = "secret-3"):
        """The token is secret-2 by default."""
        return len(text)

served = ServeModel(Model())
'''
}


@pytest.mark.parametrize("text", ["", " ", ", ,"])
def test_an_empty_variable_is_refused(client, monkeypatch, text):
    monkeypatch.setenv("EMBERLET_API_KEYS", text)
    with pytest.raises(UsageError, match="EMBERLET_API_KEYS must be one key or more"):
        client({"model.onnx": DOUBLE})


@pytest.mark.parametrize("keys", ["", [], ["", " "], [None]])
def test_an_empty_argument_is_refused(client, keys):
    with pytest.raises(UsageError, match="--api-keys must be one key or more"):
        client({"model.onnx": DOUBLE}, api_keys=keys)


def test_an_empty_flag_is_refused(folder):
    said = emberlet("serve", folder({"model.onnx": DOUBLE}), "--api-keys", "", status=2).stderr
    assert "--api-keys must be one key or more" in said


@pytest.mark.parametrize(
    "variable",
    [
        *("EMBERLET_API_KEY", "EMBERLET_APIKEYS", "EMBERLET_KEY", "EMBERLET_KEYS", "EMBERLET_AUTH_TOKEN"),
        *("emberlet_api_keys", "EMBERLT_API_KEYS", "EMBERLETT_API_KEY", "EMBERLET-API-KEYS"),
    ],
)
def test_a_misspelt_variable_is_refused(client, monkeypatch, variable):
    monkeypatch.setenv(variable, "k")
    with pytest.raises(UsageError, match=f"{variable}; did you mean EMBERLET_API_KEYS"):
        client({"model.onnx": DOUBLE})


def test_other_services_keys_are_left_alone(client, monkeypatch):
    for variable in ("EMBEDDING_API_KEY", "EMBERLET_OPENAI_API_KEY", "API_KEY"):
        monkeypatch.setenv(variable, "k")
    own = "mode: {env: {default: {hf_api_key: a, secret_key: b, token: c}}}\nclients: {other: {api_key: d}}"
    assert client(PROJECT | {"mlconfig.yaml": own}).post("/call_raw/predict?text=ab").json() == 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("api_keys:", "api_keys holds no key"),
        ("api_keys: ['', ' ']", "api_keys holds no key"),
        *((f"{name}: [k]", f"{name} sets no API key") for name in ("api_key", "API-KEYS", "api_kyes", "keys")),
        ("mode: {api_keys: [k]}", "mode.api_keys sets no"),
        ("mode: {default: prod, env: {prod: {api_keys: [k]}}}", "mode.env.prod.api_keys sets no"),
        ("mode: {env: {default: {apikey: k}}}", "mode.env.default.apikey sets no"),
        ("gunicorn: {api_keys: [k]}", "gunicorn.api_keys sets no"),
        ("security: {api_keys: [abc]}", "security.api_keys sets no"),
        ("app: {auth: [{apiKey: abc}]}", "app.auth.apiKey sets no"),
        ("app: {http: {api_keys: [abc]}}", "app.http.api_keys sets no"),
        ("mode: {env: {default: {security: {api_key: abc}}}}", "mode.env.default.security.api_key sets no"),
        *((f"api_keys: {keys}", "api_keys names a variable") for keys in ("${API_KEY}", "[k, $KEY]", "k;${A:-b}")),
    ],
)
def test_a_projects_empty_or_stray_keys_are_refused(client, settings, words):
    with pytest.raises(ModelError, match=words):
        client(PROJECT | {"mlconfig.yaml": settings})


def test_a_projects_own_nested_settings_load(client):
    own = "openai: {api_key: a}\nsecurity: {secret_key: b}\nmode: {env: {default: {maps: {api_keys: ['${C}']}}}}"
    assert client(PROJECT | {"mlconfig.yaml": own}).post("/call_raw/predict?text=ab").json() == 2


def test_a_key_may_hold_a_dollar_sign(client):
    http = client(PROJECT | {"mlconfig.yaml": "api_keys: [$2b$x]"})
    replies = [http.post("/call_raw/predict?text=ab", headers={"api-key": key}) for key in ("$2b$x", "x")]
    assert [reply.status_code for reply in replies] == [200, 401]


def test_keys_given_to_mlchain_run_as_a_flag_are_refused(folder):
    said = emberlet("mlchain", "run", "--port", free_port(), "--api_keys=k", cwd=folder(PROJECT), status=1).stderr
    assert "--api_keys sets no API key" in said


@pytest.mark.parametrize("dialect", ["emberlet", "mms", "angel"])
def test_without_a_projects_key_no_route_tells_its_values(client, dialect):
    files = {"mlconfig.yaml": "api_keys: [k]\nmode: {env: {default: {api_key: own}}}", "emberlet.toml": ""}
    http = client(PROJECT | files, dialect=dialect)
    told = ("description", "get_params/predict", "des_func/predict", "list_all_function_and_description")
    told = [f"{prefix}/api/{path}" for path in told for prefix in ("", "/models/m")] + ["/openapi.json"]
    others = ("/", "/api-description", "/playground/models", "/v1/models/m", "/v1/models/m/metadata", "/v2/models/m")
    for path in (*told, *others, "/call/secret_attribute", "/call/secret"):
        for headers in ({}, {"api-key": "wrong"}):
            assert not any(word in http.get(path, headers=headers).text for word in ("secret-", "secret_a")), path
    assert all("secret-" in http.get(path, headers={"api-key": "k"}).text for path in told)
    assert http.get("/api/description").json()["output"] == {
        "__main__": None,
        "all_func_des": {"predict": None},
        "all_func_params": {"predict": "(text: str, token: str, kind)"},
        "all_attributes": [],
    }
