"""The names in a text, or whatever else a model labels tokens with, grouped as transformers groups them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from emberlet.core.errors import ModelError
from emberlet.core.messages import Cancellation
from emberlet.handlers.base import array_of
from emberlet.model.folder import ModelFolder
from emberlet.tasks.classification import read_labels, softmax
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Item, Outputs, Row, choose_output
from emberlet.tasks.records import RECORD_BYTES, Record, ports_of, schema_of
from emberlet.tasks.windows import OVERLAP, Window, WindowPreprocessor, by_token, windows

# Each gives a word's scores from those of its tokens.
_STRATEGIES = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(axis=0),
    "max": lambda scores: scores[scores.max(axis=1).argmax()],
}


class EntityPreprocessor(WindowPreprocessor):
    example = '{"inputs": "Jane Austen lived in Bath."}'

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        [text], template = self._texts(item), self._encoder.single
        overlap = min(OVERLAP, template.room // 2) if options.stride is None else options.stride
        return windows(self._locate(text), template, template.room, overlap)


class EntityHead:
    reads_first_token = False
    formats: tuple[str, ...] = ()
    ports = ports_of("entity_group", "score", "word", "start", "end")
    answer_schema = array_of(schema_of(ports))
    reduce = staticmethod(by_token)

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        trial = next(trials)
        table = model.config.task_tables.get("entities", {})
        output = choose_output(trial, table, "entities", ("logits",))
        self.outputs: tuple[str, ...] = (output,)
        if trial[output].ndim != 3 or (output == "last_hidden_state" and "output" not in table):
            raise ModelError(f"output {output!r} does not have labels' scores for each token")
        labels = read_labels(model, "entities", trial[output].shape[2])
        self._groups = [label[2:] if label.startswith(("B-", "I-")) else label for label in labels]
        self._begins = [label.startswith("B-") for label in labels]
        self._names = [label.split("-", 1)[-1] for label in labels]
        self.token_bytes = 4 * len(labels) + RECORD_BYTES  # every token may be an entity
        self.info: Mapping[str, Any] = {"labels": labels}

    def answer_bytes(self, options: Options) -> int:
        return RECORD_BYTES

    def answers(self, items: Sequence[Item], options: Options) -> list[list[Record]]:
        ignored, answers = set(options.ignore_labels), []
        for item in items:
            found = [
                entity
                for window, logits in zip(*item, strict=True)
                for entity in self._entities(window, logits, options.aggregation_strategy, ignored)
            ]
            answers.append(_without_overlaps(found) if len(item.sources) > 1 else found)
        return answers

    def _entities(self, window: Window, logits: np.ndarray, strategy: str, ignored: set[str]) -> Iterator[Record]:
        text, _, *by_tokens = window.whole
        starts, ends, begins_word = (values[window.tokens].tolist() for values in by_tokens)
        if not starts:
            return
        scores = softmax(logits[window.place])
        # The first token of each part that gets one label, and then the end.
        edges = [n for n, begins in enumerate(begins_word) if begins or not n or strategy == "simple"] + [len(starts)]
        if strategy != "simple":
            scores = np.array([_STRATEGIES[strategy](scores[first:stop]) for first, stop in pairwise(edges)])
        labels, best = scores.argmax(axis=1).tolist(), scores.max(axis=1)
        changes = (
            n
            for n, (before, label) in enumerate(pairwise(labels), 1)
            if self._begins[label] or self._groups[label] != self._groups[before]
        )
        for first, stop in pairwise((0, *changes, len(labels))):
            name = self._names[labels[first]]
            if name not in ignored and (start := starts[edges[first]]) < (end := ends[edges[stop] - 1]):
                score = best[first] if stop == first + 1 else best[first:stop].mean()
                yield {"entity_group": name, "score": score, "word": text[start:end], "start": start, "end": end}


def _without_overlaps(entities: list[Record]) -> list[Record]:
    """Where two windows saw the same text, the longer entity wins, and then the surer."""
    kept: list[Record] = []
    for entity in sorted(entities, key=lambda entity: entity["start"]):
        if kept and entity["start"] < kept[-1]["end"]:
            kept[-1] = max(kept[-1], entity, key=lambda each: (len(each["word"]), each["score"]))
        else:
            kept.append(entity)
    return kept
