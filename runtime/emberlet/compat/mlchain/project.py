"""An ML-Chain project's settings file, mlconfig.yaml."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.core.errors import ModelError, brief, unknown_name
from emberlet.core.extras import requires_extra
from emberlet.core.text import decode_text
from emberlet.settings import Settings

CONFIG_FILES = ("mlconfig.yaml", "mlconfig.yml")
DEFAULT_ENTRY_FILE = "server.py"

_MAX_VALUES = 300_000
_VARIABLE = re.compile(r"\$\{[^{}]+\}|^\$[A-Z_][A-Z0-9_]*$")
_SECURITY_SECTION = re.compile(r"security|auth|authentication|authorization|access|server|serving", re.IGNORECASE)
_TEXT = "text", (str,)
_TEXT_OR_NUMBER = "text or a number", (str, int, float)
_TEXT_OR_LIST = "text or a list", (str, list)
_TABLE = "a mapping", (dict,)
KEYS: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys(("entry_file", "host", "server", "api_format"), _TEXT),
    **dict.fromkeys(("static_folder", "static_url_path", "template_folder"), _TEXT),
    **dict.fromkeys(("name", "port", "model_id"), _TEXT_OR_NUMBER),
    **dict.fromkeys(("bind", "api_keys", "cors_allow_origins"), _TEXT_OR_LIST),
    **dict.fromkeys(("gunicorn", "mode", "sentry", "clients", "object_storage"), _TABLE),
    "cors": ("true or false", (bool,)),
    "wrapper": ("text", (str, bool)),  # YAML reads `no` as false
    "version": ("anything", (object,)),
}


class Launch(NamedTuple):
    """What `emberlet mlchain run` tells the workers, as `settings.compat["mlchain"]`."""

    folder: Path | None = None  # where the command was typed
    project: Mapping[str, Any] | None = None  # the file's settings, with the flags laid over them
    values: Mapping[str, str] = {}  # each --key=value
    share_object: bool = False  # the workers are threads that call one object


def launch_of(settings: Settings) -> Launch:
    launch: Launch = settings.compat.get("mlchain", Launch())
    return launch


def find_project_file(folder: Path) -> Path | None:
    return next((file for name in CONFIG_FILES if (file := folder / name).is_file()), None)


def unread_file_warnings(folder: Path) -> list[str]:
    has_both = all((folder / name).is_file() for name in CONFIG_FILES)
    return [f"{folder} has both {' and '.join(CONFIG_FILES)}: as in ML-Chain, only the first is read"] * has_both


def read_project(file: Path | None) -> dict[str, Any]:
    """A key that is left empty is left out, except `api_keys`."""
    if file is None:
        return {}
    try:
        return _checked(_parse(decode_text(file.read_bytes()), file.suffix))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{file}: {getattr(error, 'strerror', error)}") from None


def choose_mode(project: Mapping[str, Any], asked: str | None = None) -> str:
    modes = project.get("mode", {})
    mode = str(asked or os.environ.get("MLCHAIN_DEFAULT_MODE") or modes.get("default") or "default")
    if mode not in (known := dict.fromkeys(["default", *map(str, modes.get("env") or ())])):
        raise ModelError(unknown_name("mode", mode, known))
    return mode


def api_keys_of(project: Mapping[str, Any]) -> list[str]:
    """A list with no key is refused, since a secret that failed to expand would otherwise leave the server open."""
    origin = "API_KEYS" if "API_KEYS" in os.environ else "api_keys"
    if (given := os.environ.get("API_KEYS", project.get("api_keys"))) is None:
        return []
    keys = given.split(";") if isinstance(given, str) else given
    if not all(isinstance(key, str) for key in keys):
        raise ModelError(f"{origin} must hold text: put each key in quotes")
    if not (keys := [key.strip() for key in keys if key.strip()]):
        raise ModelError(f"{origin} holds no key: give one, or remove it")
    if any(map(_VARIABLE.search, keys)):
        raise ModelError(
            f"{origin} names a variable, which is not expanded, so its name would be the key. "
            "Set the environment variable API_KEYS to the keys themselves"
        )
    return keys


def refuse_stray_keys(project: Mapping[str, Any], flags: Mapping[str, str]) -> None:
    """For a server that would have no key. Raises if a setting looks like keys, but is not where they are read."""
    for prefix, name in _stray_keys(project, flags):
        raise ModelError(
            f"{prefix}{name} sets no API key, so anyone could call the server. Give keys as a top-level "
            f"`api_keys` or as API_KEYS; if {name} is for something else, rename it"
        )


def _stray_keys(project: Mapping[str, Any], flags: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    from emberlet.settings.key_names import means_api_keys

    unknown = {key: value for key, value in project.items() if key not in KEYS}
    tables = {"": unknown, "--": flags} | {f"{key}.": project.get(key, {}) for key in ("gunicorn", "sentry", "mode")}
    modes = {f"mode.env.{mode}.": values or {} for mode, values in (project.get("mode", {}).get("env") or {}).items()}
    for prefix, table in (tables | modes).items():
        yield from ((prefix, name) for name in table if means_api_keys(name, loosely=not prefix))
    # Deeper down, `openai: {api_key: ...}` is another service's key. So a name counts only in a section that is about
    # this server's security, or if it is exactly `api_keys` and outside the modes, which the project's code reads.
    sections = [("", unknown), *modes.items()]
    while sections:
        prefix, section = sections.pop()
        is_security = _SECURITY_SECTION.fullmatch(prefix.removesuffix(".").rpartition(".")[2])
        for name, value in section.items():
            is_exact = name == "api_keys" and not prefix.startswith("mode.")
            if is_exact or (is_security and means_api_keys(name, loosely=False)):
                yield prefix, name
            members = value if isinstance(value, list) else [value]
            sections += [(f"{prefix}{name}.", member) for member in members if isinstance(member, dict)]


def _parse(text: str, suffix: str) -> Any:
    if suffix.lower() == ".json":
        import json

        return json.loads(text)
    with requires_extra("mlchain", "mlconfig.yaml"):
        import yaml

    try:
        _check_aliases(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{place}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    except (LookupError, AttributeError, TypeError, OverflowError):  # how PyYAML fails on `!!bool x` and its like
        raise ValueError("a value does not fit its !!tag") from None


def _check_aliases(root: Any) -> None:
    """A few lines of aliases can stand for billions of values, or for themselves."""
    waiting, seen = [root], 0
    while waiting:
        if isinstance(members := getattr(node := waiting.pop(), "value", node), list | tuple):
            waiting += members
            if (seen := seen + len(members)) > _MAX_VALUES:
                raise ValueError(f"with its aliases written out, it has more than {_MAX_VALUES:,} values")


def _checked(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict | None):
        raise ValueError("expected lines of `key: value`")
    project = {str(key): value for key, value in (document or {}).items() if value is not None}
    if "api_keys" in (document or {}):
        project.setdefault("api_keys", [])
    for key in KEYS.keys() & project.keys():
        expected, kinds = KEYS[key]
        if not isinstance(project[key], kinds):
            raise ValueError(f"{key} must be {expected}" + (f", not {brief(project[key])}" * (key != "api_keys")))
    modes = project.get("mode", {}).get("env") or {}
    if not (isinstance(modes, dict) and all(isinstance(values, dict | None) for values in modes.values())):
        raise ValueError("mode.env must hold a mapping of settings for each mode")
    return project
