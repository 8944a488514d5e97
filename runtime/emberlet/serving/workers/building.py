"""Builds a warmed worker in this process. This is where NumPy and the frameworks are first imported."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from emberlet.engines import Engine, Resources, engine_module, framework_of, load_engine
from emberlet.errors import EmberletError, ModelError, OutOfMemory
from emberlet.metrics.custom import Measurement
from emberlet.model.folder import ModelFolder
from emberlet.model.snapshot import can_change
from emberlet.serving.batching import Batching, warming_up
from emberlet.serving.clones import RestoreHooks
from emberlet.serving.messages import Description
from emberlet.serving.pipeline import Handler, Pipeline
from emberlet.serving.samples import sample_request
from emberlet.settings import Settings
from emberlet.threads import loading_model

if TYPE_CHECKING:
    from emberlet.handlers.graph import GraphHandler
    from emberlet.handlers.tasks import TaskLoader

_Handler = TypeVar("_Handler", bound=Handler)


class Recipe(NamedTuple):
    """All that another process needs to build the same worker."""

    model: ModelFolder
    settings: Settings
    resources: Resources
    warm_up: bool

    def on(self, gpu: int | None) -> "Recipe":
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
    import_module("emberlet.handlers.graph")
    engine_module(model.model_file())


class Builder:
    """The workers of one builder share the handler's module, and those on one device the engine."""

    def __init__(self, recipe: Recipe, phases: Phases) -> None:
        self._recipe = recipe
        self._phases = phases
        self._engines: dict[int | None, Engine] = {}
        self._handlers: dict[int | None, Handler] = {}
        self._declined: set[int | None] = set()  # the GPUs that an engine was given, and could not use
        self._make_instance: Callable[[], Any] | None = None
        self._task_loader: TaskLoader | None = None

    def read_ahead(self) -> None:
        """Begins what can be done while the engine is imported and loaded."""
        if self._recipe.model.config.task and not self._task_loader:
            from emberlet.handlers.tasks import TaskLoader

            self._task_loader = TaskLoader(self._recipe.model)

    @loading_model()
    def build(self, gpu: int | None) -> Pipeline:
        model, resources = self._recipe.model, self._recipe.resources._replace(gpu=gpu)
        try:
            styles = {"graph": self._graph, "task": self._task, "native": self._native, "sagemaker": self._script}
            with (hooks := RestoreHooks()).adopting():
                handler = styles.get(model.style, self._foreign)(resources)
            in_use = gpu if model.has_code or gpu not in self._declined else None
            worker = Pipeline(handler, self._recipe.settings, in_use, hooks)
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
            file = self._recipe.model.model_file()
            with self._phases.timing("imports"):
                import_engine(self._recipe.model)
            with self._phases.timing("load"):
                engine = load_engine(file, resources)
            if not engine.on_gpu:
                self._declined.add(resources.gpu)
            if not framework_of(file).one_thread:
                self._engines[resources.gpu] = engine
        return engine

    def _graph(self, resources: Resources) -> "GraphHandler":
        return self._one_for_the_engine(resources, self._new_graph)

    def _task(self, resources: Resources) -> Handler:
        self.read_ahead()
        return self._one_for_the_engine(resources, self._new_task)

    def _one_for_the_engine(self, resources: Resources, make: Callable[[Engine], _Handler]) -> _Handler:
        """Workers that share an engine share its handler too, and so what its trials have found."""
        engine = self.engine(resources)
        if engine is not self._engines.get(resources.gpu):
            return make(engine)
        if resources.gpu not in self._handlers:
            self._handlers.setdefault(resources.gpu, make(engine))
        return cast(_Handler, self._handlers[resources.gpu])

    def _new_graph(self, engine: Engine) -> "GraphHandler":
        model, settings = self._recipe.model, self._recipe.settings
        if form := engine.row_form:
            from emberlet.handlers.graph.platforms import HANDLERS

            return HANDLERS[form.kind](engine, model.config, settings, form)
        from emberlet.handlers.graph import GraphHandler

        return GraphHandler(engine, model.config, settings)

    def _new_task(self, engine: Engine) -> Handler:
        with self._phases.timing("load"):
            assert self._task_loader is not None
            return self._task_loader.load(engine, self._recipe.settings)

    def _script(self, resources: Resources) -> Handler:
        with self._phases.timing("load"):
            from emberlet.handlers.sagemaker import ScriptHandler

            return ScriptHandler(self._recipe.model, self._recipe.settings, resources)

    def _foreign(self, resources: Resources) -> Handler:
        model = self._recipe.model
        with self._phases.timing("load"):
            module = import_module(f"emberlet.handlers.{model.style}")
            handler: Handler = module.load(model, self._recipe.settings, resources)
            return handler

    def _native(self, resources: Resources) -> Handler:
        model = self._recipe.model
        with self._phases.timing("imports"):
            from emberlet.handlers.native import NativeHandler
            from emberlet.handlers.native.importing import import_handler

            location = model.handler()
            assert location is not None
            self._make_instance = self._make_instance or import_handler(model.path, *location)
        with self._phases.timing("load"):
            instance = self._make_instance()
        graph = None if getattr(instance, "predict", None) else self._graph(resources)
        with self._phases.timing("load"):
            return NativeHandler(instance, model, self._recipe.settings, graph, resources.device)

    def _warm(self, worker: Pipeline) -> None:
        for sample in self._recipe.model.config.samples[: self._recipe.warm_up]:
            with self._phases.timing("warm-up"):
                request, token = sample_request(sample), warming_up.set(True)
                [reply] = worker.run([request])  # a failure is a reply
                warming_up.reset(token)
            if reply.failure:
                kind = OutOfMemory if reply.status == OutOfMemory.status else ModelError
                message = f"its warm-up on {sample.input.name} failed: {reply.failure.message}"
                raise kind(message).with_details(reply.failure.traceback)


def _advice(error: BaseException, model: ModelFolder) -> str:
    if not isinstance(error, ModuleNotFoundError):
        return ""
    import shlex

    listed = model.path / "requirements.txt"
    packages = [*model.config.requirements, *(["-r", str(listed)] if listed.is_file() else [])]
    return f". Try: pip install {shlex.join(packages)}" if packages else ". Install it and add it to `requirements`"
