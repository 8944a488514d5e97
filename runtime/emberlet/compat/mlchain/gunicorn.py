"""gunicorn's settings, as Emberlet's workers and listener."""

import os
import re
from argparse import Namespace
from typing import Any, NamedTuple

from emberlet.core.errors import UsageError, brief
from emberlet.settings import parsers

_A_DAY = 86_400  # in place of no limit
_LEVELS = {"notset": "debug", "warn": "warning", "critical": "error", "fatal": "error"}


def log_level(value: Any) -> Any:
    """By any of the standard library's names."""
    name = str(value).lower()
    return parsers.choice("debug", "info", "warning", "error")(_LEVELS.get(name, name))


# Emberlet's setting, and how to read the value.
_PLAIN: dict[str, tuple[str, parsers.Parser]] = {
    "timeout": ("timeout_seconds", lambda value: parsers.zero_or_more(value) or _A_DAY),
    "keepalive": ("keep_alive_seconds", lambda value: parsers.whole(0)(value) or 1),
    "graceful_timeout": ("drain_seconds", parsers.whole(0)),
    "certfile": ("tls_certificate_file", str),
    "keyfile": ("tls_key_file", str),
    "loglevel": ("log_level", log_level),
}


class Workers(NamedTuple):
    flags: dict[str, Any]
    share_object: bool
    umask: int | None
    warnings: list[str]


def translate_workers(section: dict[Any, Any], typed: Namespace, *, is_wrapped: bool) -> Workers:
    given = {str(key): value for key, value in section.items() if value is not None}
    warnings = []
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
    return Workers(flags, share_object, umask, warnings)


def addresses(bind: Any) -> list[parsers.Address]:
    """gunicorn reads `:PORT` as every interface, and a bare host as its port 8000."""
    found = []
    for text in map(str, [bind] if isinstance(bind, str) else bind or ()):
        text = text.removeprefix("tcp://").replace("unix://", "unix:")
        text = (
            f"0.0.0.0{text}"
            if text.startswith(":")
            else text
            if re.search(r"^unix:|(^|:)\d+$", text)
            else f"{text}:8000"
        )
        found.append(parsed("bind", text, parsers.address))
    return list(dict.fromkeys(found))


def parsed(name: str, value: Any, parse: parsers.Parser) -> Any:
    try:
        return parse(value)
    except ValueError as expected:
        raise UsageError(f"{name} must be {expected}, not {brief(value)}") from None


def _umask(value: Any) -> int:
    """YAML has already read an unquoted 022 as octal."""
    text = re.sub(r"^0(?=\d)", "0o", str(value).strip())
    if not re.fullmatch(r"0o[0-7]+|0x[0-9a-fA-F]+|\d+", text) or int(text, 0) > 0o777:
        raise ValueError("a mask such as 0o022")
    return int(text, 0)
