"""Texts, ranked by a cross-encoder's score for each beside a query."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, brief
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.folder import ModelFolder
from emberlet.tasks.classification import PairsHead, best_first
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Item, Outputs, Row
from emberlet.tasks.records import Record, ports_of, schema_of
from emberlet.tasks.texts import PAIR_SCHEMAS, STRING, TextPreprocessor


class RerankPreprocessor(TextPreprocessor):
    """A row's source is its text, or None where the item is a pair."""

    ports = (Port("query", "string", (None,)), Port("texts", "string", (None, None)))
    example = '{"inputs": {"query": "Who wrote Emma?", "texts": ["Paris is in France.", "Jane Austen wrote Emma."]}}'
    expected = '{"query": TEXT, "texts": [TEXT, ...]} or a pair'

    @property
    def item_schema(self) -> Schema:
        return {"anyOf": [object_of({"query": STRING, "texts": array_of(STRING) | {"minItems": 1}}), *PAIR_SCHEMAS]}

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        if type(item) is not dict or item.keys() != {"query", "texts"}:
            yield from super().rows_of(item, options, cancellation)
            return
        query, texts = item["query"], item["texts"]
        if type(query) is not str:
            raise InputError(f"query must be a string, not {brief(query)}")
        if type(texts) is not list or set(map(type, texts)) != {str}:
            raise InputError(f"texts must be a list of strings that is not empty, not {brief(texts)}")
        for index, text in enumerate(texts):
            try:
                yield self._row([query, text], options, cancellation)._replace(source=text)
            except InputError as error:
                raise InputError(f"texts[{index}]: {error}") from None


class RerankHead(PairsHead):
    ports = ports_of("index", "score")
    answer_schema = {"anyOf": [array_of(schema_of(ports)), PairsHead.answer_schema]}  # noqa: RUF012
    needs_labels = False

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        super().__init__(model, trials)
        if len(self._labels) != 1:
            raise ModelError(
                f"rerank needs one score for a pair, but the model gives {len(self._labels)}: "
                "serve it with --task text-classification"
            )

    def _answer(self, item: Item, options: Options) -> list[Record]:
        logits = np.stack(item.results)
        scores = self._scores(logits, options)[:, 0]
        return [
            {"index": index, "score": scores[index]} | ({"text": item.sources[index]} if options.return_text else {})
            for index in best_first(logits[:, 0], options.top_k or self._top_k)
        ]
