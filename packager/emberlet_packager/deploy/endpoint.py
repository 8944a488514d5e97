"""A deployed endpoint: one call to it, and the command that makes the same call."""

import os
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import httpx
from botocore import xform_name
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError

from emberlet.core.errors import EmberletError
from emberlet.core.logs import escape_controls
from emberlet.core.messages import Request
from emberlet.settings import KEYS_VARIABLE
from emberlet_packager.deploy.account import Account, code_of
from emberlet_packager.deploy.api_key import ApiKey
from emberlet_packager.deploy.bucket import OWN_FOLDER, Bucket
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.network import EVERYONE
from emberlet_packager.samples.running import Answer

_TIMEOUT_SECONDS = 900  # no target's first answer takes longer
_POLL_SECONDS = 3
_TRIES = 8
_SETTLING_SECONDS = 90
_STILL_SETTLING = (403, 429, 502, 503, 504)
_NO_CONNECTION = (httpx.ConnectError, httpx.ConnectTimeout)


class CallFailed(EmberletError):
    def __init__(self, reason: str) -> None:
        super().__init__(escape_controls(reason))  # it may quote the model


class OutOfReach(EmberletError):
    """The endpoint may be well, but cannot be called from here."""


class Endpoint(Protocol):
    def send(self, call: Request) -> Answer: ...

    def command(self, content_type: str, file: str) -> str: ...


def endpoint_of(
    deployment: Deployment, model: str | None, target_model: str | None, *, is_new: bool = False
) -> Endpoint:
    """`model` is one of several in the image, and `target_model` an archive of a multi-model endpoint.

    One that `is_new` is tried again while it, its name and its rights settle.
    """
    account, outputs, mode = deployment.account, deployment.stack.outputs, deployment.stack.parameters.get("Mode")
    choice = (
        {"TargetModel": target_model} if target_model else {"CustomAttributes": f"model_name={model}"} if model else {}
    )
    if mode == "asynchronous":
        return _Asynchronous(account, outputs["EndpointName"], choice, Bucket(account, outputs["BucketName"]))
    if mode:
        return _SageMaker(account, outputs["EndpointName"], choice)
    return _Http(
        deployment, f"predictions/{quote(model, safe='')}" if model else "invocations", _TRIES if is_new else 1
    )


class _Http:
    def __init__(self, deployment: Deployment, path: str, tries: int) -> None:
        parameters, outputs = deployment.stack.parameters, deployment.stack.outputs
        self._account, self._key, self._tries = deployment.account, ApiKey(deployment), tries
        self._url = outputs["Url"] + path
        is_lambda, is_public = deployment.target == "lambda", parameters.get("Public") == "true"
        service = "execute-api" if parameters.get("Endpoint") == "http-api" else "lambda"
        self._signed_as = service if is_lambda and not is_public else None
        self._is_fenced = not is_lambda and not (is_public and parameters["AllowedCidr"] == EVERYONE)
        # The user's name for it may not point there yet, or may still point at what it replaces.
        self._balancer = outputs["LoadBalancerDnsName"] if parameters.get("DomainName") else None

    def send(self, call: Request) -> Answer:
        if (key := self._key.read()) and "{{resolve:" in key:
            raise OutOfReach(f"only CloudFormation knows its API key; use --secret {KEYS_VARIABLE}=ARN instead")
        headers = call.headers | ({"x-api-key": key} if key else {})
        try:
            reply = self._post_until_settled(headers, call.body)
            if reply.status_code == 303:  # too large for Lambda, so it is in S3
                reply = httpx.get(reply.headers["location"], timeout=60)
        except httpx.LocalProtocolError:  # its message quotes the header, which may be the key
            raise CallFailed("the API key or a content type cannot be sent as a header") from None
        except httpx.HTTPError as error:
            if self._is_fenced and isinstance(error, _NO_CONNECTION):
                raise OutOfReach("its load balancer is private, and this machine cannot reach it") from None
            raise CallFailed(f"{self._url} gave no answer: {error}") from None
        if not reply.is_success:
            raise CallFailed(f"status {reply.status_code}: {reply.text[:1000]}")
        return Answer(reply.content, reply.headers.get("content-type", ""))

    def command(self, content_type: str, file: str) -> str:
        options = ['-H "x-api-key: $API_KEY"'] * self._key.exists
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

    def _post_until_settled(self, headers: dict[str, str], body: bytes) -> httpx.Response:
        give_up_at = time.monotonic() + _SETTLING_SECONDS  # a release that times out is live while this goes on
        for _ in range(self._tries - 1):
            with suppress(*(() if self._is_fenced else _NO_CONNECTION)):
                reply = self._post(headers, body)
                if reply.status_code not in _STILL_SETTLING or time.monotonic() > give_up_at:
                    return reply
            time.sleep(_POLL_SECONDS)
        return self._post(headers, body)

    def _post(self, headers: dict[str, str], body: bytes) -> httpx.Response:
        url, extensions = httpx.URL(self._url), {}
        if self._balancer:
            headers, extensions = headers | {"host": url.host}, {"sni_hostname": url.host}
            url = url.copy_with(host=self._balancer)
        request = AWSRequest("POST", str(url), headers, body)
        if self._signed_as:
            credentials = self._account.session.get_credentials().get_frozen_credentials()
            SigV4Auth(credentials, self._signed_as, self._account.region).add_auth(request)
        # No proxy can reach a private load balancer, and a tunnel would check the wrong name.
        is_direct = self._is_fenced or self._balancer
        transport = httpx.HTTPTransport() if is_direct else None
        with httpx.Client(transport=transport, timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=5)) as client:
            return client.post(url, content=body, headers=dict(request.headers), extensions=extensions)


class _SageMaker:
    def __init__(self, account: Account, name: str, choice: dict[str, str]) -> None:
        self._account = account
        self._name = name
        self._choice = choice

    def send(self, call: Request) -> Answer:
        client = _runtime(self._account)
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
    def __init__(self, account: Account, name: str, choice: dict[str, str], bucket: Bucket) -> None:
        self._account = account
        self._name = name
        self._choice = choice
        self._bucket = bucket

    def send(self, call: Request) -> Answer:
        bucket, key = self._bucket, f"inputs/{OWN_FOLDER}{os.urandom(8).hex()}"
        bucket.write(key, call.body)
        try:
            places = _runtime(self._account).invoke_endpoint_async(
                EndpointName=self._name, InputLocation=f"s3://{bucket.name}/{key}", **_fields(call), **self._choice
            )
            output, failure = (places[kind].split("/", 3)[3] for kind in ("OutputLocation", "FailureLocation"))
            give_up_at = time.monotonic() + _TIMEOUT_SECONDS
            while time.monotonic() < give_up_at:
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


def _runtime(account: Account) -> Any:
    return account.client("sagemaker-runtime", attempts=3, read_timeout=70)


def _fields(call: Request) -> dict[str, str]:
    names = {"content-type": "ContentType", "accept": "Accept"}
    return {field: call.headers[header] for header, field in names.items() if header in call.headers}


def _aws(account: Account, action: str, endpoint: str, choice: dict[str, str], arguments: list[str]) -> str:
    arguments = [word for field, value in choice.items() for word in (f"--{xform_name(field, '-')}", value)] + arguments
    first = shlex.join(["aws", "sagemaker-runtime", action, "--endpoint-name", endpoint, *account.flags])
    return f"{first} \\\n  {shlex.join(arguments)}"
