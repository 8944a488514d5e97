"""A source says which versions of one model exist, and opens them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.core.machine import on_lambda
from emberlet.model import remote
from emberlet.model.config import Overrides
from emberlet.model.folder import ModelFolder, check_complete, default_name, open_model, verify_checksums
from emberlet.model.manifest import read_manifest
from emberlet.model.own_task import may_export
from emberlet.model.snapshot import can_change, private_copy
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import Version, fingerprint, is_part_of, list_versions, local_path, seconds_since_change
from emberlet.serving.policy import settled
from emberlet.settings import Settings

FIXED_VERSION = 1

_LONGEST_FIRST_WAIT_SECONDS = 1
_RELOAD_POLL_SECONDS = 0.25
_POLLS_FOR_MISSING_FILES = 30
_LONGEST_WAIT_SECONDS = 60


class Source(ABC):
    name: str
    poll_seconds = 0.0  # 0 for one that never changes
    is_numbered = False

    @abstractmethod
    def found(self) -> Mapping[int, str]:
        """Each version's fingerprint, as of the last poll."""

    @abstractmethod
    def open(self, version: int) -> AbstractContextManager[ModelFolder]: ...

    def poll(self) -> None:  # noqa: B027
        """May be slow, and may raise EmberletError. One thread calls it."""

    def files_of(self, version: int) -> list[Path]:
        """Where it is on this machine, if what `open` gives may be a copy."""
        return []

    def latest_edit(self) -> str | None:
        """Under --reload, the files' fingerprint at this moment, which `found` takes two polls to follow."""
        return None

    def close(self) -> None:  # noqa: B027
        """Removes what it has downloaded or unpacked."""


def open_source(spec: ModelSpec, settings: Settings, overrides: Overrides) -> Source:
    if versions := list_versions(spec.location, settings):
        return _Numbered(spec, versions, settings, overrides)
    if settings.reload and not remote.is_remote(spec.location):
        return _Watched(spec, settings, overrides)
    return _Fixed(spec, settings, overrides)


@contextmanager
def _open_to_serve(spec: ModelSpec, settings: Settings, overrides: Overrides) -> Iterator[ModelFolder]:
    with open_model(spec, settings, overrides, may_have_versions=False) as model:
        is_exported = model.needs_export and may_export(spec)
        yield registry.load_from_packager(registry.EXPORTER)(model) if is_exported else model


class _Fixed(Source):
    def __init__(self, spec: ModelSpec, settings: Settings, overrides: Overrides) -> None:
        self._files = ExitStack()
        self._model = self._files.enter_context(_open_to_serve(spec, settings, overrides))
        self.name = self._model.name
        self._open: Callable[[], AbstractContextManager[ModelFolder]] = lambda: nullcontext(self._model)
        if can_change(self._model):  # its config is then read at each load, to match the other files
            shown_as, place = spec.shown_as or spec.location, str(local_path(spec.location))
            spec = spec._replace(location=place, name=self.name, shown_as=shown_as)
            self._open = partial(_open_to_serve, spec, settings, overrides)
        if settings.lazy:  # a first request may come in the middle of a copy into the store
            check_complete(self._model)

    def found(self) -> Mapping[int, str]:
        return {FIXED_VERSION: ""}

    def open(self, version: int) -> AbstractContextManager[ModelFolder]:
        return self._open()

    def close(self) -> None:
        self._files.close()


class _Watched(Source):
    """One version that is reloaded when its files change (--reload)."""

    def __init__(self, spec: ModelSpec, settings: Settings, overrides: Overrides) -> None:
        self.poll_seconds = settings.poll_seconds or _RELOAD_POLL_SECONDS
        self._spec = spec
        self._path = local_path(spec.location)
        self._open = partial(_open_to_serve, settings=settings, overrides=overrides)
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
            yield model._replace(is_private=model.is_private or location != place)

    def files_of(self, version: int) -> list[Path]:
        return [self._path]

    def latest_edit(self) -> str:
        return fingerprint(self._path)


class _Numbered(Source):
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
        self._initial = set(versions)
        self._waiting: set[int] = set()
        if self.poll_seconds and len(versions) > 1 and not self._is_remote:
            self._poll_again_if_recent()

    def found(self) -> Mapping[int, str]:
        return self._found

    def poll(self) -> None:
        before, self._seen = self._seen, list_versions(self._spec.location, self._settings)
        self._found = settled(self._without_incomplete(), _fingerprints(before), self._found)

    @contextmanager
    def open(self, version: int) -> Iterator[ModelFolder]:
        if not (seen := self._seen.get(version)) or seen.fingerprint != self._found.get(version):
            raise ModelError(f"version {version} of {self.name} is still being written")
        with ExitStack() as files:
            location = seen.location
            if self.poll_seconds and not self._is_remote:
                location = files.enter_context(_snapshot(seen))
            shown_as = self._spec.shown_as or remote.public(seen.location)
            spec = self._spec._replace(location=location, name=self.name, shown_as=shown_as)
            model = files.enter_context(_open_to_serve(spec, self._settings, self._overrides))
            if self.poll_seconds:
                verify_checksums(model, seen.location)
            else:
                check_complete(model)
            yield model._replace(is_private=model.is_private or location != seen.location)

    def files_of(self, version: int) -> list[Path]:
        seen = self._seen.get(version)
        return [Path(seen.location)] if seen and not self._is_remote else []

    def _without_incomplete(self) -> dict[int, str]:
        """Leaves out, for a while, a new version that has only some of the files of the one before it."""
        found, previous = _fingerprints(self._seen), None
        wait = min(self.poll_seconds * _POLLS_FOR_MISSING_FILES, _LONGEST_WAIT_SECONDS)
        for number, version in () if self._is_remote else sorted(self._seen.items()):
            is_new = number not in self._found and number not in self._initial
            if previous and is_new and _may_be_incomplete(version, previous, wait):
                del found[number]
                if number not in self._waiting:
                    log.info(
                        "Version %d of %s has fewer files than the last: waiting up to %g s", number, self.name, wait
                    )
            else:
                previous = version
        self._waiting = self._seen.keys() - found.keys()
        return found

    def _poll_again_if_recent(self) -> None:
        """A start or a lazy load may come in the middle of a copy, with an older version there to serve instead."""
        interval = min(self.poll_seconds, _LONGEST_FIRST_WAIT_SECONDS)
        if seconds_since_change(self._seen.values()) < interval:
            time.sleep(interval)
            self._found = {}
            self.poll()
            self._found = self._found or _fingerprints(self._seen)


def _fingerprints(versions: Mapping[int, Version]) -> dict[int, str]:
    return {number: version.fingerprint for number, version in versions.items()}


def _may_be_incomplete(version: Version, previous: Version, wait: float) -> bool:
    folder = Path(version.location)
    with suppress(ModelError, OSError):
        manifest, status = read_manifest(folder), folder.stat()
        # No need to guess if it has checksums, or was renamed into place after its last file was added.
        if (manifest and manifest.checksums) or status.st_ctime_ns > status.st_mtime_ns:
            return False
    return 0 <= seconds_since_change([version]) < wait and is_part_of(version, previous)


@contextmanager
def _snapshot(version: Version) -> Iterator[str]:
    folder = Path(version.location)
    with private_copy(folder, [folder]) as copy:
        if fingerprint(folder) != version.fingerprint:
            raise ModelError(f"{version.location} changed while it was being read")
        yield str(copy)
