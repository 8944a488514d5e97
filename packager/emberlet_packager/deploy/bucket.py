"""A deployment's buckets. They hold the user's data too, so what `deploy` puts there has a folder of its own."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from botocore.exceptions import ClientError

from emberlet_packager import progress
from emberlet_packager.deploy.account import OWNER_TAG, Account, AwsError, code_of, is_ours

OWN_FOLDER = "emberlet/"

_MODELS = "models/"


class Bucket:
    def __init__(self, account: Account, name: str) -> None:
        self.name = name
        self._s3 = account.client("s3")
        self._owner: dict[str, str] = {}

    @property
    def _place(self) -> dict[str, str]:
        return {"Bucket": self.name, **self._owner}

    def has(self, key: str) -> bool:
        return any(
            item["Key"] == key for item in self._s3.list_objects_v2(**self._place, Prefix=key).get("Contents", ())
        )

    def upload(self, file: Path, key: str) -> None:
        with progress.step(f"Uploading s3://{self.name}/{key}", file.stat().st_size) as advance:
            self._s3.upload_file(str(file), self.name, key, ExtraArgs=self._owner, Callback=advance)

    def read(self, key: str) -> bytes | None:
        with suppress(self._s3.exceptions.NoSuchKey):
            return bytes(self._s3.get_object(**self._place, Key=key)["Body"].read())
        return None

    def write(self, key: str, body: bytes, *, replace: bool = True) -> None:
        self._s3.put_object(**self._place, Key=key, Body=body, **({} if replace else {"IfNoneMatch": "*"}))

    def take(self, key: str) -> tuple[bytes, str]:
        """An object's body and type. It is deleted."""
        found = self._s3.get_object(**self._place, Key=key)
        body = found["Body"].read()
        self.delete(key)
        return body, found.get("ContentType", "")

    def delete(self, key: str) -> None:
        self._s3.delete_object(**self._place, Key=key)

    def remove(self) -> bool:
        """False if objects keep it from going."""
        try:
            self._s3.delete_bucket(**self._place)
        except ClientError as error:
            if code_of(error) not in ("BucketNotEmpty", "NoSuchBucket"):
                raise
            return code_of(error) == "NoSuchBucket"
        return True


class OwnBucket(Bucket):
    """One that `deploy` makes outside the stack. A deployment's objects are those below `prefix`."""

    def __init__(self, account: Account, name: str, prefix: str) -> None:
        super().__init__(account, name)
        self.prefix = prefix
        self._account = account
        self._owner = {"ExpectedBucketOwner": account.number}  # anyone can work out its name, and take it when free

    def is_ours(self) -> bool:
        return is_ours(self._tags())

    def create(self) -> None:
        """S3 makes it private and encrypted."""
        region = self._account.region
        if not is_ours(tags := self._tags()):
            where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
            with suppress(self._s3.exceptions.BucketAlreadyOwnedByYou):
                self._s3.create_bucket(Bucket=self.name, **where)
            others = [tag for tag in tags if tag["Key"] != OWNER_TAG["Key"]]
            self._s3.put_bucket_tagging(**self._place, Tagging={"TagSet": [OWNER_TAG, *others]})

    def keys(self, folder: str = "") -> list[str]:
        found = self._account.items("s3", "list_objects_v2", "Contents", **self._place, Prefix=self.prefix + folder)
        return [item["Key"] for item in found]

    def remove(self) -> bool:
        """Deletes the deployment's objects, and then the bucket if that was all."""
        for key in self.keys():
            self.delete(key)
        return super().remove()

    def _tags(self) -> list[Mapping[str, str]]:
        try:
            return list(self._s3.get_bucket_tagging(**self._place)["TagSet"])
        except ClientError as error:
            if code_of(error) == "AccessDenied":  # S3 says the same for both
                raise AwsError(
                    f"the bucket {self.name} cannot be used: you lack the right, or another account owns that name"
                ) from None
            if code_of(error) not in ("NoSuchBucket", "NoSuchTagSet"):
                raise
            return []


class ArchiveBucket(OwnBucket):
    """A multi-model endpoint's. It is outside the stack, since SageMaker refuses a prefix that is still empty."""

    def __init__(self, account: Account, name: str) -> None:
        place = hashlib.sha256(f"{account.number} {account.region}".encode()).hexdigest()[:12]
        super().__init__(account, f"emberlet-{name}-{place}", _MODELS + OWN_FOLDER)
        self.url = f"s3://{self.name}/{_MODELS}"
