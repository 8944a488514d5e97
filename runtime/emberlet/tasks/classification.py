"""Labels and scores, best first."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.folder import ModelFolder
from emberlet.tasks.parts import Outputs, Row, choose_output
from emberlet.tasks.side_files import SideFile, read_text

_TORCH_ACTIVATIONS = {"Identity": "none", "Sigmoid": "sigmoid", "Softmax": "softmax"}
_SET_ACTIVATION = 'set activation to "softmax", "sigmoid" or "none" under [classification] in emberlet.toml'


class ClassificationHead:
    parameters: Mapping[str, Schema] = {"top_k": {"type": ["integer", "null"], "minimum": 1}}
    formats: tuple[str, ...] = ()
    answer_schema = array_of(object_of({"label": {"type": "string"}, "score": {"type": "number"}}))
    ports: tuple[Port, ...] = (Port("label", "string", (None, None)), Port("score", "float32", (None, None)))

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        trial = next(trials)
        table = model.config.task_tables.get("classification", {})
        config = SideFile(model, "config.json")
        self.output = choose_output(trial, table, "classification", ("logits",))
        scores = trial[self.output]
        by_token = scores.ndim > 2 and scores.shape[1] > 1 and not model.task.reads_images
        if scores.squeeze().ndim > 1 or by_token:
            shape = ", ".join(["n", *map(str, scores.shape[1:])])
            raise ModelError(f"output {self.output!r} is [{shape}], not one score for each label")
        self._labels = _labels(model, table, config, scores.size)
        self._activation = table.get("activation") or _activation(model, config, self.output, scores, trials)
        self._top_k = table.get("top_k", model.task.top_k)

    def reduce(self, output: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
        return output.reshape(len(rows), len(self._labels))

    def answer_bytes(self, parameters: Mapping[str, Any]) -> int:
        return 8 * len(self._labels) + 300 * len(self._labels[: parameters.get("top_k", self._top_k)])

    def answers(self, vectors: np.ndarray, parameters: Mapping[str, Any]) -> list[Any]:
        # Ranked before the activation, which can round several scores to the same 0 or 1.
        best = np.argsort(-vectors, axis=1, kind="stable")[:, : parameters.get("top_k", self._top_k)]
        if self._activation == "sigmoid":
            vectors = np.exp(-np.logaddexp(np.float32(0), -vectors))
        elif self._activation == "softmax":
            vectors = np.exp(vectors - vectors.max(axis=1, keepdims=True))
            vectors /= vectors.sum(axis=1, keepdims=True)
        return [
            [{"label": self._labels[index], "score": scores[index]} for index in order]
            for order, scores in zip(best.tolist(), vectors, strict=True)
        ]

    def tensors(self, vectors: np.ndarray, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
        answers = self.answers(vectors, parameters)
        return {
            key: np.array([[item[key] for item in answer] for answer in answers], dtype)
            for key, dtype in (("label", object), ("score", np.float32))
        }


def _labels(model: ModelFolder, table: Mapping[str, Any], config: SideFile, count: int) -> list[str]:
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
        log.warning("%s has no labels: add synset.txt, or set labels under [classification]", model.name)
        return [f"LABEL_{index}" for index in range(count)]
    if len(labels) != count:
        raise ModelError(f"{origin} has {len(labels)} labels, but the model gives {count} scores")
    return [str(label) for label in labels]


def _activation(model: ModelFolder, config: SideFile, output: str, scores: np.ndarray, more: Iterator[Outputs]) -> str:
    stated = _stated_activation(model, config)
    if stated != "none" and _may_be_probabilities(scores):
        slack = max(1e-4, 4 * float(np.finfo(scores.dtype).eps))
        if scores.size > 1 and abs(scores.sum(dtype=np.float64) - 1) < slack:
            return "none"  # the graph ends in its own softmax
        if output != "logits" and all(_may_be_probabilities(trial[output]) for trial in more):  # a sigmoid, perhaps
            raise ModelError(f"output {output!r} may or may not be probabilities already: {_SET_ACTIVATION}")
    return stated or ("sigmoid" if scores.size == 1 else "softmax")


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
