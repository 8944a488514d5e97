"""Reads Angel's and TensorFlow Serving's files, in protobuf's text format, and a `ModelServerConfig` as models."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from emberlet.core.errors import ModelError, UsageError, brief, unknown_name
from emberlet.core.extras import requires_extra
from emberlet.core.logs import log
from emberlet.core.text import decode_text
from emberlet.model import remote
from emberlet.model.config import check_name
from emberlet.model.specs import ModelSpec, without_file_scheme
from emberlet.model.versions import local_path
from emberlet.protos import message_class
from emberlet.settings import Settings, read_settings
from emberlet.settings.parsers import LABEL, VersionPolicy

with requires_extra("grpc", "reading protobuf"):
    from google.protobuf import text_format

PLATFORMS = ("angel", "pmml", "torch", "onnx", "mxnet")
# What Angel's manual prints, though protobuf does not take it. Strings and comments are matched only to be kept.
_AS_PRINTED = {"\uff0c": ",", "\uff1a": ":", "\uff1b": ";", "Latest": "latest", "All": "all", "Specific": "specific"}
_TOKEN = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|//.*|\w+|.""")


def translate(
    path: str, models: Sequence[str | ModelSpec], flags: Mapping[str, Any]
) -> tuple[list[str | ModelSpec], Mapping[str, Any]]:
    """The file's models come after any that were named."""
    settings = read_settings(flags)
    with reading("ModelServerConfig", path, settings) as config:
        specs = specs_of(config)
        if not (specs or models or settings.management_address):
            raise ValueError("it lists no model")
    return [*models, *specs], flags


def specs_of(config: Any) -> list[ModelSpec]:
    """Raises ValueError."""
    if config.WhichOneof("config") != "model_config_list":
        raise ValueError("expected model_config_list { config { name: ... base_path: ... model_platform: ... } }")
    specs: dict[str, ModelSpec] = {}
    for number, entry in enumerate(config.model_config_list.config, 1):
        if entry.name in specs:
            raise ValueError(f"two models are called {entry.name!r}")
        try:
            specs[entry.name] = _spec_of(entry)
        except (ValueError, ModelError) as error:
            raise ValueError(f"in the config {brief(entry.name) if entry.name else number}: {error}") from None
    return list(specs.values())


def platform_named(text: str) -> str:
    if (platform := text.strip().lower()) == "tensorflow":
        raise ValueError('TensorFlow models are not run: convert this one to ONNX, and give it the platform "onnx"')
    if platform not in PLATFORMS:
        raise ValueError(unknown_name("platform", text, PLATFORMS))
    return platform


def location_of(base_path: str) -> str:
    """Hadoop also writes file:/PATH."""
    location = without_file_scheme(re.sub(r"(?i)^file:(?=/[^/])", "file://", base_path.strip()))
    if not location.isprintable():
        raise ValueError(f"{brief(location)} is not a path")
    return location.rstrip("/") or location


def _spec_of(entry: Any) -> ModelSpec:
    for field in ("name", "base_path", "model_platform"):
        if not getattr(entry, field).strip():
            raise ValueError(f"{field} is required")
    location = location_of(entry.base_path)
    if not (os.path.isabs(location) or remote.is_remote(location)):
        raise ValueError(f"base_path must be an absolute path or a URL, not {brief(entry.base_path)}")
    for label, version in entry.version_labels.items():
        if not re.fullmatch(LABEL, label) or version < 0:
            raise ValueError(f"{brief(label)} cannot label version {version}: a label begins with a letter")
    if entry.HasField("logging_config"):
        log.warning("logging_config of %s has no effect: requests are never logged whole", entry.name)
    if entry.model_type:
        log.warning("model_type of %s has no effect: model_platform has taken its place", entry.name)
    return ModelSpec(
        location,
        check_name(entry.name),
        platform=platform_named(entry.model_platform),
        policy=_policy_of(entry.model_version_policy),
        labels=tuple(sorted(entry.version_labels.items())),
    )


def _policy_of(policy: Any) -> VersionPolicy | None:
    choice = policy.WhichOneof("policy_choice")
    if choice == "specific":
        if min(policy.specific.versions, default=-1) < 0:
            raise ValueError("specific needs one `versions: N` or more, from 0 up")
        return VersionPolicy(latest=None, specific=frozenset(policy.specific.versions))
    return VersionPolicy(latest=None if choice == "all" else policy.latest.num_versions or 1) if choice else None


@contextmanager
def reading(kind: str, location: str, settings: Settings) -> Iterator[Any]:
    """The file's message. A ValueError in the block is reported as an error in the file."""
    try:
        is_remote = remote.is_remote(location)
        with remote.fetch(location, settings) if is_remote else nullcontext(without_file_scheme(location)) as path:
            text = decode_text(local_path(str(path)).read_bytes())
        message = message_class(f"angel.{kind}")()
        text_format.Parse(_TOKEN.sub(_as_protobuf, text.replace("\r\n", "\n").replace("\r", "\n")), message)
        yield message
    except OSError as error:
        raise UsageError(f"{remote.public(location)} cannot be read: {error.strerror}") from None
    except text_format.ParseError as error:
        raise UsageError(f"{remote.public(location)}, {_parse_message(error)}") from None
    except ValueError as error:
        raise UsageError(f"{remote.public(location)}: {error}") from None


def _as_protobuf(token: re.Match[str]) -> str:
    return "" if token[0].startswith("//") else _AS_PRINTED.get(token[0], token[0])


def _parse_message(error: Any) -> str:
    text = re.sub(r"^\d+(:\d+)? : ", "", str(error))
    if unknown := re.search(r'Message type "(angel\.[\w.]+)" has no field named "(\w+)"', text):
        text = unknown_name("field", unknown[2], message_class(unknown[1]).DESCRIPTOR.fields_by_name)
    return f"line {error.GetLine()}: {text[-300:]}" if error.GetLine() else text[-300:]
