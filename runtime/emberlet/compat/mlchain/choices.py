"""The flags of `mlchain run` and its settings file, as a model and Emberlet's settings."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.compat.mlchain.gunicorn import Workers, addresses, log_level, parsed, translate_workers
from emberlet.compat.mlchain.project import (
    DEFAULT_ENTRY_FILE,
    KEYS,
    Launch,
    api_keys_of,
    choose_mode,
    find_project_file,
    read_project,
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


class Chosen(NamedTuple):
    model: ModelSpec
    flags: dict[str, Any]
    warnings: list[str]


def choose(typed: Namespace, values: dict[str, str]) -> Chosen:
    """Flags beat Emberlet's variables, which beat the file."""
    project = read_project(Path(typed.config) if typed.config else find_project_file(Path.cwd()))
    warnings = _unused_setting_warnings(project, typed)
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
    workers: Workers = translate_workers(project.get("gunicorn", {}), typed, is_wrapped=is_wrapped)
    flags = _listening(project) | workers.flags
    if level := os.environ.get("LOGLEVEL"):
        flags["log_level"] = parsed("LOGLEVEL", level, log_level)
    fixed: dict[str, Any] = {
        "dialect": "mlchain",
        "compat": {"mlchain": Launch(Path.cwd(), project, values, workers.share_object)},
        **({"host": typed.host} if typed.host else {}),
        **({"log_level": "debug"} if typed.debug else {}),
        **{name: flags[name] for name in ("port", "grpc_port") if typed.port and name in flags},
        **({"workers": flags["workers"]} if typed.workers or typed.threads else {}),
    }
    flags = {name: value for name, value in flags.items() if not os.environ.get(f"EMBERLET_{name.upper()}")} | fixed
    if workers.umask is not None:
        os.umask(workers.umask)  # before the sockets are made. Workers inherit it
    name = name_from(str(project.get("name", entry.stem)))
    return Chosen(ModelSpec(str(entry), name), flags, warnings + workers.warnings)


def _listening(project: dict[str, Any]) -> dict[str, Any]:
    host, port = project.get("host", "localhost"), parsed("port", project.get("port", 5000), parsers.whole(0, 65535))
    flags: dict[str, Any] = {"host": host, "max_request_mb": _LARGEST_BODY_MB, "max_queue_mb": 4 * _LARGEST_BODY_MB}
    if _one_of("server", project.get("server", "starlette"), _SERVERS) == "grpc":
        return flags | {"grpc_port": port, "grpc_only": True}
    same = (parsers.Address(host, port), parsers.Address(host.replace("localhost", "127.0.0.1"), port))
    flags |= {
        "port": port,
        "more_addresses": tuple(each for each in addresses(project.get("bind")) if each not in same),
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
