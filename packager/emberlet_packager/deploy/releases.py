"""A deployment's releases, kept in the account so that any machine can restore one.

One private bucket serves an account's Region. Below a stack's name it has `releases/NUMBER.json`, the samples' files by
their hash, and `live`, which holds a number.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from botocore.exceptions import ClientError

from emberlet.core.errors import EmberletError
from emberlet.model.config import Sample
from emberlet_packager.archive.files import sha256_of
from emberlet_packager.deploy.account import code_of
from emberlet_packager.deploy.bucket import OwnBucket
from emberlet_packager.deploy.choices import Choices
from emberlet_packager.deploy.inferred_choices import inferred_choices
from emberlet_packager.deploy.lookup import Deployment

_FORMAT = 1
_MOST_SEARCHED = 20
_CHANGED_BY_A_RESTORE = ("CanaryPercent", "CanaryMinutes", "KeepApiKey")

# `pending` until its sample has been sent, and `untried` if none could be.
State = Literal["pending", "passed", "untried", "failed"]


@dataclass(frozen=True)
class ReleasedModel:
    name: str | None = None
    target_model: str | None = None  # its archive, on a multi-model endpoint
    sample: dict[str, Any] | None = None  # a Sample's fields, with HASH/NAME for each file


@dataclass
class Release:
    template: dict[str, Any]
    parameters: dict[str, str]
    choices: Choices
    models: list[ReleasedModel] = field(default_factory=list)
    state: State = "pending"
    previous: int | None = None  # the one that was live before it
    number: int | None = None  # None until it is recorded
    created: str | None = None
    by: str | None = None


class Releases:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._stack, account = deployment, deployment.stack, deployment.account
        self.bucket = OwnBucket(account, f"emberlet-releases-{account.number}-{account.region}", f"{self._stack.name}/")

    @cached_property
    def numbers(self) -> list[int]:
        """Newest first. Nothing is read from a bucket that is not this account's own."""
        names = [PurePosixPath(key).stem for key in self.bucket.keys("releases/")] if self.bucket.is_ours() else []
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def get(self, number: int) -> Release:
        try:
            fields = json.loads(self.bucket.read(self._key(number)) or "")
            if fields.pop("format") > _FORMAT:
                raise EmberletError(f"release {number} was made by a newer Emberlet: upgrade this one")
            models = [ReleasedModel(**model) for model in fields["models"]]
            return Release(**fields | {"choices": Choices(**fields["choices"]), "models": models})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise EmberletError(
                f"s3://{self.bucket.name}/{self._key(number)} is not a release's record: delete it"
            ) from None

    def newest(self, most: int) -> Iterator[Release]:
        return map(self.get, islice(self.numbers, most))

    def with_image(self, uri: str) -> Release | None:
        """The newest that has its models on record and did not fail."""
        fitting = (each for each in self.newest(_MOST_SEARCHED) if each.parameters["ImageUri"] == uri)
        return next((each for each in fitting if each.models and each.state != "failed"), None)

    def before(self, release: Release) -> Release | None:
        """The last that was live before it and did not fail."""
        while release.previous in self.numbers:
            release = self.get(release.previous)
            if release.state != "failed":
                return release
        return None

    def live(self) -> Release:
        """The stack has the last word, since a command may have been cut short, or the stack changed by other means.

        If no record fits it, this is an unrecorded release that is read from the stack.
        """
        template, parameters = self._stack.template(), self._stack.parameters
        noted = (self.bucket.read(f"{self.bucket.prefix}live") or b"") if self.numbers else b""
        last = self.get(int(noted)) if noted.isdigit() and int(noted) in self.numbers else None
        for group in (filter(None, [last]), self.newest(_MOST_SEARCHED)):
            for release in group:
                if release.template == template and _settled(release.parameters) == _settled(parameters):
                    return release
        choices = inferred_choices(self._deployment, template)
        same_image = last and last.parameters["ImageUri"] == parameters["ImageUri"]
        models = last.models if last and same_image else []
        return Release(template, parameters, choices, models, "untried", last.number if last else None)

    def save(self, release: Release) -> None:
        """Gives a new one its number."""
        if release.number is not None:
            self.bucket.write(self._key(release.number), _encoded(release))
            return
        self.bucket.create()
        release.created, release.by = datetime.now(UTC).isoformat(timespec="seconds"), self._deployment.account.caller
        number = max(self.numbers, default=0) + 1
        try:
            self.bucket.write(self._key(number), _encoded(replace(release, number=number)), replace=False)
        except ClientError as error:
            if code_of(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise
            raise EmberletError(f"someone else has just made release {number}, so nothing was changed") from None
        release.number = number
        self.numbers.insert(0, number)

    def set_live(self, release: Release) -> None:
        self.bucket.write(f"{self.bucket.prefix}live", str(release.number).encode())

    def keep_sample(self, sample: Sample) -> dict[str, Any]:
        def kept(file: Path) -> str:
            digest = sha256_of(file)
            if not self.bucket.has(key := f"{self.bucket.prefix}samples/{digest}"):
                self.bucket.write(key, file.read_bytes())
            return f"{digest}/{file.name}"

        self.bucket.create()
        return sample._asdict() | {"input": kept(sample.input), "expect": sample.expect and kept(sample.expect)}

    def fetch_sample(self, fields: Mapping[str, Any], folder: Path) -> Sample:
        def fetched(kept: str) -> Path:
            digest, _, name = kept.partition("/")
            if (body := self.bucket.read(key := f"{self.bucket.prefix}samples/{digest}")) is None:
                raise EmberletError(f"s3://{self.bucket.name}/{key}, which held {name}, is gone")
            file = folder / Path(digest).name / Path(name).name  # its suffix gives its type
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(body)
            return file

        files = {name: fields[name] and fetched(fields[name]) for name in ("input", "expect")}
        return Sample(**{**fields, **files})

    def exist(self) -> bool:
        return self.bucket.is_ours() and bool(self.bucket.keys())

    def remove(self) -> None:
        """The bucket stays for as long as other deployments use it."""
        self.bucket.remove()

    def _key(self, number: int) -> str:
        return f"{self.bucket.prefix}releases/{number}.json"


def _encoded(release: Release) -> bytes:
    return json.dumps({"format": _FORMAT} | asdict(release)).encode()


def _settled(parameters: Mapping[str, str]) -> dict[str, str]:
    """CloudFormation may give a list back without its spaces."""
    return {name: value.replace(" ", "") for name, value in parameters.items() if name not in _CHANGED_BY_A_RESTORE}
