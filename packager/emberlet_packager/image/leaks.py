"""Keeps credentials out of archives and layers, where anyone who can fetch them could read them."""

from urllib.parse import urlsplit

from packaging.requirements import Requirement

from emberlet.core.errors import ModelError
from emberlet_packager.stage import StagedModel


def refuse_credentials(model: StagedModel) -> None:
    for requirement in map(Requirement, model.requirements):
        password = urlsplit(requirement.url or "").password
        if password and not password.startswith("${"):
            raise ModelError(
                f"the URL of the requirement {requirement.name} holds a password, which would be stored with the "
                "model; put it in ~/.netrc instead"
            )
