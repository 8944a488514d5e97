"""S3, for events: the objects that notifications name, and the results that go under `--output-prefix`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from emberlet import codecs
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import EmberletError
from emberlet.core.messages import Reply
from emberlet.core.threads import between_loads

_RESULT_SUFFIX = ".out"
_LONGEST_KEY_BYTES = 1024
_LINK_SECONDS = 900


class StorageError(EmberletError):
    status = 502


class S3Object(NamedTuple):
    bucket: str
    key: str
    version: str | None = None
    may_be_encoded: bool = False  # AWS does not say whether EventBridge's keys are, and reports differ

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def arguments(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key} | ({"VersionId": self.version} if self.version else {})


class Storage:
    """Its methods block. It imports and connects on first use."""

    def __init__(self, output_prefix: str | None) -> None:
        self.output_prefix = output_prefix
        self._output_region: str | None = None

    def locate(self, source: S3Object) -> S3Object:
        """The object with its key as written, unless there is only one with that key decoded."""
        decoded = source._replace(key=unquote_plus(source.key))
        return decoded if decoded != source and not self._etag(source) and self._etag(decoded) else source

    def read(self, source: S3Object, reserve: Callable[[int], None]) -> tuple[bytes, dict[str, str], str]:
        """The body, the headers that it would have as a request, and its ETag. `reserve` may refuse its size first."""
        with self._calling(f"cannot read {source.url}") as client:
            found = client.get_object(**source.arguments)
            with closing(found["Body"]) as body:
                reserve(found["ContentLength"])
                return body.read(), _request_headers(source.key, found), found["ETag"]

    def has_changed(self, source: S3Object, etag: str) -> bool:
        return not source.version and self._etag(source) not in (etag, None)  # once deleted, no newer result will come

    def write(self, name: str, reply: Reply) -> S3Object:
        """The same name always gives the same key, so an event that comes twice leaves one result."""
        assert self.output_prefix is not None
        bucket, _, key = f"{self.output_prefix}{name}".removeprefix("s3://").partition("/")
        target = S3Object(bucket, _result_key(key))
        with self._calling(f"cannot write {target.url}") as client:
            content_type = reply.content_type or codecs.BYTES
            client.put_object(**target.arguments, Body=reply.body, ContentType=content_type)
        return target

    def link_to(self, target: S3Object) -> str:
        return str(self._signer.generate_presigned_url("get_object", target.arguments, _LINK_SECONDS))

    def is_result(self, found: S3Object) -> bool:
        prefix = self.output_prefix
        return prefix is not None and found.url.startswith(prefix) and found.key.endswith(_RESULT_SUFFIX)

    def _etag(self, source: S3Object) -> str | None:
        with self._calling(f"cannot read {source.url}") as client, suppress(client.exceptions.ClientError):
            return str(client.head_object(**source.arguments)["ETag"])
        return None

    @contextmanager
    def _calling(self, action: str) -> Iterator[Any]:
        client = self._client
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield client
        except (BotoCoreError, ClientError) as error:
            raise StorageError(f"{action}: {error}") from None

    @cached_property
    def _client(self) -> Any:
        client = self._connect(None, "auto")
        client.meta.events.register("response-received.s3.PutObject", self._note_region)
        return client

    @cached_property
    def _signer(self) -> Any:
        """A link must name its bucket's own region, and botocore leaves that out unless the style is `virtual`."""
        is_aws = ".amazonaws.com" in self._client.meta.endpoint_url  # another store may have no host for each bucket
        return self._connect(self._output_region, "virtual" if is_aws else "auto")

    def _note_region(self, response_dict: dict[str, Any] | None, **_: Any) -> None:
        """S3 redirects a write to a bucket that is not in the function's region."""
        if response_dict:
            self._output_region = response_dict["headers"].get("x-amz-bucket-region", self._output_region)

    def _connect(self, region: str | None, addressing_style: str) -> Any:
        with between_loads():
            import botocore.session
            from botocore.config import Config

        config = Config(
            connect_timeout=3,
            read_timeout=20,
            retries={"mode": "standard"},
            signature_version="s3v4",
            s3={"us_east_1_regional_endpoint": "regional", "addressing_style": addressing_style},
        )
        return botocore.session.Session().create_client("s3", region, config=config)


def _request_headers(key: str, found: dict[str, Any]) -> dict[str, str]:
    headers = {name.lower(): value for name, value in found["Metadata"].items()}
    stored, by_name = found.get("ContentType", ""), codecs.media_type_of_file(key)
    stored_format = codecs.format_of(parse_media_type(stored).name)
    # Uploaders guess badly: Windows calls a CSV file Excel's, and the SDKs call everything bytes.
    is_unset = stored_format in ("", "binary/octet-stream", codecs.FORM)
    overruled = by_name not in (None, codecs.TEXT, stored_format)
    if content_type := by_name if is_unset or overruled else stored:
        headers["content-type"] = content_type
    encodings = [word.strip() for word in found.get("ContentEncoding", "").split(",")]
    if encoding := ", ".join(word for word in encodings if word not in ("", "aws-chunked")):
        headers["content-encoding"] = encoding
    return headers


def _result_key(key: str) -> str:
    room = _LONGEST_KEY_BYTES - len(_RESULT_SUFFIX)
    if len(whole := key.encode()) > room:
        import hashlib

        digest = "-" + hashlib.sha256(whole).hexdigest()[:32]
        key = whole[: room - len(digest)].decode(errors="ignore") + digest
    return key + _RESULT_SUFFIX
