"""Builds a warmed worker in this process. This is where NumPy and the frameworks are first imported."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple, TypeVar, cast

from emberlet.core import registry
from emberlet.core.errors import EmberletError, ModelError, OutOfMemory
from emberlet.core.extras import in_image
from emberlet.core.logs import log
from emberlet.core.messages import Description, Measurement
from emberlet.core.threads import loading_model
from emberlet.engines import Engine, Resources, engine_module, load_engine
from emberlet.handlers.batching import Batching, warming_up
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet.model.snapshot import can_change
from emberlet.serving.pipeline import Pipeline
from emberlet.serving.samples import sample_request
from emberlet.serving.snapshot_restore import RestoreHooks
from emberlet.settings import Settings

_Made = TypeVar("_Made")


class WorkerConfig(NamedTuple):
    """All that another process needs to build the same worker."""

    model: ModelFolder
    settings: Settings
    resources: Resources
    warm_up: bool

    def on(self, gpu: int | None) -> "WorkerConfig":
        return self._replace(resources=self.resources._replace(gpu=gpu))


class Loaded(NamedTuple):
    """What that process reports back."""

    description: Description
    batching: Batching | None
    metrics: list[Measurement]
    phases: dict[str, float]
    gpu: int | None


class Phases(dict[str, float]):
    """Seconds spent in each phase of loading."""

    def add(self, phase: str, seconds: float) -> None:
        self[phase] = self.get(phase, 0) + seconds

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = perf_counter()
        try:
            yield
        finally:
            self.add(phase, perf_counter() - started)


def import_engine(model: ModelFolder) -> None:
    """What the first graph costs once, and the later ones never."""
    try:
        registry.load(registry.STYLES["graph"].load)
        engine_module(model.model_file())
    except ImportError as error:  # an image has only the engines of its own models
        raise ModelError(f"{model.name} failed to load: {error}{_advice(error, model)}") from None


class Builder:
    """The workers of one builder share the handler's module, and those on one device the engine."""

    def __init__(self, config: WorkerConfig, phases: Phases) -> None:
        self.model, self.settings, self._resources, self._warm_up = config
        self.timing = phases.timing
        self._engines: dict[int | None, Engine] = {}
        self._made: dict[object, Any] = {}
        self._declined: set[int | None] = set()  # the GPUs that an engine was given, and could not use

    def preload(self) -> None:
        """Begins what can be done while the engine is imported and loaded."""
        if preload := registry.STYLES[self.model.style].preload:
            registry.load(preload)(self)

    def forget_code(self) -> None:
        """The next worker imports the handler again, since a stuck call may hold a lock in its module."""
        self._made.clear()

    def once(self, make: Callable[[ModelFolder], _Made]) -> _Made:
        if make not in self._made:
            self._made[make] = make(self.model)
        return cast(_Made, self._made[make])

    def for_engine(self, resources: Resources, make: Callable[[Engine], _Made]) -> _Made:
        engine = self.engine(resources)
        if engine is not self._engines.get(resources.gpu):
            return make(engine)
        if engine not in self._made:
            self._made.setdefault(engine, make(engine))
        return cast(_Made, self._made[engine])

    @loading_model()
    def build(self, gpu: int | None) -> Pipeline:
        model, resources = self.model, self._resources._replace(gpu=gpu)
        try:
            if model.config.system_packages:
                from emberlet.model.system_packages import activate

                activate(model.name, model.config.system_packages)
            with (hooks := RestoreHooks()).capturing():
                handler = registry.load(registry.STYLES[model.style].load)(self, resources)
            in_use = gpu if model.has_code or gpu not in self._declined else None
            worker = Pipeline(handler, self.settings, in_use, hooks, model.config.task)
            self._warm(worker)
            if model.has_code and can_change(model):
                from emberlet.model.mappings import detach_mappings

                detach_mappings(model.path)
        except (EmberletError, MemoryError) as error:
            kind = OutOfMemory if isinstance(error, OutOfMemory | MemoryError) else ModelError
            message = f"{model.name} failed to load: {str(error) or 'MemoryError'}"
            raise kind(message).with_details(getattr(error, "traceback", None)) from None
        except (Exception, SystemExit) as error:
            message = f"{model.name} failed to load: {type(error).__name__}: {error}{_advice(error, model)}"
            raise ModelError(message).with_details(traceback.format_exc()) from error
        return worker

    def engine(self, resources: Resources) -> Engine:
        if not (engine := self._engines.get(resources.gpu)):
            file = self.model.model_file()
            with self.timing("imports"):
                import_engine(self.model)
            with self.timing("load"):
                engine = load_engine(file, resources)
            if not engine.on_gpu:
                self._declined.add(resources.gpu)
            if not engine_of(file).one_thread:
                self._engines[resources.gpu] = engine
        return engine

    def _warm(self, worker: Pipeline) -> None:
        for sample in self.model.config.samples[: self._warm_up]:
            with self.timing("warm-up"):
                request, token = sample_request(sample), warming_up.set(True)
                [reply] = worker.run([request])  # a failure is a reply
                warming_up.reset(token)
            if reply.failure:
                kind = OutOfMemory if reply.status == OutOfMemory.status else ModelError
                message = f"its warm-up on {sample.input.name} failed: {reply.failure.message}"
                if not self.settings.reload or kind is OutOfMemory:
                    raise kind(message).with_details(reply.failure.traceback)
                # An edit to the code often comes before the edit to its sample.
                log.warning("%s: %s", self.model.name, message, extra={"traceback": reply.failure.traceback})


def _advice(error: BaseException, model: ModelFolder) -> str:
    import shlex

    from emberlet.model.hints import MARK, hint_for

    if hint := hint_for(traceback.format_exc()):
        return f". {MARK}{hint.advice}"
    if not isinstance(error, ModuleNotFoundError):
        return ""
    if in_image():
        return ". Build the image with its package, by `requirements` or --requirement"
    listed = model.path / "requirements.txt"
    packages = [*model.config.requirements, *(["-r", str(listed)] if listed.is_file() else [])]
    return f". Try: pip install {shlex.join(packages)}" if packages else ". Install it and add it to `requirements`"
