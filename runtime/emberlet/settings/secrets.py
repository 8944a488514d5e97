"""Turns values in Secrets Manager and Parameter Store into variables. No value may reach a message or a log."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from emberlet.core.errors import EmberletError
from emberlet.settings import KEYS_VARIABLE, Settings, read_settings

# Short, so that a function with no route to the service says so before Lambda's init ends.
_CONFIG = Config(connect_timeout=1, read_timeout=3, retries={"mode": "standard", "total_max_attempts": 3})

_loaded: dict[str, str] = {}  # ARNs, by variable: a process may read its settings several times


def load_secrets(secrets: Mapping[str, str], *, again: bool = False) -> None:
    """Sets every variable or none. A secret wins over a variable that is already there."""
    wanted = {name: arn for name, arn in secrets.items() if again or _loaded.get(name) != arn or name not in os.environ}
    values = {}
    session = botocore.session.Session()  # a new one, since a snapshot's credentials and connections are stale
    with ExitStack() as clients:

        @cache
        def client(service: str, region_name: str) -> Any:
            return clients.enter_context(closing(session.create_client(service, region_name, config=_CONFIG)))

        for name, arn in wanted.items():
            try:
                values[name] = read_secret(arn, client)
                _check(name, values[name])
            except (BotoCoreError, ClientError, EmberletError) as error:
                raise EmberletError(f"cannot set {name} from {arn}: {_reason(error)}") from None
    os.environ.update(values)
    _loaded.update(wanted)


def refresh_secrets(settings: Settings) -> Settings:
    """Reads the variables again. Of the settings, only the API keys can change in a running process."""
    secrets = settings.secrets or {}
    load_secrets(secrets, again=True)
    return replace(settings, api_keys=read_settings().api_keys) if KEYS_VARIABLE in secrets else settings


def read_secret(arn: str, client: Callable[..., Any]) -> str:
    """`client` is like boto3's. It raises botocore's errors."""
    _, _, service, region, _ = arn.split(":", 4)
    store = client(service, region_name=region)
    with _no_debug_logs():
        if service == "ssm":
            return str(store.get_parameter(Name=arn, WithDecryption=True)["Parameter"]["Value"])
        found = store.get_secret_value(SecretId=arn)
    if "SecretString" not in found:
        raise EmberletError("the secret is binary, and a variable holds text: store it as a string")
    return str(found["SecretString"])


def _check(name: str, value: str) -> None:
    if "\0" in value:
        raise EmberletError("it holds a NUL character, which a variable cannot")
    # Split at its commas, it would give keys such as `{"user":"admin"`.
    if name == KEYS_VARIABLE and value.lstrip().startswith(("{", "[")):
        raise EmberletError("it holds JSON: store the keys as plain text, separated by commas")


def _reason(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "there are no AWS credentials. On SageMaker, network isolation withholds them"
    if isinstance(error, BotoCoreError) and "endpoint_url" in error.kwargs:
        return f"{error}. In a VPC, that needs a NAT gateway or a VPC endpoint for the service"
    return str(error)


@contextmanager
def _no_debug_logs() -> Iterator[None]:
    """At that level, botocore logs each reply's body."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.DEBUG))
    try:
        yield
    finally:
        logging.disable(before)
