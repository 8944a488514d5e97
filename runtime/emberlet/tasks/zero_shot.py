"""Labels of the caller's own, scored by how far a text entails a sentence about each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, brief, listing
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema, object_of
from emberlet.model.folder import ModelFolder
from emberlet.tasks.classification import PairsHead, best_first, sigmoid, softmax
from emberlet.tasks.options import Options, read_option, schemas
from emberlet.tasks.parts import Item, Outputs, Row
from emberlet.tasks.records import Record
from emberlet.tasks.texts import PAIR_SCHEMAS, STRING, TextPreprocessor

_LABELS = "candidate_labels"


class ZeroShotPreprocessor(TextPreprocessor):
    """A row's source is its label, or None where the item is a pair."""

    ports = (Port("text", "string", (None,)), Port(_LABELS, "string", (None, None)))
    example = '{"inputs": "The parcel came two weeks late.", "candidate_labels": ["delivery", "billing"]}'

    @property
    def item_schema(self) -> Schema:
        return {"anyOf": [STRING, object_of({"text": STRING, **schemas([_LABELS])}), *PAIR_SCHEMAS]}

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        labels = options.candidate_labels
        if type(item) is dict and item.keys() == {"text", _LABELS}:
            item, labels = {"text": item["text"]}, read_option(_LABELS, item[_LABELS])
        if len(texts := self._texts(item)) == 2:
            if labels:
                raise InputError(f"a pair takes no {_LABELS}")
            yield self._row(texts, options, cancellation)
            return
        if not labels:
            raise InputError(f'give the labels to choose among: {{"inputs": TEXT, "{_LABELS}": [LABEL, ...]}}')
        [premise], was_cut = self._encoder.enough_ids(texts, options, cancellation), False
        for label in labels:
            sentence = options.hypothesis_template.replace("{}", label)
            [hypothesis] = self._encoder.enough_ids([sentence], options, cancellation)
            if len(hypothesis) >= self._encoder.pair.room:
                raise InputError(f"the label {brief(label)} leaves no room for the text")
            row = self._encoder.row([premise, hypothesis], options, spares_second=True)
            yield row._replace(source=label, is_cut=row.is_cut and not was_cut)  # the text counts once
            was_cut |= row.is_cut


class ZeroShotHead(PairsHead):
    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        super().__init__(model, trials)
        entails, contradicts = (
            next((n for n, label in enumerate(self._labels) if label.lower().startswith(start)), None)
            for start in ("entail", "contradict")
        )
        if entails is None or len(self._labels) < 2:
            raise ModelError(
                f"zero-shot-classification needs a model that is trained on entailment, but its labels are "
                f'{listing(self._labels)}. If one of them means that, call it "entailment" in labels under '
                "[classification] in emberlet.toml"
            )
        self._entails = entails
        self._contradicts = contradicts if contradicts is not None else 0 if entails else -1

    def _answer(self, item: Item, options: Options) -> list[Record]:
        results = np.stack(item.results)
        logits = results[:, self._entails]
        if is_alone := options.multi_label or len(logits) == 1:
            logits = logits - results[:, self._contradicts]
        scores = sigmoid(logits) if is_alone else softmax(logits)
        best = best_first(logits, options.top_k or self._top_k)
        return [{"label": item.sources[index], "score": scores[index]} for index in best]
