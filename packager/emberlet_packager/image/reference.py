"""Image names, read by Docker's rules."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from emberlet.core.errors import UsageError

DOCKER_HUB = "docker.io"

_HOST = re.compile(r"(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*|\[([0-9A-Fa-f:]+)\])(?::([0-9]{1,5}))?")
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"{_WORD}(?:/{_WORD})*")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str = "latest"
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Reads `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`."""
        name, at, digest = text.partition("@")
        registry, slash, rest = name.partition("/")
        if not (slash and ("." in registry or ":" in registry or registry == "localhost")):
            registry, rest = DOCKER_HUB, name
        repository, colon, tag = rest.partition(":")
        rules = [
            (_is_host(registry), "the registry must be HOST or HOST:PORT"),
            (_REPOSITORY.fullmatch(repository), "a repository is lower-case letters and digits, joined by . _ - or /"),
            (not colon or _TAG.fullmatch(tag), "a tag is up to 128 letters, digits and _ . -, not led by . or -"),
            (not at or _DIGEST.fullmatch(digest), "a digest is sha256: and 64 hexadecimal digits"),
        ]
        for holds, rule in rules:
            if not holds:
                raise UsageError(f"{text!r} is not an image name: {rule}")
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, tag or "latest", digest or None)

    def at_mirror(self, mirror: str) -> "Reference":
        """The same image in the registry `HOST[:PORT][/PREFIX]`."""
        registry, _, prefix = mirror.rstrip("/").partition("/")
        if not _is_host(registry) or (prefix and not _REPOSITORY.fullmatch(prefix)):
            raise UsageError(f"{mirror!r} is not a mirror: expected HOST[:PORT][/PREFIX]")
        return replace(self, registry=registry, repository=f"{prefix}/{self.repository}".lstrip("/"))

    @property
    def short(self) -> str:
        """The name as Docker shows it, without the parts that it assumes."""
        for assumed in (f"{DOCKER_HUB}/library/", f"{DOCKER_HUB}/"):
            name = str(self).removeprefix(assumed)
            with suppress(UsageError):
                if name != str(self) and str(Reference.parse(name)) == str(self):  # docker.io/a.b/c is not a.b/c
                    return name
        return str(self)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}" + (f"@{self.digest}" if self.digest else f":{self.tag}")


def _is_host(text: str) -> bool:
    if not (match := _HOST.fullmatch(text)):
        return False
    try:
        if match[1]:
            ipaddress.IPv6Address(match[1])
        elif re.fullmatch(r"(\d+\.){3}\d+", host := text.partition(":")[0]):
            ipaddress.IPv4Address(host)
    except ValueError:
        return False
    return int(match[2] or 0) < 65536
