"""Labels and scores, best first."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.handlers.base import Schema, array_of
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile, read_text
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Item, Outputs, Row, choose_output
from emberlet.tasks.records import RECORD_BYTES, Record, ports_of, schema_of

_TORCH_ACTIVATIONS = {"Identity": "none", "Sigmoid": "sigmoid", "Softmax": "softmax"}
_SET_ACTIVATION = 'set activation to "softmax", "sigmoid" or "none" under [classification] in emberlet.toml'


class ClassificationHead:
    formats: tuple[str, ...] = ()
    ports = ports_of("label", "score")
    answer_schema: Schema = array_of(schema_of(ports))
    token_bytes = 0
    reads_first_token = False
    needs_labels = True

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        trial = next(trials)
        table = model.config.task_tables.get("classification", {})
        config = SideFile(model, "config.json")
        output = choose_output(trial, table, "classification", ("logits",))
        self.outputs: tuple[str, ...] = (output,)
        scores = trial[output]
        by_token = scores.ndim > 2 and scores.shape[1] > 1 and not model.task.reads_images
        if scores.squeeze().ndim > 1 or by_token:
            shape = ", ".join(["n", *map(str, scores.shape[1:])])
            raise ModelError(f"output {output!r} is [{shape}], not one score for each label")
        self._labels = read_labels(model, "classification", scores.size, warns=self.needs_labels)
        self._activation = table.get("activation") or _activation(model, config, output, scores, trials)
        self._bounded = self._activation  # for a caller who needs scores from 0 to 1
        if self._activation == "none" and "activation" not in table and not _adds_up_to_one(scores):
            self._bounded = _usual_activation(scores)
        self._top_k = table.get("top_k", model.task.top_k)
        gives_probabilities = self._activation != "none" or _adds_up_to_one(scores)
        self.info: Mapping[str, Any] = {"labels": self._labels, "gives_probabilities": gives_probabilities}

    def reduce(self, output: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
        return output.reshape(len(rows), len(self._labels))

    def answer_bytes(self, options: Options) -> int:
        return 8 * len(self._labels) + RECORD_BYTES * len(self._labels[: options.top_k or self._top_k])

    def answers(self, items: Sequence[Item], options: Options) -> list[Any]:
        logits = np.stack([item.results[0] for item in items])
        best = best_first(logits, options.top_k or self._top_k)
        return [
            [{"label": self._labels[index], "score": scores[index]} for index in order]
            for order, scores in zip(best, self._scores(logits, options), strict=True)
        ]

    def _scores(self, logits: np.ndarray, options: Options) -> np.ndarray:
        by_raw_scores = {None: self._activation, True: "none", False: self._bounded}
        activation = options.function_to_apply or by_raw_scores[options.raw_scores]
        return sigmoid(logits) if activation == "sigmoid" else softmax(logits) if activation == "softmax" else logits


class PairsHead(ClassificationHead, ABC):
    """For an item that makes many pairs, each a row with a source. A caller's own pair is classified as usual."""

    def answers(self, items: Sequence[Item], options: Options) -> list[Any]:
        pairs = [item for item in items if item.sources[0] is None]
        labelled = iter(super().answers(pairs, options) if pairs else ())
        return [next(labelled) if item.sources[0] is None else self._answer(item, options) for item in items]

    @abstractmethod
    def _answer(self, item: Item, options: Options) -> list[Record]: ...


def best_first(logits: np.ndarray, top_k: int | None) -> Any:
    """Indices along the last axis. Scores would not do: an activation can round several to the same 0 or 1."""
    return np.argsort(-logits, kind="stable")[..., :top_k].tolist()


def sigmoid(logits: np.ndarray) -> np.ndarray:
    scores: np.ndarray = np.exp(-np.logaddexp(np.float32(0), -logits))
    return scores


def softmax(logits: np.ndarray) -> np.ndarray:
    scores: np.ndarray = np.exp(logits - logits.max(axis=-1, keepdims=True))
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores


def read_labels(model: ModelFolder, title: str, count: int, *, warns: bool = True) -> list[str]:
    table, config = model.config.task_tables.get(title, {}), SideFile(model, "config.json")
    if "labels" in table:
        origin, labels = "emberlet.toml", table["labels"]
    elif (text := read_text(model, "synset.txt")) is not None:
        origin, labels = "synset.txt", [line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]
        if "" in labels:  # skipping it, or keeping it, could shift every later label
            raise ModelError(f"synset.txt: line {labels.index('') + 1} is blank")
    elif named := config.get("id2label", dict) or config.get("label_names", dict, list):
        origin, labels = config.name, named if type(named) is list else [named.get(str(n)) for n in range(len(named))]
        if not all(type(label) in (str, int) for label in labels):
            raise ModelError(f"{origin} must have one label for each number from 0 to {len(labels) - 1}")
    else:
        if warns:
            log.warning("%s has no labels: add synset.txt, or set labels under [%s]", model.name, title)
        return [f"LABEL_{index}" for index in range(count)]
    if len(labels) != count:
        raise ModelError(f"{origin} has {len(labels)} labels, but the model gives {count} scores")
    return [str(label) for label in labels]


def _activation(model: ModelFolder, config: SideFile, output: str, scores: np.ndarray, more: Iterator[Outputs]) -> str:
    stated = _stated_activation(model, config)
    if stated != "none" and _may_be_probabilities(scores):
        if _adds_up_to_one(scores):
            return "none"  # the graph ends in its own softmax
        if output != "logits" and all(_may_be_probabilities(trial[output]) for trial in more):  # a sigmoid, perhaps
            raise ModelError(f"output {output!r} may or may not be probabilities already: {_SET_ACTIVATION}")
    return stated or _usual_activation(scores)


def _usual_activation(scores: np.ndarray) -> str:
    return "sigmoid" if scores.size == 1 else "softmax"


def _adds_up_to_one(scores: np.ndarray) -> bool:
    slack = max(1e-4, 4 * float(np.finfo(scores.dtype).eps))
    return scores.size > 1 and _may_be_probabilities(scores) and abs(float(scores.sum(dtype=np.float64)) - 1) < slack


def _may_be_probabilities(scores: np.ndarray) -> bool:
    return not ((scores < 0) | (scores > 1)).any()


def _stated_activation(model: ModelFolder, config: SideFile) -> str | None:
    """A sentence-transformers cross-encoder's own, or else what transformers takes from the kind of problem."""
    name = (
        SideFile(model, "config_sentence_transformers.json").get("activation_fn", str)
        or (config.get("sentence_transformers", dict) or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function", str)
    )
    if not name:
        return {"regression": "none", "multi_label_classification": "sigmoid"}.get(config.get("problem_type", str))
    if not (known := _TORCH_ACTIVATIONS.get(str(name).rpartition(".")[2])):
        raise ModelError(f"the model's activation, {name}, is not built in: {_SET_ACTIVATION}")
    return known
