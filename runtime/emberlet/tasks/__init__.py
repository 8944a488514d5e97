"""Built-in tasks. Each joins a preprocessor and a head around a graph."""

from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from emberlet.core import registry
from emberlet.core.threads import in_background
from emberlet.engines import Engine, Resources
from emberlet.model.folder import ModelFolder

if TYPE_CHECKING:
    from emberlet.handlers.base import Builder, Handler


def preload(builder: "Builder") -> Future[Any]:
    """A tokenizer takes as long to load as its graph, and leaves the GIL free."""
    return builder.once(_start_reading)


def _start_reading(model: ModelFolder) -> Future[Any]:
    read = model.task.preload
    return in_background(lambda: read and registry.load(read)(model))


def load(builder: "Builder", resources: Resources) -> "Handler":
    model, settings, preloaded = builder.model, builder.settings, preload(builder)

    def make(engine: Engine) -> "Handler":
        with builder.timing("load"):
            from emberlet.tasks.handler import TaskHandler
            from emberlet.tasks.runs import Graph

            preprocessor = registry.load(model.task.preprocessor)(model, engine.signature, preloaded.result, settings)
            graph = Graph(engine, preprocessor, model.config.batch, settings)
            # A signature may leave shapes out, and never says whether scores are probabilities. A run tells both.
            head = registry.load(model.task.head)(model, graph.trials())
            if head.reads_first_token:
                graph.read_first_token()
            return TaskHandler(model.task, preprocessor, graph, head, settings)

    return builder.for_engine(resources._replace(ignores_padding=True), make)
