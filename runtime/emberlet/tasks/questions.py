"""The part of a context that answers a question, scored as transformers' pipeline scores it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import InputError, ModelError, brief
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port
from emberlet.handlers.base import Schema, array_of, object_of
from emberlet.model.folder import ModelFolder
from emberlet.tasks.classification import softmax
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Item, Outputs, Row, choose_output
from emberlet.tasks.records import RECORD_BYTES, Record, ports_of, schema_of
from emberlet.tasks.texts import STRING
from emberlet.tasks.windows import OVERLAP, Window, WindowPreprocessor, by_token, windows

_WINDOW_TOKENS = 384  # what such models are trained on
_MOST_ANSWERS = 100


class QuestionPreprocessor(WindowPreprocessor):
    ports = (Port("question", "string", (None,)), Port("context", "string", (None,)))
    formats = ()
    example = '{"inputs": {"question": "Who wrote Emma?", "context": "Jane Austen wrote Emma in 1815."}}'
    expected = '{"question": TEXT, "context": TEXT}'
    makes_pairs = True

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        if self._tokenizer.pads_left:
            raise ModelError("this model is padded on the left and reads its context first, which needs a handler")

    @property
    def item_schema(self) -> Schema:
        return object_of({"question": STRING, "context": STRING})

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        if type(item) is not dict or item.keys() != {"question", "context"}:
            raise self._unexpected(item)
        for name, text in item.items():
            if type(text) is not str or not text.strip():
                raise InputError(f"{name} must be a string that is not empty, not {brief(text)}")
        template, most = self._encoder.pair, self._tokenizer.most_tokens
        if (length := options.max_seq_len or min(most, _WINDOW_TOKENS)) > most:
            raise InputError(f"max_seq_len must be at most the model's {most}, not {length}")
        [question] = self._encoder.enough_ids([item["question"]], options, cancellation)
        if (size := length - template.special_tokens - len(question)) < 1:
            raise InputError(f"the question leaves no room for the context in {length} tokens (max_seq_len)")
        if (overlap := options.doc_stride) is None:
            overlap = usual if (usual := min(OVERLAP, length // 2)) < size else size // 2
        return windows(self._locate(item["context"]), template, size, overlap, question)


class QuestionHead:
    formats: tuple[str, ...] = ()
    ports = ports_of("answer", "score", "start", "end")
    answer_schema: Schema = {"anyOf": [schema_of(ports), array_of(schema_of(ports))]}  # noqa: RUF012
    info: Mapping[str, Any] = {}
    token_bytes = 32  # two logits and two offsets
    reads_first_token = False
    reduce = staticmethod(by_token)

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        trial, table = next(trials), model.config.task_tables.get("answers", {})
        start, end = (
            choose_output(trial, table, "answers", [f"{side}_logits"], f"{side}_output") for side in ("start", "end")
        )
        self.outputs: tuple[str, ...] = (start, end)
        if start == end or trial[start].ndim != 2 or trial[start].shape != trial[end].shape:
            raise ModelError("question-answering needs two outputs, start_logits and end_logits, each [batch, tokens]")

    def answer_bytes(self, options: Options) -> int:
        if (options.top_k or 1) > _MOST_ANSWERS:
            raise InputError(f"top_k must be a number up to {_MOST_ANSWERS}")
        return RECORD_BYTES * _spans_kept(options)

    def answers(self, items: Sequence[Item], options: Options) -> list[Any]:
        ranked = [_answers(item, options) for item in items]
        return ranked if (options.top_k or 1) > 1 else [answers[0] for answers in ranked]


def _answers(item: Item, options: Options) -> list[Record]:
    text = item.sources[0].whole.text
    found: dict[int, list[Any]] = {}  # a score, a start and an end
    no_answer = 1.0
    for window, logits in zip(*item, strict=True):
        # The first token stands for no answer. The question and the other special tokens take no part.
        firsts, lasts = softmax(np.concatenate([logits[:1], logits[window.place]]).T)
        no_answer = min(no_answer, float(firsts[0] * lasts[0]))
        for score, start, end in _spans(window, firsts[1:], lasts[1:], options):
            # Spans that read the same add up. A hash keeps long ones from filling the memory.
            found.setdefault(hash(text[start:end].lower()), [0.0, start, end])[0] += score
    spans = list(found.values())
    if options.handle_impossible_answer or not spans:
        spans.append([no_answer, 0, 0])
    best = sorted(spans, key=lambda span: -span[0])[: options.top_k or 1]
    return [
        {"answer": text[start:end], "score": np.float32(score), "start": start, "end": end}
        for score, start, end in best
    ]


def _spans(window: Window, firsts: np.ndarray, lasts: np.ndarray, options: Options) -> Iterator[tuple[float, int, int]]:
    """A window's best, each with its score and its characters."""
    if not (count := len(firsts)):
        return
    starts, ends, begins_word = (values[window.tokens] for values in window.whole[2:])
    if options.align_to_words:
        words = np.cumsum(begins_word)
        starts, ends = starts[np.searchsorted(words, words)], ends[np.searchsorted(words, words, "right") - 1]
    first, more = np.divmod(np.arange(count * (longest := min(options.max_answer_len, count))), longest)
    first, last = first[first + more < count], (first + more)[first + more < count]
    scores = firsts[first] * lasts[last]
    kept = min(_spans_kept(options), len(scores))
    best = np.flatnonzero(~(-scores > np.partition(-scores, kept - 1)[kept - 1]))  # so that only those are sorted
    for span in best[np.argsort(-scores[best], kind="stable")[:kept]]:
        if (start := int(starts[first[span]])) < (end := int(ends[last[span]])):
            yield float(scores[span]), start, end


def _spans_kept(options: Options) -> int:
    """Of each window. Several may widen to the same words."""
    wanted = options.top_k or 1
    return 2 * wanted + 10 if options.align_to_words else wanted
