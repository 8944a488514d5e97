"""One named model. It loads and unloads versions until they match its source and its policy."""

import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import monotonic, sleep
from typing import Literal

from emberlet.core.errors import EmberletError, ModelError, NotFound, Unavailable, brief, listing
from emberlet.core.logs import details, log, log_error
from emberlet.core.memory import drop_from_page_cache, trim_heap
from emberlet.core.threads import in_background
from emberlet.model import remote
from emberlet.model.folder import ModelFolder
from emberlet.model.snapshot import Snapshot
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import files_in
from emberlet.serving.policy import LoadFailure, Step, after_failure, next_step
from emberlet.serving.servable import Servable
from emberlet.serving.sources import FIXED_VERSION, Source
from emberlet.serving.workers import WorkerPool
from emberlet.serving.workers.abort import Abort
from emberlet.settings import Settings
from emberlet.settings.parsers import VersionPolicy

Origin = Literal["start-up", "registered", "on demand"]

# Gives the pool, and the memory that it takes in this process.
LoadPool = Callable[["ManagedModel", ModelFolder], tuple[WorkerPool, int]]

_LOAD_ATTEMPTS = 4
_SETTLE_SECONDS = 0.25


class ManagedModel:
    """Requests read it without a lock. Writers hold `lock`, and replace `servables` whole."""

    def __init__(
        self, source: Source, spec: ModelSpec, origin: Origin, settings: Settings, load: LoadPool, lock: threading.RLock
    ) -> None:
        self.name = source.name
        self.source = source
        self.spec = spec
        self.location = spec.shown_as or remote.public(spec.location)
        self.origin = origin
        # --reload forgives a failed warm-up, which must still keep a numbered version from taking over.
        self.settings = settings = replace(settings, reload=False) if source.is_numbered else settings
        self.lock = lock
        self.servables: dict[int, Servable] = {}
        self.wanted_workers = settings.workers  # None: the default for its kind
        self.requested_workers = 0  # by the last call to scale; unlike wanted_workers, a failure leaves it
        self.worker_range: tuple[int, int] | None = None  # as last asked for; nothing scales with load
        self.last_used = monotonic()
        self.last_error: EmberletError | None = None
        self.retired = False
        self.runtime = ""  # as given at registration; only for display
        self.style: str | None = None  # of the version that was last tried
        self.abort_loads = Abort()
        self._policy, self.labels = self._policy_and_labels(spec)
        self._load = load
        self._failures: dict[int, LoadFailure] = {}

    def acquire(self, version: str | None) -> Servable | None:
        """The caller must release it. None if this model has been unloaded meanwhile."""
        while not self.retired:
            servables = self.servables
            servable = self._default(servables) if servables and version is None else self._route(servables, version)
            if servable and servable.acquire():
                self.last_used = monotonic()
                return servable
        return None

    def latest(self) -> Servable | None:
        servables = self.servables
        return self._default(servables) if servables else None

    def start(self) -> None:
        """Loads what is wanted now, and raises if that leaves nothing to serve."""
        with self.lock:
            self._failures.clear()
            errors = self.reconcile(quiet=True)
            if self.retired:
                raise NotFound(f"{self.name} was unloaded before its load ended")
            # A config file may name a version before it is published.
            if not self.servables and self.settings.workers != 0 and (errors or not self._awaits_version()):
                wanted = f"version {listing(sorted(self._policy.specific or ()))}"
                self.last_error = errors[0] if errors else ModelError(f"{self.location} has no {wanted}")
                raise self.last_error
            for error in errors:
                log_error(error)
            self._warn_of_absent_versions()

    def is_reconciled(self) -> bool:
        return self._next_step(self.source.found(), monotonic()) is None

    def reconcile(self, *, quiet: bool = False) -> list[EmberletError]:
        """Takes the policy's steps until it has none. Returns the failures, newest version first."""
        errors = []
        with self.lock:
            now, found = monotonic(), self.source.found()  # read once, so that no failure is retried in this round
            self._failures = {version: self._failures[version] for version in self._failures.keys() & found.keys()}
            while step := self._next_step(found, now):
                if step.action == "unload":
                    self._replace(step.version, None)
                elif error := self._try_load(step.version, found[step.version]):
                    errors.append(error)
                    if not (quiet or self.retired):
                        log_error(error)
        return errors

    def scale(self, workers: int) -> None:
        """Each version gets this many. With none, nothing stays loaded."""
        from emberlet.serving.workers.dedicated import DedicatedPool

        with self.lock:
            before, self.settings = self.settings, replace(self.settings, workers=workers)
            try:
                for version, servable in self.servables.items():
                    if workers:
                        servable.pool.resize(workers)
                        if isinstance(servable.pool, DedicatedPool) and servable.pool.cannot_start():
                            raise ModelError(f"{self.name} has no worker that will start; the log has the details")
                    else:
                        self._replace(version, None)
                if not self.servables:
                    self.start()
            except EmberletError:
                self.settings = before
                raise

    def set_label(self, label: str, version: int | None) -> None:
        with self.lock:
            if version is not None and version not in self.source.found():
                raise NotFound(f"{self.name} has no version {version}")
            before = self.labels
            if version is not None:
                self._preload({version})
            self.labels = {name: number for name, number in (before | {label: version}).items() if number is not None}
            self.reconcile()

    def update(self, spec: ModelSpec) -> None:
        """Applies a new policy and labels. The versions that they name load first; if one fails, nothing changes."""
        with self.lock:
            policy, labels = self._policy_and_labels(spec)
            found, before = self.source.found(), self.labels
            if absent := sorted({version for _, version in labels.items() - before.items()} - found.keys()):
                raise NotFound(f"{self.name} has no version {listing(absent)} to label")
            named = {*labels.values(), *(policy.specific or ())} - {*before.values(), *(self._policy.specific or ())}
            self._preload(named & found.keys())
            self.spec, self._policy, self.labels = spec, policy, labels
            self.reconcile()
            self._warn_of_absent_versions()

    def retire(self) -> None:
        """Returns once requests in flight are answered and the memory is free."""
        self.retired = True
        self.abort_loads.set()
        with self.lock:
            for version in self.servables:
                self._replace(version, None)
            self.source.close()

    def abort(self) -> None:
        """For the process's exit: waits for no request and no load."""
        self.retired = True
        self.abort_loads.set()
        for servable in self.servables.values():
            servable.unload(drain=False)
        self.source.close()

    def _preload(self, versions: set[int]) -> None:
        """Loads them under labels that no request can use, so that a real label never points at an unloaded version."""
        before = self.labels
        self.labels = before | {f"/{version}": version for version in versions}
        errors = self.reconcile()
        if failed := versions - self.servables.keys():
            self.labels = before
            self.reconcile()
            raise errors[0] if errors else ModelError(f"version {min(failed)} of {self.name} does not load")

    def _policy_and_labels(self, spec: ModelSpec) -> tuple[VersionPolicy, dict[str, int]]:
        if not self.source.is_numbered:
            if spec.labels or (spec.policy and spec.policy.specific not in (None, {FIXED_VERSION})):
                log.warning("%s has no numbered folders, so its version policy and labels have no effect", self.name)
            return VersionPolicy(), {}
        policies = {policy.model: policy for policy in self.settings.version_policy}
        given = [each for model in (None, self.name) for each in self.settings.version_labels if each.model == model]
        policy = policies.get(self.name) or policies.get(None) or spec.policy or VersionPolicy()
        return policy, dict(spec.labels) | {each.label: each.version for each in given}

    def _awaits_version(self) -> bool:
        wanted = self._policy.specific if self._policy is self.spec.policy else None
        return bool(wanted and wanted.isdisjoint(self.source.found()))

    def _warn_of_absent_versions(self) -> None:
        asked_for = {*self.labels.values(), *(self._policy.specific or ())}
        if absent := sorted(asked_for - self.source.found().keys()):
            log.warning("%s has no version %s yet", self.name, listing(absent))

    def _next_step(self, found: Mapping[int, str], now: float) -> Step | None:
        if self.retired or self.settings.workers == 0:
            return None
        loaded = {version: servable.fingerprint for version, servable in self.servables.items()}
        return next_step(found, loaded, self._failures, self._policy, set(self.labels.values()), now)

    def _default(self, servables: dict[int, Servable]) -> Servable:
        """A version that is loaded only for its label, such as a canary, takes no unlabelled traffic."""
        pinned = self._policy.specific
        return servables[max((pinned and pinned & servables.keys()) or servables)]

    def _route(self, servables: dict[int, Servable], version: str | None) -> Servable | None:
        if not servables:
            if self.retired:
                return None
            if self._awaits_version():
                raise Unavailable(f"{self.name} has no version {listing(sorted(self._policy.specific or ()))} yet")
            if self.settings.workers != 0:
                raise Unavailable(f"{self.name} is still loading")
            raise Unavailable(f"{self.name} has no worker; add one with PUT /models/{self.name}?min_worker=1")
        assert version is not None
        number = int(version) if version.isdecimal() and len(version) < 30 else self.labels.get(version)
        if number in servables:
            return servables[number]
        if servables is not self.servables:  # a label moved between the two reads
            return None
        has = listing([*sorted(servables), *(label for label in self.labels if self.labels[label] in servables)])
        raise NotFound(f"{self.name} has no version {brief(version)}; it has {has}")

    def _try_load(self, version: int, fingerprint: str) -> EmberletError | None:
        try:
            servable, original = self._load_consistently(version, fingerprint)
        except (EmberletError, OSError) as cause:
            rules = self.settings.load_retries, self.settings.load_retry_seconds
            self._failures[version] = after_failure(self._failures.get(version), fingerprint, *rules, monotonic())
            # A fresh error, since the old one's frames hold the half-loaded model.
            kind = type(cause) if type(cause).__module__ == EmberletError.__module__ else ModelError
            assert issubclass(kind, EmberletError)
            prefix = f"version {version}: " if self.source.is_numbered else ""
            self.last_error = kind(f"{prefix}{cause}").with_details(getattr(cause, "traceback", None))
            return self.last_error
        self._failures.pop(version, None)
        self.last_error = None
        self._replace(version, servable)
        if self.settings.flush_file_caches:
            paths = {servable.model.root, original.root, *self.source.files_of(version)}
            in_background(partial(drop_from_page_cache, (file for path in paths for file in files_in(path))))
        return None

    def _load_consistently(self, version: int, fingerprint: str) -> tuple[Servable, ModelFolder]:
        """Retries if the files change during the load. Also returns the original folder, if a copy was loaded."""
        for attempt in range(_LOAD_ATTEMPTS):
            if attempt:
                sleep(_SETTLE_SECONDS * attempt)
            with ExitStack() as files:
                original = files.enter_context(self.source.open(version))
                snapshot = Snapshot(original)
                try:
                    model = files.enter_context(snapshot.open()).as_loaded()
                    pool, size = self._load(self, model)
                except ModelError:
                    if snapshot.has_changed():
                        continue
                    raise
                if not snapshot.has_changed():
                    servable = Servable(model, version, fingerprint, pool, files.pop_all())
                    servable.bytes_in_server = size
                    pool.before_start = partial(self._reload_if_changed, weakref.ref(servable), snapshot)
                    return servable, original
                pool.close()
        raise ModelError(f"{self.location} kept changing while it was loaded: finish writing to it first")

    def _reload_if_changed(self, loaded: weakref.ref[Servable], snapshot: Snapshot) -> None:
        """A worker that starts later would read newer files than the others did, so the whole version is reloaded."""

        def reload() -> None:
            with self.lock:
                if (servable := loaded()) is None or self.servables.get(servable.version) is not servable:
                    return
                if error := self._try_load(servable.version, servable.fingerprint):
                    log_error(error)

        if snapshot.has_changed():
            in_background(reload)
            raise ModelError(f"the files of {self.name} have changed, so it is being reloaded")

    def _replace(self, version: int, new: Servable | None) -> None:
        old = self.servables.get(version)
        others = {number: servable for number, servable in self.servables.items() if number != version}
        self.servables = others | ({version: new} if new else {})
        if new:
            self._log_change("Reloaded" if old else "Loaded", version)
        if old:
            old.unload()
            trim_heap()
            if not new:
                self._log_change("Unloaded", version)

    def _log_change(self, what: str, version: int) -> None:
        if self.source.is_numbered or self.origin != "start-up" or what != "Loaded":
            level = log.debug if self.origin == "on demand" else log.info
            level("%s version %d of %s", what, version, self.name, extra=details(model=self.name, version=version))
