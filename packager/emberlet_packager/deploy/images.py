"""A deployment's image in ECR: one that it pushes to a repository of its own, or one that the user names."""

import json
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from botocore.exceptions import ClientError

from emberlet.core.errors import UsageError
from emberlet_packager import progress
from emberlet_packager.deploy.account import OWNER_TAG, Account, is_ours
from emberlet_packager.image.ecr import is_ecr
from emberlet_packager.image.oci import MANIFEST_TYPE, Image, digest_of
from emberlet_packager.image.push import push
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.registry import Repository
from emberlet_packager.image.store import Store
from emberlet_packager.image.transport import retrying

_TAG_PREFIX = "deploy-"
_MOST_IN_A_CALL = 100


class OwnRepository:
    """It has the stack's name. Nothing in it expires, since any release may be restored."""

    def __init__(self, account: Account, name: str) -> None:
        self._account = account
        self._ecr = account.client("ecr")
        self.name = name

    def pinned(self, image: Image) -> tuple[str, str]:
        """Its URI and architecture. Known before the push, since the digest is the manifest's own."""
        return str(replace(self._reference(image), digest=image.digest)), image.config["architecture"]

    def push(self, image: Image, store: Store) -> None:
        if not self._describe():
            self._ecr.create_repository(repositoryName=self.name, tags=[OWNER_TAG], imageTagMutability="IMMUTABLE")
        push(image, self._reference(image), store, self._account.session)

    def is_ours(self) -> bool:
        found = self._describe()
        return bool(found) and is_ours(self._ecr.list_tags_for_resource(resourceArn=found["repositoryArn"])["tags"])

    def remove(self) -> bool:
        """Deletes the images that were deployed. False if others keep the repository from going too."""
        pages = self._ecr.get_paginator("list_images").paginate(repositoryName=self.name)
        tags = [image.get("imageTag", "") for page in pages for image in page["imageIds"]]
        own = [{"imageTag": tag} for tag in tags if tag.startswith(_TAG_PREFIX)]
        for start in range(0, len(own), _MOST_IN_A_CALL):
            self._ecr.batch_delete_image(repositoryName=self.name, imageIds=own[start : start + _MOST_IN_A_CALL])
        with suppress(self._ecr.exceptions.RepositoryNotEmptyException):
            self._ecr.delete_repository(repositoryName=self.name)
            return True
        return False

    def _describe(self) -> Any:
        with suppress(self._ecr.exceptions.RepositoryNotFoundException):
            return self._ecr.describe_repositories(repositoryNames=[self.name])["repositories"][0]
        return None

    def _reference(self, image: Image) -> Reference:
        registry = f"{self._account.number}.dkr.ecr.{self._account.region}.amazonaws.com"
        return Reference(registry, self.name, _TAG_PREFIX + image.digest.partition(":")[2][:16])


def pin_existing(name: str, target: str, account: Account) -> tuple[str, str]:
    """Its URI by digest, and its architecture. Reads only the manifest and the config."""
    reference = Reference.parse(name)
    if not is_ecr(reference.registry) or f".{account.region}." not in reference.registry:
        raise UsageError(
            f"--image must be in ECR in {account.region}, as ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG"
        )
    with progress.step(f"Looking up {name}"), closing(Repository(reference, account.session)) as repository:
        content = retrying(lambda: repository.manifest(reference.digest or reference.tag))
        manifest, config = json.loads(content), bytearray()
        if "config" not in manifest or (target == "sagemaker" and manifest.get("mediaType") != MANIFEST_TYPE):
            raise UsageError(
                f"{name} is not one Docker schema 2 image for one platform: `emberlet check --image` says how to fix it"
            )
        repository.blob(manifest["config"]["digest"], lambda chunks: config.extend(b"".join(chunks)))
    architecture = json.loads(config).get("architecture")
    if architecture not in ("amd64", "arm64"):
        raise UsageError(f"{name} is for {architecture}, and AWS runs only amd64 and arm64")
    return str(replace(reference, digest=digest_of(content))), architecture


def warn_of_expiry(uri: str, account: Account) -> None:
    """For an image in a repository of the user's."""
    reference = Reference.parse(uri)
    with suppress(ClientError):  # it has no such policy, or it cannot be read
        account.client("ecr").get_lifecycle_policy(
            registryId=reference.registry.partition(".")[0], repositoryName=reference.repository
        )
        progress.warn(f"{reference.repository} has a lifecycle policy: if an image expires, its release is lost")
