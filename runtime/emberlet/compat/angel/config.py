"""A `ModelServerConfig` as the models to serve."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from emberlet.compat.angel.text_format import reading
from emberlet.core.errors import ModelError, brief, unknown_name
from emberlet.core.logs import log
from emberlet.model import remote
from emberlet.model.config import check_name
from emberlet.model.specs import ModelSpec, without_file_scheme
from emberlet.settings import read_settings
from emberlet.settings.parsers import LABEL, VersionPolicy

PLATFORMS = ("angel", "pmml", "torch", "onnx", "mxnet")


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
