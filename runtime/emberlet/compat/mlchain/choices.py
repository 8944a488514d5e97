"""The flags of `mlchain run` and its settings file, as a model and Emberlet's settings."""

import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.compat import parsed, variable
from emberlet.compat.mlchain.project import (
    DEFAULT_ENTRY_FILE,
    KEYS,
    Launch,
    api_keys_of,
    choose_mode,
    find_project_file,
    read_project,
    unread_file_warnings,
)
from emberlet.core.errors import ModelError, UsageError, nearest, unknown_name
from emberlet.model.config import name_from
from emberlet.model.specs import ModelSpec
from emberlet.settings import parsers

_SERVERS = ("flask", "starlette", "quart", "grpc")
_WRAPPERS = ("gunicorn", "hypercorn", "none")
_LARGEST_BODY_MB = 1024  # Flask's limit in ML-Chain
_NO_EFFECT = {
    "model_id": "nothing is registered with ML-Chain's service",
    "object_storage": "use boto3, which is installed",
    "clients": "give each Client its api_address",
}
_A_DAY = 86_400  # in place of no limit
_LEVELS = {"notset": "debug", "warn": "warning", "critical": "error", "fatal": "error"}


class Chosen(NamedTuple):
    model: ModelSpec
    flags: dict[str, Any]
    warnings: list[str]


def choose(typed: Namespace, values: dict[str, str]) -> Chosen:
    """Flags beat Emberlet's variables, which beat the file."""
    project = read_project(Path(typed.config) if typed.config else find_project_file(Path.cwd()))
    warnings = _unused_setting_warnings(project, typed) + ([] if typed.config else unread_file_warnings(Path.cwd()))
    overlay = ("entry_file", "name", "host", "port", "bind", "server", "wrapper", "api_format")
    project |= {key: value for key in overlay if (value := getattr(typed, key)) is not None}
    try:
        project["mode"] = project.get("mode", {}) | {"default": choose_mode(project, typed.mode)}
        api_keys_of(project)  # the workers check the keys, but a fault in them should not wait for the load
    except ModelError as error:
        raise UsageError(str(error)) from None
    entry = Path(os.path.abspath(project.get("entry_file", DEFAULT_ENTRY_FILE)))
    if entry.suffix != ".py" or not os.path.isfile(entry):
        raise UsageError(f"the entry file {entry} is not a Python file that exists; `mlchain init` writes a project")

    wrapper = str(project.get("wrapper", "none"))
    if not typed.wrapper and wrapper.lower() not in _WRAPPERS:  # in its file, ML-Chain took any other word for none
        warnings.append(f"no wrapper is used: {unknown_name('wrapper', wrapper, _WRAPPERS)}")
        wrapper = "none"
    is_wrapped = _one_of("wrapper", wrapper, _WRAPPERS) != "none"
    flags, share_object, umask = _workers(project.get("gunicorn", {}), typed, warnings, is_wrapped=is_wrapped)
    flags = _listening(project) | flags
    if level := os.environ.get("LOGLEVEL"):
        flags["log_level"] = parsed("LOGLEVEL", level, _log_level)
    fixed: dict[str, Any] = {
        "dialect": "mlchain",
        "compat": {"mlchain": Launch(Path.cwd(), project, values, share_object)},
        **({"host": typed.host} if typed.host else {}),
        **({"log_level": "debug"} if typed.debug else {}),
        **{name: flags[name] for name in ("port", "grpc_port") if typed.port and name in flags},
        **({"workers": flags["workers"]} if typed.workers or typed.threads else {}),
    }
    flags = {name: value for name, value in flags.items() if not variable(name)} | fixed
    if umask is not None:
        os.umask(umask)  # before the sockets are made. Workers inherit it
    name = name_from(str(project.get("name", entry.stem)))
    return Chosen(ModelSpec(str(entry), name), flags, warnings)


def _listening(project: dict[str, Any]) -> dict[str, Any]:
    host, port = project.get("host", "localhost"), parsed("port", project.get("port", 5000), parsers.whole(0, 65535))
    flags: dict[str, Any] = {"host": host, "max_request_mb": _LARGEST_BODY_MB, "max_queue_mb": 4 * _LARGEST_BODY_MB}
    if _one_of("server", project.get("server", "starlette"), _SERVERS) == "grpc":
        return flags | {"grpc_port": port, "grpc_only": True}
    same = (parsers.Address(host, port), parsers.Address(host.replace("localhost", "127.0.0.1"), port))
    flags |= {
        "port": port,
        "more_addresses": tuple(each for each in _addresses(project.get("bind")) if each not in same),
    }
    if project.get("cors", True):
        flags["cors_allowed_origins"] = project.get("cors_allow_origins", "*")
    return flags


def _one_of(key: str, given: str, choices: tuple[str, ...]) -> str:
    if given.lower() not in choices:
        raise UsageError(unknown_name(key, given, choices))
    return given.lower()


def _unused_setting_warnings(project: dict[str, Any], typed: Namespace) -> list[str]:
    warnings = [f"{key} has no effect: {reason}" for key, reason in _NO_EFFECT.items() if key in project]
    for key in sorted(project.keys() - KEYS.keys()):
        meant = nearest(key, KEYS)
        warnings.append(f"{key} has no effect: " + (f"did you mean {meant}?" if meant else "put it under mode.env"))
    if os.environ.get("BASE_PREFIX"):
        warnings.append("BASE_PREFIX has no effect on the OpenAPI document")
    dsn = os.environ.get("SENTRY_DSN") or os.environ.get("MLCHAIN_SENTRY_DSN") or project.get("sentry", {}).get("dsn")
    if str(dsn) not in ("None", ""):
        warnings.append("sentry has no effect: call sentry_sdk.init() in the entry file")
    if typed.preload:
        warnings.append("--preload has no effect: each worker process loads its own model, before it takes calls")
    if typed.ngrok:
        warnings.append("--ngrok has no effect: no tunnel is opened")
    return warnings


def _log_level(value: Any) -> Any:
    """By any of the standard library's names."""
    name = str(value).lower()
    return parsers.choice("debug", "info", "warning", "error")(_LEVELS.get(name, name))


# By gunicorn's key: Emberlet's setting, and how to read the value.
_PLAIN: dict[str, tuple[str, parsers.Parser]] = {
    "timeout": ("timeout_seconds", lambda value: parsers.zero_or_more(value) or _A_DAY),
    "keepalive": ("keep_alive_seconds", lambda value: parsers.whole(0)(value) or 1),
    "graceful_timeout": ("drain_seconds", parsers.whole(0)),
    "certfile": ("tls_certificate_file", str),
    "keyfile": ("tls_key_file", str),
    "loglevel": ("log_level", _log_level),
}


def _workers(
    section: dict[Any, Any], typed: Namespace, warnings: list[str], *, is_wrapped: bool
) -> tuple[dict[str, Any], bool, int | None]:
    """gunicorn's settings as Emberlet's, whether the workers share one object, and the umask."""
    given = {str(key): value for key, value in section.items() if value is not None}
    if not is_wrapped and (idle := given.keys() - {"threads"}):
        warnings.append(f"without `wrapper: gunicorn`, these have no effect: {', '.join(sorted(idle))}")
        given = {key: given[key] for key in given.keys() - idle}
    for key in ("workers", "threads", "worker_class"):
        if value := getattr(typed, key, None) or os.environ.get(f"GUNICORN_{key.upper()}"):
            given[key] = value

    def take(key: str, default: Any, parse: parsers.Parser) -> Any:
        return parsed(f"gunicorn's {key}", given.pop(key), parse) if key in given else default

    processes, threads = take("workers", 1, parsers.whole(1)), take("threads", 1, parsers.whole(1))
    lifetime, jitter = take("max_requests", 0, parsers.whole(0)), take("max_requests_jitter", 0, parsers.whole(0))
    umask = take("umask", None, _umask)
    flags = {"workers": processes * threads, "timeout_seconds": _A_DAY}
    flags |= {setting: take(key, None, parse) for key, (setting, parse) in _PLAIN.items() if key in given}

    # A worker process takes one call at a time, so threads can share an object only inside the server.
    share_object = processes == 1 and not lifetime and (threads > 1 or not is_wrapped)
    if not share_object:
        flags["isolation"] = "process"
        if threads > 1:
            warnings.append(
                f"with several workers or max_requests, each thread is a process: {processes * threads} copies "
                "of the model are loaded"
            )
    if lifetime:
        flags["worker_lifetime"] = range(lifetime, lifetime + jitter + 1)
    if take("worker_class", None, str):
        warnings.append("worker_class has no effect: every worker runs both plain and async methods")
    warnings += [f"gunicorn's {key} has no effect" for key in given]
    return flags, share_object, umask


def _addresses(bind: Any) -> list[parsers.Address]:
    """gunicorn reads `:PORT` as every interface, and a bare host as its port 8000."""
    found = []
    for text in map(str, [bind] if isinstance(bind, str) else bind or ()):
        text = text.removeprefix("tcp://").replace("unix://", "unix:")
        if text.startswith(":"):
            text = f"0.0.0.0{text}"
        elif not re.search(r"^unix:|(^|:)\d+$", text):
            text += ":8000"
        found.append(parsed("bind", text, parsers.address))
    return list(dict.fromkeys(found))


def _umask(value: Any) -> int:
    """YAML has already read an unquoted 022 as octal."""
    text = re.sub(r"^0(?=\d)", "0o", str(value).strip())
    if not re.fullmatch(r"0o[0-7]+|0x[0-9a-fA-F]+|\d+", text) or int(text, 0) > 0o777:
        raise ValueError("a mask such as 0o022")
    return int(text, 0)
