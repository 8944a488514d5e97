"""Built-in tasks. Each joins an intake (text, image) and a head (embedding, classification) around a graph."""

from typing import TYPE_CHECKING, Any

from emberlet.engines import Engine
from emberlet.model.folder import ModelFolder
from emberlet.serving.pipeline import Handler
from emberlet.settings import Settings
from emberlet.threads import in_background

if TYPE_CHECKING:
    from emberlet.handlers.tasks.parts import Head, Intake


class TaskLoader:
    """Begins at once what needs no engine: a tokenizer takes as long to load as its graph, and leaves the GIL free."""

    def __init__(self, model: ModelFolder) -> None:
        self._model = model
        self._tokenizer = None if model.config.task == "image-classification" else in_background(self._read_tokenizer)

    def load(self, engine: Engine, settings: Settings) -> Handler:
        from emberlet.handlers.tasks.handler import TaskHandler
        from emberlet.handlers.tasks.runs import Graph

        model = self._model
        intake: Intake
        head: Head
        if self._tokenizer:
            from emberlet.handlers.tasks.texts import TextIntake

            intake = TextIntake(model, engine.signature, self._tokenizer.result, settings)
        else:
            from emberlet.handlers.tasks.images import ImageIntake

            intake = ImageIntake(model, engine.signature, settings)
        graph = Graph(engine, intake, model.config.batch, settings)
        # A signature may leave shapes out, and never says whether scores are probabilities. A run tells both.
        trials = graph.trials()
        if model.config.task == "text-embedding":
            from emberlet.handlers.tasks.embedding import EmbeddingHead

            head = EmbeddingHead(model, next(trials))
        else:
            from emberlet.handlers.tasks.classification import ClassificationHead

            head = ClassificationHead(model, trials)
        return TaskHandler(intake, graph, head, settings)

    def _read_tokenizer(self) -> tuple[Any, Any]:
        from emberlet.handlers.tasks.tokenizer import read_tokenizer

        return read_tokenizer(self._model)
