"""Owns every loaded model, whatever asked for it: the command line, a registration or a first request."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic

from emberlet.core.errors import (
    Conflict,
    EmberletError,
    InputError,
    ModelError,
    NotFound,
    Unavailable,
    UsageError,
    brief,
    listing,
    unknown_name,
)
from emberlet.core.logs import log_error
from emberlet.core.machine import Machine
from emberlet.metrics.recorder import Recorder
from emberlet.model.config import Overrides
from emberlet.model.folder import ModelFolder
from emberlet.model.specs import ModelSpec, is_multi_model_endpoint
from emberlet.model.store import ModelStore
from emberlet.model.versions import fingerprint
from emberlet.serving.admission import Admission
from emberlet.serving.budget import MemoryBudget, process_bytes
from emberlet.serving.loader import Loader
from emberlet.serving.managed import ManagedModel, Origin
from emberlet.serving.poller import Poller
from emberlet.serving.servable import Servable
from emberlet.serving.sources import open_source
from emberlet.serving.workers import WorkerPool
from emberlet.serving.workers.threads import ThreadPool
from emberlet.settings import Settings


class Manager:
    """`resolve` and `model` are quick. The methods that change something block, and belong off the event loop."""

    def __init__(self, settings: Settings, loader: Loader, machine: Machine, recorder: Recorder) -> None:
        if settings.lazy and not settings.model_store:
            raise UsageError("--lazy needs --model-store, the folder to load from")
        self.admission = Admission(settings)
        self.store = ModelStore(settings.model_store) if settings.model_store else None
        self.allowed_sources = (*([str(self.store.folder)] if self.store else ()), *settings.allow_source)
        self.ready = False
        self._settings = settings
        self._loader = loader
        self._recorder = recorder
        self._budget = MemoryBudget(settings, machine, self)
        self._one_of_many = settings.lazy or is_multi_model_endpoint()
        self._sole = False
        self._default: ManagedModel | None = None  # the one that the server was started for
        self._models: dict[str, ManagedModel] = {}
        self._lock = threading.Lock()
        # If a load may evict other models, one lock serialises all changes. That also makes memory measurable.
        self._global_lock = threading.RLock() if settings.lazy or self._budget.limit else None
        self._replace_lock = self._global_lock or threading.RLock()
        self._staged: list[ManagedModel] = []  # loaded by `replace_models`, and not yet served
        self._on_demand = ThreadPool("emberlet-on-demand", 1)
        self._pending_loads: dict[str, Future[None]] = {}
        self._failed_loads: dict[str, tuple[str, float]] = {}  # a store entry's fingerprint, and when to try it again
        self._evicted_labels: dict[str, dict[str, int]] = {}  # they may have been moved at run time
        self._poller = Poller(self.models)
        self._closed = False

    def start(self, specs: Sequence[ModelSpec]) -> None:
        """Blocks until all are loaded and warmed. Until then, nothing is served."""
        settings = self._settings
        overrides = Overrides(settings.requirement, settings.sample, task=settings.task)
        if overrides.samples and len(specs) != 1:
            raise UsageError("--sample fits one model only: list each model's samples in its emberlet.toml")
        is_fixed = not (self._one_of_many or settings.management_address)  # no other model can be added later
        self._sole = is_fixed and len(specs) == 1
        for spec in specs:
            with self._starting(), self._loader.phases.timing("unpack"):
                self._create(spec, "start-up", settings, overrides)
        if is_fixed:
            named = [rule.model for rule in settings.version_policy] + [rule.model for rule in settings.version_labels]
            for name in filter(None, named):
                if name not in self._models:
                    raise UsageError(f"in a version policy or label: {unknown_name('model', name, self._models)}")
        for model in self.models():
            with self._starting(model):
                model.start()
        models = self.models()
        self._default = models[0] if len(models) == 1 else None
        self.ready = True
        self._poller.watch(models)

    def register(self, spec: ModelSpec, settings: Settings, overrides: Overrides) -> ManagedModel:
        """`settings` are the model's own. A model that fails to load is not kept. Conflict's argument is the name."""
        self._check_ready()
        return self._add(spec, "registered", settings, overrides)

    def replace_models(self, specs: Sequence[ModelSpec]) -> None:
        """Replaces the start-up models, or those of the last call. If one fails to load, nothing changes."""
        self._check_ready()
        with self._replace_lock, ExitStack() as undo:
            unchanged = []
            undo.callback(self._staged.clear)
            for spec in specs:
                old = self._models.get(spec.name or "")
                if old and (old.origin, old.spec.location) == ("start-up", spec.location):
                    unchanged.append((old, spec))
                else:
                    model = self._managed(spec, "start-up", self._settings, Overrides(task=self._settings.task))
                    self._staged.append(model)
                    undo.callback(model.retire)
                    model.start()
            for model, spec in unchanged:
                before = model.spec
                model.update(spec)
                undo.callback(model.update, before)
            undo.pop_all()
            with self._lock:
                added = {model.name: model for model in self._staged}
                kept = [model for model, _ in unchanged]
                before_swap = list(self._models.values())
                self._models |= added
                self._staged.clear()
            self._poller.watch(added.values())
            for model in before_swap:
                if (model.origin == "start-up" or model.name in added) and model not in kept:
                    self.remove(model)

    def remove(self, model: ManagedModel) -> None:
        """Returns once its requests in flight are answered and its memory is free."""
        with self._lock:
            if self._models.get(model.name) is model:
                del self._models[model.name]
        model.retire()
        with self._lock:
            if model.name not in self._models:  # otherwise it has been loaded again meanwhile
                self._recorder.forget(model.name)

    def scale(self, model: ManagedModel, workers: int) -> Callable[[], None]:
        """Records the target, and returns the work that applies it. The last target wins, whichever work runs last."""
        model.wanted_workers = model.requested_workers = workers

        def apply_scale() -> None:
            with model.lock:
                wanted = model.wanted_workers = model.requested_workers
                try:
                    pools = [servable.pool for servable in model.servables.values()]
                    more = sum(process_bytes(pool) * (wanted / max(len(pool.statuses()), 1) - 1) for pool in pools)
                    if more > 0:
                        self._budget.make_room(model, int(more), allocated=False)
                    model.scale(wanted)
                except EmberletError as error:
                    latest = model.latest()
                    model.last_error = error
                    if model.requested_workers == wanted:  # otherwise a later call is waiting for the lock
                        model.wanted_workers = len(latest.pool.statuses()) if latest else 0
                    raise

        return apply_scale

    def models(self) -> list[ManagedModel]:
        with self._lock:
            return list(self._models.values())

    def residents(self) -> list[ManagedModel]:
        """Every model that takes memory, served or staged."""
        with self._lock:
            return [*self._models.values(), *self._staged]

    def model(self, name: str) -> ManagedModel:
        self._check_ready()
        if not (model := self._models.get(name)):
            names = [model.name for model in self.models()]
            can_list = 0 < len(names) < 100
            raise NotFound(unknown_name("model", name, names) if can_list else f"unknown model {brief(name)}")
        return model

    def servables(self) -> list[Servable]:
        """The latest loaded version of each model."""
        self._check_ready()
        return [servable for servable in map(ManagedModel.latest, self.models()) if servable]

    def find(self, name: str | None) -> ManagedModel | None:
        """The model that a request means, if that is one which is being served."""
        if not self.ready:
            return None
        if name is not None:
            return self._models.get(name)
        if self._default and not self._default.retired:
            return self._default
        models = [model for model in self.models() if model.origin != "on demand"]
        # A registration must not take /invocations away from the model that the server was started for.
        candidates = [model for model in models if model.origin == "start-up"] or models
        return candidates[0] if len(candidates) == 1 else None

    def resolve(self, name: str | None) -> tuple[str, Settings]:
        """The name and settings of the model that a request means, which may not be loaded yet."""
        self._check_ready()
        if model := self.find(name):
            return model.name, model.settings
        if name is None:
            names = listing(model.name for model in self.models() if model.origin != "on demand")
            raise InputError(f"name one of the models, as in /predictions/NAME{f': {names}' if names else ''}")
        return name, self._settings if self.has(name) else self.model(name).settings

    def has(self, name: str) -> bool:
        return name in self._models or bool(self._settings.lazy and self.store and self.store.find(name))

    def style_of(self, name: str | None) -> str | None:
        """The handler style of a model whose name is resolved. None if there is none, or it has never been loaded."""
        model = self._models.get(name or "")
        return model.style if model else None

    def acquire(self, name: str, version: str | None) -> Servable | Future[None]:
        """A servable to release after use, or else a load to wait for before asking again."""
        model = self._models.get(name)
        is_loading = model and not model.servables and model.origin == "on demand" and model.settings.workers != 0
        if model and not is_loading and (servable := model.acquire(version)):
            return servable
        if model and self._models.get(name, model) is not model:  # `replace_models` has just replaced it
            return self.acquire(name, version)
        if not self._settings.lazy:
            raise NotFound(f"{name} has been unloaded")
        with self._lock:
            if name not in self._pending_loads:
                self._pending_loads[name] = Future()
                self._pending_loads[name].set_running_or_notify_cancel()  # one disconnect must not cancel it for all
                self._on_demand.submit(partial(self._load_on_demand, name))
            return self._pending_loads[name]

    def is_idle(self, model: ManagedModel) -> bool:
        return not self.admission.count(model.name)

    def evict(self, name: str) -> None:
        if model := self._models.get(name):
            if model.source.is_numbered:
                self._evicted_labels[name] = model.labels
            self.remove(model)

    def close(self) -> None:
        self._closed = True
        self._poller.close()
        self._on_demand.close()
        for model in self.residents():
            model.abort()
        self._loader.close()

    @contextmanager
    def _starting(self, model: ManagedModel | None = None) -> Iterator[None]:
        try:
            yield
        except EmberletError as error:
            if isinstance(error, Conflict):
                error = UsageError(f"two models are called {error.args[0]!r}: tell them apart with NAME=MODEL")
            if not self._settings.skip_failed_models:
                raise error from None
            log_error(error)
            if model:
                self.remove(model)

    def _check_ready(self) -> None:
        if not self.ready:
            raise Unavailable("the models are still loading")

    def _managed(self, spec: ModelSpec, origin: Origin, settings: Settings, overrides: Overrides) -> ManagedModel:
        source = open_source(spec, settings, overrides)
        return ManagedModel(source, spec, origin, settings, self._load, self._global_lock or threading.RLock())

    def _create(self, spec: ModelSpec, origin: Origin, settings: Settings, overrides: Overrides) -> ManagedModel:
        if spec.name in self._models:  # known before any download
            raise Conflict(spec.name)
        model = self._managed(spec, origin, settings, overrides)
        if origin == "on demand":
            model.labels = self._evicted_labels.get(model.name, model.labels)
        with self._lock:
            taken = self._closed or self._models.setdefault(model.name, model) is not model
        if taken:
            model.source.close()
            raise Conflict(model.name)
        return model

    def _add(self, spec: ModelSpec, origin: Origin, settings: Settings, overrides: Overrides) -> ManagedModel:
        model = self._create(spec, origin, settings, overrides)
        try:
            model.start()
        except BaseException:
            self.remove(model)
            raise
        self._evicted_labels.pop(model.name, None)
        self._poller.watch([model])
        return model

    def _load(self, owner: ManagedModel, model: ModelFolder) -> tuple[WorkerPool, int]:
        owner.style = model.style
        sole = self._sole and not (owner.source.is_numbered or owner.source.poll_seconds)
        load = partial(
            self._loader.load, model, owner.settings, owner.abort_loads, sole=sole, one_of_many=self._one_of_many
        )
        if not self.ready and not self._budget.limit:  # start-up models are always tried
            return load(), 0
        self._loader.prepare(model)
        return self._budget.load_within(owner, model, load)

    def _load_on_demand(self, name: str) -> None:
        failure = None
        try:
            if self.admission.count(name):  # otherwise all its requests were cancelled
                self._load_from_store(name)
        except Conflict:
            pass
        except Exception as error:
            failure = error if isinstance(error, EmberletError) else ModelError(f"{name} failed to load: {error}")
        with self._lock:
            pending = self._pending_loads.pop(name)
        if failure:
            pending.set_exception(failure)
        else:
            pending.set_result(None)

    def _load_from_store(self, name: str) -> None:
        if not (spec := self.store and self.store.find(name)):
            raise NotFound(f"unknown model {name!r}")
        files = fingerprint(Path(spec.location))
        failed_files, retry_at = self._failed_loads.pop(name, ("", 0))
        try:
            if failed_files != files or monotonic() >= retry_at:
                retry_at = monotonic() + self._settings.load_retry_seconds
                self._add(spec, "on demand", self._settings, Overrides(task=self._settings.task))
                return
        except ModelError as error:
            log_error(error)
        self._failed_loads[name] = files, retry_at
        raise ModelError(f"{name} failed to load; the log has the details")
