"""A reference to a model: where it is, and what to call it."""

import os
from collections.abc import Callable
from typing import NamedTuple

from emberlet.core.errors import ModelError, UsageError
from emberlet.model.config import is_name
from emberlet.settings.parsers import VersionPolicy


class ModelSpec(NamedTuple):
    location: str
    name: str | None = None
    shown_as: str | None = None  # the location as whoever registered it wrote it
    check_url: Callable[[str], None] | None = None  # raises to refuse a download or one of its redirects
    platform: str | None = None  # the kind of model file to look for, where a server's config names one
    policy: VersionPolicy | None = None  # from that config too, like the labels. Flags override both
    labels: tuple[tuple[str, int], ...] = ()
    may_export: bool = False  # only as a user typed it: an export installs packages, so no request may start one


def parse_spec(text: str) -> ModelSpec:
    """Reads `[NAME=]MODEL`. A path that exists is never split, since folders such as `lr=0.1` are common."""
    name, equals, location = text.partition("=")
    spec = ModelSpec(location, name) if equals and is_name(name) and not os.path.exists(text) else ModelSpec(text)
    if not spec.location:
        raise UsageError(f"{text!r} names no model")
    return spec._replace(location=without_file_scheme(spec.location), may_export=True)


def without_file_scheme(location: str) -> str:
    if not location.lower().startswith("file://"):
        return location
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    url = urlsplit(location)
    if url.netloc not in ("", "localhost"):
        raise ModelError(f"{location} must name a path on this machine, as file:///PATH")
    if url.query or url.fragment:
        raise ModelError(f"{location}: a file:// URL takes no checksum or query. In a name, # is %23 and ? is %3F")
    return url2pathname(url.path)


def is_multi_model_endpoint() -> bool:
    return os.environ.get("SAGEMAKER_MULTI_MODEL", "").lower() == "true"
