"""Secrets as variables, read from moto by real servers and functions."""

import json
import os
import subprocess
import sys
import uuid

import boto3
import pytest

from emberlet.core.errors import EmberletError, UsageError
from emberlet.settings import read_settings
from support.aws_lambda import http_event
from support.remote import Moto
from support.tools import free_port

VALUE = "s3cr3t välue,\n=two"
JSON = {"content-type": "application/json"}
SHOWS_VARIABLES = """
    import os
    seen = [os.environ.get(name) for name in ("DB_PASSWORD", "HF_TOKEN")]  # as the model loads
    class Model:
        def predict(self, x): return seen
"""


class Stores:
    """They are in another Region than the default one, which only the ARNs name."""

    def __init__(self, url):
        self.env = {"AWS_ENDPOINT_URL": url}
        self._secrets, self._ssm = (
            boto3.client(each, "eu-west-1", endpoint_url=url) for each in ("secretsmanager", "ssm")
        )

    def secret(self, value):
        form = "SecretBinary" if isinstance(value, bytes) else "SecretString"
        return self._secrets.create_secret(Name=f"team/{uuid.uuid4()}", **{form: value})["ARN"]

    def parameter(self, value):
        self._ssm.put_parameter(Name=(name := f"/team/{uuid.uuid4()}"), Value=value, Type="SecureString")
        return self._ssm.get_parameter(Name=name)["Parameter"]["ARN"]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    moto = Moto(tmp_path_factory.mktemp("moto"))
    yield Stores(moto.url)
    moto.kill()


@pytest.fixture
def environment(monkeypatch):
    """A copy, since secrets are written into it."""
    monkeypatch.setattr(os, "environ", copy := dict(os.environ))
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_a_server_has_them_before_its_model_loads_and_shows_them_nowhere(serve, folder, stores, isolation):
    flags = ["--secrets", f"DB_PASSWORD={stores.secret(VALUE)}", "--isolation", isolation, "--log-level", "debug"]
    flags += [
        "--secrets",
        f"HF_TOKEN={stores.parameter('t0ken')},EMBERLET_API_KEYS={stores.secret('k3y,0ther' + chr(10))}",
    ]
    env = stores.env | {"EMBERLET_NEED_API_KEYS": "true", "DB_PASSWORD": "plain"}
    server = serve(folder({"handler.py": SHOWS_VARIABLES}), *flags, env=env)
    assert server.http.post("/invocations", json=1).status_code == 401
    key = {"authorization": "Bearer 0ther"}
    assert server.http.post("/invocations", json=1, headers=key).json() == [VALUE, "t0ken"]
    shown = [server.http.get(path, headers=key).text for path in ("/", "/openapi.json", "/metrics", "/v1/models")]
    everything = "".join([*shown, server.stop().stdout, server.stderr])
    assert [word for word in ("s3cr3t", "t0ken", "0ther") if word in everything] == []


def status_with(runtime, key):
    return runtime.invoke(http_event("url", "/invocations", b"1", JSON | {"x-api-key": key}))["statusCode"]


@pytest.mark.slow
def test_a_restored_function_takes_the_keys_of_today_and_not_the_snapshots(function, folder, stores):
    arn = stores.secret("before")
    source = f"""
        import boto3, os
        class Model:
            def load(self):
                boto3.client("secretsmanager", "eu-west-1").put_secret_value(SecretId={arn!r}, SecretString="after")
            def predict(self, x): return os.environ["DB_PASSWORD"]
    """
    env = stores.env | {
        "EMBERLET_SECRETS": f"EMBERLET_API_KEYS={arn},DB_PASSWORD={arn}",
        "EMBERLET_NEED_API_KEYS": "true",
    }
    runtime = function(folder({"handler.py": source}), AWS_LAMBDA_INITIALIZATION_TYPE="snap-start", **env)
    assert [status_with(runtime, key) for key in ("before", "after", "")] == [401, 200, 401]
    assert runtime.invoke(1) == "after"


@pytest.mark.slow
def test_a_private_stacks_function_refuses_a_url_that_is_still_open(function, folder):
    runtime = function(folder({"handler.py": SHOWS_VARIABLES}), EMBERLET_IAM_ONLY="true")

    def status(**context):
        event = http_event("url", "/invocations", b"1", JSON)
        event["requestContext"] |= {"domainName": "abc.lambda-url.eu-west-1.on.aws", **context}
        return runtime.invoke(event)["statusCode"]

    assert [status(), status(authorizer=None), status(authorizer={"iam": {"accountId": "1"}})] == [403, 403, 200]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("TOKEN", b"s3cr3t", "the secret is binary"),
        ("TOKEN", "s3cr3t\0", "a NUL character"),
        ("EMBERLET_API_KEYS", json.dumps({"user": "admin", "key": "s3cr3t"}), "store the keys as plain text"),
        ("EMBERLET_API_KEYS", " , ", "must be one key or more"),
        ("EMBERLET_WORKERS", "s3cr3t", "EMBERLET_WORKERS must be a whole number from 1 up, not what arn:"),
    ],
)
def test_a_value_that_cannot_be_used_stops_the_start_and_is_not_quoted(environment, stores, caplog, name, value, words):
    environment |= stores.env | {"EMBERLET_SECRETS": f"{name}={stores.secret(value)}"}
    caplog.set_level("DEBUG", "botocore")
    with pytest.raises(EmberletError, match=words) as refusal:
        read_settings()
    assert "s3cr3t" not in f"{refusal.value}{caplog.text}"


@pytest.mark.slow
def test_one_that_cannot_be_read_is_named_and_none_is_set(environment, stores):
    gone = stores.parameter("x") + "-gone"
    environment |= stores.env | {"EMBERLET_SECRETS": f"FIRST={stores.secret('x')},SECOND={gone}"}
    with pytest.raises(EmberletError, match=f"cannot set SECOND from {gone}: .*ParameterNotFound"):
        read_settings()
    assert "FIRST" not in environment
    environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(EmberletError, match="NAT gateway or a VPC endpoint"):
        read_settings()


ARN = "arn:aws:ssm:eu-west-1:111122223333:parameter/a"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("PASSWORD=hunter2", "must be NAME=ARN"),
        (ARN, "must be NAME=ARN"),
        (f"TOKEN={ARN},TOKEN={ARN}b", "one ARN for TOKEN"),
        (f"EMBERLET_SECRETS={ARN}", "does not name EMBERLET_SECRETS"),
    ],
)
def test_a_bad_list_is_refused_without_quoting_it(environment, text, words):
    environment["EMBERLET_SECRETS"] = text
    with pytest.raises(UsageError, match=words) as refusal:
        read_settings()
    assert "hunter2" not in str(refusal.value)


def test_a_public_stacks_runtime_does_not_start_without_a_key(environment):
    environment["EMBERLET_NEED_API_KEYS"] = "true"
    with pytest.raises(UsageError, match="EMBERLET_NEED_API_KEYS is on, and there is no key"):
        read_settings()


def test_with_none_nothing_is_imported_for_them():
    program = "import sys; from emberlet.settings import read_settings; read_settings(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "emberlet.settings" in modules
    assert not {"botocore", "emberlet.settings.secrets"}.intersection(modules)
