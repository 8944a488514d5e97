"""s3://: one object, a prefix as a folder, or a prefix of numbered versions. Keys are literal, as in the AWS CLI."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import botocore.session
import urllib3
from botocore import exceptions
from botocore.config import Config
from botocore.loaders import create_loader

from emberlet.model.remote.errors import RETRYABLE_STATUSES, DownloadError, retrying, timeout_error
from emberlet.model.remote.listings import CHANGED, Listed, check_count, versions_among
from emberlet.model.remote.transfer import CHUNK_BYTES, Transfer, fingerprint
from emberlet.settings import Settings

_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,
)


def segments(url: str) -> tuple[str, ...]:
    bucket, key = _parse(url)
    return f"s3://{bucket}", *(key.removesuffix("/").split("/") if key else ())


def list_versions(url: str, settings: Settings) -> dict[int, tuple[str, str]]:
    with _connect(url, settings) as source:
        found = source.find()
    return {} if isinstance(found, Listed) else versions_among(found, url)


def download(url: str, transfer: Transfer) -> bool:
    with _connect(url, transfer.settings) as source:
        if not (found := source.find()):
            raise DownloadError("there is no such object or prefix", 404)
        if transfer.checksum and not isinstance(found, Listed):
            raise DownloadError("a checksum is for a single object, not a prefix")
        transfer.revision = fingerprint(found)
        if transfer.revision == transfer.cached_revision:
            return False
        if isinstance(found, Listed):
            transfer.check_size(found.size)
            source.copy(source.key, found.stamp, transfer.target, transfer)
        else:
            _copy_folder(source, found, transfer)
    return True


def _copy_folder(source: "_Source", files: list[Listed], transfer: Transfer) -> None:
    transfer.check_size(sum(file.size for file in files))
    places = {file: transfer.place(file.name) for file in files}
    folders = {folder for path in places.values() for folder in path.parents}
    for file, path in places.items():
        if path not in folders:
            source.copy(source.prefix + file.name, file.stamp, path, transfer)
        elif file.size:  # an empty one is how some tools mark a folder
            raise DownloadError(f"{file.name!r} is both an object and a folder")
    # If-Match guards each object only until it has been read.
    if source.listing() != files:
        raise DownloadError(CHANGED)


class _Source:
    def __init__(self, url: str, client: Any, settings: Settings) -> None:
        self._url = url
        self._client = client
        self._settings = settings
        self._bucket, self.key = _parse(url)
        self.prefix = self.key.removesuffix("/") + "/" if self.key else ""

    def find(self) -> Listed | list[Listed]:
        """What lies under the prefix, else the object of that name, else an empty list."""
        if self.key == self.prefix:
            return self.listing()
        denied = None
        try:
            if files := self.listing():
                return files
        except DownloadError as error:
            if error.code != 403:
                raise
            denied = error  # reading one object needs no right to list
        try:
            head = self._call(lambda: self._client.head_object(Bucket=self._bucket, Key=self.key))
        except DownloadError as error:
            if error.code == 404 and not denied:
                return []
            raise denied if denied and not error.retryable else error from None
        return Listed("", head["ContentLength"], head["ETag"])

    def listing(self) -> list[Listed]:
        files: list[Listed] = []
        request = {"Bucket": self._bucket, "Prefix": self.prefix}
        while True:
            page = self._call(lambda: self._client.list_objects_v2(**request))
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # the console's mark for a folder
                    files.append(Listed(item["Key"].removeprefix(self.prefix), item["Size"], item["ETag"]))
            check_count(files, "objects", self._settings)
            if not page.get("IsTruncated"):
                return sorted(files)
            request["ContinuationToken"] = page["NextContinuationToken"]

    def copy(self, key: str, etag: str, path: Path, transfer: Transfer) -> None:
        def attempt() -> None:
            reply = self._client.get_object(Bucket=self._bucket, Key=key, IfMatch=etag)
            with closing(reply["Body"]) as body:
                transfer.write(path, body.iter_chunks(CHUNK_BYTES))

        try:
            self._call(attempt)
        except DownloadError as error:
            if error.code in (404, 412):
                raise DownloadError(CHANGED) from None
            raise

    def _call(self, action: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            with _translating_errors(self._settings):
                return action()

        return retrying(self._url, self._settings, attempt)


@contextmanager
def _connect(url: str, settings: Settings) -> Iterator[_Source]:
    """A new session sees rotated credentials. Sharing the parsed API description keeps that cheap enough to poll."""
    seconds = settings.download_timeout_seconds
    # The client's own retries would multiply ours, and they do not cover a body that breaks off.
    config = Config(connect_timeout=seconds, read_timeout=seconds, retries={"total_max_attempts": 1})
    with _translating_errors(settings):
        session = botocore.session.Session()
        session.register_component("data_loader", _loader())
        ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("SSL_CERT_FILE") or None
        client = session.create_client("s3", config=config, verify=ca_bundle)
    with closing(client):
        yield _Source(url, client, settings)


@cache
def _loader() -> Any:
    return create_loader()


@contextmanager
def _translating_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        reply = error.response.get("Error", {})
        retryable = status in RETRYABLE_STATUSES or reply.get("Code") == "RequestTimeout"
        cause = f"S3 answered {status} to {error.operation_name}: {reply.get('Message') or reply.get('Code')}"
        raise DownloadError(cause, status, retryable=retryable) from None
    except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError):
        raise timeout_error(settings) from None
    except _BROKEN_CONNECTION as error:
        raise DownloadError(str(error), retryable="CERTIFICATE_VERIFY_FAILED" not in str(error)) from None
    except exceptions.BotoCoreError as error:
        raise DownloadError(str(error)) from None


def _parse(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket) or "?" in key:
        raise DownloadError("it must be s3://BUCKET/KEY, with no credentials or query")
    return bucket, key
