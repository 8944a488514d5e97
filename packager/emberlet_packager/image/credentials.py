"""Finds the login for a registry where `docker login` or `podman login` left it."""

import base64
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from emberlet.core.errors import EmberletError
from emberlet_packager.image.reference import DOCKER_HUB

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_REFRESH_TOKEN_USER = "<token>"
_HELPER_MISS = "credentials not found"
_HELPER_SECONDS = 120  # one may ask the user to unlock a keychain


class CredentialsError(EmberletError):
    pass


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)
    origin: str  # where they were found, for messages

    @classmethod
    def decode(cls, encoded: str, origin: str) -> "Credentials":
        try:
            username, secret = base64.b64decode(encoded).decode().split(":", 1)
        except ValueError:
            raise CredentialsError(f"the login from {origin} is not USER:PASSWORD in base64") from None
        return cls(username, secret, origin)

    @property
    def is_refresh_token(self) -> bool:
        return self.username == _REFRESH_TOKEN_USER

    @property
    def basic(self) -> str:
        return f"Basic {base64.b64encode(f'{self.username}:{self.secret}'.encode()).decode()}"


class _Login(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, _Login] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def find_credentials(registry: str) -> Credentials | None:
    for file in filter(Path.is_file, _config_files()):
        config = _read(file)
        helpers = {_host(key): name for key, name in (config.cred_helpers or {}).items()}
        helper = helpers.get(registry, config.creds_store)
        if found := (_ask_helper(helper, registry, file) if helper else None) or _stored(config, registry, file):
            return found
    return None


def _config_files() -> list[Path]:
    docker = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [docker, Path(named)]
    podman = (os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    return [docker, *(Path(folder, "containers/auth.json") for folder in podman if folder)]


def _read(file: Path) -> _Config:
    try:
        return msgspec.json.decode(file.read_bytes().strip() or b"{}", type=_Config)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CredentialsError(f"{file} is not a valid Docker config: {error}") from None


def _host(key: str) -> str:
    """Old versions of Docker wrote URLs as keys."""
    host = key.partition("://")[2].partition("/")[0] if "://" in key else key
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def _stored(config: _Config, registry: str, file: Path) -> Credentials | None:
    for login in (login for key, login in (config.auths or {}).items() if _host(key) == registry):
        if login.identitytoken:
            return Credentials(_REFRESH_TOKEN_USER, login.identitytoken, str(file))
        if login.auth:
            return Credentials.decode(login.auth, str(file))
        if login.password:
            return Credentials(login.username, login.password, str(file))
    return None


def _ask_helper(name: str, registry: str, file: Path) -> Credentials | None:
    program = f"docker-credential-{name}"
    key = _DOCKER_HUB_KEY if registry == DOCKER_HUB else registry
    try:
        done = subprocess.run(
            [program, "get"], input=key.encode(), capture_output=True, timeout=_HELPER_SECONDS, check=False
        )
    except FileNotFoundError:
        raise CredentialsError(f"{file} names the credential helper {program}, which is not on PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CredentialsError(f"{program} failed: {error}") from None
    if done.returncode:
        complaint = (done.stdout + done.stderr).decode(errors="replace").strip()
        if _HELPER_MISS in complaint:
            return None
        raise CredentialsError(f"{program} failed for {registry}: {complaint[:300]}")
    try:
        answer = msgspec.json.decode(done.stdout, type=_HelperAnswer)
    except (msgspec.DecodeError, UnicodeError):
        raise CredentialsError(f"{program} did not answer with a Username and a Secret in JSON") from None
    return Credentials(answer.username, answer.secret, program) if answer.secret else None
