"""hf://OWNER/REPO[@REVISION][/PATH], taken apart."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from emberlet.model.remote.errors import DownloadError

DEFAULT_REVISION = "main"
WRONG_FORM = "it must be hf://OWNER/REPO[@REVISION][/PATH]"

_NAME = r"\w[\w.-]*"
_URL = re.compile(
    rf"(?P<owner>{_NAME})(/(?P<name>{_NAME})(@(?P<revision>refs/pr/\d+|[^/?]+))?(/(?P<path>[^?]+))?)?", re.ASCII
)


class Address(NamedTuple):
    owner: str
    name: str  # empty only in an allow-list's prefix
    revision: str
    path: str

    @property
    def repository(self) -> str:
        return f"{self.owner}/{self.name}"


def parse_address(url: str) -> Address:
    if not (match := _URL.fullmatch(url.partition("://")[2].removesuffix("/"))):
        raise DownloadError(WRONG_FORM)
    address = Address(**match.groupdict(""))
    address = address._replace(revision=unquote(address.revision))
    if any({"", ".", ".."} & set(part.split("/")) for part in (address.revision, address.path) if part):
        raise DownloadError(WRONG_FORM)
    return address
