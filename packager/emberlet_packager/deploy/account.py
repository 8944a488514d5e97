"""The AWS account to work in, and its failures in one line each."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from emberlet.core.errors import EmberletError

OWNER_TAG = {"Key": "made-by", "Value": "emberlet deploy"}  # nothing without it is changed or removed

_ATTEMPTS = 10  # enough to outlast throttling, which must not cut a release short
_BAD_LOGIN = ("ExpiredToken", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClient")
_DENIED = ("AccessDenied", "UnauthorizedOperation", "403")


class AwsError(EmberletError):
    pass


class Account:
    """Making one proves that the credentials work."""

    def __init__(self, profile: str | None, region: str | None) -> None:
        self.profile = profile
        # boto3 reads only AWS_DEFAULT_REGION, but the AWS CLI and most CI systems set AWS_REGION.
        self.session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION") or None)
        if not self.session.region_name:
            raise AwsError("no AWS region is set: pass --region, or set AWS_REGION")
        self.region: str = self.session.region_name
        self._clients: dict[str, Any] = {}
        identity = self.client("sts", attempts=3).get_caller_identity()
        self.number: str = identity["Account"]
        self.caller: str = identity["Arn"]

    def client(self, service: str, attempts: int = _ATTEMPTS, **config: Any) -> Any:
        """One for each service, so every use must give the same options."""
        if service not in self._clients:
            retries = {"mode": "standard", "total_max_attempts": attempts}
            self._clients[service] = self.session.client(service, config=Config(retries=retries, **config))
        return self._clients[service]

    def items(self, service: str, operation: str, key: str, **arguments: Any) -> Iterator[Any]:
        """What every page lists under `key`."""
        for page in self.client(service).get_paginator(operation).paginate(**arguments):
            yield from page.get(key, ())

    def command(self, *words: str) -> str:
        """An `emberlet` command for the user to paste."""
        return shlex.join(["emberlet", *words, *self.flags])

    @property
    def flags(self) -> list[str]:
        """What takes `emberlet` or `aws` to the same place."""
        return ["--region", self.region, *(["--profile", self.profile] if self.profile else [])]


def is_ours(tags: list[Mapping[str, str]] | None) -> bool:
    return OWNER_TAG in (tags or [])


def code_of(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@contextmanager
def explaining_aws() -> Iterator[None]:
    try:
        yield
    except exceptions.NoCredentialsError:
        raise AwsError("no AWS credentials were found: run `aws configure`, or pass --profile") from None
    except exceptions.ClientError as error:
        code, words = code_of(error), " ".join(str(error.response.get("Error", {}).get("Message")).split())
        if code.startswith(_BAD_LOGIN):
            raise AwsError(f"AWS refused your credentials, so log in again: {words}") from None
        verdict = "you lack permission for" if code.startswith(_DENIED) else "AWS refused"
        raise AwsError(f"{verdict} {error.operation_name}: {words}") from None
    except (exceptions.BotoCoreError, boto3.exceptions.Boto3Error) as error:
        raise AwsError(" ".join(str(error).split())) from None
