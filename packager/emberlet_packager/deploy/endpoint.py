"""A deployed endpoint: one call to it, and the command that makes the same call."""

import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import httpx
from botocore import xform_name
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError

from emberlet.core.errors import EmberletError
from emberlet.core.messages import Request
from emberlet.settings import KEYS_VARIABLE
from emberlet.settings.parsers import keys
from emberlet_packager.deploy.account import Account, code_of
from emberlet_packager.deploy.bucket import OWN_FOLDER, Bucket
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.samples.running import Answer

_TIMEOUT_SECONDS = 900  # no target's first answer takes longer
_POLL_SECONDS = 3
_TRIES = 5
_STILL_STARTING = (429, 503, 504)


class CallFailed(EmberletError):
    pass


class OutOfReach(EmberletError):
    """The endpoint is private to a network that this machine is not in."""


class Endpoint(Protocol):
    def send(self, call: Request) -> Answer: ...

    def command(self, content_type: str, file: str) -> str: ...


def endpoint_of(
    settings: DeploySettings,
    account: Account,
    outputs: Mapping[str, str],
    model: str | None,
    target_model: str | None,
    scratch: Path,
) -> Endpoint:
    """`model` is one of several in the image, and `target_model` an archive of a multi-model endpoint."""
    choice = (
        {"TargetModel": target_model} if target_model else {"CustomAttributes": f"model_name={model}"} if model else {}
    )
    if settings.sagemaker_mode == "asynchronous":
        return _Asynchronous(account, outputs["EndpointName"], choice, Bucket(account, outputs["BucketName"]), scratch)
    if settings.sagemaker_mode:
        return _SageMaker(account, outputs["EndpointName"], choice)
    signed_as = "execute-api" if settings.parameters.get("Endpoint") == "http-api" else "lambda"
    key = keys(settings.env[KEYS_VARIABLE])[0] if KEYS_VARIABLE in settings.env else ""
    url = outputs["Url"] + (f"predictions/{model}" if model else "invocations")
    return _Http(account, url, signed_as if settings.target == "lambda" else None, key)


class _Http:
    def __init__(self, account: Account, url: str, signed_as: str | None, api_key: str) -> None:
        self._account = account
        self._url = url
        self._signed_as = signed_as
        self._api_key = api_key

    def send(self, call: Request) -> Answer:
        try:
            for tries_left in reversed(range(_TRIES)):
                reply = self._post(call)
                if reply.status_code not in _STILL_STARTING or not tries_left:
                    break
                time.sleep(_POLL_SECONDS)
            if reply.status_code == 303:  # too large for Lambda, so it is in S3
                reply = httpx.get(reply.headers["location"], timeout=60)
        except httpx.HTTPError as error:
            if not self._signed_as and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise OutOfReach("the load balancer is internal, and this machine cannot reach it") from None
            raise CallFailed(f"{self._url} gave no answer: {error}") from None
        if not reply.is_success:
            raise CallFailed(f"status {reply.status_code}: {reply.text[:1000]}")
        return Answer(reply.content, reply.headers.get("content-type", ""))

    def command(self, content_type: str, file: str) -> str:
        options = ['-H "x-api-key: $API_KEY"'] * bool(self._api_key)
        options += [shlex.join(["-H", f"content-type: {content_type}", "--data-binary", f"@{file}"])]
        if not self._signed_as:
            return " \\\n  ".join([f"curl {shlex.quote(self._url)}", *options])
        account = self._account
        signing = [
            f'--aws-sigv4 aws:amz:{account.region}:{self._signed_as} --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
        ]
        signing += ['-H "x-amz-security-token: $AWS_SESSION_TOKEN"'] * bool(account.session.get_credentials().token)
        curl = " \\\n  ".join([f"curl {shlex.quote(self._url)}", *signing, *options])
        if account.session.get_credentials().method == "env":
            return curl
        return f'eval "$(aws configure export-credentials --format env {shlex.join(account.flags)})"\n{curl}'

    def _post(self, call: Request) -> httpx.Response:
        headers = call.headers | ({"x-api-key": self._api_key} if self._api_key else {})
        request = AWSRequest("POST", self._url, headers, call.body)
        if self._signed_as:
            credentials = self._account.session.get_credentials().get_frozen_credentials()
            SigV4Auth(credentials, self._signed_as, self._account.region).add_auth(request)
        return httpx.post(
            self._url,
            content=call.body,
            headers=dict(request.headers),
            timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=5),
            trust_env=bool(self._signed_as),  # no proxy can reach an internal load balancer
        )


class _SageMaker:
    def __init__(self, account: Account, name: str, choice: dict[str, str]) -> None:
        self._account = account
        self._name = name
        self._choice = choice

    def send(self, call: Request) -> Answer:
        client = self._account.client("sagemaker-runtime", read_timeout=70)
        fields = _fields(call) | self._choice
        give_up_at = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            try:
                reply = client.invoke_endpoint(EndpointName=self._name, Body=call.body, **fields)
                return Answer(reply["Body"].read(), reply["ContentType"])
            except ClientError as error:
                if code_of(error) != "ModelNotReadyException" or time.monotonic() > give_up_at:
                    raise CallFailed(error.response["Error"]["Message"]) from None
            time.sleep(_POLL_SECONDS)

    def command(self, content_type: str, file: str) -> str:
        body = ["--content-type", content_type, "--body", f"fileb://{file}", "/dev/stdout"]
        return _aws(self._account, "invoke-endpoint", self._name, self._choice, body)


class _Asynchronous:
    def __init__(self, account: Account, name: str, choice: dict[str, str], bucket: Bucket, scratch: Path) -> None:
        self._account = account
        self._name = name
        self._choice = choice
        self._bucket = bucket
        self._scratch = scratch

    def send(self, call: Request) -> Answer:
        bucket, key, file = self._bucket, f"inputs/{OWN_FOLDER}sample", self._scratch / "request"
        file.write_bytes(call.body)
        bucket.upload(file, key)
        try:
            places = self._account.client("sagemaker-runtime").invoke_endpoint_async(
                EndpointName=self._name, InputLocation=f"s3://{bucket.name}/{key}", **_fields(call), **self._choice
            )
            output, failure = (places[kind].split("/", 3)[3] for kind in ("OutputLocation", "FailureLocation"))
            for _ in range(_TIMEOUT_SECONDS // _POLL_SECONDS):
                if bucket.has(output):
                    return Answer(*bucket.take(output))
                if bucket.has(failure):
                    raise CallFailed(bucket.take(failure)[0][:1000].decode(errors="replace"))
                time.sleep(_POLL_SECONDS)
            raise CallFailed(f"no answer came to {places['OutputLocation']} in {_TIMEOUT_SECONDS} s")
        finally:
            bucket.delete(key)

    def command(self, content_type: str, file: str) -> str:
        place = f"s3://{self._bucket.name}/inputs/{Path(file).name}"
        copy = shlex.join(["aws", "s3", "cp", file, place, *self._account.flags])
        arguments = ["--content-type", content_type, "--input-location", place, "--invocation-timeout-seconds", "3600"]
        return f"{copy}\n{_aws(self._account, 'invoke-endpoint-async', self._name, self._choice, arguments)}"


def _fields(call: Request) -> dict[str, str]:
    names = {"content-type": "ContentType", "accept": "Accept"}
    return {field: call.headers[header] for header, field in names.items() if header in call.headers}


def _aws(account: Account, action: str, endpoint: str, choice: dict[str, str], arguments: list[str]) -> str:
    arguments = [word for field, value in choice.items() for word in (f"--{xform_name(field, '-')}", value)] + arguments
    first = shlex.join(["aws", "sagemaker-runtime", action, "--endpoint-name", endpoint, *account.flags])
    return f"{first} \\\n  {shlex.join(arguments)}"
