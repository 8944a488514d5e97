"""A source says which versions of one model exist, and opens them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol

from emberlet.errors import ModelError
from emberlet.machine import on_lambda
from emberlet.model import remote
from emberlet.model.config import Overrides
from emberlet.model.folder import ModelFolder, default_name, open_model, verify_checksums
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import Version, fingerprint, list_versions, local_path, seconds_since_change, tool_folders
from emberlet.serving.policy import settled
from emberlet.settings import Settings

FIXED_VERSION = 1

_LONGEST_FIRST_WAIT_SECONDS = 1
_RELOAD_POLL_SECONDS = 0.25


class Source(Protocol):
    name: str
    poll_seconds: float  # 0 for one that never changes
    is_numbered: bool

    def found(self) -> Mapping[int, str]:
        """Each version's fingerprint, as of the last poll."""

    def poll(self) -> None:
        """May be slow, and may raise EmberletError. One thread calls it."""

    def open(self, version: int) -> AbstractContextManager[ModelFolder]: ...

    def files_of(self, version: int) -> list[Path]:
        """Where it is on this machine, if what `open` gives may be a copy."""

    def close(self) -> None: ...


def open_source(spec: ModelSpec, settings: Settings, overrides: Overrides) -> Source:
    if versions := list_versions(spec.location, settings):
        return _Numbered(spec, versions, settings, overrides)
    if settings.reload and not remote.is_remote(spec.location):
        return _Watched(spec, settings, overrides)
    return _Fixed(spec, settings, overrides)


class _Fixed:
    poll_seconds = 0.0
    is_numbered = False

    def __init__(self, spec: ModelSpec, settings: Settings, overrides: Overrides) -> None:
        self._files = ExitStack()
        self._model = self._files.enter_context(open_model(spec, settings, overrides, may_have_versions=False))
        self.name = self._model.name

    def found(self) -> Mapping[int, str]:
        return {FIXED_VERSION: ""}

    def poll(self) -> None:
        pass

    def open(self, version: int) -> AbstractContextManager[ModelFolder]:
        return nullcontext(self._model)

    def files_of(self, version: int) -> list[Path]:
        return []

    def close(self) -> None:
        self._files.close()


class _Watched:
    """One version, whose files someone is editing."""

    is_numbered = False

    def __init__(self, spec: ModelSpec, settings: Settings, overrides: Overrides) -> None:
        self.poll_seconds = settings.poll_seconds or _RELOAD_POLL_SECONDS
        self._spec = spec
        self._path = local_path(spec.location)
        self._open = partial(open_model, settings=settings, overrides=overrides, may_have_versions=False)
        self._seen = self._found = fingerprint(self._path)
        with self._open(spec) as model:
            self.name = model.name

    def found(self) -> Mapping[int, str]:
        return {FIXED_VERSION: self._found}

    def poll(self) -> None:
        before, self._seen = self._seen, fingerprint(self._path)
        self._found = self._seen if self._seen == before else self._found

    @contextmanager
    def open(self, version: int) -> Iterator[ModelFolder]:
        place = str(self._path)
        with (
            _snapshot(Version(place, self._found)) if self._path.is_dir() else nullcontext(place) as location,
            self._open(self._spec._replace(location=location, name=self.name, shown_as=place)) as model,
        ):
            yield model

    def files_of(self, version: int) -> list[Path]:
        return [self._path]

    def close(self) -> None:
        pass


class _Numbered:
    is_numbered = True

    def __init__(self, spec: ModelSpec, versions: dict[int, Version], settings: Settings, overrides: Overrides) -> None:
        self.name = spec.name or default_name(spec.location)
        self._is_remote = remote.is_remote(spec.location)
        default = 0 if on_lambda() else 30 if self._is_remote else 1
        self.poll_seconds = default if settings.poll_seconds is None else settings.poll_seconds
        self._spec = spec
        self._settings = settings
        self._overrides = overrides
        self._seen = versions
        self._found = _fingerprints(versions)
        if self.poll_seconds and len(versions) > 1 and not self._is_remote:
            self._look_twice_if_fresh()

    def found(self) -> Mapping[int, str]:
        return self._found

    def poll(self) -> None:
        before, self._seen = self._seen, list_versions(self._spec.location, self._settings)
        self._found = settled(_fingerprints(self._seen), _fingerprints(before), self._found)

    @contextmanager
    def open(self, version: int) -> Iterator[ModelFolder]:
        if not (seen := self._seen.get(version)) or seen.fingerprint != self._found.get(version):
            raise ModelError(f"version {version} of {self.name} is still being written")
        with ExitStack() as files:
            location = seen.location
            if self.poll_seconds and not self._is_remote:
                location = files.enter_context(_snapshot(seen))
            shown_as = self._spec.shown_as or (remote.public(seen.location) if self._is_remote else seen.location)
            spec = self._spec._replace(location=location, name=self.name, shown_as=shown_as)
            model = files.enter_context(open_model(spec, self._settings, self._overrides, may_have_versions=False))
            if self.poll_seconds:
                verify_checksums(model, seen.location)
            yield model

    def files_of(self, version: int) -> list[Path]:
        seen = self._seen.get(version)
        return [Path(seen.location)] if seen and not self._is_remote else []

    def close(self) -> None:
        pass

    def _look_twice_if_fresh(self) -> None:
        """A start or a lazy load may come in the middle of a copy, with an older version there to serve instead."""
        interval = min(self.poll_seconds, _LONGEST_FIRST_WAIT_SECONDS)
        if seconds_since_change(self._seen.values()) < interval:
            time.sleep(interval)
            self._found = {}
            self.poll()
            self._found = self._found or _fingerprints(self._seen)


def _fingerprints(versions: Mapping[int, Version]) -> dict[int, str]:
    return {number: version.fingerprint for number, version in versions.items()}


@contextmanager
def _snapshot(version: Version) -> Iterator[str]:
    """A private copy. Weights are mapped and modules are imported late, so an edit would reach a live version."""
    import shutil

    from emberlet.scratch import scratch_folder

    with scratch_folder() as scratch:
        copy = scratch / "model"
        try:
            shutil.copytree(version.location, copy, ignore=tool_folders)
        except OSError as error:
            raise ModelError(f"{version.location} cannot be copied: {error}") from None
        if fingerprint(Path(version.location)) != version.fingerprint:
            raise ModelError(f"{version.location} changed while it was being read")
        yield str(copy)
